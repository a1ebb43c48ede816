//! What a plan means for the providers, the Helm releases and the stored dependencies.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::step::Step;
use super::survey;
use crate::model::address::{Blocks, InstanceAddress, ProviderAddress, Providers};
use crate::model::change::{Action, Diagnostic};
use crate::model::state::{Instance, State};
use crate::ports::terraform::Plan;
use crate::project::Project;
use crate::project::catalog::Class;
use crate::project::workspace::{Follow, Start};

/// A plan holds the tokens that were read for it, and they must last through its apply.
const LIFETIME: Duration = Duration::from_secs(300);

/// A slow plan gets more time, since a new one would be no younger when it is ready.
pub fn is_old(plan: &Plan, age: Duration) -> bool {
    age > LIFETIME.max(plan.took * 2)
}

/// The providers through which this plan changes, drops or fails on objects. One whose server
/// comes in the same apply, as under `single_step`, has nothing to be asked yet.
pub fn providers_at_work(project: &Project, state: &State, plan: &Plan) -> Providers {
    let changed = plan.changes.iter().map(|change| &change.address);
    let failed = plan.errors.iter().flat_map(|error| &error.address);
    let all = changed.chain(&plan.vanished).chain(failed);
    let mut providers =
        BTreeSet::from_iter(all.filter_map(|it| project.provider_behind(state, it)));
    let refusing = plan.errors.iter().flat_map(|error| &error.provider);
    providers.extend(refusing.filter(|it| project.gated_providers().any(|gated| gated == *it)));
    let reachable = providers.into_iter();
    let reachable = reachable.filter(|provider| !awaits_its_server(project, provider, plan));
    reachable.cloned().collect()
}

/// The providers whose gates a step passes: also those that an error without an address may be about.
pub fn gates(project: &Project, state: &State, step: &Step, plan: &Plan) -> Providers {
    let mut providers = providers_at_work(project, state, plan);
    let is_vague = plan.errors.iter().any(|error| {
        let class = project.class_of(error);
        error.address.is_none() && matches!(class, Class::Transient | Class::TransientAfterGrant)
    });
    if is_vague {
        let blocks = if step.is_untargeted {
            &step.allowed
        } else {
            &step.blocks
        };
        let all = BTreeSet::from_iter(blocks.iter().filter_map(|it| project.gated_provider(it)));
        let reachable = all
            .into_iter()
            .filter(|it| !awaits_its_server(project, it, plan));
        providers.extend(reachable.cloned());
    }
    providers
}

/// Whether this plan has yet to create the provider's server, or something else that it reads.
pub fn awaits_its_server(project: &Project, provider: &ProviderAddress, plan: &Plan) -> bool {
    // A new green cluster says nothing about the provider of the blue one in the same block.
    let read = project.trace_to_clusters(Start::Provider(provider), Follow::Values);
    let created = plan.changes.iter().filter(|change| change.action.creates());
    let created = created.filter(|change| !read.rules_out(&change.address));
    let created: Blocks = created.map(|change| change.address.block()).collect();
    let clusters = project.behind([provider]).into_iter();
    let mut clusters = clusters.filter(|block| project.catalog.is_cluster(block));
    project
        .inputs(provider)
        .any(|input| created.contains(input))
        || !project.hosts(provider).is_disjoint(&created)
        || clusters.any(|cluster| created.contains(&cluster))
}

/// A step of what the plan's unknown `count` and `for_each` expressions read.
pub fn producers(project: &Project, step: &Step, plan: &Plan) -> Option<Step> {
    let workspace = &project.workspace;
    let unknown = plan
        .errors
        .iter()
        .filter(|it| project.class_of(it) == Class::UnknownExpansion);
    let blocked = unknown.flat_map(|error| survey::blocks_at(project, error));
    let blocked: Blocks = blocked.filter(|it| step.allowed.contains(it)).collect();
    let resources = blocked.iter().filter_map(|it| workspace.resources.get(it));
    // Inside a module that cannot be expanded, a producer is itself still blocked.
    let blocks: Blocks = resources
        .flat_map(|resource| &resource.expansion_parents)
        .filter(|producer| workspace.with_ancestors([*producer]).is_disjoint(&blocked))
        .cloned()
        .collect();
    (!blocks.is_empty()).then(|| Step {
        stage: step.stage,
        allowed: workspace.with_ancestors(&blocks),
        blocks,
        ..Step::default()
    })
}

/// Objects that have left the code and that a plan covers without a word: its refresh has dropped
/// them.
pub fn passed_over(project: &Project, state: &State, plan: &Plan) -> Vec<InstanceAddress> {
    let named = plan.named();
    let addresses = state.managed().map(|instance| &instance.address);
    addresses
        .filter(|it| !named.contains(it) && !project.is_configured(&it.block()) && plan.covers(it))
        .cloned()
        .collect()
}

pub fn is_release(address: &InstanceAddress) -> bool {
    address.is_managed() && address.resource.r#type == "helm_release"
}

/// The releases that this plan's refresh has dropped.
pub fn dropped_releases<'s>(plan: &Plan, state: &'s State) -> Vec<&'s Instance> {
    let created = plan.changes.iter().filter(|it| it.action == Action::Create);
    let created =
        BTreeSet::from_iter(created.flat_map(|it| it.moved_from.iter().chain([&it.address])));
    let is_dropped = |address| plan.vanished.contains(address) || created.contains(address);
    let releases = state.managed().filter(|it| is_release(&it.address));
    releases.filter(|it| is_dropped(&it.address)).collect()
}

/// Whether the code gives an object other dependencies, or another `create_before_destroy`, than
/// the state. Later deletes go by the state's.
pub fn has_stale_edges(project: &Project, state: &State) -> bool {
    let creates_first = project.creates_first();
    let mut written = BTreeMap::new();
    state.managed().any(|instance| {
        let block = instance.address.block();
        let Some(resource) = project.workspace.resources.get(&block) else {
            return false;
        };
        let is_first = creates_first.contains(&block);
        let ancestors = written
            .entry(block)
            .or_insert_with(|| project.workspace.with_ancestors(&resource.parents));
        let stored = BTreeSet::from_iter(instance.dependencies.iter().map(|it| &**it));
        let [ancestors, stored] = [BTreeSet::from_iter(&*ancestors), stored]
            .map(|blocks| blocks.into_iter().filter(|block| block.is_managed()));
        is_first != instance.create_before_destroy || !ancestors.eq(stored)
    })
}

/// Whether Terraform's own view of the state, in a plan, differs in the same respects.
pub fn differ_in_edges(stored: &State, planned: &State) -> bool {
    let edges = |it: &Instance| {
        (
            BTreeSet::from_iter(it.dependencies.clone()),
            it.create_before_destroy,
        )
    };
    let differs = |new: &Instance| {
        stored
            .find(&new.address)
            .is_some_and(|old| edges(old) != edges(new))
    };
    planned.managed().any(differs)
}

/// The Services and Ingresses whose missing address may be behind these errors: those that the run
/// has made, or looks up.
pub fn lacking_addresses(
    state: &State,
    created: &BTreeSet<InstanceAddress>,
    errors: &[Diagnostic],
) -> Vec<InstanceAddress> {
    let reads_address = |error: &Diagnostic| {
        error.summary == "Invalid index"
            && error
                .code
                .iter()
                .any(|it| it.contains("ingress") || it.contains("load_balancer"))
    };
    if errors.is_empty() || created.is_empty() || !errors.iter().all(reads_address) {
        return Vec::new();
    }
    let mut all = Vec::from_iter(state.instances.iter().map(|it| it.address.clone()));
    all.retain(|it| {
        let r#type = it.resource.r#type.trim_end_matches("_v1");
        matches!(r#type, "kubernetes_service" | "kubernetes_ingress")
            && (created.contains(it) || !it.is_managed())
    });
    let code = String::from_iter(errors.iter().flat_map(|error| error.code.clone()));
    if all.iter().any(|it| code.contains(&it.resource.to_string())) {
        all.retain(|it| code.contains(&it.resource.to_string()));
    }
    all
}
