//! Builds one plan's part of the comment from the run's events, worded as in the log.

use std::time::Duration;

use super::{Excerpt, FORMAT_VERSION, Part};
use crate::model::change::Action;
use crate::model::event::{Event, RunSummary};
use crate::report::log::{Log, Settings};
use crate::report::progress::Progress;
use crate::report::text::{Cleaner, Palette, verb};
use crate::report::{problem, summary};

/// The limit of each excerpt. No vendor shows more, and a diff can be as large as the state.
const MOST_BYTES: usize = 1_000_000;

pub struct Recorder {
    cleaner: Cleaner,
    log: Log,
    hides_diffs: bool,
    environment: Option<String>,
    deletes: Excerpt,
    notes: Excerpt,
    program: Excerpt,
    diff: Excerpt,
}

impl Recorder {
    pub fn new(cleaner: Cleaner, hides_diffs: bool) -> Self {
        Self {
            log: Log::new(Settings {
                cleaner: cleaner.clone(),
                palette: Palette::default(),
                results_palette: Palette::default(),
                verbose: false,
                is_live: false,
            }),
            cleaner,
            hides_diffs,
            environment: None,
            deletes: Excerpt::default(),
            notes: Excerpt::default(),
            program: Excerpt::default(),
            diff: Excerpt::default(),
        }
    }

    pub fn record(&mut self, event: &Event) {
        let excerpt = match event {
            Event::RunStarted { environment, .. } => {
                self.environment.clone_from(environment);
                &mut self.program
            }
            // Deletes get a list of their own, so that none is hidden when a long program is cut.
            Event::PlanMade { changes } => {
                let is_loss = |action: Action| action.deletes() || action == Action::Forget;
                for change in changes.iter().filter(|change| is_loss(change.action)) {
                    let line = format!("{} {}", verb(change.action).base, change.address);
                    self.deletes.push(&self.cleaner.line(&line));
                }
                &mut self.program
            }
            Event::StageStarted { .. }
            | Event::StageSuspended { .. }
            | Event::StepStarted { .. }
            | Event::ActionPlanned { .. }
            | Event::ResourcesDeferred { .. }
            | Event::ObjectsListed { .. } => &mut self.program,
            Event::Noted { .. }
            | Event::Warned { .. }
            | Event::CheckWarned { .. }
            | Event::GateUnverified { .. }
            | Event::TerraformWarned { .. } => &mut self.notes,
            Event::DiffRendered { .. } if !self.hides_diffs => &mut self.diff,
            _ => return,
        };
        for entry in self
            .log
            .entries(event, &Progress::default(), Duration::ZERO)
        {
            excerpt.push(&entry.text);
        }
    }

    pub fn part(&self, run: &RunSummary) -> Part {
        // The excerpts are cleaned again, since the run may have learnt of more secrets by now.
        let cleaned = |excerpt: &Excerpt| Excerpt {
            text: self.cleaner.block(&excerpt.text),
            more_lines: excerpt.more_lines,
        };
        let mut error = Excerpt::default();
        if let Some(problem) = &run.problem {
            error.push(&problem::render(problem, &self.cleaner, Palette::default()));
        }
        Part {
            format_version: FORMAT_VERSION,
            environment: self
                .environment
                .as_ref()
                .map(|name| self.cleaner.line(name)),
            result: run.result,
            totals: summary::totals(run),
            error,
            deletes: cleaned(&self.deletes),
            notes: cleaned(&self.notes),
            program: cleaned(&self.program),
            diff: cleaned(&self.diff),
        }
    }
}

impl Excerpt {
    /// Appends lines up to the limit. A line is never cut, since half a secret could not be masked.
    fn push(&mut self, text: &str) {
        for line in text.lines() {
            let is_full = self.more_lines > 0 || self.text.len() + line.len() >= MOST_BYTES;
            let is_needless_blank =
                line.is_empty() && (self.text.is_empty() || self.text.ends_with("\n\n"));
            if is_full {
                self.more_lines += 1;
            } else if !is_needless_blank {
                self.text.extend([line, "\n"]);
            }
        }
    }
}
