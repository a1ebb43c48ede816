//! What a run finds out before its first action, and adds to as it goes.

use std::collections::BTreeSet;
use std::rc::Rc;

use super::Action;
use crate::engine::charts::rules::ReleaseEffect;
use crate::engine::claims::rules::ClaimLoss;
use crate::engine::dangers::rules::Dangers;
use crate::engine::drain::rules::interrupted::InterruptedDrain;
use crate::engine::drain::rules::{Drain, Undrained};
use crate::engine::drift::rules::Repair;
use crate::engine::facts::survey::Survey;
use crate::model::address::{InstanceAddress, Target};
use crate::model::drift::NotChecked;
use crate::model::state::State;
use crate::project::workspace::Declaration;

/// Everything that a program is made from, besides the facts.
#[derive(Default)]
pub struct Findings {
    /// The state at the time of the survey.
    pub state: Rc<State>,
    /// The objects that are yet to be moved in the state.
    pub moves: Vec<Target>,
    /// None for a first build and for a teardown, which need none.
    pub survey: Option<Survey>,
    /// In-cluster objects whose cluster is out of reach for good.
    pub forgotten: BTreeSet<InstanceAddress>,
    pub drains: Vec<Drain>,
    pub repairs: Vec<Repair>,
    /// What `--repair` could not compare.
    pub not_compared: Vec<NotChecked>,
    /// Everything that the first program deletes or replaces.
    pub deleted: BTreeSet<InstanceAddress>,
    /// The volume claims that are deleted along with those resources.
    pub lost_claims: ClaimLoss,
    /// What the first program's changes do inside Helm releases.
    pub releases: Vec<ReleaseEffect>,
    pub interrupted_drains: Vec<InterruptedDrain>,

    /// Addresses from plans, which show the keys of modules that are not in the state yet.
    pub planned: BTreeSet<InstanceAddress>,
    /// The blocks that a plan has had to freeze since the survey.
    pub frozen: BTreeSet<Declaration>,
    /// The resources that the run had changed when its latest hook ran.
    pub before_hook: BTreeSet<InstanceAddress>,
    /// The actions that are over, except for steps.
    pub taken: Vec<Action>,
    /// The clusters that `up` has drained.
    pub drained: BTreeSet<InstanceAddress>,
    pub undrained: Undrained,
    pub dangers: Dangers,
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
            dangers: earlier.dangers,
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
