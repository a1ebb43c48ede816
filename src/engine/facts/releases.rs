//! Tells which changes of a plan may be a retry of a Helm release's first install, and what else a
//! plan or a state says about a release.

use std::collections::BTreeSet;

use serde_json::Value;

use super::plans::is_release;
use crate::model::address::InstanceAddress;
use crate::model::change::{Action, Change};
use crate::model::state::State;
use crate::ports::cluster::Release;

pub const VALUE_ARGUMENTS: [&str; 4] = ["set", "set_list", "set_sensitive", "values"];

/// What a plan would do to a release in the state, where that may be a retry of its install.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReleaseChange {
    Upgrade,
    /// Terraform would uninstall it because of the code, such as a `replace_triggered_by`.
    Replace,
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
    if !is_release(&change.address) {
        return None;
    }
    let stored = state.stored_for(change)?;
    match change.action {
        Action::Update => Some(ReleaseChange::Upgrade),
        Action::Replace if requested.contains(&change.address) => None,
        Action::Replace if stored.tainted => Some(ReleaseChange::ReplaceTainted),
        Action::Replace => Some(ReleaseChange::Replace),
        _ => None,
    }
}

/// Such a release is uninstalled only if the user removes it from the code or passes `--replace`.
pub fn is_unfinished_install(record: &Release) -> bool {
    record.revision == 1 && is_unfinished_status(&record.status)
}

/// Helm is at work on such a release, or was cut off.
pub fn is_pending(record: &Release) -> bool {
    record.status.starts_with("pending")
}

/// The server names a record's writer after its program, such as
/// `terraform-provider-helm_v3.1.2_x5`.
pub fn is_helm_provider(writer: &str) -> bool {
    writer.starts_with("terraform-provider-helm")
}

pub fn is_unfinished_status(status: &str) -> bool {
    matches!(status, "failed" | "pending-install")
}

/// The tainted resources that `up` replaces. It never does that to a release.
pub fn tainted_to_replace(state: &State) -> Vec<&InstanceAddress> {
    let mut tainted = state.tainted();
    tainted.retain(|address| !is_release(address));
    tainted
}

/// `values` are a release's planned values, and `sensitive` names its sensitive arguments.
pub fn has_secret_values(values: &Value, sensitive: &BTreeSet<String>) -> bool {
    // A plan does not show write-only values, but they are sent only along with a revision.
    let has_write_only_values = !values["set_wo_revision"].is_null();
    has_write_only_values || VALUE_ARGUMENTS.iter().any(|name| sensitive.contains(*name))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::ReleaseChange::{Replace, ReplaceTainted, Upgrade};
    use super::*;
    use crate::engine::tests::decisions::{edit, project, state};

    #[test]
    fn a_change_of_a_release_is_recognised_also_when_the_release_gains_a_count() {
        let project = project(r#"resource "helm_release" "app" {}"#, "");
        let stored: InstanceAddress = "helm_release.app".parse().unwrap();
        for (action, is_tainted, is_requested, expected) in [
            (Action::Update, false, false, Some(Upgrade)),
            (Action::Replace, false, false, Some(Replace)),
            (Action::Replace, true, false, Some(ReplaceTainted)),
            (Action::Replace, false, true, None),
            (Action::Replace, true, true, None),
            (Action::Delete, true, false, None),
        ] {
            let mut state = state(&project);
            edit(&mut state, |all| all[0].tainted = is_tainted);
            assert!(tainted_to_replace(&state).is_empty());
            for planned in ["helm_release.app", "helm_release.app[0]"] {
                let mut change = Change::new(planned.parse().unwrap(), action);
                change.moved_from = (change.address != stored).then(|| stored.clone());
                let requested = Vec::from_iter(is_requested.then(|| change.address.clone()));
                let found = release_change(&state, &requested, &change);
                assert_eq!(found, expected, "{change:?}");
            }
        }
    }

    #[test]
    fn sensitive_and_write_only_chart_values_are_secret() {
        for (values, sensitive, expected) in [
            (json!({}), "repository_password", false),
            (json!({}), "values", true),
            (json!({}), "set_sensitive", true),
            (json!({"set_wo_revision": 1}), "", true),
        ] {
            let sensitive = BTreeSet::from([sensitive.to_owned()]);
            let found = has_secret_values(&values, &sensitive);
            assert_eq!(found, expected, "{values} {sensitive:?}");
        }
    }
}
