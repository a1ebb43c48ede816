//! Plans a step of `up`, and takes it through its gates.
//!
//! The plan comes before the gates. It shows which providers have work to do, and it holds the
//! very credentials that the apply will use. If a gate then has to wait, the plan is made again.

use std::rc::Rc;

use super::recovery::StepHistory;
use super::{Review, StepOutcome, once};
use crate::engine::access::releases::unconfirmed_release;
use crate::engine::access::{Access, gate};

use crate::engine::facts::step::Step;
use crate::engine::facts::{Done, later_steps, moves, plans, survey, targets};
use crate::engine::program::Findings;
use crate::engine::writer::Writer;
use crate::model::address::Target;
use crate::model::change::Diagnostic;
use crate::model::problem::Result;
use crate::ports::terraform::{Plan, Scope};
use crate::project::catalog::Class;

/// Returns None if the step has no instance to plan.
pub async fn plan(
    access: &mut Access<'_>,
    writer: &mut Writer<'_>,
    findings: &mut Findings,
    step: &Step,
    history: &mut StepHistory,
) -> Result<Option<Plan>> {
    if step.is_untargeted {
        return once::plan_whole(access, writer, findings, step, history).await;
    }
    let project = Rc::clone(access.project());
    let mut targets = targets::to_build(&project, access.state(), step, &findings.planned);
    let knows_keys = findings
        .survey
        .as_ref()
        .is_some_and(|survey| survey.plan.errors.is_empty());
    if !targets.unkeyed.is_empty() && !knows_keys {
        // A target inside a module with `count` or `for_each` needs its key. A plan of the whole
        // module lists the keys even when it fails. That plan is only read, and never applied.
        let mut modules = Vec::new();
        for path in &targets.unkeyed {
            let is_nested = targets
                .unkeyed
                .iter()
                .any(|outer| outer != path && outer.contains(path));
            if !is_nested {
                modules.push(Target::Module(path.unkeyed()));
            }
        }
        let mut listing =
            once::plan(access, writer, findings, step, Scope::Targets(modules)).await?;
        findings
            .planned
            .extend(listing.changes.iter().map(|change| change.address.clone()));
        // An error in this step's blocks or their ancestors may have hidden keys, so it fails the
        // step. Errors elsewhere in the module are left to later steps.
        let conditions = project.workspace.conditions();
        let is_own = |error: &Diagnostic| {
            !survey::blocks_at(&project, error).is_disjoint(&step.allowed)
                || later_steps::fails_condition_of(step, &conditions, error)
                || project.class_of(error) == Class::Locked
        };
        if moves::missing_targets(&listing.errors).is_empty() {
            listing.errors.retain(is_own);
        }
        if !listing.errors.is_empty() {
            return Ok(Some(listing));
        }
        targets = targets::to_build(&project, access.state(), step, &findings.planned);
    }
    let selected = writer.request().selection.narrow(targets.list);
    if selected.is_empty() {
        return Ok(None);
    }
    once::plan(access, writer, findings, step, Scope::Targets(selected))
        .await
        .map(Some)
}

/// Passes the gates that the plan needs, and decides whether the plan can still be used.
pub async fn pass_gates(
    access: &mut Access<'_>,
    done: &Done,
    step: &Step,
    plan: &Plan,
    history: &mut StepHistory,
) -> Result<Review> {
    let providers = plans::gates(access.project(), access.state(), step, plan);
    access.connect_from(&providers, plan).await?;
    let mut has_waited = gate::pass_for(access, &providers, plan).await?;
    let catalog = &access.project().catalog;
    let has_created_grant = done
        .created
        .iter()
        .any(|created| catalog.is_grant(&created.resource));
    has_waited |= gate::late::await_write_access(access, plan, has_created_grant).await?;
    let is_sound = plan.errors.is_empty() && unconfirmed_release(access, plan).await.is_none();
    let may_have_met_closed_gate = (has_waited || !is_sound) && !providers.is_empty();
    if may_have_met_closed_gate && !history.has_replanned_after_gates {
        history.has_replanned_after_gates = true;
        return Ok(Review::PlanAgain);
    }
    if !is_sound || plan.has_changes {
        return Ok(Review::Apply);
    }
    if step.is_untargeted && access.would_store_dependencies(plan).await {
        return Ok(Review::Apply);
    }
    Ok(Review::End(StepOutcome::Done))
}
