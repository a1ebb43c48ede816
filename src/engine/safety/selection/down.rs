//! Refuses a `down` with `--only` or `--target` if the resources that stay need the selected ones.

use std::collections::BTreeSet;

use super::advice::SelectionGap;
use super::{has, has_block, matches_nothing};
use crate::engine::facts::Facts;
use crate::engine::safety::guard;
use crate::engine::safety::identity::{EvidenceByProvider, ExpectedCluster};
use crate::engine::safety::ownership::{self, OwnClusters};
use crate::model::address::{Blocks, InstanceAddress, Key, ProviderAddress, Providers, Target};
use crate::model::problem::{Problem, Result};
use crate::model::state::Instance;
use crate::model::{quoted, some_of};
use crate::project::order::Positions;

/// `doomed` holds the selected blocks and everything that depends on them.
pub fn check(facts: Facts<'_>, homes: &Positions, doomed: &Blocks) -> Result<()> {
    let project = facts.project;
    let selection = &facts.request.selection;
    let state = facts.state;
    if !selection.is_made() {
        return Ok(());
    }
    if !facts.done.has_acted {
        // A target that is in the code but not in the state is fine: an earlier `down` may have
        // destroyed it.
        for target in &selection.targets {
            if !homes.keys().any(|block| target.touches(block)) {
                return Err(matches_nothing(facts, target));
            }
            check_first_index(facts, target)?;
        }
    }
    let staying = staying(facts, homes);
    let is_cluster = |instance: &&&Instance| project.catalog.is_cluster(&instance.address.block());
    // A teardown, with its drains and sweeps, works on whole blocks. So if `module.eks` uses
    // `for_each`, it cannot destroy just one of its clusters.
    let mut spared = staying
        .iter()
        .filter(is_cluster)
        .map(|instance| instance.address.block());
    if let Some(block) = spared.find(|block| has_block(facts, homes, block)) {
        let title = format!("--target names only some of the clusters of {block}");
        return Err(Problem::refused(title)
            .hint(
                "to destroy one of them, take its key out of the code, and name that one in \
             `up --allow-cluster-destroy=ADDRESS`",
            )
            .hint(
                "to have it drained, keep its provider block for that run, with the path of its \
             kubeconfig in place of the references to it; that needs its CA or endpoint in the state",
            ));
    }
    // `check_evidence` later confirms where a provider leads that only a dependency ties down.
    let unsupported = unsupported(facts, homes, &|provider| {
        ownership::own_clusters(project, state, provider).instances
    });
    let unsupported = BTreeSet::from_iter(unsupported.iter().map(|instance| &instance.address));
    let is_in_need = |instance: &&&Instance| {
        let block = instance.address.block();
        let depends_on_selection = doomed.contains(&block) && !has_block(facts, homes, &block);
        let loses_its_server = || {
            project.is_in_server(instance)
                && !project
                    .hosts(project.provider_of(instance))
                    .is_disjoint(doomed)
        };
        depends_on_selection || loses_its_server() || unsupported.contains(&instance.address)
    };
    let in_need = Vec::from_iter(staying.iter().filter(is_in_need).copied());
    if in_need.is_empty() {
        return Ok(());
    }
    Err(advise(facts, homes, &in_need, still_needed(&in_need)))
}

/// Refuses the target `a[0]` if the block has gained or lost `count` since the last apply.
/// Terraform then moves the object between `a` and `a[0]`, so the target would miss it either before
/// or after that move.
fn check_first_index(facts: Facts<'_>, target: &Target) -> Result<()> {
    let Target::Resource(indexed) = target else {
        return Ok(());
    };
    if indexed.key != Some(Key::Index(0)) {
        return Ok(());
    }
    let plain = InstanceAddress {
        key: None,
        ..indexed.clone()
    };
    let resource = facts.project.workspace.resources.get(&indexed.block());
    let has_lost_count = resource.is_some_and(|resource| !resource.keyed);
    let cause = match (facts.state.find(indexed), facts.state.find(&plain)) {
        (None, Some(_)) => format!("the object's address is {plain}, without an index"),
        (Some(_), None) if has_lost_count => {
            format!("the block has lost its `count`, so Terraform moves the object to {plain}")
        }
        _ => return Ok(()),
    };
    let without_index = quoted(&plain);
    Err(
        Problem::usage(format!("--target {target} would destroy nothing"))
            .note(cause)
            .hint(format!(
                "to destroy all that the block has, use --target {without_index}"
            )),
    )
}

/// The providers whose objects `check` has let stay only because they depend on another cluster.
/// Objects can depend on one cluster and live in another, so that needs evidence.
pub fn providers_to_locate(facts: Facts<'_>, homes: &Positions) -> Providers {
    let unproved = unsupported_by_evidence(facts, homes, &EvidenceByProvider::new());
    facts.project.providers_of(unproved)
}

/// Refuses the selection unless each of `providers_to_locate` is proved to lead to a cluster that
/// does not need it.
pub fn check_evidence(facts: Facts<'_>, homes: &Positions, all: &EvidenceByProvider) -> Result<()> {
    let in_need = unsupported_by_evidence(facts, homes, all);
    if in_need.is_empty() {
        return Ok(());
    }
    Err(still_needed(&in_need)
        .note("those depend on another cluster, but nothing shows that their provider leads there")
        .hint(
            "point that provider at the cluster that stays; if it leads there already, compute its \
             address from that cluster",
        ))
}

fn unsupported_by_evidence<'a>(
    facts: Facts<'a>,
    homes: &Positions,
    all: &EvidenceByProvider,
) -> Vec<&'a Instance> {
    let Facts { project, state, .. } = facts;
    if !facts.request.selection.is_made() {
        return Vec::new();
    }
    unsupported(facts, homes, &|provider| {
        let own = ownership::own_clusters(project, state, provider);
        if own.is_from_address {
            return own.instances;
        }
        let Some(seen) = all.get(provider) else {
            return Vec::new();
        };
        let reached = ExpectedCluster::of(project, state, provider).clusters(seen);
        let stored = reached.iter().map(|cluster| state.find(&cluster.address));
        stored.flatten().collect()
    })
}

fn staying<'a>(facts: Facts<'a>, homes: &Positions) -> Vec<&'a Instance> {
    let all = facts.state.managed();
    all.filter(|instance| !has(facts, homes, &instance.address))
        .collect()
}

/// Gives the clusters that a provider is taken to lead to, or none if it may lead to any.
type Locate<'l, 'a> = &'l dyn Fn(&ProviderAddress) -> Vec<&'a Instance>;

/// The instances that stay, and may need a selected one although the code does not say so.
fn unsupported<'a>(
    facts: Facts<'a>,
    homes: &Positions,
    locate: Locate<'_, 'a>,
) -> Vec<&'a Instance> {
    let mut supports = Vec::new();
    for instance in facts.state.managed() {
        if has(facts, homes, &instance.address) {
            supports.extend(needed_by(facts, homes, instance, locate));
        }
    }
    let mut instances = staying(facts, homes);
    instances.retain(|instance| supports.iter().any(|is_needed_by| is_needed_by(instance)));
    instances
}

fn still_needed(in_need: &[&Instance]) -> Problem {
    let names = some_of(in_need.iter().map(|instance| &instance.address));
    Problem::refused(format!("what was chosen is still needed by {names}"))
}

/// Adds a hint with the flags that also destroy `in_need`, and nothing else. It suggests no flags
/// that would destroy another cluster, or objects that may be in one.
pub fn advise(
    facts: Facts<'_>,
    homes: &Positions,
    in_need: &[&Instance],
    problem: Problem,
) -> Problem {
    let unplaced = in_unknown_clusters(facts, homes, in_need);
    if !unplaced.is_empty() {
        let names = some_of(unplaced.iter().map(|instance| &instance.address));
        return problem
            .note(format!(
                "nothing in the code says which cluster has {names}"
            ))
            .hint("if that cluster is in this state, give them a `depends_on` on it")
            .hint(
                "if it is not, take what was chosen out of the code and run `stagectl up`, which \
                 leaves them alone",
            );
    }
    let beyond = in_other_clusters(facts, homes, in_need);
    if !beyond.is_empty() {
        let names = some_of(beyond.iter().map(|instance| &instance.address));
        return problem
            .note(format!(
                "destroying {names} too could take a cluster, or its contents, that was not chosen"
            ))
            .hint(
                "narrow --only or --target, so that the resources that those depend on are not \
             destroyed",
            );
    }
    let instances = Vec::from_iter(in_need.iter().map(|instance| &instance.address));
    let mut bystanders = Vec::from_iter(facts.state.managed().map(|instance| &instance.address));
    bystanders.retain(|address| !instances.contains(address) && !has(facts, homes, address));
    let gap = SelectionGap {
        instances,
        blocks: Vec::new(),
        bystanders,
    };
    problem.hint(gap.hint(facts, homes))
}

/// Those of the objects that nothing ties to a cluster or to the selection. They may be in a
/// cluster that this state does not even have.
fn in_unknown_clusters<'s>(
    facts: Facts<'_>,
    homes: &Positions,
    instances: &[&'s Instance],
) -> Vec<&'s Instance> {
    let Facts { project, state, .. } = facts;
    let mut chosen = Vec::from_iter(state.managed());
    chosen.retain(|instance| has(facts, homes, &instance.address));
    let chosen_blocks = Blocks::from_iter(chosen.iter().map(|instance| instance.address.block()));
    let mut unplaced = instances.to_vec();
    unplaced.retain(|object| {
        let provider = project.provider_of(object);
        if !project.is_in_cluster(object) || !project.owners(provider).is_empty() {
            return false;
        }
        let mut ancestors = project.workspace.with_ancestors([&object.address.block()]);
        ancestors.extend(object.dependencies.iter().map(|block| (**block).clone()));
        let depends_on_selection = !ancestors.is_disjoint(&chosen_blocks);
        let depends_on_cluster = ancestors
            .iter()
            .any(|block| project.catalog.is_cluster(block));
        let is_beside_selection = chosen
            .iter()
            .all(|other| project.provider_of(other) == provider);
        !depends_on_selection && !depends_on_cluster && !is_beside_selection
    });
    unplaced
}

/// Those of the instances that are clusters, or that may belong to a cluster of which the user has
/// selected nothing.
fn in_other_clusters<'s>(
    facts: Facts<'_>,
    homes: &Positions,
    instances: &[&'s Instance],
) -> Vec<&'s Instance> {
    let Facts { project, state, .. } = facts;
    let has_several = ownership::are_several(project, &guard::clusters(project, state));
    let clusters_of = |instance: &Instance| -> Vec<InstanceAddress> {
        let clusters = if project.is_in_cluster(instance) {
            ownership::own_clusters(project, state, project.provider_of(instance)).instances
        } else {
            ownership::clusters_behind(project, state, instance)
        };
        clusters
            .iter()
            .map(|cluster| cluster.address.clone())
            .collect()
    };
    let mut concerned = BTreeSet::new();
    if has_several {
        for chosen in state
            .managed()
            .filter(|instance| has(facts, homes, &instance.address))
        {
            concerned.extend(clusters_of(chosen));
        }
    }
    let mut beyond = instances.to_vec();
    beyond.retain(|instance| {
        if project.catalog.is_cluster_instance(instance) {
            return true;
        }
        if !has_several {
            return false;
        }
        let clusters = clusters_of(instance);
        let may_be_anywhere = clusters.is_empty() && project.is_in_cluster(instance);
        may_be_anywhere || clusters.iter().any(|cluster| !concerned.contains(cluster))
    });
    beyond
}

/// Some needs do not appear in the code: objects need their nodes, grants and controllers, and a
/// cluster needs its NAT gateway. If `instance` is such a resource, this returns a test for whether
/// another instance may need it.
fn needed_by<'l, 'a: 'l>(
    facts: Facts<'a>,
    homes: &'l Positions,
    instance: &'a Instance,
    locate: Locate<'l, 'a>,
) -> Option<impl Fn(&Instance) -> bool + use<'l, 'a>> {
    let project = facts.project;
    let block = instance.address.block();
    let catalog = &project.catalog;
    let is_network = catalog.is_network_block(&block);
    let serves_all = catalog.is_cluster(&block) || catalog.holds_access(instance);
    let is_controller = catalog.is_held_back(instance);
    let is_slow_or_grant = catalog.is_slow_block(&block) || catalog.is_grant(&block.resource);
    let may_be_needed = is_network || serves_all || is_controller || is_slow_or_grant;
    if !may_be_needed {
        return None;
    }
    let served = OwnClusters {
        instances: ownership::clusters_behind(project, facts.state, instance),
        is_from_address: false,
    };
    let position = homes.get(&block).copied();
    Some(move |other: &Instance| {
        let block = other.address.block();
        let own = homes.get(&block).copied();
        let is_later = own > position || (is_controller && own == position);
        let server = project.server(project.provider_of(other));
        if !project.is_in_cluster(other) && !server.is_some_and(|server| server.in_cluster) {
            return is_network && is_later && catalog.is_cluster(&block);
        }
        let own = OwnClusters {
            instances: locate(project.provider_of(other)),
            is_from_address: false,
        };
        (serves_all || is_later) && !own.is_apart_from(project, &served)
    })
}

pub fn warnings(facts: Facts<'_>) -> Vec<String> {
    let targets = facts.request.selection.targets.iter();
    let idle = targets.filter(|target| {
        !facts
            .state
            .managed()
            .any(|instance| target.covers(&instance.address))
    });
    Vec::from_iter(idle.map(|target| format!("the state holds nothing of --target {target}")))
}
