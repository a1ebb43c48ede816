//! Keeps a CI runner from taking stagectl's output for commands of its own.
//!
//! For example, GitHub's runner obeys a line such as `::add-mask::`, even if it comes from a
//! resource's attribute or a pod's log.

use crate::ci::{Job, Pause};
use crate::model::Environment;
use crate::report::print_mark;

/// The runner ignores commands until this is dropped. The marks that tell it so go to stderr,
/// because stdout may be another program's input.
pub struct Paused {
    end: String,
}

impl Paused {
    pub(super) fn new(Pause { start, end }: Pause) -> Self {
        print_mark(&start);
        Self { end }
    }
}

impl Drop for Paused {
    fn drop(&mut self) {
        print_mark(&self.end);
    }
}

/// Returns `None` outside a CI job, and for a runner that cannot be paused.
pub(super) fn pause_marks(environment: &Environment) -> Option<Pause> {
    Job::of(environment)?.pause()
}

pub fn pause_runner_commands(environment: &Environment) -> Option<Paused> {
    pause_marks(environment).map(Paused::new)
}

/// In a CI job, changes whatever the runner would take for a command.
pub fn escape(text: &str, environment: &Environment) -> String {
    match Job::of(environment) {
        Some(job) => job.escape(text).into_owned(),
        None => text.to_owned(),
    }
}
