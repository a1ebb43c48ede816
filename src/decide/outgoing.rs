//! Decides whether `up` drains a cluster that it is about to delete.

use super::drain::Drain;
use super::program::Step;
use super::{Facts, guard};
use crate::catalog::Basis;
use crate::model::address::InstanceAddress;
use crate::model::change::Change;

pub fn is_deleted(cluster: &InstanceAddress, changes: &[Change]) -> bool {
    (changes.iter()).any(|it| it.address == *cluster && it.action.deletes())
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

/// Why it is not to be drained, if so.
pub fn objection(
    facts: Facts<'_>,
    cluster: &InstanceAddress,
    changes: &[Change],
) -> Option<&'static str> {
    let Facts { project, state, .. } = facts;
    let (block, catalog) = (cluster.block(), &project.catalog);
    let mut stored = state.managed().filter(|it| it.address == *cluster);
    let mut protected = (state.managed()).filter(|it| catalog.deletion_protection(it).is_some());
    Some(if catalog.basis(&block) == Some(Basis::Presumed) {
        "it is only presumed to be a cluster"
    } else if project.creates_first().contains(&block)
        // With a deposed object, the cluster that the providers reach is the one that stays.
        || stored.any(|it| it.create_before_destroy || it.deposed)
    {
        "create_before_destroy keeps it at work until its successor is there"
    } else if facts.request.approval().is_some_and(|it| it.ids.is_none()) {
        "the approval is from an older release"
    } else if protected.any(|it| is_deleted(&it.address, changes)) {
        "deletion protection may stop the apply and leave it running"
    } else if state.find(cluster).is_none() {
        "the state has it under another address"
    } else {
        return None;
    })
}

/// The drains that come between a step's plan and its apply, and have anything to remove.
pub fn within<'d>(step: &Step, drains: &'d [Drain]) -> Vec<&'d Drain> {
    let is_due = |it: &&Drain| !it.objects.is_empty() && is_deleted(&it.cluster, &step.changes);
    drains.iter().filter(is_due).collect()
}
