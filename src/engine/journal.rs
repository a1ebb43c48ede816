//! Keeps each stage's result, counts and time.

use std::cell::{Cell, RefCell};

use tokio::time::Instant;

use crate::model::change::Counts;
use crate::model::event::{Command, Event, Events, Outcome, RunSummary, StageSummary};
use crate::model::problem::{Problem, ProblemKind};
use crate::split::Split;

pub struct Journal {
    stages: RefCell<Vec<StageSummary>>,
    /// Whether each stage has changed anything. Its counts miss moves, imports and forgetting.
    touched: RefCell<Vec<bool>>,
    open: Cell<Option<(usize, Instant)>>,
}

impl Journal {
    pub fn new(split: &Split) -> Self {
        let stages = split.stages.iter().map(|stage| StageSummary {
            name: stage.name.clone(),
            result: Outcome::NotRun,
            counts: Counts::default(),
            retries: 0,
            seconds: 0.0,
        });
        let touched = RefCell::new(vec![false; split.stages.len()]);
        Self {
            stages: RefCell::new(stages.collect()),
            touched,
            open: Cell::new(None),
        }
    }

    /// Finishes another stage that is still open.
    pub fn start(&self, stage: usize, events: &dyn Events) {
        if self.open_stage() != Some(stage) {
            self.finish(events);
            self.open.set(Some((stage, Instant::now())));
            events.emit(Event::StageStarted {
                stage: self.stages.borrow()[stage].name.clone(),
            });
        }
    }

    pub fn open_stage(&self) -> Option<usize> {
        self.open.get().map(|(stage, _)| stage)
    }

    pub fn count(&self, stage: usize, counts: Counts) {
        let summary = &mut self.stages.borrow_mut()[stage];
        summary.counts += counts;
        // A change can be put off until its stage has finished.
        if summary.result == Outcome::Unchanged {
            summary.result = Outcome::Succeeded;
        }
        self.touched.borrow_mut()[stage] = true;
    }

    pub fn count_retry(&self) {
        if let Some(stage) = self.open_stage() {
            self.stages.borrow_mut()[stage].retries += 1;
        }
    }

    pub fn finish(&self, events: &dyn Events) {
        let touched = self
            .open_stage()
            .is_some_and(|stage| self.touched.borrow()[stage]);
        self.close(
            if touched {
                Outcome::Succeeded
            } else {
                Outcome::Unchanged
            },
            events,
        );
    }

    pub fn fail(&self, kind: ProblemKind, events: &dyn Events) {
        self.close(outcome(kind), events);
    }

    pub fn close(&self, result: Outcome, events: &dyn Events) {
        if let Some((stage, started)) = self.open.take() {
            let summary = &mut self.stages.borrow_mut()[stage];
            summary.result = result;
            summary.seconds =
                ((summary.seconds + started.elapsed().as_secs_f64()) * 10.0).round() / 10.0;
            events.emit(Event::StageFinished {
                summary: summary.clone(),
            });
        }
    }

    /// For a stage that was paused with work still to do, and that the run did not get back to.
    pub fn mark_unfinished(&self, stage: usize, kind: ProblemKind) {
        let summary = &mut self.stages.borrow_mut()[stage];
        if summary.result != Outcome::NotRun {
            summary.result = outcome(kind);
        }
    }

    pub fn stages(&self, reversed: bool) -> Vec<StageSummary> {
        let mut stages = self.stages.borrow().clone();
        if reversed {
            stages.reverse();
        }
        stages
    }

    pub fn summary(
        &self,
        command: Command,
        reversed: bool,
        problem: Option<Problem>,
    ) -> RunSummary {
        summarize(command, self.stages(reversed), problem)
    }
}

/// For a run that fails before its stages are known.
pub fn summary_of_failure(command: Command, problem: Problem) -> RunSummary {
    summarize(command, Vec::new(), Some(problem))
}

fn summarize(command: Command, stages: Vec<StageSummary>, problem: Option<Problem>) -> RunSummary {
    let mut counts = Counts::default();
    stages.iter().for_each(|stage| counts += stage.counts);
    let result = problem
        .as_ref()
        .map_or(Outcome::Succeeded, |problem| outcome(problem.kind));
    RunSummary {
        command,
        result,
        counts,
        stages,
        problem,
        outputs: Default::default(),
    }
}

fn outcome(kind: ProblemKind) -> Outcome {
    match kind {
        ProblemKind::Failed | ProblemKind::Usage => Outcome::Failed,
        ProblemKind::Refused => Outcome::Refused,
        ProblemKind::Deadline | ProblemKind::Interrupted => Outcome::Interrupted,
    }
}
