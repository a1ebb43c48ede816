//! `up`: surveys the workspace, picks a route, and goes through the stages.

mod guard;
mod itinerary;
mod leg;
mod replace;
mod route;
mod schedule;
mod survey;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;

use self::itinerary::Itinerary;
use self::leg::{Ending, Walk};
pub use self::route::Route;
pub use self::survey::Survey;
use super::approval::Item;
use super::hooks::Hook;
use super::{Run, some_of};
use crate::model::address::Target;
use crate::model::event::Event;
use crate::model::problem::Problem;
use crate::ports::cluster::Layer;
use crate::ports::terraform::Plan;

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
        let tainted = self.tainted_addresses();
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
                &self.state(),
                survey,
                &positions,
                self.options.through.is_some(),
            );
            if matches!(route, Route::AtOnce { first, last } if first < last)
                && self.is_shut_out(survey).await?
            {
                route = Route::Walk;
            }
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
        let walk = Walk::new(positions, survey.as_ref());
        let surveyed = survey.as_ref().filter(|_| route != Route::Walk);
        let surveyed = surveyed.map(|survey| survey.plan.clone());
        let itinerary = self.itinerary(survey, route);
        self.warn_of_left_out(&itinerary);
        self.go_through_stages(itinerary, route, &walk, surveyed)
            .await
    }

    /// Whether a provider with work to do is turned away now. An earlier step may let it in.
    async fn is_shut_out(&self, survey: &Survey) -> Result<bool, Problem> {
        let providers = survey
            .changes()
            .filter_map(|change| self.provider_behind(&change.address));
        let providers: BTreeSet<_> = providers.collect();
        self.connect_from(&providers, &survey.plan).await?;
        for provider in &providers {
            if (self.probe_once(provider).await?).is_some_and(|layer| layer != Layer::Api) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    pub(super) fn itinerary(&self, survey: Option<Survey>, route: Route) -> Itinerary<'_> {
        let (state, through) = (self.state(), self.options.through);
        Itinerary::new(self.project, &self.order, state, survey, route, through)
    }

    /// `--through` can end the run before the step to which a change has been put off.
    pub(super) fn warn_of_left_out(&self, itinerary: &Itinerary<'_>) {
        let positions = self.order.positions(&self.state(), &self.project.catalog);
        let covered = itinerary.left_out().filter(|change| {
            self.order.stage_of(&positions, &change.address.block()) <= self.last_stage_up()
        });
        let items = Item::all_of(covered);
        if !items.is_empty() {
            self.warn(format!(
                "left out, since they must go together with changes in a later stage: {}",
                some_of(&items)
            ));
        }
    }

    async fn go_through_stages(
        &self,
        mut itinerary: Itinerary<'_>,
        route: Route,
        walk: &Walk,
        mut surveyed: Option<Plan>,
    ) -> Result<(), Problem> {
        let mut unconcluded = Vec::new();
        let mut announced = BTreeSet::new();
        for stage in 0..=self.last_stage_up() {
            self.journal.start(stage, self.ports.events);
            let own = itinerary.legs_in(stage);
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
            let mut done = 0;
            while let [leg, later @ ..] = &itinerary.legs_in(stage)[..] {
                self.emit(Event::StepStarted {
                    step: done + 1,
                    of: done + 1 + later.len(),
                    purpose: leg.purpose.clone(),
                });
                let ending = self.run_leg(leg, walk, &mut itinerary, surveyed.take());
                if ending.await? != Ending::Rescheduled {
                    itinerary.finish_leg();
                    done += 1;
                    self.conclude(&mut unconcluded, &itinerary).await?;
                }
            }
            if itinerary.owes(stage) {
                self.note("some of this stage's changes must go with those of a later one");
            }
            unconcluded.push(stage);
            self.conclude(&mut unconcluded, &itinerary).await?;
            self.journal.finish(self.ports.events);
        }
        Ok(())
    }

    /// Runs the waits and `after_up` hooks of those stages whose changes have all been applied.
    async fn conclude(
        &self,
        stages: &mut Vec<usize>,
        itinerary: &Itinerary<'_>,
    ) -> Result<(), Problem> {
        for stage in stages.extract_if(.., |stage| !itinerary.owes(*stage)) {
            self.run_waits(stage).await?;
            self.run_hook(stage, Hook::AfterUp).await?;
        }
        Ok(())
    }
}
