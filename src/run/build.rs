//! Plans a step of `up`, and takes it through its gates.
//!
//! The plan comes before the gates. It shows which providers have work to do, and it holds the
//! very credentials that the apply will use. If a gate then has to wait, the plan is made again.

use std::rc::Rc;

use super::step::{self, Course, Turn};
use super::{Next, Run};
use crate::catalog::Class;
use crate::decide::program::Step;
use crate::decide::{moves, plans, survey, targets};
use crate::gate;
use crate::model::address::{InstanceAddress, Target};
use crate::model::change::Diagnostic;
use crate::model::problem::Result;
use crate::ports::terraform::PlanMode::Normal;
use crate::ports::terraform::{Plan, Scope};
use crate::reader::Reader;
use crate::reader::releases::doubt_about;

/// None when the step has no instance to plan.
pub async fn plan(run: &mut Run<'_>, step: &Step) -> Result<Option<Plan>> {
    if step.is_whole {
        return run.reader.plan(Normal, Scope::Whole).await.map(Some);
    }
    let project = Rc::clone(&run.reader.project);
    let mut targets = targets::to_build(&project, &run.reader.state, step, &run.planned);
    let knows_keys = (run.findings.survey.as_ref()).is_some_and(|it| it.plan.errors.is_empty());
    if !targets.unkeyed.is_empty() && !knows_keys {
        // A plan lists instances even when it fails. This one is read, and never applied.
        let all = &targets.unkeyed;
        let outermost =
            (all.iter()).filter(|path| !all.iter().any(|it| it != *path && it.contains(path)));
        let modules = outermost
            .map(|path| Target::Module(path.unkeyed()))
            .collect();
        let mut scout = run.reader.plan(Normal, Scope::Targets(modules)).await?;
        (run.planned).extend(scout.changes.iter().map(|change| change.address.clone()));
        // An error before or within the step may have hidden keys, and is the step's own.
        let is_own = |error: &Diagnostic| {
            !survey::blocks_at(&project, error).is_disjoint(&step.allowed)
                || project.class_of(error) == Class::Locked
        };
        if moves::unsettled(&scout.errors).is_empty() {
            scout.errors.retain(is_own);
        }
        if !scout.errors.is_empty() {
            return Ok(Some(scout));
        }
        targets = targets::to_build(&project, &run.reader.state, step, &run.planned);
    }
    targets.list = run.request.choice.narrow(targets.list);
    if targets.list.is_empty() {
        return Ok(None);
    }
    let plan = run.reader.plan(Normal, Scope::Targets(targets.list));
    plan.await.map(Some)
}

pub async fn review(
    run: &mut Run<'_>,
    step: &Step,
    plan: &Plan,
    course: &mut Course,
) -> Result<Turn> {
    if let Some(first) = plans::producers(&run.reader.project, step, plan)
        && let Some(turn) = step::expand(run, &first, course).await?
    {
        return Ok(turn);
    }
    let survey = run.findings.survey.as_mut();
    if plan.errors.is_empty() && survey.is_some_and(|survey| survey.revise(&plan.changes)) {
        // It may delete what a later step still uses. If not, the next program asks for it again.
        run.reader.kept = Some(plan.clone());
        return Ok(Turn::End(Next::Decide));
    }
    let reader = &mut run.reader;
    let providers = plans::gates(&reader.project, &reader.state, step, plan);
    reader.connect_from(&providers, plan).await?;
    let mut has_waited = gate::pass(reader, &providers).await?;
    let is_grant = |it: &InstanceAddress| reader.project.catalog.is_grant(&it.resource);
    if run.done.created.iter().any(is_grant) {
        has_waited |= gate::late::writing(reader, plan).await?;
    }
    let is_sound = plan.errors.is_empty() && doubt_about(reader, plan).await.is_none();
    let is_spoiled = (has_waited || !is_sound) && !providers.is_empty();
    if is_spoiled && !std::mem::replace(&mut course.is_gated, true) {
        return Ok(Turn::PlanAgain);
    }
    let is_idle =
        is_sound && !plan.has_changes && !(step.is_whole && stores_edges(reader, plan).await);
    Ok(if is_idle {
        Turn::End(Next::GoOn)
    } else {
        Turn::Apply
    })
}

/// Whether the apply of a plan without changes would store other dependencies. The plan has the
/// last word, unless it is encrypted.
pub async fn stores_edges(reader: &Reader<'_>, plan: &Plan) -> bool {
    let planned = reader.ports.terraform.refreshed(plan);
    plans::has_stale_edges(&reader.project, &reader.state)
        && (plan.based_on.is_none()
            || planned
                .await
                .is_ok_and(|it| plans::differ_in_edges(&reader.state, &it)))
}
