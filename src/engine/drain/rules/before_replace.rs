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
        .any(|it| it.address == *cluster && it.action.deletes())
}

/// The clusters that these changes delete, but for what a failed build has left.
pub fn clusters<'c>(facts: Facts<'_>, changes: &'c [Change]) -> Vec<&'c InstanceAddress> {
    let Facts { project, state, .. } = facts;
    let deleted = changes.iter().filter(|it| it.action.deletes());
    let is_live = |it: &&InstanceAddress| {
        project.catalog.is_cluster(&it.block()) && !guard::is_remains(project, state, it)
    };
    deleted.map(|it| &it.address).filter(is_live).collect()
}

/// The object that these changes delete at a cluster's address. None if that is only the old
/// object of an unfinished `create_before_destroy`.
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
    // Adding `count` is a move that only the plan shows.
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
    if cluster.create_before_destroy || project.creates_first().contains(&cluster.address.block()) {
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

/// Despite an objection, the run goes on if the drain would not have released anything.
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

/// The drains that come between a step's plan and its apply, and have anything to remove.
pub fn within<'d>(step: &Step, drains: &'d [Drain]) -> Vec<&'d Drain> {
    let is_due = |it: &&Drain| !it.objects.is_empty() && is_deleted(&it.cluster, &step.changes);
    drains.iter().filter(is_due).collect()
}
