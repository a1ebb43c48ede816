//! Keeps a plan from uninstalling or upgrading a Helm release whose first install did not finish.
//!
//! Once Helm's record of that install is deleted, the provider finds the release gone, and the next
//! plan installs it over its objects. The state needs no edit. `decide::reinstall` has the rules.

use super::Run;
use super::writer::Writer;
use crate::decide::program::Program;
use crate::decide::reinstall::{self, Evidence, Planned, Verdict};
use crate::model::address::InstanceAddress;
use crate::model::change::Change;
use crate::model::problem::{Problem, Result};
use crate::model::quoted;
use crate::ports::cluster::Cluster;
use crate::ports::terraform::Plan;
use crate::reader::Reader;
use crate::reader::releases::{Name, Presence, planned_name, presence, stored_name};

/// A release in the state that a plan would upgrade, or replace because it is tainted.
struct Candidate {
    address: InstanceAddress,
    name: Name,
    planned: Planned,
}

/// Says before the first change which releases will be installed anew, or stops the run. A release
/// whose cluster does not answer yet is left to its step.
pub async fn announce(run: &mut Run<'_>, program: &Program) -> Result<()> {
    let candidates = candidates(&run.reader, program.changes());
    let survey = run.findings.survey.as_ref();
    let Some(plan) = survey.filter(|_| !candidates.is_empty()) else {
        return Ok(());
    };
    let plan = plan.plan.clone();
    for candidate in candidates {
        let Candidate { address, name, .. } = &candidate;
        if run.reader.connections.verified(&name.provider).is_none() {
            continue;
        }
        let found = presence(&mut run.reader, name).await;
        if matches!(found, Presence::Unanswered(_)) {
            continue;
        }
        match judge(run, &plan, &candidate, &found).await {
            Verdict::AsPlanned => {}
            Verdict::InstallAnew => run.reader.note(format!(
                "the first install of {address} did not finish, so it will be installed anew; \
                 its objects stay, and nothing is uninstalled"
            )),
            Verdict::Stop(reason) if run.preview.is_some() => run.reader.warn(format!(
                "{address} is tainted, and `up` will stop rather than uninstall it: {reason}; \
                 untaint it, or pass --replace {}",
                quoted(address)
            )),
            Verdict::Stop(reason) => return Err(refusal(&run.reader, address, reason)),
        }
    }
    Ok(())
}

/// Deletes the records of the unfinished installs that this plan is about, just before its apply.
/// Returns whether there were any, in which case the plan must be made again.
pub async fn clear_records(run: &mut Run<'_>, writer: &Writer<'_>, plan: &Plan) -> Result<bool> {
    let mut unfinished = Vec::new();
    for candidate in candidates(&run.reader, &plan.changes) {
        let found = presence(&mut run.reader, &candidate.name).await;
        match (judge(run, plan, &candidate, &found).await, found) {
            (Verdict::InstallAnew, Presence::Installed(_, cluster)) => {
                unfinished.push((candidate, cluster));
            }
            (Verdict::Stop(reason), Presence::Unanswered(fault)) => {
                return Err(refusal(&run.reader, &candidate.address, reason).note(fault));
            }
            (Verdict::Stop(reason), _) => {
                return Err(refusal(&run.reader, &candidate.address, reason));
            }
            _ => {}
        }
    }
    for (Candidate { address, name, .. }, cluster) in &unfinished {
        delete_record(&run.reader, writer, &**cluster, address, name).await?;
        run.done.has_acted = true;
        // The consent to upgrade or replace it covers the install.
        run.done.created.insert(address.clone());
        run.reader.kept = None;
    }
    Ok(!unfinished.is_empty())
}

pub async fn delete_record(
    reader: &Reader<'_>,
    writer: &Writer<'_>,
    cluster: &dyn Cluster,
    address: &InstanceAddress,
    name: &Name,
) -> Result<()> {
    if let Err(fault) = writer.delete_record(cluster, name).await {
        let title = format!("cannot delete Helm's record of the unfinished install of {address}");
        return Err(Problem::failed(title)
            .note(fault.to_string())
            .hint(name.advice_to_install_anew(reader)));
    }
    reader.note(format!(
        "deleted Helm's record of the unfinished install of {address}; its objects stay, and the \
         next install takes them over"
    ));
    Ok(())
}

fn candidates<'c>(
    reader: &Reader<'_>,
    changes: impl IntoIterator<Item = &'c Change>,
) -> Vec<Candidate> {
    let mut candidates = Vec::new();
    for change in changes {
        if let Some(planned) = reinstall::planned(&reader.state, &reader.to_replace, change)
            && let Some(stored) = reader.state.find(&change.address)
        {
            candidates.push(Candidate {
                address: change.address.clone(),
                name: stored_name(reader, stored),
                planned,
            });
        }
    }
    candidates
}

async fn judge(run: &Run<'_>, plan: &Plan, candidate: &Candidate, found: &Presence) -> Verdict {
    let Candidate { address, name, .. } = candidate;
    let mut is_renamed = false;
    if candidate.planned == Planned::ReplaceTainted
        && let Some(new) = planned_name(&run.reader, plan, address).await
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
        is_from_this_run: run.done.created.contains(address),
    };
    reinstall::verdict(candidate.planned, &evidence)
}

fn refusal(reader: &Reader<'_>, address: &InstanceAddress, reason: &str) -> Problem {
    let title = format!("the plan would uninstall {address}, because it is tainted");
    let terraform = reader.ports.terraform.command();
    let address = quoted(address);
    Problem::refused(title)
        .note(reason)
        .note("an uninstall also deletes the objects that the release has adopted, such as a volume claim")
        .hint(format!("to keep the release: {terraform} untaint {address}"))
        .hint(format!("if its objects may be deleted: --replace {address}"))
}
