//! Plans a step of `up` without the changes that the run has made already, and keeps a retry from
//! hiding what a failed apply has left undone.

use std::collections::BTreeSet;
use std::rc::Rc;

use super::apply::Failure;
use super::recovery::StepHistory;
use crate::engine::access::Access;
use crate::engine::facts::repeats;
use crate::engine::facts::step::Step;
use crate::engine::facts::targets;
use crate::engine::program::Findings;
use crate::engine::safety::once::{SplitValue, missing_invocations};
use crate::engine::writer::Writer;
use crate::model::problem::{Problem, Result};
use crate::model::{quoted, some_of};
use crate::ports::terraform::{Plan, Scope};

pub async fn plan(
    access: &mut Access<'_>,
    writer: &Writer<'_>,
    findings: &mut Findings,
    step: &Step,
    scope: Scope,
) -> Result<Plan> {
    let frozen = repeats::still_frozen(writer.facts(access), step, &findings.frozen);
    let plan = access.plan_frozen(scope, &frozen).await?;
    freeze_repeats(access, writer, findings, step, plan, frozen).await
}

/// Plans an untargeted step. If targets are enough to avoid a repeat, it gets some after all, and
/// then returns None if nothing is left to target.
pub async fn plan_whole(
    access: &mut Access<'_>,
    writer: &Writer<'_>,
    findings: &mut Findings,
    step: &Step,
    history: &mut StepHistory,
) -> Result<Option<Plan>> {
    let frozen = repeats::still_frozen(writer.facts(access), step, &findings.frozen);
    let mut plan = access.plan_frozen(Scope::Whole, &frozen).await?;
    history.owes_outputs = false;
    if frozen.blocks.is_empty()
        && let Some(blocks) = repeats::blocks_around(writer.facts(access), step, &plan)
    {
        let project = Rc::clone(access.project());
        history.owes_outputs =
            !project.workspace.outputs.is_empty() || !access.state().outputs.is_empty();
        let addresses = plan.changes.iter().map(|change| change.address.clone());
        findings.planned.extend(addresses);
        let narrowed = Step {
            allowed: blocks.clone(),
            blocks,
            ..Step::default()
        };
        let targets = targets::to_build(&project, access.state(), &narrowed, &findings.planned);
        if targets.list.is_empty() {
            return Ok(None);
        }
        plan = access
            .plan_frozen(Scope::Targets(targets.list), &frozen)
            .await?;
    }
    let plan = freeze_repeats(access, writer, findings, step, plan, frozen).await?;
    Ok(Some(plan))
}

/// Plans again until no block is left that would change twice and can be frozen. A failed plan is
/// included, since a repeat makes values unknown that a `count` or a provider may need.
async fn freeze_repeats(
    access: &mut Access<'_>,
    writer: &Writer<'_>,
    findings: &mut Findings,
    step: &Step,
    mut plan: Plan,
    mut frozen: repeats::Frozen,
) -> Result<Plan> {
    while repeats::freeze_more(writer.facts(access), step, &plan, &mut frozen) {
        access.note(format!(
            "this run has changed {} already, so the plan is made again without that",
            names_of_repeats(access, writer, &plan)
        ));
        plan = access.plan_frozen(plan.request.scope, &frozen).await?;
    }
    findings.frozen.extend(frozen.blocks);
    Ok(plan)
}

fn names_of_repeats(access: &Access<'_>, writer: &Writer<'_>, plan: &Plan) -> String {
    let repeats = repeats::in_plan(writer.facts(access), plan);
    some_of(repeats.iter().map(|change| &change.address))
}

/// Call this with a checked plan, whose only repeats are updates in place.
pub fn warn_of_repeats(access: &Access<'_>, writer: &Writer<'_>, plan: &Plan) {
    if !repeats::in_plan(writer.facts(access), plan).is_empty() {
        access.warn(format!(
            "{} is updated for the second time: its update is in every plan, and cannot be left out of this one",
            names_of_repeats(access, writer, plan)
        ));
    }
}

/// Notes what a failed apply has left undone. Returns the value that forbids a retry, if any.
pub fn after_failure(
    access: &Access<'_>,
    writer: &mut Writer<'_>,
    failure: &Failure,
    history: &mut StepHistory,
) -> Option<SplitValue> {
    let plan = failure.plan.as_ref()?;
    history.owed_invocations = missing_invocations(&plan.invocations, &failure.applied.invoked);
    history.apply_errors.clone_from(&failure.errors);
    // The provider took these releases for done, but they are not.
    for finding in &failure.unconfirmed_releases {
        if let Some(release) = &finding.address {
            writer.allow_another_change(release);
        }
    }
    SplitValue::after_failure(writer.facts(access), plan, &failure.applied)
}

/// Fails if a retry would leave out an action that has not run to its end. Terraform keeps no
/// record of such an action, so no later plan has it once its resource is in the state.
pub fn check_retry(access: &Access<'_>, history: &StepHistory, plan: Option<&Plan>) -> Result<()> {
    let planned = match plan {
        Some(plan) if !plan.errors.is_empty() => return Ok(()),
        Some(plan) => plan.invocations.as_slice(),
        None => &[],
    };
    let lost = missing_invocations(&history.owed_invocations, planned);
    if lost.is_empty() {
        return Ok(());
    }
    let problem = access.failure("a retry would leave out an action", &history.apply_errors);
    Err(name_actions(access, problem, &lost))
}

/// Adds the actions that have not run to their end to a problem, with the way to run each.
pub fn name_actions(access: &Access<'_>, mut problem: Problem, owed: &[String]) -> Problem {
    let owed = BTreeSet::from_iter(owed);
    if owed.is_empty() {
        return problem;
    }
    problem = problem.note(format!("not run to its end: {}", some_of(&owed)));
    for address in owed {
        let invoke = format!("apply -invoke={}", quoted(address));
        let command = access.terraform().command_with_variables(&invoke);
        problem = problem.hint(format!(
            "if the next plan does not list that action, its resource is done; then run: {command}"
        ));
    }
    problem
}
