//! The checks that a program passes before its first action, and each saved plan before its apply.

use std::collections::BTreeSet;

use super::identity::{EvidenceByProvider, ExpectedCluster};
use super::{guard, selection};
use crate::engine::approval::{Item, id_digest, outdated};
use crate::engine::facts::step::{PlannedWork, Step, StepKind};
use crate::engine::facts::{Done, Facts};
use crate::model::change::{Action, Change};
use crate::model::problem::{Problem, Result};
use crate::model::some_of;
use crate::ports::cloud::Doomed;
use crate::ports::terraform::Plan;

/// A plan that has passed. Nothing else can be applied.
pub struct CheckedPlan<'p>(&'p Plan);

impl<'p> CheckedPlan<'p> {
    pub fn plan(&self) -> &'p Plan {
        self.0
    }
}

/// Holds the whole program against the cluster guard and the approval.
pub fn program(facts: Facts<'_>, work: &PlannedWork<'_>) -> Result<()> {
    let Facts { project, state, .. } = facts;
    let approval = facts.request.approval();
    // An approval from before the first state fits any, so that a first run can be resumed.
    if approval.is_some_and(|it| !it.lineage.is_empty() && it.lineage != state.version.lineage) {
        return Err(outdated("the approval was made for another state"));
    }
    if !facts.request.destroys {
        guard::check(
            facts,
            work.steps
                .iter()
                .flat_map(|step| &step.changes)
                .chain(work.left_out),
        )?;
    }
    let Some(approval) = approval else {
        return Ok(());
    };
    let proposal = &work.proposal;
    approved(facts, &proposal.changes)?;
    let mut removed = proposal.objects(state, &[Action::Delete, Action::Forget]);
    // Of an unfinished `create_before_destroy`, `up` deletes the old object and keeps the new.
    let has_old = BTreeSet::from_iter(removed.iter().filter(|it| it.deposed).map(|it| &it.address));
    removed.retain(|it| facts.request.destroys || it.deposed || !has_old.contains(&it.address));
    removed.retain(|instance| !approval.ids.contains(&id_digest(project, state, instance)));
    if removed.is_empty() {
        return Ok(());
    }
    let addresses = some_of(removed.iter().map(|instance| &instance.address));
    Err(
        outdated("the approval was made for other resources than the state has now")
            .note(format!("it does not hold the IDs of: {addresses}"))
            .note("they were made again since, or release 0.1.0 wrote it, which stored no IDs"),
    )
}

/// `step` is None for a refresh. `seen` has each provider that the plan has work for. That the
/// plan's list of changes is whole is certain, since no `Plan` is made of a log that ends early.
pub fn plan<'p>(
    facts: Facts<'_>,
    plan: &'p Plan,
    step: Option<&Step>,
    seen: &EvidenceByProvider,
) -> Result<CheckedPlan<'p>> {
    let Facts { project, state, .. } = facts;
    selection::check(facts, &plan.changes)?;
    let beyond = Item::all_of(
        plan.changes
            .iter()
            .filter(|change| !is_within(step, change)),
    );
    if !beyond.is_empty() {
        return Err(Problem::failed(format!(
            "the plan reaches beyond its step: {}",
            some_of(beyond)
        ))
        .note("it was not applied: Terraform sees a dependency that stagectl does not")
        .hint(
            "name those resources in this stage's `targets`, and please report this as a fault",
        ));
    }
    for (provider, seen) in seen {
        ExpectedCluster::of(project, state, provider).check(seen)?;
    }
    match step {
        Some(step) if step.kind == StepKind::Build => guard::check(facts, plan.changes.iter())?,
        // A refresh finds cloud resources that are already gone. Nothing is refreshed in a cluster.
        Some(step) if step.kind == StepKind::DestroyInCluster => deletes_all(facts, plan, step)?,
        _ => {}
    }
    if step.is_some() {
        approved(facts, &Item::of_plan(plan))?;
    }
    Ok(CheckedPlan(plan))
}

fn is_within(step: Option<&Step>, change: &Change) -> bool {
    let Some(step) = step else {
        return change.action == Action::Move;
    };
    // OpenTofu forgets a resource whose lifecycle says `destroy = false`.
    let removes = matches!(change.action, Action::Delete | Action::Forget);
    step.allowed.contains(&change.address.block()) && (step.kind == StepKind::Build || removes)
}

fn deletes_all(facts: Facts<'_>, plan: &Plan, step: &Step) -> Result<()> {
    let planned = plan.named();
    let doomed = facts.state.in_blocks(&step.blocks).map(|it| &it.address);
    let missing = Vec::from_iter(doomed.filter(|it| !planned.contains(it) && plan.covers(it)));
    if missing.is_empty() {
        return Ok(());
    }
    Err(Problem::failed(format!("the plan shows no delete for {}", some_of(missing)))
        .note("it was not applied, since it could drop those objects from the state and leave them running")
        .hint("run this command again"))
}

/// Refuses what an approval file does not cover.
pub fn approved<'i>(facts: Facts<'_>, items: impl IntoIterator<Item = &'i Item>) -> Result<()> {
    let Some(approval) = facts.request.approval() else {
        return Ok(());
    };
    let is_beyond = |item: &&Item| !approval.proposal.covers(item) && !is_own(facts.done, item);
    let beyond = Vec::from_iter(items.into_iter().filter(is_beyond));
    match beyond.is_empty() {
        true => Ok(()),
        false => Err(outdated("the plan goes beyond the approval").notes(beyond)),
    }
}

/// Consent to create something covers this run's further tries at it: the replacement of a tainted
/// first try, and the update of a resource that shows a change in every plan.
pub fn is_own(done: &Done, item: &Item) -> bool {
    matches!(
        item.action,
        Action::Create | Action::Update | Action::Replace
    ) && item
        .address
        .parse()
        .is_ok_and(|address| done.created.contains(&address))
}

/// A sweep's plan that has passed.
pub struct CheckedSweep<'p>(&'p Plan);

impl CheckedSweep<'_> {
    pub fn plan(&self) -> &Plan {
        self.0
    }
}

/// What the plan leaves out, its refresh has found gone.
pub fn sweep<'p>(plan: &'p Plan, agreed: &[Doomed]) -> Result<CheckedSweep<'p>> {
    let agreed = BTreeSet::from_iter(agreed.iter().map(Doomed::address));
    let beyond = plan.changes.iter().filter(|it| {
        let is_plain = it.moved_from.is_none() && !it.importing;
        !(it.action == Action::Delete && is_plain && agreed.contains(&it.address))
    });
    let beyond = Vec::from_iter(beyond.map(|it| Item::new(&it.address, it.action).to_string()));
    let beyond = [beyond, plan.invocations.clone()].concat();
    match beyond.is_empty() {
        true => Ok(CheckedSweep(plan)),
        false => Err(Problem::failed(format!(
            "the sweep's plan goes beyond its list: {}",
            some_of(beyond)
        ))
        .hint("it was not applied; please report this as a fault")),
    }
}
