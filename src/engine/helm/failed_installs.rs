//! Deals with a first install that has failed, which version 3 of the Helm provider leaves out of
//! the state.
//!
//! The release is imported, so that `down` knows it, and so that the next attempt can install it
//! anew (see `reinstall`). It is not tainted, since Terraform would then uninstall it. Where an
//! import would do harm, this run deletes Helm's record of the release instead.

use super::pending::{self, ApplyTime};
use super::rules::failed_installs::{self as rules, RecordFate};
use super::rules::may_be_atomic;
use super::{record_of, reinstall};
use crate::engine::access::Access;
use crate::engine::access::releases::{
    Presence, ReleaseName, has_secret_values, is_in_state, planned_name, presence,
};
use crate::engine::facts::releases::is_pending;
use crate::engine::writer::{StateEdit, Writer};
use crate::model::address::InstanceAddress;
use crate::model::problem::{Problem, Result};
use crate::model::some_of;
use crate::ports::terraform::{Applied, Plan};

/// A release whose install has failed in this run, and that has not been imported.
pub struct LeftOut {
    address: InstanceAddress,
    name: ReleaseName,
    reason: String,
    may_be_atomic: bool,
}

/// Imports the releases whose first install has failed in this very apply. Returns those that it
/// has left out of the state.
pub async fn adopt(
    access: &mut Access<'_>,
    writer: &mut Writer<'_>,
    plan: &Plan,
    applied: &Applied,
    time: &ApplyTime,
) -> Result<Vec<LeftOut>> {
    let mut left_out = Vec::new();
    for address in rules::failed_releases(access.project(), access.state(), applied) {
        let Some(name) = planned_name(access, plan, address).await else {
            continue;
        };
        let found = presence(access, &name).await;
        if !rules::is_own_record(record_of(&found), *time.start(), is_in_state(access, &name)) {
            continue;
        }
        if let Presence::Installed(release, cluster) = &found
            && is_pending(release)
            && let Err(reason) =
                pending::own_record(access, &**cluster, address, &name, applied, time).await
        {
            access.warn(format!(
                "{address} is not imported, so `down` does not know its objects: its record is {}, \
                 and {reason}; if no Helm is at work on it, then {}",
                release.status,
                name.advice_to_install_anew(access)
            ));
            continue;
        }
        let is_secret = has_secret_values(access, plan, address).await;
        let reason = match rules::reason_not_to_import(access.project(), address, is_secret) {
            Some(reason) => Some(reason.to_owned()),
            None => import(access, writer, address, &name).await?,
        };
        if let Some(reason) = reason {
            let values = access.terraform().planned_values(plan, address).await;
            left_out.push(LeftOut {
                address: address.clone(),
                name,
                reason,
                may_be_atomic: may_be_atomic(values.as_ref()),
            });
        }
    }
    Ok(left_out)
}

/// If the import fails, this returns the reason.
async fn import(
    access: &mut Access<'_>,
    writer: &mut Writer<'_>,
    address: &InstanceAddress,
    name: &ReleaseName,
) -> Result<Option<String>> {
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
            Ok(None)
        }
        Err(problem) => Ok(Some(format!("its import failed: {}", problem.title))),
    }
}

/// Deletes Helm's records of these releases, so that the next attempt can install them. The run
/// stops if `atomic` forbids that. If any other record stays, that attempt fails on it and says so.
pub async fn discard(
    access: &mut Access<'_>,
    writer: &mut Writer<'_>,
    left_out: Vec<LeftOut>,
) -> Result<()> {
    let mut atomic = Vec::new();
    for release in left_out {
        if settle_record(access, writer, &release).await? == RecordFate::KeepFromAtomic {
            atomic.push(release);
        }
    }
    if atomic.is_empty() {
        return Ok(());
    }
    let mut problem = Problem::refused(format!(
        "{} must be installed anew, which `atomic` makes unsafe",
        some_of(atomic.iter().map(|release| &release.address))
    ));
    for release in &atomic {
        explain(access, &mut problem, release, &RecordFate::KeepFromAtomic);
    }
    Err(problem)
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
        let fate = settle_record(access, writer, release).await;
        let fate = fate.unwrap_or(RecordFate::Keep);
        explain(access, &mut problem, release, &fate);
    }
    problem
}

fn explain(access: &Access<'_>, problem: &mut Problem, release: &LeftOut, fate: &RecordFate) {
    problem.notes.push(format!(
        "the failed release {} is not in the state, since {}; `down` does not know its objects \
         until an install succeeds",
        release.name.id(),
        release.reason
    ));
    rules::advise(problem, fate, release.name.advice_to_install_anew(access));
}

/// Reads the record again, since someone may have repaired the release meanwhile, and deletes it if
/// the rules say so.
async fn settle_record(
    access: &mut Access<'_>,
    writer: &mut Writer<'_>,
    release: &LeftOut,
) -> Result<RecordFate> {
    let LeftOut { address, name, .. } = release;
    access.stop().check()?;
    let found = presence(access, name).await;
    let fate = rules::record_fate(record_of(&found), release.may_be_atomic);
    if let (RecordFate::Delete, Presence::Installed(_, cluster)) = (&fate, &found) {
        let deleted = reinstall::delete_record(access, writer, &**cluster, address, name).await;
        if deleted.is_err() {
            return Ok(RecordFate::Keep);
        }
    }
    Ok(fate)
}
