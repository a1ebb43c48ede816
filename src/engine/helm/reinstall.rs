//! Keeps a plan from uninstalling or upgrading a Helm release whose first install did not finish.
//!
//! Once Helm's record of that install is deleted, the provider finds the release gone, and the next
//! plan installs it over its objects. The state needs no edit.

use super::rules::{self, Evidence, Verdict};
use crate::engine::access::Access;
use crate::engine::access::releases::{Presence, ReleaseName, planned_name, presence, stored_name};
use crate::engine::facts::Done;
use crate::engine::facts::releases::{ReleaseChange, release_change};
use crate::engine::writer::{ClusterChange, ClusterWrite, Writer};
use crate::model::address::InstanceAddress;
use crate::model::change::Change;
use crate::model::problem::{Problem, Result};
use crate::model::quoted;
use crate::ports::cluster::Cluster;
use crate::ports::terraform::Plan;

/// A release in the state that a plan would upgrade, or replace because it is tainted.
struct Candidate {
    address: InstanceAddress,
    name: ReleaseName,
    planned: ReleaseChange,
}

/// Says before the first change which releases will be installed anew, or stops the run. A release
/// whose cluster does not answer yet is left to its step.
pub async fn announce<'c>(
    access: &mut Access<'_>,
    writer: &Writer<'_>,
    survey: &Plan,
    changes: impl Iterator<Item = &'c Change>,
) -> Result<()> {
    for candidate in candidates(access, changes) {
        let Candidate { address, name, .. } = &candidate;
        if access.connections().verified(&name.provider).is_none() {
            continue;
        }
        let found = presence(access, name).await;
        if matches!(found, Presence::Unanswered(_)) {
            continue;
        }
        match judge(access, writer.done(), survey, &candidate, &found).await {
            Verdict::AsPlanned => {}
            Verdict::InstallAnew => access.note(format!(
                "the first install of {address} did not finish, so it will be installed anew; \
                 its objects stay, and nothing is uninstalled"
            )),
            Verdict::Stop(reason) if writer.request().only_plans => access.warn(format!(
                "{address} is tainted, and `up` will stop rather than uninstall it: {reason}; \
                 untaint it, or pass --replace {}",
                quoted(address)
            )),
            Verdict::Stop(reason) => return Err(refusal(access, address, reason)),
        }
    }
    Ok(())
}

/// Deletes the records of the unfinished installs that this plan is about, just before its apply.
/// Returns whether there were any, in which case the plan must be made again.
pub async fn clear_records(
    access: &mut Access<'_>,
    writer: &mut Writer<'_>,
    plan: &Plan,
) -> Result<bool> {
    let mut unfinished = Vec::new();
    for candidate in candidates(access, &plan.changes) {
        let found = presence(access, &candidate.name).await;
        let verdict = judge(access, writer.done(), plan, &candidate, &found).await;
        match (verdict, found) {
            (Verdict::InstallAnew, Presence::Installed(_, cluster)) => {
                unfinished.push((candidate, cluster));
            }
            (Verdict::Stop(reason), Presence::Unanswered(fault)) => {
                return Err(refusal(access, &candidate.address, reason).note(fault));
            }
            (Verdict::Stop(reason), _) => {
                return Err(refusal(access, &candidate.address, reason));
            }
            _ => {}
        }
    }
    for (Candidate { address, name, .. }, cluster) in &unfinished {
        delete_record(access, writer, &**cluster, address, name).await?;
    }
    Ok(!unfinished.is_empty())
}

pub async fn delete_record(
    access: &mut Access<'_>,
    writer: &mut Writer<'_>,
    cluster: &dyn Cluster,
    address: &InstanceAddress,
    name: &ReleaseName,
) -> Result<()> {
    // The consent to install, upgrade or replace the release covers this.
    let change = ClusterChange::DeleteHelmRecord {
        release: address,
        name,
    };
    let write = ClusterWrite { cluster, change };
    if let Err(fault) = writer.perform(access, write, &[]).await? {
        let title = format!("cannot delete Helm's record of the unfinished install of {address}");
        return Err(Problem::failed(title)
            .note(fault.to_string())
            .hint(name.advice_to_install_anew(access)));
    }
    access.note(format!(
        "deleted Helm's record of the unfinished install of {address}; its objects stay, and the \
         next install takes them over"
    ));
    Ok(())
}

fn candidates<'c>(
    access: &Access<'_>,
    changes: impl IntoIterator<Item = &'c Change>,
) -> Vec<Candidate> {
    let mut candidates = Vec::new();
    for change in changes {
        if let Some(planned) = release_change(access.state(), access.to_replace(), change)
            && let Some(stored) = access.state().find(&change.address)
        {
            candidates.push(Candidate {
                address: change.address.clone(),
                name: stored_name(access, stored),
                planned,
            });
        }
    }
    candidates
}

async fn judge(
    access: &Access<'_>,
    done: &Done,
    plan: &Plan,
    candidate: &Candidate,
    found: &Presence,
) -> Verdict {
    let Candidate { address, name, .. } = candidate;
    let mut is_renamed = false;
    if candidate.planned == ReleaseChange::ReplaceTainted
        && let Some(new) = planned_name(access, plan, address).await
    {
        is_renamed = new.name != name.name || new.namespace != name.namespace;
    }
    let record = match found {
        Presence::Installed(record, _) => Some(record),
        _ => None,
    };
    let evidence = Evidence {
        record,
        is_renamed,
        is_from_this_run: done.created.contains(address),
    };
    rules::verdict(candidate.planned, &evidence)
}

fn refusal(access: &Access<'_>, address: &InstanceAddress, reason: &str) -> Problem {
    let title = format!("the plan would uninstall {address}, because it is tainted");
    let terraform = access.terraform().command();
    let address = quoted(address);
    Problem::refused(title)
        .note(reason)
        .note("an uninstall also deletes the objects that the release has adopted, such as a volume claim")
        .hint(format!("to keep the release: {terraform} untaint {address}"))
        .hint(format!("if its objects may be deleted: --replace {address}"))
}
