//! Builds one plan's part of the comment from the run's events, worded as in the log.

use std::mem::take;
use std::time::Duration;

use super::{Excerpt, FORMAT_VERSION, OPEN_LINES, Part};
use crate::model::change::Action;
use crate::model::event::{Event, RunSummary};
use crate::report::last_screen::LastScreen;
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
    last_screen: LastScreen,
    /// The headings of the latest stage and step. Each is held back until something follows it.
    stage_heading: String,
    step_heading: String,
    deletes: Excerpt,
    /// The warnings that the last screen repeats in full.
    warnings: Excerpt,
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
            last_screen: LastScreen::default(),
            stage_heading: String::new(),
            step_heading: String::new(),
            warnings: Excerpt::default(),
            deletes: Excerpt::default(),
            notes: Excerpt::default(),
            program: Excerpt::default(),
            diff: Excerpt::default(),
        }
    }

    pub fn record(&mut self, event: &Event) {
        self.last_screen.record(event);
        match event {
            Event::RunStarted { environment, .. } => {
                self.environment.clone_from(environment);
                self.add_to_program(event);
            }
            Event::StageStarted { .. } => {
                self.stage_heading = self.as_logged(event);
                self.step_heading.clear();
            }
            Event::StepStarted { .. } => self.step_heading = self.as_logged(event),
            // Deletes get a list of their own, so that none is hidden when a long program is cut.
            Event::PlanMade { changes } => {
                let is_loss = |action: Action| action.deletes() || action == Action::Forget;
                for change in changes.iter().filter(|change| is_loss(change.action)) {
                    let line = format!("{} {}", verb(change.action).base, change.address);
                    self.deletes.push(&self.cleaner.line(&line));
                }
                if changes.iter().any(|change| change.action != Action::Read) {
                    self.add_to_program(event);
                }
            }
            Event::ActionPlanned { action, .. } => {
                // Only a gate is part of the step before it.
                if *action != "gate" {
                    self.step_heading.clear();
                }
                self.add_to_program(event);
            }
            Event::ObjectsListed { objects, .. } if objects.is_empty() => {}
            Event::StageSuspended { .. }
            | Event::ResourcesDeferred { .. }
            | Event::ReleaseListed { .. }
            | Event::ObjectsListed { .. } => self.add_to_program(event),
            Event::Warned { .. } | Event::CheckWarned { .. } | Event::GateUnverified { .. } => {
                let text = self.as_logged(event);
                self.warnings.push(&text);
            }
            Event::Noted { .. } | Event::TerraformWarned { .. } => {
                let text = self.as_logged(event);
                self.notes.push(&text);
            }
            Event::DiffRendered { .. } if !self.hides_diffs => {
                let text = self.as_logged(event);
                self.diff.push(&text);
            }
            _ => {}
        }
    }

    fn as_logged(&mut self, event: &Event) -> String {
        let entries = self
            .log
            .entries(event, &Progress::default(), Duration::ZERO);
        entries.into_iter().map(|entry| entry.text).collect()
    }

    fn add_to_program(&mut self, event: &Event) {
        let text = self.as_logged(event);
        if !text.is_empty() {
            self.program.push(&take(&mut self.stage_heading));
            self.program.push(&take(&mut self.step_heading));
            self.program.push(&text);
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
        let mut notes = self.notes.clone();
        let mut summary = Excerpt::default();
        let mut rest_of_summary = Excerpt::default();
        if let Some(screen) = self.last_screen.for_comment(&self.cleaner) {
            summary.push(&screen.decisive);
            if screen.routine.lines().count() > OPEN_LINES {
                rest_of_summary.push(&screen.routine);
            } else {
                summary.push(&screen.routine);
            }
        } else {
            notes.push(&self.warnings.text);
            notes.more_lines += self.warnings.more_lines;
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
            stakes: self.last_screen.stakes(&self.cleaner),
            summary,
            rest_of_summary,
            deletes: cleaned(&self.deletes),
            notes: cleaned(&notes),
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
