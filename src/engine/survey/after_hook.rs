//! Plans after a hook that has changed no file, and surveys again if the hook has made new work.

use super::up;
use crate::engine::access::Access;
use crate::engine::program::Findings;
use crate::engine::program::after_hook::Progress;
use crate::engine::writer::Writer;
use crate::model::event::Activity;
use crate::model::problem::Result;
use crate::model::some_of;
use crate::ports::terraform::{PlanMode, Scope};

/// Returns whether there is a new survey.
pub async fn take(
    access: &mut Access<'_>,
    writer: &mut Writer<'_>,
    findings: &mut Findings,
    progress: &Progress,
) -> Result<bool> {
    if !may_have_new_work(access, writer, progress).await? {
        return Ok(false);
    }
    access.note("the plan is different after the hook, so the rest of the run is planned again");
    up::take_again(access, writer, findings).await?;
    if let Some(survey) = &mut findings.survey {
        let project = access.project();
        let changes = &mut survey.plan.changes;
        let late = changes
            .iter()
            .filter(|change| progress.comes_too_late(project, change));
        let late = Vec::from_iter(late.map(|change| change.address.clone()));
        changes.retain(|change| !progress.is_past(project, change));
        writer.finish_step(progress.finished_blocks(project, changes));

        // In a whole run, the last step has no targets and applies these too.
        if !late.is_empty() && !writer.request().covers_everything() {
            access.warn(format!(
                "the hook has also changed {}, whose stage is over; run `up` again to apply that",
                some_of(late)
            ));
        }
    }
    Ok(true)
}

async fn may_have_new_work(
    access: &mut Access<'_>,
    writer: &Writer<'_>,
    progress: &Progress,
) -> Result<bool> {
    let plan = access
        .plan_as(Activity::Surveying, PlanMode::Normal, Scope::Whole)
        .await?;
    if !plan.errors.is_empty() {
        // A failed plan may hide changes. An untargeted step would still find them.
        return Ok(!progress.has_untargeted_step);
    }
    // The new survey or an untargeted step asks for the same plan.
    access.cache_plan(plan.clone());
    let facts = writer.facts(access);
    if plan
        .changes
        .iter()
        .any(|change| progress.is_new(facts, change))
    {
        return Ok(true);
    }
    let has_outputs = !facts.project.workspace.outputs.is_empty();
    let stores_outputs = has_outputs && facts.request.covers_everything();
    if !plan.has_changes || !stores_outputs || progress.has_untargeted_step {
        return Ok(false);
    }
    let edits = access.terraform().edits(&plan).await?;
    Ok(progress.has_new_output(&edits))
}
