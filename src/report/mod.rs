//! Turns events into output: a log for people, JSON for programs, and files for CI.
//!
//! Nothing here can stop a run. Errors on stdout and stderr are dropped, and those on files are
//! kept for [`Reporter::files_written`].

mod board;
mod change_list;
pub mod comment;
mod diff;
mod dotenv;
pub mod drift;
pub mod environments;
mod files;
mod job_log;
mod job_summary;
mod json;
pub mod kept_log;
mod last_screen;
mod live;
mod log;
mod markdown;
mod notices;
mod order;
mod outputs;
mod problem;
mod progress;
pub mod stages;
pub mod status;
mod step_outputs;
mod streams;
mod summary;
#[cfg(test)]
mod tests;
mod text;
mod wrap;

use std::cell::RefCell;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use jiff::Timestamp;

use crate::ci;
use crate::model::Environment;
use crate::model::event::{Event, Events};
use crate::model::problem::Problem;
use crate::model::secrets::Secrets;
use files::Files;
use job_log::JobLog;
use kept_log::KeptLog;
use live::Live;
use log::{Entry, EntryKind, Log};
pub use notices::Notices;
use order::Order;
use progress::SharedProgress;
use streams::Streams;
use text::Cleaner;

#[derive(Clone, Debug, Default)]
pub struct Options {
    /// With `--json`, stdout holds only events, and all text goes to stderr.
    pub json: bool,
    pub verbose: bool,
    pub hides_diffs: bool,
    pub report: Option<PathBuf>,
    pub markdown: Option<PathBuf>,
    pub comment: Option<PathBuf>,
    pub dotenv: Option<PathBuf>,
    pub step_outputs: Option<PathBuf>,
}

/// Shows one run.
pub struct Reporter {
    started: Instant,
    json: bool,
    hides_diffs: bool,
    cleaner: Cleaner,
    progress: SharedProgress,
    parts: RefCell<Parts>,
}

struct Parts {
    streams: Streams,
    log: Log,
    order: Order,
    live: Option<Live>,
    job_log: Option<JobLog>,
    files: Files,
    kept_log: Option<KeptLog>,
}

impl Reporter {
    pub fn new(options: Options, environment: &Environment, secrets: Secrets) -> Self {
        Self::with_streams(
            options,
            environment,
            secrets,
            Streams::standard(environment),
        )
    }

    fn with_streams(
        options: Options,
        environment: &Environment,
        secrets: Secrets,
        streams: Streams,
    ) -> Self {
        let started = Instant::now();
        let cleaner = Cleaner::new(secrets, environment);
        let progress = SharedProgress::default();
        let job = ci::Job::of(environment);
        // Under `verbose`, tracing writes to stderr too and would tear the display.
        let is_live = streams.err.is_terminal && !options.verbose && job.is_none();
        let results = if options.json {
            &streams.err
        } else {
            &streams.out
        };
        let log = Log::new(log::Settings {
            cleaner: cleaner.clone(),
            palette: streams.err.palette,
            results_palette: results.palette,
            verbose: options.verbose,
            is_live,
        });
        Self {
            started,
            json: options.json,
            hides_diffs: options.hides_diffs,
            parts: RefCell::new(Parts {
                log,
                order: Order::default(),
                live: is_live.then(|| Live::new(progress.clone(), streams.err.palette, started)),
                job_log: job.map(JobLog::new),
                files: Files::new(options, ci::summary_file(environment), cleaner.clone()),
                kept_log: None,
                streams,
            }),
            cleaner,
            progress,
        }
    }

    /// From here on, the log also goes to a file in this data directory.
    pub fn keep_log(&self, data_directory: &Path) {
        match KeptLog::start(data_directory, self.cleaner.clone()) {
            Ok(log) => self.parts.borrow_mut().kept_log = Some(log),
            Err(error) => self.emit(Event::Warned {
                message: format!("this run's log cannot be kept: {error}"),
            }),
        }
    }

    /// Fails if a file that was asked for could not be written. Call this after `RunFinished`.
    pub fn files_written(&self) -> Result<(), Problem> {
        self.parts.borrow().files.result()
    }

    /// Takes the live display off the terminal, for a prompt.
    pub fn pause(&self) {
        if let Some(live) = &mut self.parts.borrow_mut().live {
            live.pause();
        }
    }

    pub fn resume(&self) {
        if let Some(live) = &mut self.parts.borrow_mut().live {
            live.resume();
        }
    }

    fn handle(&self, event: &Event, elapsed: Duration, now: Timestamp) {
        let parts = &mut *self.parts.borrow_mut();
        // Files are written first, because the writes below block if nothing reads stdout or
        // stderr.
        let warnings = parts.files.record(event);
        let mut entries: Vec<_> = warnings
            .iter()
            .map(|text| parts.log.warning(text))
            .collect();
        self.progress.lock().record(event, &self.cleaner, elapsed);
        entries.extend(parts.log.entries(event, &self.progress.lock(), elapsed));
        if let Some(kept_log) = &mut parts.kept_log {
            kept_log.record(event, &self.progress.lock(), elapsed);
        }
        entries = parts.order.pass(event, entries);
        if self.hides_diffs && matches!(event, Event::DiffRendered { .. }) {
            entries.clear();
        }
        if let Some(job_log) = &mut parts.job_log {
            entries = job_log.frame(event, entries, &self.cleaner, now);
        }
        if matches!(event, Event::RunFinished { .. }) {
            parts.live = None;
        }

        let streams = &mut parts.streams;
        let mut write = || {
            let is_only_for_text = matches!(
                event,
                Event::DiffAwaited | Event::DiffEnded | Event::ProgramSummarized { .. }
            );
            if self.json && !is_only_for_text {
                streams.out.write(&json::event(event, now, &self.cleaner));
            }
            for Entry { kind, text } in &entries {
                match kind {
                    EntryKind::Diff | EntryKind::Summary if !self.json => streams.out.write(text),
                    EntryKind::Mark => streams.err.write_unescaped(text),
                    _ => streams.err.write(text),
                }
            }
        };
        match &parts.live {
            Some(live) if self.json || !entries.is_empty() => live.above(write),
            _ => write(),
        }
        if let Some(live) = &mut parts.live {
            live.show();
        }
    }
}

impl Events for Reporter {
    fn emit(&self, event: Event) {
        self.handle(&event, self.started.elapsed(), Timestamp::now());
    }
}

/// Writes a line that is meant for a CI job's runner.
pub fn print_mark(mark: &str) {
    Streams::standard(&Environment::new())
        .err
        .write_unescaped(mark);
}

/// Shows the failure of a command that is not a run.
pub fn print_problem(problem: &Problem, environment: &Environment, secrets: &Secrets) {
    let mut stderr = Streams::standard(environment).err;
    let cleaner = Cleaner::new(secrets.clone(), environment);
    stderr.write(&problem::render(problem, &cleaner, stderr.palette));
}
