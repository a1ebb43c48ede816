//! Refuses a teardown of what the rest still needs.

use std::collections::BTreeSet;

use super::{choose_too, has, has_block, matches_nothing, through};
use crate::decide::order::Positions;
use crate::decide::{Blocks, Facts};
use crate::model::problem::{Problem, Result};
use crate::model::some_of;
use crate::model::state::Instance;

/// `doomed` are the chosen blocks with all that depends on them.
pub fn check(facts: Facts<'_>, homes: &Positions, doomed: &Blocks) -> Result<()> {
    let (project, choice, state) = (facts.project, &facts.request.choice, facts.state);
    if !choice.is_made() {
        return Ok(());
    }
    // One that is in the code may be gone because this command has run before.
    for target in choice.targets.iter().filter(|_| !facts.done.has_acted) {
        if !homes.keys().any(|block| target.touches(block)) {
            return Err(matches_nothing(facts, target));
        }
    }
    let (going, staying): (Vec<_>, Vec<_>) =
        (state.managed()).partition(|it| has(facts, homes, &it.address));
    let is_cluster = |it: &&&Instance| project.catalog.is_cluster(&it.address.block());
    // Clusters are told apart by their blocks, and so is what a drain or a sweep may take.
    let mut spared = staying
        .iter()
        .filter(is_cluster)
        .map(|it| it.address.block());
    if let Some(block) = spared.find(|block| has_block(facts, homes, block)) {
        let title = format!("--target names only some of the clusters of {block}");
        return Err(Problem::refused(title).hint(
            "take the cluster out of the code, and run `up --allow-cluster-destroy=ADDRESS`",
        ));
    }
    let supports = Vec::from_iter(going.iter().filter_map(|it| support(facts, homes, it)));
    let is_in_need = |it: &&&Instance| {
        let block = it.address.block();
        doomed.contains(&block) && !has_block(facts, homes, &block)
            || project.is_in_server(it)
                && (project.hosts(project.provider_of(it)).iter()).any(|host| doomed.contains(host))
            || supports.iter().any(|support| support(it))
    };
    let in_need = BTreeSet::from_iter(staying.iter().filter(is_in_need).map(|it| &it.address));
    if in_need.is_empty() {
        return Ok(());
    }
    let title = format!("what was chosen is still needed by {}", some_of(&in_need));
    let blocks = Vec::from_iter(in_need.iter().map(|it| it.block()));
    let first = blocks.iter().map(|it| project.stage_of(homes, it)).min();
    let command = through(facts, first.unwrap_or_default());
    Err(Problem::refused(title)
        .hint(choose_too(facts, homes, &blocks))
        .hint(format!("or first destroy those stages whole: {command}")))
}

/// Nothing in the code need say that objects need their nodes, grants and controllers, or a cluster
/// its NAT. For such an instance, this gives the test of what may need it.
fn support<'a>(
    facts: Facts<'a>,
    homes: &'a Positions,
    instance: &Instance,
) -> Option<impl Fn(&Instance) -> bool + use<'a>> {
    let (project, block) = (facts.project, instance.address.block());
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
    let mut clusters = project.workspace.with_ancestors([&block]);
    clusters.retain(|it| catalog.is_cluster(it));
    let position = homes.get(&block).copied();
    Some(move |other: &Instance| {
        let block = other.address.block();
        let own = homes.get(&block).copied();
        let is_later = own > position || is_controller && own == position;
        let server = project.split.servers.get(project.provider_of(other));
        if !project.is_in_cluster(other) && !server.is_some_and(|it| it.in_cluster) {
            return is_network && is_later && catalog.is_cluster(&block);
        }
        let owners = project.owners(project.provider_of(other));
        let is_elsewhere =
            !clusters.is_empty() && !owners.is_empty() && owners.is_disjoint(&clusters);
        (serves_all || is_later) && !is_elsewhere
    })
}

pub fn warnings(facts: Facts<'_>) -> Vec<String> {
    let targets = facts.request.choice.targets.iter();
    let idle = targets.filter(|target| !facts.state.managed().any(|it| target.covers(&it.address)));
    Vec::from_iter(idle.map(|target| format!("the state holds nothing of --target {target}")))
}
