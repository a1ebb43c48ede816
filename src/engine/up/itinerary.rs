//! The legs that a run has yet to go, kept up to date with what their plans reveal.

use std::collections::{BTreeSet, VecDeque};
use std::rc::Rc;

use super::Survey;
use super::route::Route;
use super::schedule::{self, Leg};
use crate::engine::Project;
use crate::engine::order::Order;
use crate::model::address::ResourceAddress;
use crate::model::change::{Action, Change};
use crate::model::state::State;

pub struct Itinerary<'a> {
    project: &'a Project,
    order: &'a Order<'a>,
    /// As it was before the first leg.
    state: Rc<State>,
    survey: Option<Survey>,
    through: Option<usize>,
    legs: VecDeque<Leg>,
    /// What the legs that are done were allowed to change.
    done: BTreeSet<ResourceAddress>,
}

impl<'a> Itinerary<'a> {
    pub fn new(
        project: &'a Project,
        order: &'a Order<'a>,
        state: Rc<State>,
        survey: Option<Survey>,
        route: Route,
        through: Option<usize>,
    ) -> Self {
        let legs = match route {
            Route::Nothing => Vec::new(),
            Route::AtOnce { first, .. } => {
                let positions = order.positions(&state, &project.catalog);
                vec![Leg::whole(order.stage(first), &positions)]
            }
            Route::Walk => schedule::legs(project, order, &state, survey.as_ref(), through),
        };
        Self {
            project,
            order,
            state,
            survey,
            through,
            legs: legs.into(),
            done: BTreeSet::new(),
        }
    }

    pub fn legs_in(&self, stage: usize) -> Vec<Leg> {
        let own = self.legs.iter().filter(|leg| leg.stage == stage);
        own.cloned().collect()
    }

    pub fn finish_leg(&mut self) {
        if let Some(leg) = self.legs.pop_front() {
            self.done = leg.allowed;
        }
    }

    /// Whether something that this stage builds has been put off to a leg that is yet to come.
    pub fn owes(&self, stage: usize) -> bool {
        self.legs.iter().any(|leg| leg.put_off.contains(&stage))
    }

    /// The surveyed changes that no leg reaches.
    pub fn left_out(&self) -> impl Iterator<Item = &Change> {
        let is_reached = |change: &Change| {
            let block = change.address.block();
            self.legs.iter().any(|leg| leg.allowed.contains(&block))
        };
        let changes = self.survey.iter().flat_map(Survey::changes);
        changes.filter(move |change| {
            !matches!(change.action, Action::Move | Action::Read) && !is_reached(change)
        })
    }

    /// Takes in the deletes that the survey could not see, from the plan of the current leg. Says
    /// whether that has changed the leg, whose plan must then not be applied.
    pub fn revise(&mut self, planned: &[Change]) -> bool {
        let Some(survey) = &mut self.survey else {
            return false;
        };
        let unforeseen = planned.iter().filter(|change| {
            change.action.deletes()
                && survey.unplanned.contains(&change.address.block())
                && !survey.plan.changes.contains(change)
        });
        let unforeseen: Vec<_> = unforeseen.cloned().collect();
        if unforeseen.is_empty() {
            return false;
        }
        survey.plan.changes.extend(unforeseen);
        let (project, order) = (self.project, self.order);
        let mut legs = schedule::legs(project, order, &self.state, Some(survey), self.through);
        let Some(current) = self.legs.front() else {
            return false;
        };
        legs.retain(|leg| {
            leg.stage >= current.stage
                && (leg.wanted.is_none() || !leg.allowed.is_subset(&self.done))
        });
        let has_changed = legs
            .first()
            .is_none_or(|leg| leg.allowed != current.allowed);
        self.legs = legs.into();
        has_changed
    }
}
