//! A step, and all the steps of a program as the checks see them.

use std::collections::BTreeSet;

use crate::engine::approval::Proposal;
use crate::model::address::{Blocks, InstanceAddress};
use crate::model::change::{Action, Change};
use crate::model::edits::{Edited, Edits};
use crate::project::workspace::CallSite;

/// One plan and its apply, behind the gates of the providers that the plan has work for.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Step {
    pub stage: usize,
    /// The step's number within its stage, and the number of steps in that stage.
    pub number: (usize, usize),
    pub purpose: &'static str,
    /// Why each of its blocks outlasts the other in-cluster objects of a teardown.
    pub reasons: Vec<String>,
    pub kind: StepKind,
    /// The blocks that the step's plan targets.
    pub blocks: Blocks,
    /// The plan has no `-target`, so it also updates the outputs and anything that no target
    /// reaches.
    pub is_untargeted: bool,
    /// The blocks that the step's plan may change.
    pub allowed: Blocks,
    /// The changes that are expected of it.
    pub changes: Vec<Change>,
    /// The blocks whose changes cannot be known yet.
    pub deferred: Blocks,
    /// The stages to which those changes and blocks belong.
    pub stages: BTreeSet<usize>,
    /// The calls of `timestamp()` and `uuid()` that have one result for the whole run.
    pub pinned: BTreeSet<CallSite>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum StepKind {
    #[default]
    Build,
    /// Destroys objects while a cluster still holds some. Such a plan is made without a refresh.
    DestroyInCluster,
    /// Destroys cloud resources.
    Destroy,
}

/// What a program is going to do.
#[derive(Default)]
pub struct PlannedWork<'p> {
    pub steps: Vec<&'p Step>,
    /// Changes that belong to the run's stages, but whose step lies beyond `--through`.
    pub left_out: &'p [Change],
    /// Everything that needs consent.
    pub proposal: Proposal,
    /// The blocks whose first step comes after a hook.
    pub behind_hook: Blocks,
}

/// The resources whose diffs `plan` and the question show for these steps.
pub fn shown_resources<'s>(
    steps: impl IntoIterator<Item = &'s Step>,
) -> BTreeSet<&'s InstanceAddress> {
    let mut shown = BTreeSet::new();
    for step in steps {
        let addresses = step.changes.iter().map(|change| &change.address);
        shown.extend(addresses.filter(|address| !step.deferred.contains(&address.block())));
    }
    shown
}

/// Keeps the edits of outputs, and of the resources whose diffs are shown.
pub fn keep_shown(edits: &mut Edits, steps: &[&Step]) {
    let shown = shown_resources(steps.iter().copied());
    edits.retain(|edited, _| match edited {
        Edited::Resource(address) => shown.contains(address),
        Edited::Output(_) => true,
    });
}

pub fn sets_values(action: Action) -> bool {
    matches!(action, Action::Create | Action::Update | Action::Replace)
}
