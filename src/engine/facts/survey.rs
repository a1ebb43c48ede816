//! Reads the one untargeted plan that shows what `up` has to do.

use super::{Facts, plans};
use crate::model::address::{Blocks, ProviderAddress, Providers, ResourceAddress};
use crate::model::change::{Action, Change, Diagnostic};
use crate::model::state::State;
use crate::ports::terraform::Plan;
use crate::project::Project;
use crate::project::catalog::Class;
use crate::project::order::transitive_closure;
use crate::project::workspace::Resource;

pub struct Survey {
    pub plan: Plan,
    /// The blocks that the plan did not reach, or planned against a cluster that was not there.
    pub unplanned: Blocks,
    /// Set if the plan reports a Helm release as gone and that could not be confirmed. It holds the
    /// reason.
    pub unconfirmed_release: Option<Diagnostic>,
    /// The changes span several steps, and the probe of a provider with changes fails. An earlier
    /// step may grant that provider access.
    pub has_closed_gate: bool,
    /// The plan has no changes, but applying it would update the dependencies in the state.
    pub stores_dependencies: bool,
    /// The resources whose provisioners may write a kubeconfig that a provider is waiting for.
    pub kubeconfig_writers: Blocks,
}

impl Survey {
    pub fn new(
        project: &Project,
        state: &State,
        plan: Plan,
        unconfirmed_release: Option<Diagnostic>,
    ) -> Self {
        let awaiting = project
            .gated_providers()
            .filter(|provider| plans::awaits_its_server(project, provider, &plan));
        let mut cut_off: Providers = awaiting.cloned().collect();
        let dropped = project.providers_of(plans::dropped_releases(&plan, state));
        let are_drops_in_doubt = unconfirmed_release.is_some()
            || !plan.errors.is_empty()
            || !dropped.is_disjoint(&cut_off);
        if are_drops_in_doubt {
            cut_off.extend(dropped);
        }

        let mut failed = Blocks::new();
        for error in &plan.errors {
            let blocks = blocks_at(project, error);
            if blocks.is_empty() {
                // The error names no block, so any block that is yet to be created may be missing
                // from the plan.
                cut_off.extend(project.gated_providers().cloned());
                failed.extend(in_neither_state_nor_plan(project, state, &plan));
            }
            failed.extend(blocks);
        }
        // A plan is judged by blocks, so one instance that is cut off stands for its whole block.
        let cut_off = Providers::from_iter(cut_off.iter().map(ProviderAddress::block));
        for block in project.workspace.resources.keys() {
            if let Some(provider) = project.gated_provider(block)
                && cut_off.contains(provider)
            {
                failed.insert(block.clone());
            }
        }
        for instance in state.managed() {
            if cut_off.contains(&project.provider_of(instance).block()) {
                failed.insert(instance.address.block());
            }
        }
        Self {
            unplanned: transitive_closure(failed, &[&project.children]),
            plan,
            unconfirmed_release,
            has_closed_gate: false,
            stores_dependencies: false,
            kubeconfig_writers: Blocks::new(),
        }
    }

    pub fn is_complete(&self) -> bool {
        self.plan.errors.is_empty() && self.unplanned.is_empty()
    }

    /// Whether the changes belong to more than one step.
    pub fn spans_steps(&self, project: &Project, state: &State) -> bool {
        let positions = project.positions(state);
        let work = self
            .changes()
            .filter(|change| change.address.is_managed() && change.action != Action::Move);
        let mut all = work.map(|change| positions.get(&change.address.block()));
        all.next()
            .is_some_and(|first| all.any(|other| other != first))
    }

    /// The plan's changes, without creations in unplanned blocks. A provider that cannot reach its
    /// cluster plans to create objects that may already exist.
    pub fn changes(&self) -> impl Iterator<Item = &Change> {
        self.plan.changes.iter().filter(|change| {
            change.action != Action::Create || !self.unplanned.contains(&change.address.block())
        })
    }

    /// Adds the deletes from a step's plan that the survey could not see. Returns whether there
    /// were any.
    pub fn revise(&mut self, planned: &[Change]) -> bool {
        let unforeseen = planned.iter().filter(|change| {
            change.action.deletes()
                && self.unplanned.contains(&change.address.block())
                && !self.plan.changes.contains(change)
        });
        let unforeseen: Vec<_> = unforeseen.cloned().collect();
        let is_news = !unforeseen.is_empty();
        self.plan.changes.extend(unforeseen);
        is_news
    }
}

/// The managed blocks of the code that are enabled, and that neither the state nor the plan has.
fn in_neither_state_nor_plan(project: &Project, state: &State, plan: &Plan) -> Blocks {
    let mut known = state.blocks();
    known.extend(plan.changes.iter().map(|change| change.address.block()));
    let mut blocks = Blocks::new();
    for (block, resource) in &project.workspace.resources {
        if block.is_managed() && !resource.disabled && !known.contains(block) {
            blocks.insert(block.clone());
        }
    }
    blocks
}

/// The errors that no earlier step can cure. They stop the run now, as they would stop Terraform.
pub fn incurable(facts: Facts<'_>, plan: &Plan) -> Vec<Diagnostic> {
    let project = facts.project;
    let request = facts.request;
    let state = facts.state;
    let positions = project.positions(state);
    let first_new = plan
        .changes
        .iter()
        .filter(|change| change.action == Action::Create || state.is_retried_by(change))
        .filter_map(|change| positions.get(&change.address.block()))
        .min();
    let is_built_before = |position: usize| first_new.is_some_and(|new| *new < position);
    let changes_any_of = |blocks: &Blocks| {
        plan.changes
            .iter()
            .any(|change| blocks.contains(&change.address.block()))
    };
    let is_curable = |error: &Diagnostic| {
        let is_protected = super::errors::is_about_protection(error);
        if is_protected || project.class_of(error) == Class::Locked {
            return false;
        }
        if may_miss_something(project, error) && is_built_before(project.last_position()) {
            return true;
        }
        let blocks = blocks_at(project, error);
        let Some(first) = blocks.iter().min_by_key(|block| positions.get(block)) else {
            // The error may lie beyond `--through`. If it does not, a later step runs into it.
            return !request.covers_everything() || lookups_behind(project, error).is_none();
        };
        // A provider may need a server that an earlier step builds, without any reference to it.
        let may_lack_server = error.provider.is_some() && is_built_before(positions[first]);
        let is_unknown_expansion = project.class_of(error) == Class::UnknownExpansion;
        let is_in_this_run = blocks
            .iter()
            .any(|block| request.covers_block(project.stage_of(&positions, block), block));
        let is_object_in_server = error
            .address
            .as_ref()
            .is_some_and(|address| project.gated_provider_of_change(state, address).is_some());
        let is_behind_gate = is_object_in_server || project.gated_provider(first).is_some();
        let dependencies = match &error.provider {
            Some(provider) => project.behind([provider]),
            None => project.workspace.with_ancestors(&blocks),
        };
        may_lack_server
            || is_unknown_expansion
            || !is_in_this_run
            || is_behind_gate
            || project.depends_on_in_cluster_block(&blocks)
            || changes_any_of(&dependencies)
    };
    let errors = plan.errors.iter().filter(|error| !is_curable(error));
    errors.cloned().collect()
}

/// For an error in an expression, the data sources that it reads.
pub fn lookups_behind(project: &Project, error: &Diagnostic) -> Option<Blocks> {
    if error.address.is_some() || project.class_of(error) != Class::Permanent {
        return None;
    }
    project.workspace.lookups_at(error.location.as_ref()?)
}

/// Whether the error may be about something that another resource is yet to make: what a data
/// source looks up by name, or a file.
pub fn may_miss_something(project: &Project, error: &Diagnostic) -> bool {
    let lacks_file = ["no file exists", "no such file"]
        .iter()
        .any(|phrase| error.detail.contains(phrase));
    match &error.address {
        Some(address) => !address.is_managed(),
        None => {
            lookups_behind(project, error).is_some_and(|lookups| !lookups.is_empty() || lacks_file)
        }
    }
}

/// The blocks that an error keeps from being planned. An error about `count` or `for_each` has no
/// address, so its block is found by its file and line.
pub fn blocks_at(project: &Project, error: &Diagnostic) -> Blocks {
    if let Some(address) = &error.address {
        return [address.block()].into();
    }
    let workspace = &project.workspace;
    let mut start = None;
    if project.class_of(error) == Class::UnknownExpansion
        && let Some(place) = &error.location
    {
        let resources = workspace
            .resources
            .values()
            .map(|resource| &resource.location);
        let modules = workspace.modules.values().map(|call| &call.location);
        start = resources
            .chain(modules)
            .filter(|start| start.file == place.file && start.line <= place.line)
            .max_by_key(|start| start.line);
    }
    let calls = workspace.modules.iter();
    let calls = Vec::from_iter(calls.filter(|(_, call)| Some(&call.location) == start));
    let provider = error.provider.as_ref().map(ProviderAddress::block);
    let is_meant = |(block, resource): &(&ResourceAddress, &Resource)| {
        Some(&resource.location) == start
            || Some(&resource.provider) == provider.as_ref()
            || calls.iter().any(|(path, _)| path.contains(&block.module))
    };
    let meant = workspace.resources.iter().filter(is_meant);
    meant.map(|(block, _)| block.clone()).collect()
}
