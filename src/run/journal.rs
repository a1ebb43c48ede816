//! Keeps the result of each action, and each stage's result, counts and time.

use std::collections::BTreeSet;
use std::num::NonZeroUsize;
use std::time::Duration;

use tokio::time::Instant;

use crate::decide::Project;
use crate::decide::program::{Action, Program};
use crate::model::change::Counts;
use crate::model::event::{
    ActionSummary, Command, Event, Events, Outcome, RunSummary, StageSummary,
};
use crate::model::problem::{Problem, ProblemKind};
use crate::split::Split;

pub struct Journal<'a> {
    events: &'a dyn Events,
    stages: Vec<StageSummary>,
    /// The stages that have changed anything. Their counts miss moves, imports and forgetting.
    touched: BTreeSet<usize>,
    pub deferred: BTreeSet<usize>,
    /// Terraform's `action` blocks that have run or, for `plan`, would.
    pub invoked: Vec<String>,
    pub forgotten: usize,
    open: Option<(usize, Instant)>,
    /// Each with the stages whose changes it makes.
    actions: Vec<(ActionSummary, BTreeSet<usize>)>,
    /// How many of those are over, and whether the next has begun.
    ended: usize,
    is_acting: bool,
}

impl<'a> Journal<'a> {
    pub fn new(split: &Split, events: &'a dyn Events) -> Self {
        let mut journal = Self {
            events,
            stages: Vec::new(),
            touched: BTreeSet::new(),
            deferred: BTreeSet::new(),
            invoked: Vec::new(),
            forgotten: 0,
            open: None,
            actions: Vec::new(),
            ended: 0,
            is_acting: false,
        };
        journal.add_stages(split);
        journal
    }

    fn add_stages(&mut self, split: &Split) {
        let new = split.stages.iter().skip(self.stages.len());
        self.stages.extend(new.map(|stage| StageSummary {
            name: stage.name.clone(),
            result: Outcome::NotRun,
            counts: Counts::default(),
            retries: 0,
            seconds: 0.0,
        }));
    }

    /// Replaces the actions that are not over.
    pub fn announce(&mut self, project: &Project, program: &Program) {
        self.add_stages(&project.split);
        self.actions.truncate(self.ended);
        self.is_acting = false;
        for (stage, action) in &program.actions {
            let Some((kind, subject)) = action.describe(project) else {
                continue;
            };
            let stage = stage.map(|stage| self.stages[stage].name.clone());
            let summary = ActionSummary {
                stage,
                action: kind,
                subject,
                result: Outcome::NotRun,
            };
            self.actions.push(match action {
                Action::Step(step) => (summary, step.stages.clone()),
                _ => (summary, BTreeSet::new()),
            });
        }
    }

    /// Opens the stage of an action, and finishes another that is still open.
    pub fn begin(&mut self, stage: Option<usize>, is_listed: bool) {
        self.is_acting = is_listed;
        if let Some(index) = stage.filter(|_| stage != self.open_stage()) {
            self.finish();
            self.open = Some((index, Instant::now()));
            let stage = self.stages[index].name.clone();
            self.events.emit(Event::StageStarted { stage });
        }
    }

    pub fn end(&mut self, result: Outcome) {
        if std::mem::take(&mut self.is_acting) {
            self.actions[self.ended].0.result = result;
            self.ended += 1;
        }
    }

    pub fn open_stage(&self) -> Option<usize> {
        self.open.map(|(stage, _)| stage)
    }

    pub fn count(&mut self, stage: usize, counts: Counts) {
        self.touched.insert(stage);
        let summary = &mut self.stages[stage];
        summary.counts += counts;
        // A change can be put off until its stage has finished.
        if summary.result == Outcome::Unchanged {
            summary.result = Outcome::Succeeded;
        }
    }

    /// Takes a wait for the person at the terminal out of the open stage's time.
    pub fn discount(&mut self, wait: Duration) {
        self.open.iter_mut().for_each(|(_, since)| *since += wait);
    }

    pub fn count_retry(&mut self) {
        (self.open_stage().into_iter()).for_each(|stage| self.stages[stage].retries += 1);
    }

    pub fn finish(&mut self) {
        self.close(match self.open_stage() {
            Some(stage) if self.deferred.contains(&stage) => Outcome::Deferred,
            Some(stage) if self.touched.contains(&stage) => Outcome::Succeeded,
            _ => Outcome::Unchanged,
        });
    }

    /// Also fails each stage that has begun or changed, and to which the run still owes a change.
    pub fn fail(&mut self, kind: ProblemKind) {
        self.close(outcome(kind));
        if self.is_acting {
            self.actions[self.ended].0.result = outcome(kind);
        }
        let owed = self.actions[self.ended..]
            .iter()
            .flat_map(|(_, stages)| stages);
        for (index, stage) in self.stages.iter_mut().enumerate() {
            let is_unfinished = match stage.result {
                Outcome::NotRun => self.touched.contains(&index),
                _ => owed.clone().any(|owed| *owed == index),
            };
            if is_unfinished {
                stage.result = outcome(kind);
            }
        }
    }

    fn close(&mut self, result: Outcome) {
        if let Some((stage, started)) = self.open.take() {
            let summary = &mut self.stages[stage];
            summary.result = result;
            summary.seconds =
                ((summary.seconds + started.elapsed().as_secs_f64()) * 10.0).round() / 10.0;
            let summary = summary.clone();
            let mut later = self.actions[self.ended..].iter();
            let goes_on = matches!(
                result,
                Outcome::Succeeded | Outcome::Unchanged | Outcome::Deferred
            ) && later
                .any(|(action, _)| action.stage.as_ref() == Some(&summary.name));
            self.events.emit(match goes_on {
                true => Event::StageSuspended { summary },
                false => Event::StageFinished { summary },
            });
        }
    }

    pub fn summary(
        &self,
        command: Command,
        is_reversed: bool,
        problem: Option<Problem>,
    ) -> RunSummary {
        let mut summary = summarize(command, problem);
        summary.forgotten = NonZeroUsize::new(self.forgotten);
        summary.stages.clone_from(&self.stages);
        summary.invoked.clone_from(&self.invoked);
        (self.deferred.iter()).for_each(|stage| summary.stages[*stage].result = Outcome::Deferred);
        self.stages
            .iter()
            .for_each(|stage| summary.counts += stage.counts);
        if is_reversed {
            summary.stages.reverse();
        }
        (summary.program).extend(self.actions.iter().map(|(action, _)| action.clone()));
        summary
    }
}

/// Without stages, which a run that fails early does not know.
pub fn summarize(command: Command, problem: Option<Problem>) -> RunSummary {
    RunSummary {
        command,
        result: (problem.as_ref()).map_or(Outcome::Succeeded, |it| outcome(it.kind)),
        counts: Counts::default(),
        forgotten: None,
        stages: Vec::new(),
        program: Vec::new(),
        invoked: Vec::new(),
        problem,
        left: None,
        outputs: Default::default(),
        sensitive_outputs: Vec::new(),
    }
}

fn outcome(kind: ProblemKind) -> Outcome {
    match kind {
        ProblemKind::Failed | ProblemKind::Usage => Outcome::Failed,
        ProblemKind::Refused => Outcome::Refused,
        ProblemKind::Deadline | ProblemKind::Interrupted => Outcome::Interrupted,
    }
}
