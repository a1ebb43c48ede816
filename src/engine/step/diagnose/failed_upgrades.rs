//! Ends the explanation of a failed Helm upgrade with the way back to the revision that worked.

use crate::engine::access::Access;
use crate::engine::access::releases::{Presence, presence, stored_name};
use crate::engine::facts::plans::is_release;
use crate::model::change::{Action, Diagnostic};
use crate::model::problem::Problem;
use crate::model::quoted;
use crate::ports::terraform::Plan;

/// Adds a rollback for each release that the apply of `plan` has left as `failed`, and a refresh.
///
/// After a failed upgrade, the Helm provider keeps the old chart and values in the state. So once
/// the release is rolled back, the state lacks only its new revision, which the refresh stores.
pub async fn offer_way_back(
    access: &mut Access<'_>,
    plan: &Plan,
    errors: &[Diagnostic],
    problem: &mut Problem,
) {
    let mut refresh = "apply -refresh-only".to_owned();
    let mut rollbacks = Vec::new();
    for change in &plan.changes {
        let address = &change.address;
        let is_upgrade = is_release(address) && change.action == Action::Update;
        let has_error = errors
            .iter()
            .any(|error| error.address.as_ref() == Some(address));
        if !is_upgrade || !has_error {
            continue;
        }
        let Some(stored) = access.state().stored_for(change) else {
            continue;
        };
        let name = stored_name(access, stored);
        let Presence::Installed(release, _) = presence(access, &name).await else {
            continue;
        };
        // Under `atomic`, or if the chart could not be rendered, the newest revision is deployed.
        if release.status != "failed" {
            continue;
        }
        let Some(last_deployed) = release.last_deployed else {
            continue;
        };
        problem.notes.push(format!(
            "release {} has failed at revision {}, and may be partly upgraded; a rollback to \
             revision {last_deployed} deletes the objects that only the failed revision has",
            name.id(),
            release.revision
        ));
        rollbacks.push(format!(
            "to go back instead, roll {} back: {}",
            name.id(),
            name.rollback_command(access, &release)
        ));
        refresh += &format!(" -target={}", quoted(address));
    }
    if rollbacks.is_empty() {
        return;
    }
    let refresh = access.terraform().command_with_variables(&refresh);
    problem.hints.extend(rollbacks);
    problem.hints.extend([
        format!("then store the rollback in Terraform's state: {refresh}"),
        "then undo the change in your code, or the next `up` tries the upgrade again".to_owned(),
    ]);
}
