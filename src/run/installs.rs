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

use super::writer::{self, Writer};
use super::{Run, reinstall};
use crate::catalog::Lookup;
use crate::decide::plans::is_release;
use crate::decide::reinstall::is_unfinished_install;
use crate::model::address::InstanceAddress;
use crate::model::problem::{Problem, Result};
use crate::ports::terraform::{Applied, Plan};
use crate::reader::Reader;
use crate::reader::releases::{Name, Presence, has_secret_values, is_held, planned_name, presence};

/// A failed install of this run's that has not been imported.
pub struct LeftOut {
    address: InstanceAddress,
    name: Name,
    reason: String,
}

/// Takes only releases whose first install has failed in this very apply.
pub async fn adopt(
    reader: &mut Reader<'_>,
    writer: &Writer<'_>,
    plan: &Plan,
    applied: &Applied,
    began: Timestamp,
) -> Result<Vec<LeftOut>> {
    let mut failed = BTreeSet::new();
    for error in &applied.errors {
        let lookup = reader.project.catalog.classify(error).lookup;
        let is_about_older_release = lookup == Some(Lookup::ReleaseStatus);
        if !is_about_older_release {
            failed.extend(&error.address);
        }
    }
    failed.retain(|address| is_release(address) && applied.begun.contains(address));
    let mut left_out = Vec::new();
    for address in failed {
        if reader.state.find(address).is_some() {
            continue;
        }
        let Some(name) = planned_name(reader, plan, address).await else {
            continue;
        };
        let Presence::Installed(release, _) = presence(reader, &name).await else {
            continue;
        };
        // The server keeps whole seconds. If its clock is behind ours, nothing is adopted.
        let created = release.created.map(Timestamp::as_second);
        let is_older = created.is_none_or(|created| created < began.as_second());
        if is_held(reader, &name) || release.revision != 1 || is_older {
            continue;
        }
        let reason = if has_secret_values(reader, plan, address).await {
            "an import would show its secret values".to_owned()
        } else {
            let imported = writer.import(address, &name.id()).await;
            reader.read_state().await?;
            match imported {
                Ok(backup) => {
                    reader.note(format!(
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
pub async fn discard(run: &mut Run<'_>, left_out: Vec<LeftOut>) -> Result<()> {
    for release in &left_out {
        delete_record(run, release).await?;
    }
    Ok(())
}

/// Clears the way for the next run, or says how to. The failure has been explained by now, for
/// which the record was needed.
pub async fn give_up(run: &mut Run<'_>, mut problem: Problem, left_out: Vec<LeftOut>) -> Problem {
    for release in &left_out {
        problem.notes.push(format!(
            "the failed release {} is not in the state, since {}; `down` does not know its objects \
             until an install succeeds",
            release.name.id(),
            release.reason
        ));
        if !delete_record(run, release).await.unwrap_or(false) {
            let advice = release.name.advice_to_install_anew(&run.reader);
            problem.hints.insert(0, advice);
        }
    }
    problem
}

/// Returns whether the record is gone.
async fn delete_record(run: &mut Run<'_>, release: &LeftOut) -> Result<bool> {
    let LeftOut { address, name, .. } = release;
    // The consent to install it covers this.
    let writer = writer::consent(run, &[], None).await?;
    Ok(match presence(&mut run.reader, name).await {
        Presence::Gone => true,
        // Someone may have mended it during the back-off.
        Presence::Installed(record, cluster) if is_unfinished_install(&record) => {
            let deleted = reinstall::delete_record(&run.reader, &writer, &*cluster, address, name);
            deleted.await.is_ok()
        }
        _ => false,
    })
}
