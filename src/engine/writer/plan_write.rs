//! The writes that apply a saved plan. Each takes only a plan that has passed its check.

use std::collections::BTreeSet;
use std::rc::Rc;

use super::journal::Journal;
use super::permit::Permit;
use super::write::{Effect, Reach, Write};
use crate::engine::access::Access;
use crate::engine::facts::plans;
use crate::engine::facts::step::sets_values;
use crate::engine::facts::{Done, errors};
use crate::engine::safety::check::{CheckedPlan, CheckedSweep};
use crate::model::address::Providers;
use crate::model::change::{Action, Counts};
use crate::model::problem::Result;
use crate::ports::terraform::{Applied, Plan};
use crate::project::workspace::Provisioners;

pub enum PlanWrite<'p> {
    Step(CheckedPlan<'p>),
    /// Stores fresh credentials, or the fact that an object was deleted outside Terraform.
    Refresh(CheckedPlan<'p>),
    /// A refresh that records pending `moved` blocks.
    Moves(CheckedPlan<'p>),
    /// Deletes leftovers, through a scratch state.
    Sweep(CheckedSweep<'p>),
}

impl PlanWrite<'_> {
    fn plan(&self) -> &Plan {
        match self {
            Self::Step(checked) | Self::Refresh(checked) | Self::Moves(checked) => checked.plan(),
            Self::Sweep(checked) => checked.plan(),
        }
    }
}

impl Write for PlanWrite<'_> {
    type Output = Applied;

    fn describe(&self) -> (&'static str, String) {
        let counts = Counts::of(self.plan().changes.iter().map(|change| change.action));
        let Counts {
            create,
            update,
            delete,
        } = counts;
        match self {
            Self::Step(_) => (
                "apply",
                format!("{create} to create, {update} to update, {delete} to delete"),
            ),
            Self::Refresh(_) => ("store_refresh", "what a refresh has read".to_owned()),
            Self::Moves(_) => ("record_moves", "the pending moves".to_owned()),
            Self::Sweep(_) => ("sweep", format!("{delete} to delete")),
        }
    }

    fn reach(&self) -> Reach {
        match self {
            Self::Step(_) => Reach::StateAndObjects,
            Self::Refresh(_) | Self::Moves(_) => Reach::StateAlone,
            Self::Sweep(_) => Reach::ObjectsAlone,
        }
    }

    /// A stored refresh only notes what is so already.
    fn counts_as_acting(&self) -> bool {
        !matches!(self, Self::Refresh(_))
    }

    async fn send(&self, access: &Access<'_>, permit: &Permit) -> Result<Applied> {
        if let Self::Sweep(_) = self {
            return access.terraform().sweep(permit, self.plan()).await;
        }
        let mut at_work = Providers::new();
        if let Self::Step(_) = self {
            at_work = plans::providers_at_work(access.project(), access.state(), self.plan());
        }
        let tokens = access.tokens(Some(&at_work));
        let mut applied = access
            .terraform()
            .apply(permit, self.plan(), &tokens)
            .await?;
        errors::mark_deletes(access.project(), self.plan(), &mut applied);
        Ok(applied)
    }

    fn effect(&self, access: &Access<'_>, applied: &Applied) -> Effect {
        if applied.was_withheld || errors::is_plan_refused(access.project(), &applied.errors) {
            Effect::Refused
        } else if applied.errors.is_empty() {
            Effect::Succeeded
        } else {
            Effect::Failed
        }
    }

    fn record(
        &self,
        applied: &Applied,
        access: &mut Access<'_>,
        done: &mut Done,
        journal: &mut Journal<'_>,
    ) {
        done.has_applied |= !matches!(self, Self::Sweep(_));
        if let Self::Step(checked) = self {
            count_changes(checked.plan(), applied, access, journal);
            note_new_resources(checked.plan(), applied, access, done);
            note_changed(checked.plan(), applied, done);
            // The inputs were checked just before this apply, so a change is the script's work.
            if has_run_script(checked.plan(), applied, access) {
                access.accept_values_files();
            }
        }
    }
}

/// Whether the apply has come to a provisioner or an `action`.
fn has_run_script(plan: &Plan, applied: &Applied, access: &Access<'_>) -> bool {
    let provisioners = Provisioners::of(&access.project().workspace);
    let has_provisioned = plan.changes.iter().any(|change| {
        (change.action.creates() || change.action.deletes())
            && applied.begun.contains(&change.address)
            && provisioners.may_run_for(change)
    });
    has_provisioned || !applied.invoked.is_empty()
}

fn count_changes(
    plan: &Plan,
    applied: &Applied,
    access: &mut Access<'_>,
    journal: &mut Journal<'_>,
) {
    journal.add_invocations(&applied.invoked);
    // Terraform logs no event for a move, an import or forgetting, so only the plan tells of those.
    let is_silent = |action| matches!(action, Action::Move | Action::Import | Action::Forget);
    for (address, action) in &applied.done {
        journal.count(access.project(), address, Counts::of([*action]));
        if !is_silent(*action) {
            access.mark_replaced(address);
        }
    }
    if applied.errors.is_empty() {
        journal.count_imports(&plan.changes);
        for change in &plan.changes {
            if is_silent(change.action) {
                journal.count(
                    access.project(),
                    &change.address,
                    Counts::of([change.action]),
                );
            }
        }
    }
}

fn note_changed(plan: &Plan, applied: &Applied, done: &mut Done) {
    let plan = Rc::new(plan.clone());
    for (address, action) in &applied.done {
        if sets_values(*action) {
            done.changed.insert(address.clone(), Rc::clone(&plan));
        }
    }
}

fn note_new_resources(plan: &Plan, applied: &Applied, access: &mut Access<'_>, done: &mut Done) {
    let creations = applied
        .done
        .iter()
        .filter(|(_, action)| *action == Action::Create);
    let created = BTreeSet::from_iter(creations.map(|(address, _)| address));
    for change in &plan.changes {
        if change.action == Action::Delete || !applied.begun.contains(&change.address) {
            continue;
        }
        if change.action == Action::Create || created.contains(&change.address) {
            done.created.insert(change.address.clone());
        }
        let project = access.project();
        let provider = project.gated_provider_of_change(access.state(), &change.address);
        let is_in_cluster =
            provider.is_some_and(|provider| project.catalog.is_cluster_provider(provider));
        if !is_in_cluster {
            access.invalidate_connections();
        }
    }
}
