//! Refuses a teardown of what the rest still needs.

use std::collections::BTreeSet;

use super::advice::Lacking;
use super::{has, has_block, matches_nothing};
use crate::engine::facts::Facts;
use crate::engine::safety::guard;
use crate::engine::safety::ownership::{self, OwnClusters};
use crate::model::address::{Blocks, InstanceAddress};
use crate::model::problem::{Problem, Result};
use crate::model::some_of;
use crate::model::state::Instance;
use crate::project::order::Positions;

/// `doomed` are the chosen blocks with all that depends on them.
pub fn check(facts: Facts<'_>, homes: &Positions, doomed: &Blocks) -> Result<()> {
    let project = facts.project;
    let selection = &facts.request.selection;
    let state = facts.state;
    if !selection.is_made() {
        return Ok(());
    }
    // One that is in the code may be gone because this command has run before.
    for target in selection.targets.iter().filter(|_| !facts.done.has_acted) {
        if !homes.keys().any(|block| target.touches(block)) {
            return Err(matches_nothing(facts, target));
        }
    }
    let (going, staying): (Vec<_>, Vec<_>) = state
        .managed()
        .partition(|it| has(facts, homes, &it.address));
    let is_cluster = |it: &&&Instance| project.catalog.is_cluster(&it.address.block());
    // A teardown goes block by block, and so do its drains and sweeps.
    let mut spared = staying
        .iter()
        .filter(is_cluster)
        .map(|it| it.address.block());
    if let Some(block) = spared.find(|block| has_block(facts, homes, block)) {
        let title = format!("--target names only some of the clusters of {block}");
        return Err(Problem::refused(title).hint(
            "to destroy one of them, take its key out of the code, and name that one in \
             `up --allow-cluster-destroy=ADDRESS`",
        ));
    }
    let supports = Vec::from_iter(going.iter().filter_map(|it| support(facts, homes, it)));
    let is_in_need = |it: &&&Instance| {
        let block = it.address.block();
        doomed.contains(&block) && !has_block(facts, homes, &block)
            || project.is_in_server(it)
                && project
                    .hosts(project.provider_of(it))
                    .iter()
                    .any(|host| doomed.contains(host))
            || supports.iter().any(|support| support(it))
    };
    let in_need = Vec::from_iter(staying.iter().filter(is_in_need).copied());
    if in_need.is_empty() {
        return Ok(());
    }
    let names = some_of(in_need.iter().map(|instance| &instance.address));
    let problem = Problem::refused(format!("what was chosen is still needed by {names}"));
    Err(advise(facts, homes, &in_need, problem))
}

/// Suggests destroying what stands in the way too, and nothing else. It suggests no flags that would
/// take another cluster, or what may be in one.
pub fn advise(
    facts: Facts<'_>,
    homes: &Positions,
    in_need: &[&Instance],
    problem: Problem,
) -> Problem {
    let beyond = beyond_the_choice(facts, homes, in_need);
    if !beyond.is_empty() {
        let names = some_of(beyond.iter().map(|instance| &instance.address));
        return problem
            .note(format!(
                "destroying {names} too could take a cluster, or its contents, that was not chosen"
            ))
            .hint("choose less, so that what those need stays");
    }
    let instances = Vec::from_iter(in_need.iter().map(|instance| &instance.address));
    let mut bystanders = Vec::from_iter(facts.state.managed().map(|instance| &instance.address));
    bystanders.retain(|address| !instances.contains(address) && !has(facts, homes, address));
    let lacking = Lacking {
        instances,
        blocks: Vec::new(),
        bystanders,
    };
    problem.hint(lacking.hint(facts, homes))
}

/// The clusters among these instances, and those that may belong to a cluster of which the user has
/// chosen nothing.
fn beyond_the_choice<'s>(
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

/// Nothing in the code need say that objects need their nodes, grants and controllers, or a cluster
/// its NAT. For such an instance, this gives the test of what may need it.
fn support<'a>(
    facts: Facts<'a>,
    homes: &'a Positions,
    instance: &'a Instance,
) -> Option<impl Fn(&Instance) -> bool + use<'a>> {
    let project = facts.project;
    let block = instance.address.block();
    let catalog = &project.catalog;
    let is_network = catalog.is_network_block(&block);
    let serves_all = catalog.is_cluster(&block) || catalog.holds_access(instance);
    let is_controller = catalog.is_held_back(instance);
    if !(is_network
        || serves_all
        || is_controller
        || catalog.is_slow_block(&block)
        || catalog.is_grant(&block.resource))
    {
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
        let is_later = own > position || is_controller && own == position;
        let server = project.split.servers.get(project.provider_of(other));
        if !project.is_in_cluster(other) && !server.is_some_and(|it| it.in_cluster) {
            return is_network && is_later && catalog.is_cluster(&block);
        }
        let own = ownership::own_clusters(project, facts.state, project.provider_of(other));
        let is_elsewhere = own.is_from_address && own.is_apart_from(project, &served);
        (serves_all || is_later) && !is_elsewhere
    })
}

pub fn warnings(facts: Facts<'_>) -> Vec<String> {
    let targets = facts.request.selection.targets.iter();
    let idle = targets.filter(|target| !facts.state.managed().any(|it| target.covers(&it.address)));
    Vec::from_iter(idle.map(|target| format!("the state holds nothing of --target {target}")))
}
