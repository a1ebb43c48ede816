//! Holds a program and each step's plan against `--refuse-deletes`.

use super::rules::Dangers;
use super::rules::deletes::{describe, is_replaced_script};
use crate::engine::access::Access;
use crate::engine::approval::Item;
use crate::engine::facts::every_plan;
use crate::engine::safety::{check, deletes};
use crate::engine::writer::Writer;
use crate::model::change::Change;
use crate::model::edits::{Edited, Edits};
use crate::model::problem::Result;
use crate::ports::terraform::Plan;

pub async fn check_program(
    access: &Access<'_>,
    writer: &Writer<'_>,
    survey: &Plan,
    doomed: &[Change],
    dangers: &mut Dangers,
) -> Result<()> {
    let request = writer.request();
    let (mut refused, edits) = find(access, writer, survey, doomed, dangers).await?;
    // Only its own step's plan can tell why a script that the survey did not reach is replaced.
    refused.retain(|change| {
        !is_replaced_script(access.project(), change)
            || edits.contains_key(&Edited::Resource(change.address.clone()))
    });
    let lines = Vec::from_iter(refused.into_iter().map(describe));
    if !request.only_plans {
        return deletes::check(request, &lines);
    }
    if let Some(warning) = deletes::warning(request, &lines) {
        access.warn(warning);
    }
    Ok(())
}

pub async fn check_step(
    access: &Access<'_>,
    writer: &Writer<'_>,
    plan: &Plan,
    dangers: &mut Dangers,
) -> Result<()> {
    let (refused, _) = find(access, writer, plan, &plan.changes, dangers).await?;
    let lines = Vec::from_iter(refused.into_iter().map(describe));
    deletes::check(writer.request(), &lines)
}

/// Returns the changes to refuse, and the plan's values if they had to be read.
async fn find<'c>(
    access: &Access<'_>,
    writer: &Writer<'_>,
    plan: &Plan,
    changes: &'c [Change],
    dangers: &mut Dangers,
) -> Result<(Vec<&'c Change>, Edits)> {
    let mut refused = Vec::new();
    let mut edits = Edits::new();
    if !deletes::are_refused(writer.request()) {
        return Ok((refused, edits));
    }
    let project = access.project();
    for change in changes.iter().filter(|change| change.action.deletes()) {
        // A retry replaces what this run has left half made.
        let is_own = check::is_own(writer.done(), &Item::new(&change.address, change.action))
            && access.state().is_retried_by(change);
        let is_known_script = is_replaced_script(project, change)
            && dangers.always_replaced.contains(&change.address);
        if !is_own && !is_known_script {
            refused.push(change);
        }
    }
    if refused
        .iter()
        .any(|change| is_replaced_script(project, change))
    {
        // Without the values no script is exempt, and a step refuses its replacement.
        edits = access.terraform().edits(plan).await.unwrap_or_default();
        access.stop().check()?;
        let always = every_plan::always_replaced(project, access.state(), &plan.changes, &edits);
        let is_exempt = |change: &mut &Change| {
            is_replaced_script(project, change) && always.contains(&change.address)
        };
        for change in refused.extract_if(.., is_exempt) {
            dangers.always_replaced.insert(change.address.clone());
        }
    }
    Ok((refused, edits))
}
