//! Deals with a first install that has failed, which version 3 of the Helm provider leaves out of
//! the state.
//!
//! The release is imported, so that `down` knows it, and so that the next attempt can install it
//! anew (see `reinstall`). It is not tainted, since Terraform would then uninstall it.
//!
//! An import puts all of a release's values into the state and the next diff, unmasked. So a
//! release with secret values stays out of the state, and this run deletes Helm's record of it.

use std::collections::BTreeSet;

use jiff::Timestamp;

use super::reinstall;
use super::rules::is_unfinished_install;
use crate::engine::access::Access;
use crate::engine::access::releases::{
    Presence, ReleaseName, has_secret_values, is_in_state, planned_name, presence,
};
use crate::engine::facts::plans::is_release;
use crate::engine::writer::{StateEdit, Writer};
use crate::model::address::InstanceAddress;
use crate::model::problem::{Problem, Result};
use crate::ports::terraform::{Applied, Plan};
use crate::project::catalog::Lookup;

/// A release whose install has failed in this run, and that has not been imported.
pub struct LeftOut {
    address: InstanceAddress,
    name: ReleaseName,
    reason: String,
}

/// Imports the releases whose first install has failed in this very apply. Returns those that it
/// has left out of the state.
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
        if !is_about_older_release && let Some(address) = &error.address {
            failed.insert(address);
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
        if is_in_state(access, &name) || release.revision != 1 || is_older {
            continue;
        }
        let reason = if has_secret_values(access, plan, address).await {
            "an import would show its secret values".to_owned()
        } else {
            let id = name.id();
            let import = StateEdit::Import { address, id: &id };
            let imported = writer.perform(access, import, &[]).await;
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

/// Deletes Helm's records of these releases, so that the next attempt can install them. If a record
/// cannot be deleted, that attempt fails on it and says so.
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

/// Deletes Helm's records of these releases for the next run, or adds a hint on how to. Call this
/// only after the failure has been explained, since the explanation reads those records.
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
        let is_gone = delete_record(access, writer, release)
            .await
            .unwrap_or(false);
        if !is_gone {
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
        // The record is read again, since someone may have repaired the release meanwhile.
        Presence::Installed(record, cluster) if is_unfinished_install(&record) => {
            let deleted = reinstall::delete_record(access, writer, &*cluster, address, name);
            deleted.await.is_ok()
        }
        _ => false,
    })
}
