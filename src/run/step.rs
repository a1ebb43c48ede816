//! Takes one step, of `up` or of `down`, from its plan to its apply, and tries again where that
//! can help.

use std::collections::BTreeSet;
use std::mem::replace;

use super::apply::{self, Aim, Attempt, Failure};
use super::{Next, Run, build, destroy, installs, unblock};
use crate::catalog::Class;
use crate::decide::failure::{Attempts, cause};
use crate::decide::program::{Kind, Step};
use crate::decide::{moves, plans};
use crate::model::event::Event;
use crate::model::problem::Result;
use crate::model::some_of;
use crate::ports::cluster::Object;
use crate::ports::terraform::{Plan, PlanMode};
use crate::{diagnose, gate};

/// How often one step applies what an unknown `count` or `for_each` needs, and plans again.
const MOST_EXPANSIONS: u32 = 8;

/// What one step has been through.
#[derive(Default)]
pub struct Course {
    pub expansions: u32,
    pub has_applied: bool,
    pub has_failed: bool,
    /// It has been planned again after its gates.
    pub is_gated: bool,
    /// Where a failure has shown that the usual choice will not do.
    pub refreshes: Option<bool>,
    /// How many instances were left to destroy at its last apply that succeeded.
    pub left: Option<usize>,
    has_awaited_address: bool,
    is_rehearsal: bool,
    /// The webhooks that were deleted to let it go on.
    cleared: BTreeSet<Object>,
}

/// What a plan is good for.
pub enum Turn {
    Apply,
    PlanAgain,
    End(Next),
}

pub async fn take(run: &mut Run<'_>, step: &Step) -> Result<Next> {
    announce(run, step);
    go(run, step, &mut Course::default()).await
}

/// A drain cannot be undone. So before it, the first plan must be possible and pass its checks.
pub async fn rehearse(run: &mut Run<'_>, step: &Step) -> Result<()> {
    let mut course = Course {
        is_rehearsal: true,
        ..Course::default()
    };
    let rehearsed = go(run, step, &mut course).await;
    (rehearsed.map(drop)).map_err(|problem| problem.note("nothing was drained or destroyed"))
}

pub fn announce(run: &Run<'_>, step: &Step) {
    let ((step, of), purpose) = (step.number, step.purpose.to_owned());
    run.reader.emit(Event::StepStarted { step, of, purpose });
}

/// Applies what the unknown `count` and `for_each` expressions of a step's plan read, if any.
pub async fn expand(run: &mut Run<'_>, first: &Step, course: &mut Course) -> Result<Option<Turn>> {
    if course.expansions == MOST_EXPANSIONS {
        return Ok(None);
    }
    course.expansions += 1;
    (run.reader)
        .note("a count or for_each is unknown until apply, so what it reads is applied first");
    let mut own = Course {
        expansions: course.expansions,
        ..Course::default()
    };
    let next = Box::pin(go(run, first, &mut own)).await?;
    course.has_applied |= own.has_applied;
    Ok(match next {
        Next::Decide => Some(Turn::End(next)),
        Next::GoOn => own.has_applied.then_some(Turn::PlanAgain),
    })
}

async fn go(run: &mut Run<'_>, step: &Step, course: &mut Course) -> Result<Next> {
    let builds = step.kind == Kind::Build;
    let mut attempts = Attempts::new(run.reader.project.config.max_attempts, !builds);
    let (mut has_moved, mut may_age) = (false, true);
    loop {
        let plan = match builds {
            true => build::plan(run, step).await,
            false => destroy::plan(run, step, course).await,
        };
        // Whatever went wrong with that plan, other inputs would be the cause.
        run.check_inputs()?;
        let Some(plan) = plan? else {
            return Ok(Next::GoOn);
        };
        let ends = moves::unsettled(&plan.errors);
        if !ends.is_empty() && !replace(&mut has_moved, true) {
            apply::record_moves(run, ends).await?;
            continue;
        }
        // An attempt of this very step may have left them, which no survey has seen.
        let empty = crate::decide::empty_identities::among(&plan.errors);
        if !empty.is_empty() {
            super::empty_identities::clear(run, &empty).await?;
            continue;
        }
        let turn = match builds {
            true => build::review(run, step, &plan, course).await?,
            false => destroy::review(run, &plan, course),
        };
        let is_refreshed = plan.request.mode != PlanMode::Destroy { refresh: false };
        let failure = match turn {
            Turn::End(next) => return Ok(next),
            Turn::PlanAgain => continue,
            Turn::Apply if !plan.errors.is_empty() => Failure::of(plan.errors),
            Turn::Apply if course.is_rehearsal => {
                return try_out(run, step, plan, is_refreshed).await;
            }
            Turn::Apply => {
                course.has_applied = true;
                let left = destroy::doomed(run, &run.reader.state, step).len();
                match apply::attempt(run, plan, Aim::Step { step, may_age }).await? {
                    Attempt::Done if builds => return Ok(Next::GoOn),
                    Attempt::Done => course.left = Some(left),
                    Attempt::Aged => may_age = false,
                    Attempt::Outdated => {}
                    Attempt::Failed(failure) => {
                        fail(run, step, *failure, is_refreshed, course, &mut attempts).await?;
                        may_age = true;
                    }
                }
                continue;
            }
        };
        fail(run, step, failure, is_refreshed, course, &mut attempts).await?;
    }
}

async fn try_out(run: &mut Run<'_>, step: &Step, plan: Plan, is_refreshed: bool) -> Result<Next> {
    apply::inspect(run, &plan, Some(step)).await?;
    apply::vet(run, &plan, step).await?;
    // Without a refresh, the same targets and the same state give the same plan.
    run.reader.kept = (!is_refreshed).then_some(plan);
    Ok(Next::GoOn)
}

/// Returns when the step is to be planned again.
async fn fail(
    run: &mut Run<'_>,
    step: &Step,
    mut failure: Failure,
    is_refreshed: bool,
    course: &mut Course,
    attempts: &mut Attempts,
) -> Result<()> {
    if unblock::clear(run, step, &failure, &mut course.cleared).await? {
        course.has_failed = true;
        return Ok(());
    }
    let may_be_gone = !is_refreshed && destroy::may_be_gone(run, &failure.errors);
    let is_mended = may_be_gone && destroy::look_again(run, step, course).await?;
    (course.has_failed, course.is_gated) = (true, false);
    if is_mended {
        (run.reader).note("something was deleted outside Terraform, so this step is planned again");
        return Ok(());
    }
    let left_out = std::mem::take(&mut failure.left_out);
    let late = plans::lacking_addresses(&run.reader.state, &run.done.created, &failure.errors);
    if !late.is_empty()
        && !replace(&mut course.has_awaited_address, true)
        && gate::late::addresses(&mut run.reader, late).await?
    {
        run.reader
            .note("a load balancer's address came late, so this step is planned again");
        return Ok(());
    }
    let Err(mut problem) = retry(run, failure, attempts).await else {
        return installs::discard(run, left_out).await;
    };
    if may_be_gone && step.kind == Kind::Empty {
        let terraform = &run.request.command;
        (problem.hints).push(format!(
            "for an object that is really gone: {terraform} state rm ADDRESS"
        ));
    }
    Err(installs::give_up(run, problem, left_out).await)
}

/// Backs off if another attempt can help; otherwise gives the explained failure.
pub async fn retry(run: &mut Run<'_>, failure: Failure, attempts: &mut Attempts) -> Result<()> {
    let reader = &mut run.reader;
    let mut classes = Vec::from_iter(failure.errors.iter().map(|it| reader.project.class_of(it)));
    let errors = [failure.errors, failure.doubts].concat();
    if classes.contains(&Class::StateNotSaved) {
        return Err(diagnose::unsaved_state(reader, errors));
    }
    if let Err(mut stopped) = reader.ports.stop.check() {
        stopped.diagnostics = errors;
        return Err(stopped);
    }
    if failure.plan.is_some() && reader.tunnels.has_one_ended() {
        // Whatever its provider made of that, the next attempt starts it again.
        classes = vec![Class::Transient];
    }
    // What has itself been turned down cannot be the grant.
    let failed = Vec::from_iter(errors.iter().flat_map(|error| &error.address));
    let is_just_granted = run.done.created.iter().any(|made| !failed.contains(&made));
    if let Some(delay) = attempts.after(&classes, is_just_granted) {
        run.journal.count_retry();
        reader.emit(Event::RetryScheduled {
            attempt: attempts.failed + 1,
            of: attempts.limit,
            delay_seconds: delay.as_secs(),
            cause: errors.first().map(cause).unwrap_or_default(),
        });
        return reader.ports.stop.sleep(delay).await;
    }
    let stage = (run.journal.open_stage()).and_then(|stage| reader.project.split.stages.get(stage));
    let title = match (stage.map(|stage| &stage.name), attempts.failed) {
        (None, _) => "Terraform could not plan".to_owned(),
        (Some(stage), 1) => format!("stage {stage} failed"),
        (Some(stage), count) => format!("stage {stage} failed after {count} attempts"),
    };
    let mut problem = diagnose::explain(reader, title, &errors, failure.plan.as_ref()).await;
    let tainted = reader.state.tainted();
    if failure.plan.is_some() && !run.request.destroys && !tainted.is_empty() {
        let note = "what was left half made is tainted, and the next `up` replaces";
        problem.notes.push(format!("{note}: {}", some_of(tainted)));
    }
    Err(problem)
}
