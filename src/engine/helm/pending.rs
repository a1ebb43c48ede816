//! Settles the pending records that this run's own apply has left behind.
//!
//! Helm cannot record how an operation ended if its token is refused by then. The record stays
//! pending, and blocks every later upgrade. stagectl marks it as failed, as Helm would have done.
//! No object and no revision is deleted, and the next plan upgrades the release. A first install
//! is installed anew instead, by `failed_installs` and `reinstall`.

use std::rc::Rc;

use super::rules::pending as rules;
pub use super::rules::pending::{ApplyTime, may_be_left_pending};
use crate::engine::access::Access;
use crate::engine::access::releases::{
    Presence, ReleaseName, planned_name, presence, stored_name, unconfirmed,
};
use crate::engine::facts::plans::is_release;
use crate::engine::facts::releases::{is_pending, is_unfinished_install};
use crate::engine::writer::{ClusterChange, ClusterWrite, Writer};
use crate::model::address::InstanceAddress;
use crate::model::change::{Action, Diagnostic};
use crate::ports::cluster::{Cluster, PendingRecord};
use crate::ports::terraform::{Applied, Plan};

/// Returns an error for each release that the apply has reported as finished, but that needs
/// another attempt. A record that cannot be settled gets a warning.
pub async fn settle(
    access: &mut Access<'_>,
    writer: &mut Writer<'_>,
    plan: &Plan,
    applied: &Applied,
    time: &ApplyTime,
) -> Vec<Diagnostic> {
    let state = Rc::clone(access.state());
    let cut_off = rules::cut_off_releases(access.project(), applied);
    let mut releases = cut_off.clone();
    for (address, action) in &applied.done {
        if is_release(address) && *action != Action::Delete {
            releases.insert(address);
        }
    }
    let mut findings = Vec::new();
    for address in releases {
        let name = match state.find(address) {
            Some(stored) => Some(stored_name(access, stored)),
            None => planned_name(access, plan, address).await,
        };
        let Some(name) = name else {
            continue;
        };
        let (release, cluster) = match presence(access, &name).await {
            Presence::Installed(release, cluster) => (release, cluster),
            Presence::Unanswered(reason) if cut_off.contains(address) => {
                access.warn(format!(
                    "{address}: its record cannot be read, and may have been left pending: \
                     {reason}; once the cluster answers, see `{} helm history {} --namespace {}`",
                    access.exec_command(&name.provider),
                    name.name,
                    name.namespace
                ));
                continue;
            }
            _ => continue,
        };
        if !is_pending(&release) {
            continue;
        }
        let summary = format!("Helm has left its record of the release {}", release.status);
        if is_unfinished_install(&release) {
            if applied.done.contains(&(address.clone(), Action::Create)) {
                let detail = "it cannot be upgraded like that, and must be installed anew";
                findings.push(unconfirmed(address, &summary, detail));
            }
            continue;
        }
        let marked = match own_record(access, &*cluster, address, &name, applied, time).await {
            Ok(record) => mark_failed(access, writer, &*cluster, address, &name, &record).await,
            Err(reason) => Err(reason),
        };
        if let Err(reason) = marked {
            access.warn(format!(
                "{address}: its record is {}, which blocks upgrades, and {reason}; if no Helm is \
                 at work on it, run `{}`, then `up`",
                release.status,
                name.rollback_command(access, &release)
            ));
        } else if !cut_off.contains(address) {
            findings.push(unconfirmed(address, &summary, "it must be upgraded again"));
        }
    }
    findings
}

/// Returns the release's pending record if this apply has made it, or else why it may be another's.
pub(super) async fn own_record(
    access: &Access<'_>,
    cluster: &dyn Cluster,
    address: &InstanceAddress,
    name: &ReleaseName,
    applied: &Applied,
    time: &ApplyTime,
) -> Result<PendingRecord, String> {
    let found = cluster.pending_helm_record(&name.namespace, &name.name);
    match found.await {
        Ok(Some(record)) if rules::is_own(access.project(), &record, address, applied, time) => {
            Ok(record)
        }
        Ok(_) => Err("someone else may have made it".to_owned()),
        Err(fault) => Err(format!("it cannot be read: {fault}")),
    }
}

/// If the record stays as it is, the error says why.
async fn mark_failed(
    access: &mut Access<'_>,
    writer: &mut Writer<'_>,
    cluster: &dyn Cluster,
    address: &InstanceAddress,
    name: &ReleaseName,
    record: &PendingRecord,
) -> Result<(), String> {
    // The consent to install or upgrade the release covers this.
    let change = ClusterChange::FailHelmRecord {
        release: address,
        name,
        record,
    };
    let write = ClusterWrite { cluster, change };
    let answer = writer.perform(access, write, &[]).await;
    answer
        .map_err(|problem| problem.title)?
        .map_err(|fault| format!("it cannot be marked as failed: {fault}"))?;
    access.note(format!(
        "this apply left revision {} of {address} {}, so it was marked as failed; its objects and \
         its history stay",
        record.revision, record.status
    ));
    Ok(())
}
