//! Decides whether `up` drains a cluster that it is about to delete.

use super::routes::{Verdict, cannot_drain, offer_no_drain};
use super::{Drain, holds_cloud_resources};
use crate::engine::facts::Facts;
use crate::engine::facts::step::Step;
use crate::engine::safety::guard;
use crate::model::address::InstanceAddress;
use crate::model::change::{Action, Change};
use crate::model::some_of;
use crate::model::state::{Instance, State};
use crate::project::Project;

pub fn is_deleted(cluster: &InstanceAddress, changes: &[Change]) -> bool {
    changes
        .iter()
        .any(|change| change.address == *cluster && change.action.deletes())
}

/// Returns the clusters that these changes delete, except those that a failed build left half made.
pub fn clusters<'c>(facts: Facts<'_>, changes: &'c [Change]) -> Vec<&'c InstanceAddress> {
    let Facts { project, state, .. } = facts;
    let deletes = changes.iter().filter(|change| change.action.deletes());
    let is_live_cluster = |address: &&InstanceAddress| {
        project.catalog.is_cluster(&address.block())
            && !guard::is_failed_creation(project, state, address)
    };
    deletes
        .map(|change| &change.address)
        .filter(is_live_cluster)
        .collect()
}

/// Returns the cluster that these changes delete at this address. It is None if they delete only
/// the deposed object of an unfinished `create_before_destroy`.
pub fn stored_cluster<'s>(
    state: &'s State,
    cluster: &InstanceAddress,
    changes: &[Change],
) -> Option<&'s Instance> {
    let mut own = Vec::from_iter(changes.iter().filter(|change| change.address == *cluster));
    own.retain(|change| change.action.deletes());
    let deposed = state
        .managed()
        .filter(|old| old.deposed && old.address == *cluster);
    let is_replaced = own.iter().any(|change| change.action == Action::Replace);
    if !is_replaced && own.len() <= deposed.count() {
        return None;
    }
    // Adding `count` moves a resource without a `moved` block, so only the plan shows that move.
    let old_address = own.iter().find_map(|change| change.moved_from.as_ref());
    state.find(cluster).or_else(|| state.find(old_address?))
}

/// Why a drain before the apply would harm a cluster that goes on running.
#[derive(Clone, Copy)]
pub struct Objection {
    reason: &'static str,
    way_out: &'static str,
}

pub fn objection(
    project: &Project,
    state: &State,
    cluster: &Instance,
    changes: &[Change],
) -> Option<Objection> {
    if cluster.create_before_destroy
        || project
            .create_before_destroy_blocks()
            .contains(&cluster.address.block())
    {
        return Some(Objection {
            reason: "create_before_destroy keeps it at work until its successor is there",
            way_out: "delete those objects yourself first",
        });
    }
    let is_protected = |instance: &Instance| {
        project.catalog.deletion_protection(instance).is_some()
            && is_deleted(&instance.address, changes)
    };
    state.managed().any(is_protected).then_some(Objection {
        reason: "deletion protection may stop the apply and leave it running",
        way_out: "switch the protection off in a run of its own first",
    })
}

/// Decides what follows an objection. The run goes on without a drain if the cluster has no objects
/// that hold cloud resources, and otherwise stops.
pub fn without_drain(drain: &Drain, objection: Objection) -> Verdict<Drain> {
    let mut holders = drain.objects.clone();
    holders.retain(|object| object.class.is_some_and(holds_cloud_resources));
    if holders.is_empty() {
        return Verdict::Skip(objection.reason.to_owned());
    }
    let problem = cannot_drain(&drain.cluster)
        .note(objection.reason)
        .note(format!("it holds {}", some_of(holders)))
        .hint(objection.way_out);
    Verdict::Stop(offer_no_drain(problem))
}

/// Returns the drains that run between this step's plan and its apply, and have objects to remove.
pub fn within<'d>(step: &Step, drains: &'d [Drain]) -> Vec<&'d Drain> {
    let is_due =
        |drain: &&Drain| !drain.objects.is_empty() && is_deleted(&drain.cluster, &step.changes);
    drains.iter().filter(is_due).collect()
}
