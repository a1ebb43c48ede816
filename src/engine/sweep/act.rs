//! Shows the leftovers that a look has found, and deletes them if the run is to.

use super::ledger::LeftoverLedger;
use super::observe::{Finding, find};
use super::rules::Sweep;
use crate::engine::access::Access;
use crate::engine::approval::Item;
use crate::engine::facts::request::Request;
use crate::engine::safety::check;
use crate::engine::writer::{PlanWrite, Writer};
use crate::model::change::Diagnostic;
use crate::model::event::{Activity, Event};
use crate::model::leftovers::Leftover;
use crate::model::problem::{Problem, Result};
use crate::model::program_summary::Fate;
use crate::ports::cloud::CloudProvider;

pub async fn run(
    access: &mut Access<'_>,
    writer: &mut Writer<'_>,
    ledger: &mut LeftoverLedger,
    sweep: &Sweep,
) -> Result<()> {
    let finding = find(access, writer.request(), ledger, sweep, false).await;
    access.stop().check()?;
    let Some(Finding {
        provider,
        leftovers,
        ..
    }) = finding.filter(|finding| !finding.leftovers.is_empty())
    else {
        return Ok(());
    };
    let subject = sweep.subject();
    if !sweep.deletes {
        access.list(
            format!(
                "{subject}, which may block the deletion of the network (--sweep deletes them)"
            ),
            leftovers,
        );
        return Ok(());
    }
    access.list(format!("{subject}, to be deleted"), &leftovers);
    delete(access, writer, ledger, sweep, &provider, leftovers).await
}

/// Shows what would be left if the clusters went now, and gives what needs consent.
pub async fn preview(
    access: &Access<'_>,
    request: &Request,
    ledger: &mut LeftoverLedger,
    sweep: &Sweep,
) -> Result<Vec<Item>> {
    let finding = find(access, request, ledger, sweep, true).await;
    access.stop().check()?;
    let Some(Finding {
        leftovers, spared, ..
    }) = finding
    else {
        return Ok(Vec::new());
    };
    if !leftovers.is_empty() {
        let (fate, words) = if sweep.deletes {
            (
                Fate::DeletedLeftover,
                "to be deleted if they outlive their cluster",
            )
        } else {
            (
                Fate::KeptLeftover,
                "if they outlive their cluster (--sweep deletes them)",
            )
        };
        access.list_as(fate, format!("{}, {words}", sweep.subject()), &leftovers);
    }
    Ok(sweep.items(&[leftovers, spared].concat()))
}

async fn delete(
    access: &mut Access<'_>,
    writer: &mut Writer<'_>,
    ledger: &mut LeftoverLedger,
    sweep: &Sweep,
    provider: &CloudProvider,
    list: Vec<Leftover>,
) -> Result<()> {
    let items = sweep.items(&list);
    writer
        .agree(access, &items, Some("Go ahead with this list?"))
        .await?;
    let doomed = sweep.doomed(&list);
    let ports = access.ports();
    access.emit(Event::ActivityStarted {
        activity: Activity::Planning,
    });
    let plan = ports.terraform.plan_sweep(provider, &doomed).await?;
    ports.stop.check()?;
    if !plan.errors.is_empty() {
        return Err(failure(plan.errors));
    }
    let checked = check::sweep(&plan, &doomed)?;
    access.emit(Event::ActivityStarted {
        activity: Activity::Applying,
    });
    let applied = writer
        .perform(access, PlanWrite::Sweep(checked), &items)
        .await?;
    let planned = plan.named();
    for (leftover, doomed) in list.into_iter().zip(&doomed) {
        let address = doomed.address();
        if applied.done.iter().any(|(done, _)| *done == address) {
            ledger.record_swept(leftover);
        } else if !planned.contains(&address) {
            ledger.record_gone(&leftover.id);
        }
    }
    ports.stop.check()?;
    if !applied.errors.is_empty() {
        return Err(failure(applied.errors));
    }
    Ok(())
}

fn failure(diagnostics: Vec<Diagnostic>) -> Problem {
    let problem = Problem::failed("the sweep failed").hint(
        "run this command again, or delete what is left yourself and run it without the sweep",
    );
    Problem {
        diagnostics,
        ..problem
    }
}
