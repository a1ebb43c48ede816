//! Decides what a plan from after a hook means for a program that the survey has shortened.
//!
//! Such a program lacks the steps in which the survey found nothing to do. But a hook can give them
//! work without changing any file, for example by pushing an image that a data source looks up.

use super::{Action, Findings};
use crate::engine::approval::values::changes_a_known_output;
use crate::engine::facts::Facts;
use crate::engine::safety::selection::is_work;
use crate::model::address::{Blocks, ResourceAddress};
use crate::model::change::Change;
use crate::model::edits::Edits;
use crate::model::problem::Result;
use crate::project::Project;
use crate::project::config::Hook;
use crate::project::order::Positions;

/// How far the run has got when it comes to a hook.
pub struct Progress {
    /// The first stage whose steps come after the hook.
    next_stage: usize,
    positions: Positions,
    surveyed: Vec<Change>,
    /// The blocks that have had their step.
    taken: Blocks,
    /// An untargeted step is yet to come, and will apply whatever no other step has.
    pub has_untargeted_step: bool,
}

impl Progress {
    /// Returns None if no step can be missing after this hook.
    pub fn at_hook(
        facts: Facts<'_>,
        findings: &Findings,
        stage: usize,
        hook: Hook,
    ) -> Result<Option<Self>> {
        let Some(survey) = &findings.survey else {
            return Ok(None);
        };
        let is_first_build = findings.state.managed().next().is_none();
        if is_first_build || !survey.is_complete() {
            return Ok(None);
        }
        let Some(next_stage) = next_stage(facts, findings, stage, hook) else {
            return Ok(None);
        };
        let program = super::make(facts, findings)?;
        let taken = facts.done.blocks.clone();
        let has_untargeted_step =
            program.steps().any(|step| step.is_untargeted) && program.has_steps_beyond(&taken);
        Ok(Some(Self {
            next_stage,
            positions: program.positions,
            surveyed: survey.plan.changes.clone(),
            taken,
            has_untargeted_step,
        }))
    }

    /// Whether the run has gone past this change: it has applied it already, or has left its stage.
    /// A change that is in every plan comes back in this way.
    pub fn is_past(&self, project: &Project, change: &Change) -> bool {
        if !is_work(change) {
            return false;
        }
        let block = change.address.block();
        if self.was_surveyed(change) {
            return self.taken.contains(&block);
        }
        self.is_behind(project, &block)
    }

    /// Whether the hook has made this change for a stage that the run has left.
    pub fn comes_too_late(&self, project: &Project, change: &Change) -> bool {
        let is_surveyed = self
            .surveyed
            .iter()
            .any(|other| other.address == change.address);
        self.is_past(project, change) && !is_surveyed
    }

    /// Whether this is a change of a stage to come that the program does not have.
    pub fn is_new(&self, facts: Facts<'_>, change: &Change) -> bool {
        let block = change.address.block();
        let stage = facts.project.stage_of(&self.positions, &block);
        let is_to_come = stage >= self.next_stage && facts.request.covers_block(stage, &block);
        is_work(change) && is_to_come && !self.was_surveyed(change)
    }

    /// Whether the plan with these edits changes an output that no step to come would store.
    pub fn has_new_output(&self, edits: &Edits) -> bool {
        !self.has_untargeted_step && changes_a_known_output(edits)
    }

    /// The blocks that need no further step, given the changes that are still to be made.
    pub fn finished_blocks(&self, project: &Project, pending: &[Change]) -> Blocks {
        let mut finished = self.taken.clone();
        finished.retain(|block| self.is_behind(project, block));
        for change in pending {
            finished.remove(&change.address.block());
        }
        finished
    }

    fn is_behind(&self, project: &Project, block: &ResourceAddress) -> bool {
        project.stage_of(&self.positions, block) < self.next_stage
    }

    fn was_surveyed(&self, change: &Change) -> bool {
        let is_same =
            |other: &Change| other.address == change.address && other.action == change.action;
        self.surveyed.iter().any(is_same)
    }
}

/// The run's first stage after this hook. It is None also if that stage's own `before_up` hook is
/// yet to run, since one plan after both hooks is enough.
fn next_stage(facts: Facts<'_>, findings: &Findings, stage: usize, hook: Hook) -> Option<usize> {
    if hook == Hook::BeforeUp {
        return Some(stage);
    }
    let mut later = stage + 1..facts.project.split.stages.len();
    let next = later.find(|later| facts.request.covers_stage(*later))?;
    let has_hook = !facts.project.commands(next, Hook::BeforeUp).is_empty();
    if has_hook && !findings.taken.contains(&Action::Hook(next, Hook::BeforeUp)) {
        return None;
    }
    Some(next)
}
