//! What any decision may go by: the request, the project, the state, what a plan says, and what the
//! run has done so far. Nothing here waits, reads, writes, emits or looks at a clock.

pub mod empty_identities;
pub mod errors;
pub mod inputs;
pub mod moves;
pub mod plans;
pub mod request;
pub mod selection;
pub mod step;
pub mod survey;
pub mod targets;

use std::collections::BTreeSet;

use self::request::Request;
use crate::model::address::{Blocks, InstanceAddress};
use crate::model::state::State;
use crate::project::Project;

/// What any decision may go by.
#[derive(Clone, Copy)]
pub struct Facts<'a> {
    pub project: &'a Project,
    pub request: &'a Request,
    /// With its pending moves taken as made.
    pub state: &'a State,
    pub done: &'a Done,
}

/// What a run has done so far.
#[derive(Default)]
pub struct Done {
    /// It has written to a state, a cluster or a cloud.
    pub has_acted: bool,
    /// One of its writes did more than store a refresh or record moves.
    pub has_changed_objects: bool,
    /// What it has made, or tried to make.
    pub created: BTreeSet<InstanceAddress>,
    /// What the steps since the latest survey were allowed to change.
    pub blocks: Blocks,
}
