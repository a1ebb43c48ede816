//! `up`: surveys the workspace, picks a route, and goes through the stages.

mod guard;
mod leg;
mod route;
mod schedule;
mod survey;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;

use self::leg::Walk;
use self::route::Route;
use self::schedule::Leg;
pub use self::survey::Survey;
use super::approval::Item;
use super::hooks::Hook;
use super::{Run, some_of};
use crate::model::address::Target;
use crate::model::event::Event;
use crate::model::problem::Problem;

impl Run<'_> {
    /// The index of the last stage that `up` covers.
    pub(super) fn last_stage_up(&self) -> usize {
        self.options
            .through
            .unwrap_or(self.project.split.stages.len().saturating_sub(1))
    }

    pub(super) async fn check_before_up(&self) -> Result<(), Problem> {
        self.check_waits()?;
        self.check_replacements()?;
        self.check_cluster_permission()?;
        let steps = self
            .order
            .steps
            .iter()
            .filter(|(stage, _)| *stage <= self.last_stage_up());
        self.check_exec_plugins(
            &steps
                .flat_map(|(_, step)| step.gates.iter().cloned())
                .collect(),
        )
        .await?;
        let state = self.state();
        let tainted: Vec<_> = state
            .managed()
            .filter(|instance| instance.tainted)
            .map(|instance| &instance.address)
            .collect();
        if !tainted.is_empty() {
            self.note(format!(
                "tainted by an earlier failure, and to be replaced: {}",
                some_of(tainted)
            ));
        }
        Ok(())
    }

    pub(super) async fn bring_up(&self) -> Result<(), Problem> {
        self.check_before_up().await?;
        let mut survey = None;
        if self.state().managed().next().is_some() {
            survey = Some(self.survey().await?);
        }
        let mut positions = self.order.positions(&self.state(), &self.project.catalog);
        let mut route = Route::Walk;
        if let Some(survey) = &survey {
            let covered = survey.changes().filter(|change| {
                self.order.stage_of(&positions, &change.address.block()) <= self.last_stage_up()
            });
            let covered: Vec<_> = covered.cloned().collect();
            self.guard_clusters(&covered)?;
            self.check_approved(&Item::all_of(&covered))?;
            route = route::choose(
                self.project,
                survey,
                &positions,
                self.options.through.is_some(),
            );
        }
        if route == Route::Walk {
            let mut moves = self.pending_moves();
            let surveyed = survey
                .iter()
                .flat_map(Survey::changes)
                .filter_map(|change| change.moved_from.clone());
            moves.extend(surveyed.map(Target::Resource));
            if !moves.is_empty() {
                self.settle_moves(moves).await?;
                positions = self.order.positions(&self.state(), &self.project.catalog);
            }
        }
        let legs = match route {
            Route::Nothing => Vec::new(),
            Route::AtOnce { first, .. } => vec![Leg::whole(self.order.stage(first), &positions)],
            Route::Walk => schedule::legs(
                self.project,
                &self.order,
                &self.state(),
                survey.as_ref(),
                self.options.through,
            ),
        };
        self.go_through_stages(&legs, route, &Walk::new(positions, survey.as_ref()), survey)
            .await
    }

    async fn go_through_stages(
        &self,
        legs: &[Leg],
        route: Route,
        walk: &Walk,
        survey: Option<Survey>,
    ) -> Result<(), Problem> {
        let mut surveyed = survey
            .filter(|_| route != Route::Walk)
            .map(|survey| survey.plan);
        let mut announced = BTreeSet::new();
        for stage in 0..=self.last_stage_up() {
            self.journal.start(stage, self.ports.events);
            let own: Vec<_> = legs.iter().filter(|leg| leg.stage == stage).collect();
            // One apply for several stages comes after the `before_up` hooks of them all.
            let furthest = match route {
                Route::AtOnce { last, .. } if !own.is_empty() => self.order.stage(last),
                _ => stage,
            };
            for next in (stage..=furthest).filter(|next| announced.insert(*next)) {
                if self.has_hook(next, Hook::BeforeUp) {
                    // The hook may change what Terraform reads.
                    surveyed = None;
                }
                self.run_hook(next, Hook::BeforeUp).await?;
            }
            for (index, leg) in own.iter().enumerate() {
                self.emit(Event::StepStarted {
                    step: index + 1,
                    of: own.len(),
                    purpose: leg.purpose.clone(),
                });
                self.run_leg(leg, walk, surveyed.take()).await?;
            }
            self.run_waits(stage).await?;
            self.run_hook(stage, Hook::AfterUp).await?;
            self.journal.finish(self.ports.events);
        }
        Ok(())
    }
}
