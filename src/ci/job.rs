//! What differs between the vendors inside a job: its log, its summary and its tokens. No I/O.

use std::borrow::Cow;
use std::path::PathBuf;

use jiff::Timestamp;

use super::github::job as github;
use super::gitlab;
use crate::model::Environment;

/// The CI job that this process runs in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Job(pub(super) Vendor);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Vendor {
    Gitlab,
    Github,
}

/// Two lines for the log. Between them, the runner takes no text for a command.
pub struct Pause {
    pub start: String,
    pub end: String,
}

/// A Markdown file that the job's page shows. Other commands of the job append to it too.
#[derive(Clone, Debug)]
pub struct SummaryFile {
    pub path: PathBuf,
    pub most_bytes: usize,
}

impl Job {
    /// A job of this vendor, for code that does not run in one.
    pub fn at(vendor: Vendor) -> Self {
        Self(vendor)
    }

    pub fn of(environment: &Environment) -> Option<Self> {
        if gitlab::is_job(environment) {
            Some(Self(Vendor::Gitlab))
        } else if github::is_job(environment) {
            Some(Self(Vendor::Github))
        } else {
            None
        }
    }

    pub fn vendor_name(self) -> &'static str {
        match self.0 {
            Vendor::Gitlab => "GitLab",
            Vendor::Github => "GitHub",
        }
    }

    /// Whether the runner drops the end of a long log.
    pub fn limits_log(self) -> bool {
        self.0 == Vendor::Gitlab
    }

    /// Opens a folded part of the log, within a [`Pause`]. `title` is one cleaned line.
    pub fn section_start(self, number: usize, title: &str, now: Timestamp) -> String {
        match self.0 {
            Vendor::Gitlab => gitlab::section_start(number, title, now),
            Vendor::Github => github::group_start(title),
        }
    }

    pub fn section_end(self, number: usize, now: Timestamp) -> String {
        match self.0 {
            Vendor::Gitlab => gitlab::section_end(number, now),
            Vendor::Github => github::group_end(),
        }
    }

    /// Returns `None` for a runner that takes no commands from a log.
    pub fn pause(self) -> Option<Pause> {
        (self.0 == Vendor::Github).then(|| Pause {
            start: github::pause(),
            end: github::resume(),
        })
    }

    /// Escapes whole lines of text or JSON, so that the runner acts on nothing in them.
    pub fn escape(self, text: &str) -> Cow<'_, str> {
        match self.0 {
            Vendor::Gitlab => gitlab::escape(text),
            Vendor::Github => github::escape(text),
        }
    }

    /// How to keep a state beyond the job.
    pub fn state_advice(self) -> &'static str {
        match self.0 {
            Vendor::Gitlab => "add `backend \"http\" {}` to have GitLab keep it",
            Vendor::Github => "add a remote backend, since GitHub keeps no states",
        }
    }
}

pub fn summary_file(environment: &Environment) -> Option<SummaryFile> {
    if Job::of(environment) != Some(Job(Vendor::Github)) {
        return None;
    }
    Some(SummaryFile {
        path: github::summary_file(environment)?.into(),
        most_bytes: github::SUMMARY_BYTES,
    })
}

/// Where a step leaves values for the job's later steps.
pub fn outputs_file(environment: &Environment) -> Option<PathBuf> {
    if Job::of(environment) != Some(Job(Vendor::Github)) {
        return None;
    }
    github::outputs_file(environment).map(PathBuf::from)
}

/// Whether a variable of this name holds a vendor's token.
pub fn is_token(name: &str) -> bool {
    gitlab::TOKENS.contains(&name) || github::TOKENS.contains(&name)
}

/// An empty variable counts as not set, because a workflow passes a missing secret as an empty one.
pub(super) fn variable<'a>(environment: &'a Environment, name: &str) -> Option<&'a str> {
    let value = environment.get(name).map(String::as_str);
    value.filter(|value| !value.is_empty())
}
