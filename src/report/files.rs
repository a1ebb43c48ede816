//! Writes the report, the summaries, the comment's part and the dotenv file when the run ends,
//! however it ends.

use std::path::Path;

use super::comment::Recorder;
use super::dotenv::Dotenv;
use super::markdown::{self, Markdown};
use super::text::Cleaner;
use super::{Options, job_summary, json, step_outputs};
use crate::ci::SummaryFile;
use crate::model::event::{Command, Event, RunSummary};
use crate::model::problem::Problem;
use crate::process::whole_file::{self, Readers};

pub struct Files {
    options: Options,
    cleaner: Cleaner,
    markdown: Markdown,
    job_summary: Option<SummaryFile>,
    comment: Recorder,
    failures: Vec<String>,
}

impl Files {
    pub fn new(options: Options, job_summary: Option<SummaryFile>, cleaner: Cleaner) -> Self {
        Self {
            comment: Recorder::new(cleaner.clone(), options.hides_diffs),
            job_summary,
            options,
            cleaner,
            markdown: Markdown::default(),
            failures: Vec::new(),
        }
    }

    /// Returns warnings for the log.
    pub fn record(&mut self, event: &Event) -> Vec<String> {
        if self.options.markdown.is_some() || self.job_summary.is_some() {
            self.markdown.record(event);
        }
        if self.options.comment.is_some() || self.job_summary.is_some() {
            self.comment.record(event);
        }
        let mut warnings = self.save(event);
        if let Event::RunFinished { summary } = event {
            warnings.extend(self.add_to_job_summary(summary));
            if let Some(file) = &self.options.step_outputs {
                warnings.extend(step_outputs::append(file, &summary.outputs, &self.cleaner));
            }
        }
        warnings
    }

    fn add_to_job_summary(&self, run: &RunSummary) -> Option<String> {
        job_summary::append(self.job_summary.as_ref()?, |room| match run.command {
            Command::Plan => self.comment.part(run).markdown(room, &self.cleaner),
            _ => markdown::cut(&self.markdown.render(run, &self.cleaner), room),
        })
    }

    fn save(&mut self, event: &Event) -> Vec<String> {
        let Event::RunFinished { summary } = event else {
            return Vec::new();
        };
        let mut save = |path: &Path, text: &str| {
            if let Err(error) = whole_file::write(path, text.as_bytes(), Readers::AsBefore) {
                self.failures
                    .push(format!("cannot write {}: {error}", path.display()));
            }
        };
        if let Some(path) = &self.options.report {
            save(path, &json::report(summary, &self.cleaner));
        }
        if let Some(path) = &self.options.markdown {
            save(path, &self.markdown.render(summary, &self.cleaner));
        }
        if let Some(path) = &self.options.comment {
            save(path, &self.comment.part(summary).to_json());
        }
        let Some(path) = &self.options.dotenv else {
            return Vec::new();
        };
        let dotenv = Dotenv::of(&summary.outputs, &self.cleaner);
        save(path, &dotenv.text);
        dotenv.warnings
    }

    pub fn result(&self) -> Result<(), Problem> {
        match self.failures.split_first() {
            Some((first, others)) => Err(Problem::failed(first).notes(others)),
            None => Ok(()),
        }
    }
}
