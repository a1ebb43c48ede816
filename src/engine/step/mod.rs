//! What `up` and `down` share: making a plan, getting it approved and applying it once.

mod refresh;

use std::collections::BTreeSet;
use std::time::Duration;

pub use self::refresh::unsettled_moves;
use super::approval::Item;
use super::failure::Failure;
use super::order::Positions;
use super::{Run, some_of};
use crate::catalog::Class;
use crate::model::address::{InstanceAddress, ProviderAddress};
use crate::model::change::{Action, Change, Counts};
use crate::model::event::{Activity, Event};
use crate::model::problem::Problem;
use crate::model::state::Version;
use crate::ports::terraform::{Applied, Plan, PlanMode, PlanRequest, Scope};

/// A plan holds the tokens that were read for it, and they must last through its apply.
const PLAN_LIFETIME: Duration = Duration::from_secs(300);

pub enum Attempt {
    Done,
    /// The plan got old before it could be applied.
    PlanAnew,
    Failed(Box<Failure>),
}

pub fn is_old(plan: &Plan) -> bool {
    plan.made.elapsed() > PLAN_LIFETIME
}

/// The refusal of a plan that reaches beyond its step.
pub fn beyond_step<'c>(changes: impl IntoIterator<Item = &'c Change>) -> Result<(), Problem> {
    let items = Item::all_of(changes);
    if items.is_empty() {
        return Ok(());
    }
    Err(Problem::failed(format!(
        "the plan reaches beyond its step: {}",
        some_of(&items)
    ))
    .note("it was not applied: Terraform sees a dependency that stagectl does not")
    .hint("name those resources in this stage's `targets`, and please report this as a fault"))
}

impl Run<'_> {
    pub(super) async fn make_plan(
        &self,
        activity: Activity,
        mode: PlanMode,
        scope: Scope,
    ) -> Result<Plan, Problem> {
        self.begin(activity);
        let replace = if mode == PlanMode::Normal {
            self.to_replace.borrow().clone()
        } else {
            Vec::new()
        };
        let plan = self
            .ports
            .terraform
            .plan(&PlanRequest {
                mode,
                scope,
                replace,
            })
            .await?;
        // An interrupted plan is incomplete, whatever it says.
        self.ports.stop.check()?;
        let state = self.state();
        let is_same = |found: &Version| {
            *found == state.version || state.version.lineage.is_empty() && found.serial == 0
        };
        if plan.errors.is_empty() && !plan.based_on.as_ref().is_none_or(is_same) {
            self.overtaken.set(true);
            let problem = Problem::failed("someone else has changed the state during this run")
                .note("nothing more was applied, since two runs at once can undo each other's work")
                .hint("once the other run has ended, run this command again");
            return Err(problem);
        }
        Ok(plan)
    }

    /// The cluster provider that a change to this address goes through.
    pub(super) fn provider_behind(&self, address: &InstanceAddress) -> Option<ProviderAddress> {
        let configured = self.project.cluster_provider(&address.block()).cloned();
        configured.or_else(|| {
            let state = self.state();
            let stored = state
                .find(address)
                .filter(|instance| self.project.is_in_cluster(instance))?;
            Some(self.project.provider_of(stored).clone())
        })
    }

    /// Shows a plan that has passed its checks, gets consent, and applies it.
    pub(super) async fn carry_out(
        &self,
        plan: Plan,
        positions: &Positions,
    ) -> Result<Attempt, Problem> {
        let items = Item::all_of(&plan.changes);
        let stages = plan
            .changes
            .iter()
            .map(|change| self.order.stage_of(positions, &change.address.block()));
        let stages: BTreeSet<_> = stages.chain(self.journal.open_stage()).collect();
        self.emit(Event::PlanMade {
            changes: plan.changes.clone(),
        });
        self.check_approved(&items)?;
        self.check_plan(stages, &plan).await?;

        // Other workspaces may read the outputs, so a plan of those alone is asked for too, unless
        // it only rounds off what has been applied.
        let asks = self.prompts()
            && !(self.has_agreed_to(&items) && (self.acted.get() || !items.is_empty()));
        if asks {
            self.show_diff(&plan).await?;
            self.get_consent(&items, "Apply this plan?").await?;
            if is_old(&plan) {
                self.note("the plan is more than five minutes old, so it is made anew");
                return Ok(Attempt::PlanAnew);
            }
        }
        // Nobody waits for the diff, so it is rendered beside the apply.
        let show = async {
            if !asks && let Err(problem) = self.show_diff(&plan).await {
                self.warn(format!("the diff cannot be shown: {}", problem.title));
            }
        };
        let ((), failure) = tokio::join!(show, self.apply(&plan, positions));
        let failure = failure?;
        if failure.errors.is_empty() && failure.doubts.is_empty() {
            // An apply that is interrupted between two resources can end without an error.
            return self.ports.stop.check().map(|()| Attempt::Done);
        }
        Ok(Attempt::Failed(Box::new(Failure {
            plan: Some(plan),
            ..failure
        })))
    }

    async fn apply(&self, plan: &Plan, positions: &Positions) -> Result<Failure, Problem> {
        self.begin(Activity::Applying);
        let (before, began) = (self.state(), jiff::Timestamp::now());
        let applied = self.ports.terraform.apply(plan).await?;
        let classes: Vec<_> = applied
            .errors
            .iter()
            .map(|error| self.class_of(error))
            .collect();
        // Terraform has refused the plan, and the state is someone else's doing.
        if classes
            .iter()
            .any(|class| matches!(class, Class::StalePlan | Class::Locked))
        {
            return Ok(Failure {
                errors: applied.errors,
                ..Failure::default()
            });
        }
        self.acted.set(true);
        self.record(plan, &applied, positions);
        if classes.contains(&Class::StateNotSaved) {
            return Ok(Failure {
                errors: applied.errors,
                ..Failure::default()
            });
        }
        let mended = async {
            self.read_state().await?;
            let mut doubts = self.restore_releases(&before, plan, &applied).await?;
            doubts.extend(self.unrecorded_releases(&applied).await);
            self.adopt_releases(plan, &applied, began)
                .await
                .map(|()| doubts)
        };
        match mended.await {
            Ok(doubts) => Ok(Failure {
                errors: applied.errors,
                doubts,
                plan: None,
            }),
            Err(mut problem) => {
                problem.diagnostics.splice(..0, applied.errors);
                Err(problem)
            }
        }
    }

    fn record(&self, plan: &Plan, applied: &Applied, positions: &Positions) {
        // Moves, imports and forgetting have no events of their own.
        let silent = plan.changes.iter().filter(|change| {
            applied.errors.is_empty()
                && matches!(
                    change.action,
                    Action::Move | Action::Import | Action::Forget
                )
        });
        let silent = silent.map(|change| (&change.address, change.action));
        for (address, action) in applied
            .done
            .iter()
            .map(|(address, action)| (address, *action))
            .chain(silent)
        {
            self.journal.count(
                self.order.stage_of(positions, &address.block()),
                Counts::of([action]),
            );
        }
        let begun = plan
            .changes
            .iter()
            .filter(|change| applied.begun.contains(&change.address));
        for change in begun.filter(|change| change.action != Action::Delete) {
            if change.action == Action::Create
                || applied
                    .done
                    .contains(&(change.address.clone(), Action::Create))
            {
                self.created.borrow_mut().insert(change.address.clone());
            }
            if self.provider_behind(&change.address).is_none() {
                self.connections.unsettle();
            }
        }
        self.to_replace
            .borrow_mut()
            .retain(|address| !applied.done.iter().any(|(done, _)| done == address));
    }
}
