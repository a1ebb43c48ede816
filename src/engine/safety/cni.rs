//! Stops the steps that cannot finish in an EKS cluster whose only CNI is a release.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::engine::facts::Facts;
use crate::engine::facts::step::Step;
use crate::model::address::{Blocks, InstanceAddress};
use crate::model::change::{Action, Change};
use crate::model::problem::{Problem, Result};
use crate::model::some_of;
use crate::model::state::{Instance, State};
use crate::project::split::CniCluster;

/// The values that a plan gives to its resources.
pub type PlannedValues = BTreeMap<InstanceAddress, Value>;

/// The resources whose planned values `check_new_nodes` needs. Nearly every plan has none.
pub fn values_needed<'c>(
    facts: Facts<'_>,
    step: &Step,
    changes: &'c [Change],
) -> Vec<&'c InstanceAddress> {
    let mut needed = Vec::new();
    for found in &facts.project.split.cni_clusters {
        if !creates_first_nodes_alone(facts, found, step, changes) {
            continue;
        }
        for address in created(changes) {
            let block = address.block();
            if block == found.cluster || facts.project.catalog.is_eks_add_on(&block) {
                needed.push(address);
            }
        }
    }
    needed
}

/// Refuses a plan whose node groups would wait for a CNI that only a later step installs.
pub fn check_new_nodes(
    facts: Facts<'_>,
    step: &Step,
    changes: &[Change],
    planned: &PlannedValues,
) -> Result<()> {
    for found in &facts.project.split.cni_clusters {
        if creates_first_nodes_alone(facts, found, step, changes)
            && is_switched_off(facts, found, changes, planned)
            && !has_cni_add_on(facts, planned)
        {
            return Err(nodes_without_cni(found));
        }
    }
    Ok(())
}

/// Refuses steps that delete a cluster before they delete its node groups. EKS would refuse the
/// cluster's delete, but only after the drain has emptied it.
pub fn check_replacements(facts: Facts<'_>, steps: &[&Step]) -> Result<()> {
    for found in &facts.project.split.cni_clusters {
        for (position, step) in steps.iter().enumerate() {
            for cluster in &step.changes {
                if !cluster.action.deletes() || cluster.address.block() != found.cluster {
                    continue;
                }
                let mut pools = Vec::new();
                for change in steps[position + 1..].iter().flat_map(|step| &step.changes) {
                    let deletes_pool =
                        change.action.deletes() && found.pools.contains(&change.address.block());
                    if deletes_pool && !is_in_other_cluster(facts.state, change, cluster) {
                        pools.push(&change.address);
                    }
                }
                if !pools.is_empty() {
                    return Err(cluster_with_nodes(facts, steps, cluster, pools));
                }
            }
        }
    }
    Ok(())
}

/// Whether the state shows that the node group belongs to another instance of the cluster's block.
/// A node group's ID is `CLUSTER:NAME`, or `CLUSTER/NAME` with the awscc provider.
fn is_in_other_cluster(state: &State, pool: &Change, cluster: &Change) -> bool {
    let id = state.stored_for(pool).and_then(|stored| stored.text("id"));
    let Some((name, _)) = id.and_then(|id| id.split_once([':', '/'])) else {
        return false;
    };
    let Some(deleted) = state.stored_for(cluster) else {
        return false;
    };
    let blocks = Blocks::from([cluster.address.block()]);
    let mut owners = Vec::from_iter(state.in_blocks(&blocks));
    owners.retain(|owner| owner.text("name") == Some(name));
    !owners.is_empty() && owners.iter().all(|owner| owner.address != deleted.address)
}

fn cluster_with_nodes(
    facts: Facts<'_>,
    steps: &[&Step],
    cluster: &Change,
    pools: Vec<&InstanceAddress>,
) -> Problem {
    let is_replaced = cluster.action == Action::Replace;
    let verb = if is_replaced { "replaced" } else { "deleted" };
    let problem = Problem::refused(format!(
        "the cluster {} cannot be {verb} while it has {}",
        cluster.address,
        some_of(pools)
    ))
    .note("EKS deletes no cluster that has node groups, and these change in a later step");
    if is_replaced {
        return problem
            .hint("destroy the cluster first: give its stage to `stagectl down --through`")
            .hint("that also destroys the rest of that stage, and all later stages");
    }
    // A run that creates nothing deletes the cluster and its node groups in one step.
    let catalog = &facts.project.catalog;
    let mut changes = steps.iter().flat_map(|step| &step.changes);
    let adds_cluster = changes.any(|change| {
        change.action == Action::Create && catalog.is_cluster(&change.address.block())
    });
    if adds_cluster {
        problem.hint("add the new cluster in one run, and remove the old one in the next")
    } else {
        problem.hint("make the other changes in one run, and remove the cluster in the next")
    }
}

fn created(changes: &[Change]) -> impl Iterator<Item = &InstanceAddress> {
    let creates = changes.iter().filter(|change| change.action.creates());
    creates.map(|change| &change.address)
}

/// Whether the plan creates a node group ahead of the release's step, in a cluster that has neither
/// the release nor a working node group.
fn creates_first_nodes_alone(
    facts: Facts<'_>,
    found: &CniCluster,
    step: &Step,
    changes: &[Change],
) -> bool {
    let creates_pool = created(changes).any(|address| found.pools.contains(&address.block()));
    if !creates_pool || !found.releases.is_disjoint(&step.allowed) {
        return false;
    }
    if created(changes).any(|address| address.block() == found.cluster) {
        return true;
    }
    // If this run has created the cluster, older objects belong to another cluster. The newer ones
    // must count, since the extra step for an unknown `count` may lack a release that is installed.
    let new = &facts.done.created;
    let is_new = new.iter().any(|address| address.block() == found.cluster);
    let is_in_cluster = |instance: &Instance| !is_new || new.contains(&instance.address);
    let has_release = facts.state.in_blocks(&found.releases).any(is_in_cluster);
    let has_nodes = facts
        .state
        .in_blocks(&found.pools)
        .any(|pool| !pool.tainted && is_in_cluster(pool));
    !has_release && !has_nodes
}

/// Whether the cluster leaves out its cloud's CNI, by the plan that creates it or else by the state.
fn is_switched_off(
    facts: Facts<'_>,
    found: &CniCluster,
    changes: &[Change],
    planned: &PlannedValues,
) -> bool {
    let Some(switch) = facts.project.catalog.cni_switch(&found.cluster) else {
        return false;
    };
    let mut switches = Vec::new();
    for address in created(changes).filter(|address| address.block() == found.cluster) {
        let values = planned.get(address);
        switches.push(values.and_then(|values| values[switch].as_bool()));
    }
    if switches.is_empty() {
        let blocks = Blocks::from([found.cluster.clone()]);
        for cluster in facts.state.in_blocks(&blocks) {
            switches.push(cluster.attributes[switch].as_bool());
        }
    }
    !switches.is_empty() && switches.iter().all(|value| *value == Some(false))
}

/// The code does not show an add-on whose name comes from a variables file.
fn has_cni_add_on(facts: Facts<'_>, planned: &PlannedValues) -> bool {
    let catalog = &facts.project.catalog;
    let mut names: Vec<&str> = Vec::new();
    for values in planned.values() {
        names.extend(values["addon_name"].as_str());
    }
    for instance in facts.state.managed() {
        if catalog.is_eks_add_on(&instance.address.block()) {
            names.extend(instance.text("id"));
        }
    }
    names.into_iter().any(|name| catalog.names_cni_add_on(name))
}

fn nodes_without_cni(found: &CniCluster) -> Problem {
    let blocks = found.pools.iter().chain(&found.releases);
    let targets = Vec::from_iter(blocks.map(|block| format!("\"{block}\"")));
    Problem::refused(format!(
        "{} would wait for a CNI that only a later step installs",
        some_of(&found.pools)
    ))
    .note(format!(
        "{} has no CNI of its own, so its nodes cannot get ready without {}",
        found.cluster,
        some_of(&found.releases)
    ))
    .hint(format!(
        "in stages.toml, give both one stage after the cluster's, with `single_step = true` and \
         `targets = [{}]`",
        targets.join(", ")
    ))
    .hint("no earlier stage may hold these node groups, or an add-on that needs nodes")
}
