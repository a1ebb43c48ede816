//! Tells which changes of a plan may be a retry of a Helm release's first install.

use super::plans::is_release;
use crate::model::address::InstanceAddress;
use crate::model::change::{Action, Change};
use crate::model::state::State;

/// What a plan would do to a release in the state, where that may be a retry of its install.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReleaseChange {
    Upgrade,
    /// Terraform would uninstall it, because it is tainted. Version 2 of the Helm provider leaves
    /// a failed install like that.
    ReplaceTainted,
}

/// Returns None for any other change. That includes a release in `requested`, which the user has
/// asked to replace, and which is therefore uninstalled.
pub fn release_change(
    state: &State,
    requested: &[InstanceAddress],
    change: &Change,
) -> Option<ReleaseChange> {
    let address = &change.address;
    if !is_release(address) || state.find(address).is_none() {
        return None;
    }
    if change.action == Action::Update {
        return Some(ReleaseChange::Upgrade);
    }
    let is_retry = state.is_retried_by(change) && !requested.contains(address);
    is_retry.then_some(ReleaseChange::ReplaceTainted)
}
