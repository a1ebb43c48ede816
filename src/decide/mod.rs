//! Every decision of a run, as plain functions: the program, whether a plan may be applied, whether
//! two servers are the same, and what follows a failure.
//!
//! Nothing here waits, reads, writes, emits or looks at a clock.

pub mod approval;
pub mod check;
pub mod choice;
pub mod claims;
pub mod confirmation;
pub mod declared_clusters;
pub mod default_state;
mod down;
pub mod drain;
pub mod drift;
pub mod empty_identities;
pub mod failure;
pub mod guard;
pub mod identity;
pub mod inputs;
pub mod interrupted_drain;
pub mod leftovers;
pub mod moves;
pub mod order;
pub mod outgoing;
pub mod outline;
pub mod ownership;
pub mod plans;
pub mod preflight;
pub mod program;
mod project;
mod protection;
pub mod question;
pub mod reach;
pub mod reinstall;
pub mod request;
pub mod survey;
pub mod sweep;
pub mod targets;
mod teardown;
#[cfg(test)]
pub mod tests;
mod ties;
pub mod tunnels;
pub mod undrained;
mod up;
pub mod values;

use std::collections::BTreeSet;
use std::rc::Rc;

use self::drain::Drain;
use self::program::{Action, Program, Step};
pub use self::project::Project;
use self::request::Request;
use self::survey::Survey;
use crate::model::address::{InstanceAddress, ProviderAddress, ResourceAddress, Target};
use crate::model::problem::Result;
use crate::model::state::State;

pub type Blocks = BTreeSet<ResourceAddress>;
pub type Providers = BTreeSet<ProviderAddress>;

/// What any decision may go by.
#[derive(Clone, Copy)]
pub struct Facts<'a> {
    pub project: &'a Project,
    pub request: &'a Request,
    /// With its pending moves taken as made.
    pub state: &'a State,
    pub done: &'a Done,
}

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
    pub repairs: Vec<drift::Repair>,
    /// All that the first program deletes or replaces, and the volume claims that go along.
    pub deleted: BTreeSet<InstanceAddress>,
    pub lost_claims: claims::ClaimLoss,
    pub interrupted_drains: Vec<interrupted_drain::InterruptedDrain>,
}

/// What a run has done so far.
#[derive(Default)]
pub struct Done {
    /// An apply has begun, or an object has been drained or forgotten.
    pub has_acted: bool,
    /// What it has made, or tried to make.
    pub created: BTreeSet<InstanceAddress>,
    /// All that are over, but for steps.
    pub actions: Vec<Action>,
    /// What the steps since the latest survey were allowed to change.
    pub blocks: Blocks,
}

/// The actions that the run has yet to take, in order.
pub fn program(facts: Facts<'_>, findings: &Findings) -> Result<Program> {
    let facts = Facts {
        state: &findings.state,
        ..facts
    };
    let mut program = match facts.request.destroys {
        true => down::program(facts, findings)?,
        false => up::program(facts, findings)?,
    };
    for drain in &findings.interrupted_drains {
        let undo = Action::UndoDrain(drain.clone());
        program.actions.insert(0, (None, undo));
        let conclude = Action::ConcludeUndo(drain.clone());
        program.actions.push((None, conclude));
    }
    if !findings.lost_claims.is_empty() {
        // This comes first, so that a refusal leaves everything as it was.
        let confirm = Action::ConfirmClaims(findings.lost_claims.clone());
        program.actions.insert(0, (None, confirm));
    }
    choice::trim(facts, &mut program);
    program.number_steps();
    let is_due = |step: &Step| step.is_whole || !step.allowed.is_subset(&facts.done.blocks);
    let due = program.steps().filter(|step| is_due(step));
    let owed = BTreeSet::from_iter(due.flat_map(|step| step.stages.clone()));
    program.actions.retain(|(_, action)| match action {
        Action::Step(step) => is_due(step),
        // A hook can give more to do to a stage that has been waited for.
        Action::Wait(stage) if owed.contains(stage) => true,
        other => !facts.done.actions.contains(other),
    });
    Ok(program)
}
