//! Takes one step of `up` or `down`: it plans, passes the gates, checks the plan and applies it.
//! After a failure, `recovery` decides what to try, `recover` does it, and the step plans again.

pub mod answers;
mod apply;
mod build;
pub mod destroy;
mod diagnose;
pub mod module_paths;
mod once;
pub mod recover;
pub mod recovery;
mod refused;
pub mod retry;

use self::apply::{ApplyOutcome, Failure};
use self::recovery::{Attempts, Recovery, StepHistory};
use super::access::Access;
use super::facts::plans;
use super::facts::step::{Step, StepKind};
use super::helm::failed_installs;
use super::program::Findings;
use super::writer::Writer;
use crate::model::event::Event;
use crate::model::problem::Result;
use crate::ports::terraform::Plan;

/// How often one step applies what an unknown `count` or `for_each` needs, and plans again.
const MAX_EXPANSIONS: u32 = 8;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum StepOutcome {
    Done,
    /// The rest of the program is out of date. If the action was a step, it was not applied.
    DecideAgain,
}

/// What to do with a step's plan.
enum Review {
    /// The plan goes on to its apply or, if it has errors, to the handling of failures.
    Apply,
    PlanAgain,
    End(StepOutcome),
}

pub async fn take(
    access: &mut Access<'_>,
    writer: &mut Writer<'_>,
    findings: &mut Findings,
    step: &Step,
) -> Result<StepOutcome> {
    announce(access, step);
    let mut history = StepHistory::default();
    let outcome = repeat(access, writer, findings, step, &mut history).await?;
    if outcome == StepOutcome::Done && history.owes_outputs {
        Box::pin(recover::store_outputs(access, writer)).await?;
    }
    Ok(outcome)
}

/// Plans and checks a step without applying it. A drain cannot be undone, so the step after it must
/// be known to be possible.
pub async fn dry_run(
    access: &mut Access<'_>,
    writer: &mut Writer<'_>,
    findings: &mut Findings,
    step: &Step,
) -> Result<()> {
    let mut history = StepHistory {
        is_dry_run: true,
        ..StepHistory::default()
    };
    match repeat(access, writer, findings, step, &mut history).await {
        Ok(_) => Ok(()),
        Err(problem) => Err(problem.note("nothing was drained or destroyed")),
    }
}

pub fn announce(access: &Access<'_>, step: &Step) {
    let (number, of) = step.number;
    access.emit(Event::StepStarted {
        step: number,
        of,
        purpose: step.purpose.to_owned(),
    });
    if !step.reasons.is_empty() {
        access.list(
            "why these go after the other in-cluster objects",
            &step.reasons,
        );
    }
}

/// Plans and applies until nothing is left of the step, or until no further attempt can help.
async fn repeat(
    access: &mut Access<'_>,
    writer: &mut Writer<'_>,
    findings: &mut Findings,
    step: &Step,
    history: &mut StepHistory,
) -> Result<StepOutcome> {
    let request = writer.request();
    let builds = step.kind == StepKind::Build;
    access.pin_values(&step.pinned);
    let mut attempts = Attempts::new(access.project().config.max_attempts, !builds);
    loop {
        let plan = if builds {
            Box::pin(build::plan(access, writer, findings, step, history)).await
        } else {
            destroy::plan(access, writer, step, history).await
        };
        // If an input has changed, that is the cause of whatever went wrong with the plan.
        access.check_inputs(request.approval().is_some())?;
        let plan = plan?;
        once::check_retry(access, history, plan.as_ref())?;
        let Some(plan) = plan else {
            return Ok(StepOutcome::Done);
        };
        if let Some(recovery) = recovery::after_plan(&plan.errors, history) {
            recover::perform(access, writer, &findings.drains, step, history, recovery).await?;
            continue;
        }
        let review = if builds {
            review_build(access, writer, findings, step, &plan, history).await?
        } else {
            destroy::review(access, &plan, history)
        };
        match review {
            Review::End(outcome) => return Ok(outcome),
            Review::PlanAgain => continue,
            Review::Apply => {}
        }

        let is_refreshed = plan.is_refreshed();
        let failure = if !plan.errors.is_empty() {
            Failure::of(plan.errors)
        } else if history.is_dry_run {
            apply::check_only(access, writer, plan, step).await?;
            return Ok(StepOutcome::Done);
        } else {
            history.has_applied = true;
            let instances_left = destroy::left_to_destroy(request, access.state(), step).len();
            let may_expire = !history.has_plan_expired;
            match Box::pin(apply::step(
                access, writer, findings, plan, step, may_expire,
            ))
            .await?
            {
                ApplyOutcome::Applied if builds => return Ok(StepOutcome::Done),
                ApplyOutcome::Applied => {
                    history.instances_left = Some(instances_left);
                    history.owed_invocations.clear();
                    continue;
                }
                ApplyOutcome::TooOld => {
                    history.has_plan_expired = true;
                    continue;
                }
                ApplyOutcome::Outdated => continue,
                ApplyOutcome::Failed(failure) => {
                    history.has_plan_expired = false;
                    *failure
                }
            }
        };
        let split_value = once::after_failure(access, writer, &failure, history);
        let recoveries = recovery::after_failure(
            writer.facts(access),
            step,
            &failure.errors,
            recovery::Circumstances {
                is_refreshed,
                was_applied: failure.plan.is_some(),
                is_stopped: access.stop().reason().is_some(),
            },
            history,
        );
        let may_be_gone = recoveries.contains(&Recovery::RefreshDeleted);
        if split_value.is_some() || failure.closed_gate.is_some() {
            attempts.limit = 0;
        } else if recover::try_all(access, writer, &findings.drains, step, history, recoveries)
            .await?
        {
            continue;
        }
        let backed_off = back_off(access, writer, step, failure, may_be_gone, &mut attempts).await;
        if let Err(mut problem) = backed_off {
            if let Some(split_value) = split_value {
                problem = split_value.explain(problem);
            }
            return Err(once::name_actions(
                access,
                problem,
                &history.owed_invocations,
            ));
        }
    }
}

/// Returns Ok if the step is to be planned again. Otherwise it fails with an explanation.
async fn back_off(
    access: &mut Access<'_>,
    writer: &mut Writer<'_>,
    step: &Step,
    mut failure: Failure,
    may_be_gone: bool,
    attempts: &mut Attempts,
) -> Result<()> {
    let left_out = std::mem::take(&mut failure.left_out);
    let Err(mut problem) = retry::wait_or_explain(access, writer, failure, attempts).await else {
        return failed_installs::discard(access, writer, left_out).await;
    };
    if may_be_gone && step.kind == StepKind::DestroyInCluster {
        let terraform = &writer.request().command;
        problem.hints.push(format!(
            "for an object that is really gone: {terraform} state rm ADDRESS"
        ));
    }
    Err(failed_installs::give_up(access, writer, problem, left_out).await)
}

/// If a `count` or `for_each` is unknown, this first applies what it reads, as a step of its own.
async fn review_build(
    access: &mut Access<'_>,
    writer: &mut Writer<'_>,
    findings: &mut Findings,
    step: &Step,
    plan: &Plan,
    history: &mut StepHistory,
) -> Result<Review> {
    if let Some(producers) = plans::producers(access.project(), step, plan)
        && history.expansions < MAX_EXPANSIONS
    {
        history.expansions += 1;
        access
            .note("a count or for_each is unknown until apply, so what it reads is applied first");
        let mut own_history = StepHistory {
            expansions: history.expansions,
            ..StepHistory::default()
        };
        let outcome = Box::pin(repeat(
            access,
            writer,
            findings,
            &producers,
            &mut own_history,
        ))
        .await?;
        history.has_applied |= own_history.has_applied;
        if outcome == StepOutcome::DecideAgain {
            return Ok(Review::End(outcome));
        }
        if own_history.has_applied {
            return Ok(Review::PlanAgain);
        }
    }
    if plan.errors.is_empty()
        && let Some(survey) = &mut findings.survey
        && survey.revise(&plan.changes)
    {
        // The plan has a delete that the survey could not see, and a later step may still use that
        // object. So the program is made again. If nothing changes, it reuses this cached plan.
        access.cache_plan(plan.clone());
        return Ok(Review::End(StepOutcome::DecideAgain));
    }
    build::pass_gates(access, writer.done(), step, plan, history).await
}
