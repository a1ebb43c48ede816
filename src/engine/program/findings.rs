//! What a run finds out before its first action, and adds to as it goes.

use std::collections::BTreeSet;
use std::rc::Rc;

use super::Action;
use crate::engine::claims::rules::ClaimLoss;
use crate::engine::drain::rules::Drain;
use crate::engine::drain::rules::interrupted::InterruptedDrain;
use crate::engine::drift::rules::Repair;
use crate::engine::facts::survey::Survey;
use crate::model::address::{InstanceAddress, Target};
use crate::model::state::State;

/// What a run finds out before its first action.
#[derive(Default)]
pub struct Findings {
    /// As it was then.
    pub state: Rc<State>,
    /// The objects that are yet to be moved in the state.
    pub moves: Vec<Target>,
    /// None for a first build and for a teardown, which need none.
    pub survey: Option<Survey>,
    /// In-cluster objects whose cluster is out of reach for good.
    pub forgotten: BTreeSet<InstanceAddress>,
    pub drains: Vec<Drain>,
    pub repairs: Vec<Repair>,
    /// All that the first program deletes or replaces, and the volume claims that go along.
    pub deleted: BTreeSet<InstanceAddress>,
    pub lost_claims: ClaimLoss,
    pub interrupted_drains: Vec<InterruptedDrain>,

    /// Addresses from plans, which show the keys of modules that are not in the state yet.
    pub planned: BTreeSet<InstanceAddress>,
    /// The actions that are over, but for steps.
    pub taken: Vec<Action>,
    /// The clusters that `up` has drained.
    pub drained: BTreeSet<InstanceAddress>,
    /// For each cluster that goes undrained, a line on what is therefore not checked.
    pub undrained: BTreeSet<String>,
}

impl Findings {
    /// Drops what an earlier survey has found, and keeps what the run has learnt or done since.
    pub fn start_afresh(&mut self, state: Rc<State>, moves: Vec<Target>) {
        let earlier = std::mem::take(self);
        *self = Self {
            state,
            moves,
            planned: earlier.planned,
            taken: earlier.taken,
            drained: earlier.drained,
            undrained: earlier.undrained,
            ..Self::default()
        };
    }

    /// The objects of unreachable clusters that have left the state or, under `plan`, would.
    pub fn forgotten_so_far(&self) -> Vec<InstanceAddress> {
        let mut forgotten = Vec::new();
        for action in &self.taken {
            if let Action::Forget(addresses) = action {
                forgotten.extend(addresses.iter().cloned());
            }
        }
        forgotten
    }
}
