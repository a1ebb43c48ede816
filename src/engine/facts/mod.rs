//! The inputs of every decision: the request, the project, the state, what a plan says, and what
//! the run has done so far. Nothing here waits, reads, writes, emits or looks at a clock.

pub mod answers;
pub mod claim_owners;
pub mod empty_identities;
pub mod errors;
pub mod every_plan;
pub mod inputs;
pub mod later_steps;
pub mod made_up;
pub mod moves;
pub mod objects;
pub mod plans;
pub mod releases;
pub mod repeats;
pub mod request;
pub mod selection;
pub mod step;
pub mod survey;
pub mod targets;
pub mod upgrades;

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use self::request::Request;
use crate::model::address::{Blocks, InstanceAddress};
use crate::model::state::State;
use crate::ports::terraform::Plan;
use crate::project::Project;

/// The inputs that all decisions share.
#[derive(Clone, Copy)]
pub struct Facts<'a> {
    pub project: &'a Project,
    pub request: &'a Request,
    /// The state as it will be once its pending moves are recorded.
    pub state: &'a State,
    pub done: &'a Done,
}

/// What a run has done so far.
#[derive(Default)]
pub struct Done {
    /// It has written to a state, a cluster or a cloud. A stored refresh does not count.
    pub has_acted: bool,
    /// It has applied a plan of the workspace, if only a refresh.
    pub has_applied: bool,
    /// One of its writes did more than store a refresh or record moves.
    pub has_changed_objects: bool,
    /// The resources that the run has created, or tried to create.
    pub created: BTreeSet<InstanceAddress>,
    /// The resources that the run has created, updated or replaced, each with the plan that did so.
    /// It does not change them again.
    pub changed: BTreeMap<InstanceAddress, Rc<Plan>>,
    /// The resources whose update, as a survey has shown, does not use the ephemeral value that they read.
    pub plain_updates: BTreeSet<InstanceAddress>,
    /// The `external` and `http` data sources that were seen to make up a value before any change.
    pub made_up_answers: answers::Comparison,
    /// What such data sources have answered in each apply.
    pub given_answers: Vec<answers::Given>,
    /// The blocks that the steps since the latest survey were allowed to change.
    pub blocks: Blocks,
}
