//! The ordered actions of a run, as data. `plan` prints them, an approval is made from them, and
//! the run takes them.

use std::collections::{BTreeMap, BTreeSet};

use super::approval::{Item, Proposal};
use super::claims::ClaimLoss;
use super::drain::{Drain, Round};
use super::drift::Repair;
use super::interrupted_drain::InterruptedDrain;
use super::order::Positions;
use super::sweep::Sweep;
use super::{Blocks, Project};
use crate::config::Hook;
use crate::model::address::{InstanceAddress, Target};
use crate::model::change::{self, Change};

#[derive(Clone, Debug, Default)]
pub struct Program {
    /// Each with the stage in which it is taken. Those without one come before or after all stages.
    pub actions: Vec<(Option<usize>, Action)>,
    /// Where each block belongs, whichever step changes it.
    pub positions: Positions,
    /// Changes of the run's stages that `--through` keeps from their step.
    pub left_out: Vec<Change>,
    /// Terraform's `action` blocks that its changes invoke.
    pub invocations: Vec<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Action {
    Forget(BTreeSet<InstanceAddress>),
    /// Takes the empty identities that fail every refresh out of the state.
    ClearIdentities(BTreeSet<InstanceAddress>),
    RecordMoves(Vec<Target>),
    /// Plans and checks a step without applying it, before something that cannot be undone.
    Rehearse(Step),
    /// Shows what a cluster's drain will remove, and gets consent.
    Announce(Drain),
    /// Shows the volume claims that go along with deleted resources, and gets consent.
    ConfirmClaims(ClaimLoss),
    /// Resumes and puts back what an earlier run has drained from a cluster that is still there.
    UndoDrain(InterruptedDrain),
    /// After the steps, tries that again, and names what is still missing.
    ConcludeUndo(InterruptedDrain),
    /// Opens a stage, which may have nothing else to do.
    Begin(usize),
    Hook(usize, Hook),
    /// Puts back the objects of a release that have drifted.
    Repair(Repair),
    Step(Step),
    Wait(usize),
    Drain(Drain, Round),
    Sweep(Sweep),
    /// Removes the workspace or the managed state, once it is empty.
    RemoveState,
}

/// One plan and its apply, behind the gates of the providers that the plan has work for.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Step {
    pub stage: usize,
    /// Its number in that stage, and how many the stage has.
    pub number: (usize, usize),
    pub purpose: &'static str,
    pub kind: Kind,
    /// What it is aimed at.
    pub blocks: Blocks,
    /// It needs no targets, and so also settles outputs and whatever no target reaches.
    pub is_whole: bool,
    /// What its plan may change.
    pub allowed: Blocks,
    /// The changes that are expected of it.
    pub changes: Vec<Change>,
    /// The blocks whose changes cannot be known yet.
    pub deferred: Blocks,
    /// The stages to which those changes and blocks belong.
    pub stages: BTreeSet<usize>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Kind {
    #[default]
    Build,
    /// Destroys while a cluster still holds objects, and so without a refresh.
    Empty,
    /// Destroys cloud resources.
    Destroy,
}

impl Program {
    pub fn steps(&self) -> impl Iterator<Item = &Step> {
        self.actions.iter().filter_map(|(_, action)| match action {
            Action::Step(step) => Some(step),
            _ => None,
        })
    }

    pub fn changes(&self) -> impl Iterator<Item = &Change> {
        self.steps().flat_map(|step| &step.changes)
    }

    /// All that needs consent.
    pub fn proposal(&self) -> Proposal {
        let mut proposal = Proposal::default();
        for (_, action) in &self.actions {
            proposal.changes.extend(action.items());
        }
        let invoke = |address| Item::new(address, change::Action::Invoke);
        (proposal.changes).extend(self.invocations.iter().map(invoke));
        let deferred = self.steps().flat_map(|step| &step.deferred);
        proposal.deferred.extend(deferred.map(ToString::to_string));
        proposal
    }

    /// Adds a stage's hook, if it has that one and it is not there yet.
    pub(super) fn hook(&mut self, project: &Project, within: usize, stage: usize, hook: Hook) {
        let action = Action::Hook(stage, hook);
        let is_new = self.actions.iter().all(|(_, other)| *other != action);
        if is_new && !project.commands(stage, hook).is_empty() {
            self.actions.push((Some(within), action));
        }
    }

    pub(super) fn number_steps(&mut self) {
        let mut counts = BTreeMap::<usize, (usize, usize)>::new();
        for step in self.steps() {
            counts.entry(step.stage).or_default().1 += 1;
        }
        for (_, action) in &mut self.actions {
            if let Action::Step(step) = action {
                let count = counts.entry(step.stage).or_default();
                count.0 += 1;
                step.number = *count;
            }
        }
    }
}

impl Action {
    pub fn items(&self) -> Vec<Item> {
        let forget = |address| Item::new(address, change::Action::Forget);
        match self {
            Self::Forget(addresses) => addresses.iter().map(forget).collect(),
            Self::Announce(drain) => drain.items(&drain.objects),
            Self::ConfirmClaims(loss) => loss.items(),
            Self::UndoDrain(drain) => drain.items(),
            Self::Sweep(sweep) => sweep.items(&[]),
            Self::Repair(repair) => repair.items(),
            Self::Step(step) => Item::all_of(&step.changes),
            _ => Vec::new(),
        }
    }

    /// Its name and what it is about. None for what only prepares another action.
    pub fn describe(&self, project: &Project) -> Option<(&'static str, String)> {
        let name = |stage: &usize| &project.split.stages[*stage].name;
        Some(match self {
            Self::Forget(addresses) => ("forget", format!("{} objects", addresses.len())),
            Self::ClearIdentities(all) => {
                let names = crate::model::some_of(all);
                ("state", format!("clear the empty identity of {names}"))
            }
            Self::RecordMoves(_) => ("moves", "record the pending moves".to_owned()),
            Self::Hook(stage, hook) => ("hook", format!("{} of {}", hook.name(), name(stage))),
            Self::Repair(repair) => ("repair", repair.release.to_string()),
            Self::Step(step) => ("step", step.purpose.to_owned()),
            Self::Wait(stage) => ("wait", format!("the waits of {}", name(stage))),
            Self::Drain(drain, _) => ("drain", drain.cluster.to_string()),
            Self::Sweep(sweep) if sweep.deletes => ("sweep", sweep.subject()),
            Self::Sweep(sweep) => ("look", sweep.subject()),
            Self::RemoveState => ("remove", "the state, once it is empty".to_owned()),
            Self::UndoDrain(drain) => ("undo", format!("the drain of {}", drain.cluster)),
            Self::ConfirmClaims(_) | Self::ConcludeUndo(_) => return None,
            Self::Rehearse(_) | Self::Announce(_) | Self::Begin(_) => return None,
        })
    }
}
