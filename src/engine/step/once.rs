//! Plans a step of `up` without the changes that the run has made already, and keeps a retry from
//! hiding what a failed apply has left undone.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::rc::Rc;

use super::apply::Failure;
use super::recovery::StepHistory;
use crate::engine::access::Access;
use crate::engine::approval::values::sets_other_values;
use crate::engine::facts::repeats;
use crate::engine::facts::step::Step;
use crate::engine::facts::targets;
use crate::engine::program::Findings;
use crate::engine::safety::once::{SplitValue, check_updates, missing_invocations};
use crate::engine::writer::{Writer, edits_so_far};
use crate::model::address::Blocks;
use crate::model::change::Change;
use crate::model::edits::{Edited, Edits};
use crate::model::problem::{Problem, Result};
use crate::model::{quoted, some_of};
use crate::ports::terraform::{Plan, Scope};
use crate::project::order::transitive_closure;

pub async fn plan(
    access: &mut Access<'_>,
    writer: &mut Writer<'_>,
    findings: &mut Findings,
    step: &Step,
    scope: Scope,
) -> Result<Plan> {
    let frozen = repeats::still_frozen(writer.facts(access), step, &findings.frozen);
    let plan = access.plan_frozen(scope, &frozen).await?;
    allow_new_answers(access, writer, findings, &plan).await?;
    freeze_repeats(access, writer, findings, step, plan, frozen).await
}

/// Plans an untargeted step. If targets are enough to avoid a repeat, it gets some after all, and
/// then returns None if nothing is left to target.
pub async fn plan_whole(
    access: &mut Access<'_>,
    writer: &mut Writer<'_>,
    findings: &mut Findings,
    step: &Step,
    history: &mut StepHistory,
) -> Result<Option<Plan>> {
    let frozen = repeats::still_frozen(writer.facts(access), step, &findings.frozen);
    let mut plan = access.plan_frozen(Scope::Whole, &frozen).await?;
    allow_new_answers(access, writer, findings, &plan).await?;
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

/// A hook can change what a data source reads. A resource that gets other values in this way may
/// change again, and so may its dependents.
async fn allow_new_answers(
    access: &Access<'_>,
    writer: &mut Writer<'_>,
    findings: &Findings,
    plan: &Plan,
) -> Result<()> {
    let project = access.project();
    let repeated = repeats::in_plan(writer.facts(access), plan);
    let mut candidates = repeated.clone();
    candidates.retain(|change| findings.before_hook.contains(&change.address));
    if candidates.is_empty() {
        return Ok(());
    }
    let blocks = candidates.iter().map(|change| change.address.block());
    let recurring = repeats::likely_among(project, blocks.collect());
    candidates.retain(|change| !recurring.contains(&change.address.block()));
    if candidates.is_empty() {
        return Ok(());
    }
    let Some(edits) = edits_so_far(access, plan).await? else {
        return Ok(());
    };
    let earlier = applied_edits(access, writer, &candidates).await?;
    let mut dependents = Blocks::new();
    for change in candidates {
        let block = change.address.block();
        let edited = Edited::Resource(change.address.clone());
        let applied = &earlier[&writer.done().changed[&change.address].file];
        if let Some(first) = applied.get(&edited)
            && let Some(second) = edits.get(&edited)
            && sets_other_values(first, second, &project.workspace.written_attributes(&block))
        {
            writer.allow_another_change(&change.address);
            dependents.extend(project.children.get(&block).cloned().unwrap_or_default());
        }
    }
    let dependents = transitive_closure(dependents, &[&project.children]);
    for change in repeated {
        if dependents.contains(&change.address.block()) {
            writer.allow_another_change(&change.address);
        }
    }
    Ok(())
}

/// The edits of the plans with which the run has made these changes before, by their files.
async fn applied_edits(
    access: &Access<'_>,
    writer: &Writer<'_>,
    repeated: &[&Change],
) -> Result<BTreeMap<PathBuf, Edits>> {
    let mut all = BTreeMap::new();
    for change in repeated {
        let applied = &writer.done().changed[&change.address];
        if !all.contains_key(&applied.file) {
            all.insert(
                applied.file.clone(),
                access.terraform().edits(applied).await?,
            );
        }
    }
    Ok(all)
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
            "this run has changed {} already, so the plan is made again without that change",
            names_of_repeats(access, writer, &plan)
        ));
        let next = access
            .plan_frozen(plan.request.scope.clone(), &frozen)
            .await?;
        repeats::check_nothing_added(&plan, &next)?;
        plan = next;
    }
    findings.frozen.extend(frozen.blocks);
    Ok(plan)
}

fn names_of_repeats(access: &Access<'_>, writer: &Writer<'_>, plan: &Plan) -> String {
    let repeats = repeats::in_plan(writer.facts(access), plan);
    some_of(repeats.iter().map(|change| &change.address))
}

/// Call this with a checked plan, whose only repeats are updates in place. It fails unless each of
/// them sets the values that this run has set.
pub async fn check_repeats(access: &Access<'_>, writer: &Writer<'_>, plan: &Plan) -> Result<()> {
    let facts = writer.facts(access);
    let repeated = repeats::in_plan(facts, plan);
    if repeated.is_empty() {
        return Ok(());
    }
    let earlier = applied_edits(access, writer, &repeated).await?;
    let edits = access.terraform().edits(plan).await?;
    check_updates(facts, plan, &edits, &earlier)?;
    access.note(format!(
        "{} gets the same values again: its provider shows that update in every plan",
        names_of_repeats(access, writer, plan)
    ));
    Ok(())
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
            "if the next plan does not list that action, invoke it yourself: {command}"
        ));
    }
    problem
}
