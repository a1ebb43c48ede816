//! Keeps a plan from uninstalling or upgrading a Helm release whose first install did not finish.
//!
//! Once Helm's record of that install is deleted, the provider finds the release gone, and the next
//! plan installs it over its objects. The state needs no edit.

use super::record_of;
use super::rules::reinstall::{self as rules, Evidence, Obstacle, Verdict};
use crate::engine::access::Access;
use crate::engine::access::releases::{Presence, ReleaseName, presence, stored_name};
use crate::engine::facts::Done;
use crate::engine::facts::releases::{ReleaseChange, release_change};
use crate::engine::writer::{ClusterChange, ClusterWrite, Writer};
use crate::model::address::InstanceAddress;
use crate::model::change::Change;
use crate::model::problem::{Problem, Result};
use crate::model::state::Instance;
use crate::ports::cluster::Cluster;
use crate::ports::terraform::Plan;

/// A release in the state that a plan would upgrade, or replace although no `--replace` names it.
struct Candidate {
    /// Its address in the plan.
    address: InstanceAddress,
    stored: Instance,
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
            Verdict::Stop(obstacle) if writer.request().only_plans => {
                let refusal = refusal(access, &candidate, obstacle);
                let details = [refusal.notes, refusal.hints].concat().join("; ");
                access.warn(format!("`up` will stop: {}; {details}", refusal.title));
            }
            Verdict::Stop(obstacle) => return Err(refusal(access, &candidate, obstacle)),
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
            (Verdict::Stop(obstacle), Presence::Unanswered(fault)) => {
                return Err(refusal(access, &candidate, obstacle).note(fault));
            }
            (Verdict::Stop(obstacle), _) => {
                return Err(refusal(access, &candidate, obstacle));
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
            && let Some(stored) = access.state().stored_for(change)
        {
            candidates.push(Candidate {
                address: change.address.clone(),
                stored: stored.clone(),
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
    let address = &candidate.address;
    let block = access.project().workspace.resources.get(&address.block());
    let evidence = Evidence {
        planned: candidate.planned,
        stored: &candidate.stored,
        record: record_of(found),
        is_from_this_run: done.created.contains(address),
        is_atomic_ignored: block.is_some_and(|block| block.ignored_arguments.contains("atomic")),
    };
    match rules::verdict(&evidence) {
        Verdict::InstallAnew => {
            let values = access.terraform().planned_values(plan, address).await;
            rules::check_new_install(&evidence, values.as_ref())
        }
        verdict => verdict,
    }
}

fn refusal(access: &Access<'_>, candidate: &Candidate, obstacle: Obstacle) -> Problem {
    let terraform = access.terraform().command();
    rules::refusal(&candidate.address, candidate.planned, obstacle, &terraform)
}
