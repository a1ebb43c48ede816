//! Puts back the releases that an apply has wrongly dropped from the state.
//!
//! With an expired token the Helm provider reports an uninstall that did not happen.

use std::collections::BTreeSet;

use crate::engine::access::Access;
use crate::engine::access::releases::{Presence, is_in_state, presence, stored_name, unconfirmed};
use crate::engine::facts::plans::is_release;
use crate::engine::safety::ownership::own_clusters;
use crate::engine::writer::{StateEdit, Writer};
use crate::model::address::InstanceAddress;
use crate::model::change::{Action, Diagnostic};
use crate::model::problem::{Problem, Result};
use crate::model::some_of;
use crate::model::state::{Instance, State};
use crate::ports::terraform::{Applied, Plan};
use crate::project::catalog::Class;

/// Puts back each release that has left the state without having been uninstalled.
pub async fn dropped(
    access: &mut Access<'_>,
    writer: &mut Writer<'_>,
    before: &State,
    plan: &Plan,
    applied: &Applied,
) -> Result<Vec<Diagnostic>> {
    let mut findings = Vec::new();
    let mut lost = BTreeSet::new();
    for release in before
        .managed()
        .filter(|instance| is_release(&instance.address))
    {
        let address = &release.address;
        let name = stored_name(access, release);
        let is_planned = |action| {
            let mut changes = plan.changes.iter();
            changes.any(|change| {
                let was_moved = change.moved_from.as_ref() == Some(address);
                (change.address == *address || was_moved) && change.action == action
            })
        };
        let is_cluster_deleted = || {
            let own = own_clusters(access.project(), before, &name.provider);
            let was_deleted = |cluster: &&Instance| {
                applied
                    .done
                    .contains(&(cluster.address.clone(), Action::Delete))
            };
            own.is_from_address && own.instances.iter().any(was_deleted)
        };
        let has_same_address = access
            .state()
            .managed()
            .any(|instance| instance.address == *address);
        // The release may have moved, or another resource may have taken over its name.
        if has_same_address || is_in_state(access, &name) {
            continue;
        }
        if is_planned(Action::Forget) || is_cluster_deleted() {
            continue;
        }
        let detail = match presence(access, &name).await {
            Presence::Gone => continue,
            // It was confirmed gone before the apply, so this is the record of a failed install.
            Presence::Installed(..) if is_planned(Action::Create) => continue,
            Presence::Unverifiable if !may_have_been_cut_off(access, address, applied) => {
                access.warn(format!(
                    "{address} has left the state, but its uninstall could not be checked"
                ));
                continue;
            }
            Presence::Unverifiable => {
                "the apply failed, and its uninstall cannot be checked".to_owned()
            }
            Presence::Installed(..) => "the cluster still has it".to_owned(),
            Presence::Unanswered(fault) => {
                format!("the cluster does not confirm its uninstall: {fault}")
            }
        };
        let summary = "the Helm provider has not been seen to uninstall this release";
        findings.push(unconfirmed(address, summary, &detail));
        lost.insert(address.clone());
    }
    if !lost.is_empty() {
        put_back(access, writer, plan, lost).await?;
    }
    Ok(findings)
}

/// Copies these releases back into the state, from the state inside the plan.
async fn put_back(
    access: &mut Access<'_>,
    writer: &mut Writer<'_>,
    plan: &Plan,
    lost: BTreeSet<InstanceAddress>,
) -> Result<()> {
    let restore = StateEdit::RestoreReleases {
        plan,
        releases: &lost,
    };
    let cause = match writer.perform(access, restore, &[]).await {
        Ok(backup) => {
            for address in &lost {
                access.note(format!(
                    "the Helm provider dropped {address}, so it was put back into the state"
                ));
            }
            access.note(format!("the state from before is in {}", backup.display()));
            return access.read_state().await;
        }
        Err(cause) => cause,
    };
    let terraform = access.terraform();
    let folder = terraform.keep_files();
    let import = terraform.command_with_variables("import");
    let title = format!(
        "the state has lost {}, which may still be installed",
        some_of(lost)
    );
    let mut problem = Problem::failed(title)
        .note(format!("putting that back failed: {}", cause.title))
        .note(format!(
            "the state from before the apply is in the saved plan in {}, or in the file beside \
             that plan",
            folder.display()
        ))
        .hint(format!("import each: {import} ADDRESS NAMESPACE/NAME"));
    problem.diagnostics = cause.diagnostics;
    Err(problem)
}

/// If stagectl cannot ask the cluster, only the apply's errors can show that an uninstall may not
/// have happened.
fn may_have_been_cut_off(
    access: &Access<'_>,
    release: &InstanceAddress,
    applied: &Applied,
) -> bool {
    let was_deleted = applied.done.contains(&(release.clone(), Action::Delete));
    applied.errors.iter().any(|error| {
        let class = access.project().class_of(error);
        let is_own = error.address.as_ref() == Some(release);
        let is_transient = matches!(class, Class::Transient | Class::TransientAfterGrant);
        !was_deleted || is_own || is_transient
    })
}
