//! The one shape in which every failure reaches the user.

use std::fmt::{self, Display, Formatter};
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use serde::Serialize;

use super::change::Diagnostic;

pub type Result<T, E = Problem> = std::result::Result<T, E>;

/// Decides the exit code.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum ProblemKind {
    Failed,
    /// Bad usage or configuration, found before anything changed.
    Usage,
    /// Consent is missing.
    Refused,
    Deadline,
    Interrupted,
}

/// A loss that a run accepts only when it is told to.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Loss {
    /// What `--delete-volumes` allows.
    Volumes,
    /// What `--allow-recreate` allows.
    Recreated,
    /// What `--no-drain` allows.
    Undrained,
    /// What `--allow-cluster-destroy` allows for the cluster at this address.
    Cluster(String),
    /// What `--forget-unreachable` allows for these providers.
    Unreachable(Vec<String>),
    /// The changes by hand that `--repair` overwrites, as the digest of each release's repair.
    Drift(Vec<String>),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Location {
    pub file: PathBuf,
    /// The first line is 1.
    pub line: usize,
}

impl Display for Location {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.file.display(), self.line)
    }
}

/// A file that the user wrote, and the bytes in it that an error points at.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Snippet {
    pub file: PathBuf,
    pub source: Arc<str>,
    pub span: Range<usize>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Problem {
    pub kind: ProblemKind,
    /// One line, lower case, no full stop.
    pub title: String,
    #[serde(skip)]
    pub snippet: Option<Box<Snippet>>,
    /// What Terraform said.
    pub diagnostics: Vec<Diagnostic>,
    /// Facts and likely causes.
    pub notes: Vec<String>,
    /// What to do next.
    pub hints: Vec<String>,
    /// The run would have gone on if the user had allowed this loss.
    #[serde(skip)]
    pub avoided_loss: Option<Box<Loss>>,
}

impl Problem {
    pub fn new(kind: ProblemKind, title: impl Into<String>) -> Self {
        Self {
            kind,
            title: title.into(),
            snippet: None,
            diagnostics: Vec::new(),
            notes: Vec::new(),
            hints: Vec::new(),
            avoided_loss: None,
        }
    }

    pub fn failed(title: impl Into<String>) -> Self {
        Self::new(ProblemKind::Failed, title)
    }

    pub fn usage(title: impl Into<String>) -> Self {
        Self::new(ProblemKind::Usage, title)
    }

    pub fn refused(title: impl Into<String>) -> Self {
        Self::new(ProblemKind::Refused, title)
    }

    pub fn at(mut self, snippet: Snippet) -> Self {
        self.snippet = Some(Box::new(snippet));
        self
    }

    pub fn avoiding(mut self, loss: Loss) -> Self {
        self.avoided_loss = Some(Box::new(loss));
        self
    }

    pub fn note(mut self, note: impl Into<String>) -> Self {
        self.notes.push(note.into());
        self
    }

    pub fn notes(mut self, notes: impl IntoIterator<Item = impl ToString>) -> Self {
        self.notes
            .extend(notes.into_iter().map(|note| note.to_string()));
        self
    }

    pub fn hint(mut self, hint: impl Into<String>) -> Self {
        self.hints.push(hint.into());
        self
    }
}
