//! Deals with a first install that has failed, which version 3 of the Helm provider leaves out of
//! the state.
//!
//! It is imported, so that `down` knows it and the next attempt, in this run or a later one, can
//! install it anew (see `reinstall`). It is not tainted, since Terraform would then uninstall it.
//!
//! An import puts all of a release's values into the state and the next diff, unmasked. So one with
//! secret values stays out, and this run deletes its record.

use std::collections::BTreeSet;

use jiff::Timestamp;

use super::reinstall;
use super::rules::is_unfinished_install;
use crate::engine::access::Access;
use crate::engine::access::releases::{
    Presence, ReleaseName, has_secret_values, is_held, planned_name, presence,
};
use crate::engine::facts::plans::is_release;
use crate::engine::writer::{StateEdit, Writer};
use crate::model::address::InstanceAddress;
use crate::model::problem::{Problem, Result};
use crate::ports::terraform::{Applied, Plan};
use crate::project::catalog::Lookup;

/// A failed install of this run's that has not been imported.
pub struct LeftOut {
    address: InstanceAddress,
    name: ReleaseName,
    reason: String,
}

/// Takes only releases whose first install has failed in this very apply.
pub async fn adopt(
    access: &mut Access<'_>,
    writer: &mut Writer<'_>,
    plan: &Plan,
    applied: &Applied,
    began: Timestamp,
) -> Result<Vec<LeftOut>> {
    let mut failed = BTreeSet::new();
    for error in &applied.errors {
        let lookup = access.project().catalog.classify(error).lookup;
        let is_about_older_release = lookup == Some(Lookup::ReleaseStatus);
        if !is_about_older_release {
            failed.extend(&error.address);
        }
    }
    failed.retain(|address| is_release(address) && applied.begun.contains(address));
    let mut left_out = Vec::new();
    for address in failed {
        if access.state().find(address).is_some() {
            continue;
        }
        let Some(name) = planned_name(access, plan, address).await else {
            continue;
        };
        let Presence::Installed(release, _) = presence(access, &name).await else {
            continue;
        };
        // The server keeps whole seconds. If its clock is behind ours, nothing is adopted.
        let created = release.created.map(Timestamp::as_second);
        let is_older = created.is_none_or(|created| created < began.as_second());
        if is_held(access, &name) || release.revision != 1 || is_older {
            continue;
        }
        let reason = if has_secret_values(access, plan, address).await {
            "an import would show its secret values".to_owned()
        } else {
            let imported = writer
                .perform(
                    access,
                    StateEdit::Import {
                        address,
                        id: &name.id(),
                    },
                    &[],
                )
                .await;
            access.read_state().await?;
            match imported {
                Ok(backup) => {
                    access.note(format!(
                        "imported {address}, which its failed install had left out of the state; \
                         the state from before is in {}",
                        backup.display()
                    ));
                    continue;
                }
                Err(problem) => format!("its import failed: {}", problem.title),
            }
        };
        left_out.push(LeftOut {
            address: address.clone(),
            name,
            reason,
        });
    }
    Ok(left_out)
}

/// Clears the way for the next attempt. Where it cannot, that attempt meets the record and says so.
pub async fn discard(
    access: &mut Access<'_>,
    writer: &mut Writer<'_>,
    left_out: Vec<LeftOut>,
) -> Result<()> {
    for release in &left_out {
        delete_record(access, writer, release).await?;
    }
    Ok(())
}

/// Clears the way for the next run, or says how to. The failure has been explained by now, for
/// which the record was needed.
pub async fn give_up(
    access: &mut Access<'_>,
    writer: &mut Writer<'_>,
    mut problem: Problem,
    left_out: Vec<LeftOut>,
) -> Problem {
    for release in &left_out {
        problem.notes.push(format!(
            "the failed release {} is not in the state, since {}; `down` does not know its objects \
             until an install succeeds",
            release.name.id(),
            release.reason
        ));
        if !delete_record(access, writer, release)
            .await
            .unwrap_or(false)
        {
            let advice = release.name.advice_to_install_anew(access);
            problem.hints.insert(0, advice);
        }
    }
    problem
}

/// Returns whether the record is gone.
async fn delete_record(
    access: &mut Access<'_>,
    writer: &mut Writer<'_>,
    release: &LeftOut,
) -> Result<bool> {
    let LeftOut { address, name, .. } = release;
    access.stop().check()?;
    Ok(match presence(access, name).await {
        Presence::Gone => true,
        // Someone may have mended it during the back-off.
        Presence::Installed(record, cluster) if is_unfinished_install(&record) => {
            let deleted = reinstall::delete_record(access, writer, &*cluster, address, name);
            deleted.await.is_ok()
        }
        _ => false,
    })
}
