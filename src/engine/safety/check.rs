//! The checks that a program passes before its first action, and each saved plan before its apply.

use std::collections::BTreeSet;

use super::identity::{self, EvidenceByProvider, ExpectedCluster};
use super::{guard, once, selection};
use crate::engine::approval::values::is_in_every_plan;
use crate::engine::approval::{Item, id_digest, outdated};
use crate::engine::facts::step::{PlannedWork, Step, StepKind};
use crate::engine::facts::{Done, Facts};
use crate::model::address::{Blocks, InstanceAddress};
use crate::model::change::{Action, Change};
use crate::model::edits::Edits;
use crate::model::problem::{Problem, Result};
use crate::model::some_of;
use crate::model::state::Instance;
use crate::ports::cloud::SweepTarget;
use crate::ports::terraform::Plan;

/// A plan that has passed its checks. No other plan can be applied.
pub struct CheckedPlan<'p>(&'p Plan);

impl<'p> CheckedPlan<'p> {
    pub fn plan(&self) -> &'p Plan {
        self.0
    }
}

/// Checks the whole program against the cluster guard and the approval.
pub fn program(facts: Facts<'_>, work: &PlannedWork<'_>) -> Result<()> {
    let state = facts.state;
    let approval = facts.request.approval();
    // An approval made before any state existed fits every state, so that a first run can be
    // resumed.
    if let Some(approval) = approval
        && !approval.lineage.is_empty()
        && approval.lineage != state.version.lineage
    {
        return Err(outdated("the approval was made for another state"));
    }
    if !facts.request.destroys {
        let changes = work.steps.iter().flat_map(|step| &step.changes);
        guard::check(facts, changes.chain(work.left_out))?;
    }
    if approval.is_none() {
        return Ok(());
    }
    let proposal = &work.proposal;
    approved(facts, &proposal.changes)?;
    let mut removed = proposal.objects(state, &[Action::Delete, Action::Forget]);
    if !facts.request.destroys {
        // After an unfinished `create_before_destroy`, `up` deletes the deposed object and keeps
        // the new one at the same address.
        let deposed = removed.iter().filter(|instance| instance.deposed);
        let with_deposed = BTreeSet::from_iter(deposed.map(|instance| &instance.address));
        removed.retain(|instance| instance.deposed || !with_deposed.contains(&instance.address));
    }
    removed.retain(|instance| !was_reviewed(facts, instance));
    refuse_unreviewed(&removed)
}

/// The objects that the program would replace although the approval lacks their IDs. Left out are
/// those that this run has made, and those that a failed run under this approval may have tainted.
pub fn unreviewed_replacements<'f>(facts: Facts<'f>, work: &PlannedWork<'_>) -> Vec<&'f Instance> {
    let Some(approval) = facts.request.approval() else {
        return Vec::new();
    };
    let mut replaced = work.proposal.objects(facts.state, &[Action::Replace]);
    replaced.retain(|instance| {
        let is_retried = instance.tainted && !approval.ids.is_empty();
        let is_own = facts.done.created.contains(&instance.address);
        !instance.deposed && !is_retried && !is_own && !was_reviewed(facts, instance)
    });
    replaced
}

/// Refuses the `unreviewed_replacements`, except those of a resource that is replaced in every
/// plan. A failed run under this approval may have made such an object, and must be able to resume.
pub fn replacements(facts: Facts<'_>, work: &PlannedWork<'_>, edits: &Edits) -> Result<()> {
    let project = facts.project;
    let mut unreviewed = unreviewed_replacements(facts, work);
    if facts
        .request
        .approval()
        .is_some_and(|approval| approval.ids.is_empty())
    {
        return refuse_unreviewed(&unreviewed);
    }
    let recurs = |instance: &Instance| is_in_every_plan(project, edits, &instance.address);
    // No run under this approval has got past a reviewed object that is still to be replaced.
    let mut not_reached = Blocks::new();
    for instance in work.proposal.objects(facts.state, &[Action::Replace]) {
        if !instance.deposed && was_reviewed(facts, instance) && !recurs(instance) {
            not_reached.insert(instance.address.block());
        }
    }
    unreviewed.retain(|instance| {
        let block = instance.address.block();
        let mut ancestors = project.workspace.with_ancestors([&block]);
        ancestors.remove(&block);
        !recurs(instance) || !ancestors.is_disjoint(&not_reached)
    });
    refuse_unreviewed(&unreviewed)
}

/// The resources that `--replace` names, but whose reviewed object is gone. A job that is run
/// again under the same approval must not replace them a second time.
pub fn already_replaced(facts: Facts<'_>) -> Vec<InstanceAddress> {
    let Some(approval) = facts.request.approval() else {
        return Vec::new();
    };
    if approval.ids.is_empty() {
        return Vec::new();
    }
    let mut replaced = Vec::new();
    for instance in approval.proposal.objects(facts.state, &[Action::Replace]) {
        let is_named = facts.request.replace.contains(&instance.address);
        if is_named && !instance.deposed && !instance.tainted && !was_reviewed(facts, instance) {
            replaced.push(instance.address.clone());
        }
    }
    replaced
}

fn was_reviewed(facts: Facts<'_>, instance: &Instance) -> bool {
    let digest = id_digest(facts.project, facts.state, instance);
    let approval = facts.request.approval();
    approval.is_some_and(|approval| approval.ids.contains(&digest))
}

fn refuse_unreviewed(objects: &[&Instance]) -> Result<()> {
    if objects.is_empty() {
        return Ok(());
    }
    let addresses = some_of(objects.iter().map(|instance| &instance.address));
    Err(
        outdated("the approval was made for other resources than the state has now")
            .note(format!("it does not hold the IDs of: {addresses}"))
            .note(
                "either they were created again after the review, or stagectl 0.1.0 wrote the \
             approval, and stored no IDs",
            ),
    )
}

/// Checks a saved plan before its apply. `step` is None for a refresh. `seen` has the evidence for
/// each provider that the plan has work for.
///
/// The plan's list of changes is known to be complete, since a log that ends early yields no
/// `Plan`.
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
    identity::check_changes(facts, seen, &plan.changes)?;
    match step {
        Some(step) if step.kind == StepKind::Build => {
            guard::check(facts, plan.changes.iter())?;
            once::check(facts, plan)?;
        }
        // A `Destroy` plan may omit resources that its refresh finds gone. A `DestroyInCluster`
        // plan has no refresh, so it must delete every object.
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
    let doomed = facts
        .state
        .in_blocks(&step.blocks)
        .map(|instance| &instance.address);
    let missing =
        Vec::from_iter(doomed.filter(|address| !planned.contains(address) && plan.covers(address)));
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
    if beyond.is_empty() {
        return Ok(());
    }
    Err(outdated("the plan goes beyond the approval").notes(beyond))
}

/// Whether the item changes a resource that this run has created. Consent to create a resource also
/// covers replacing it after a tainted first attempt, and updating it if it shows a change in every
/// plan.
pub fn is_own(done: &Done, item: &Item) -> bool {
    let sets_values = matches!(
        item.action,
        Action::Create | Action::Update | Action::Replace
    );
    sets_values
        && item
            .address
            .parse()
            .is_ok_and(|address| done.created.contains(&address))
}

/// A sweep's plan that has passed its check.
pub struct CheckedSweep<'p>(&'p Plan);

impl CheckedSweep<'_> {
    pub fn plan(&self) -> &Plan {
        self.0
    }
}

/// Refuses a sweep's plan that does anything but delete the agreed leftovers. The plan may omit
/// some of them, which its refresh has found gone.
pub fn sweep<'p>(plan: &'p Plan, agreed: &[SweepTarget]) -> Result<CheckedSweep<'p>> {
    let agreed = BTreeSet::from_iter(agreed.iter().map(SweepTarget::address));
    let mut beyond = Vec::new();
    for change in &plan.changes {
        let is_plain_delete =
            change.action == Action::Delete && change.moved_from.is_none() && !change.importing;
        if !is_plain_delete || !agreed.contains(&change.address) {
            beyond.push(Item::new(&change.address, change.action).to_string());
        }
    }
    beyond.extend_from_slice(&plan.invocations);
    if beyond.is_empty() {
        return Ok(CheckedSweep(plan));
    }
    let title = format!("the sweep's plan goes beyond its list: {}", some_of(beyond));
    Err(Problem::failed(title).hint("it was not applied; please report this as a fault"))
}
