//! The pure rule that says where a state is, and whether two environments or root modules would
//! share one.
//!
//! [`locate`] is the only function that knows which settings choose a state. Every check that
//! compares two states compares its results. `setup/state/` applies the rule to a run.

mod backends;
pub mod environments;
mod names;
pub mod root_modules;
mod servers;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;

pub use backends::{Inputs, locate};

/// Where a state is. Settings that do not choose the state, such as credentials, leave no trace.
#[derive(Clone, Debug)]
pub struct StateLocation {
    backend: String,
    /// The most specific part comes first: a key, then its bucket, then that bucket's server. All
    /// locations in one type of backend have the same parts.
    parts: Vec<Part>,
    /// The backend has no default workspace, and none is named. If only one exists, `init` selects
    /// that one without asking.
    init_chooses_workspace: bool,
}

/// One coordinate of a state. Two states are the same if all of their parts are.
#[derive(Clone, Debug)]
struct Part {
    value: Value,
    /// The Terraform workspace, if it goes into the value.
    workspace: Option<String>,
    /// The settings from which the value comes, the most specific first.
    sources: Vec<Source>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
enum Value {
    /// A different text means a different state.
    Exact(String),
    /// A different text may still lead to the same state, as two agents of one Consul cluster do.
    Alias(String),
    Unknown,
}

/// A setting's name, and its text without any credentials.
#[derive(Clone, Debug, PartialEq, Eq)]
struct Source {
    setting: &'static str,
    text: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Comparison {
    Same,
    Different,
    Undecided,
}

impl StateLocation {
    pub fn compare(&self, other: &Self) -> Comparison {
        if self.backend != other.backend {
            return Comparison::Different;
        }
        let mut result = Comparison::Same;
        for (ours, theirs) in self.parts.iter().zip(&other.parts) {
            match ours.compare(theirs) {
                Comparison::Different => return Comparison::Different,
                Comparison::Undecided => result = Comparison::Undecided,
                Comparison::Same => {}
            }
        }
        result
    }

    pub fn is_local(&self) -> bool {
        self.backend == "local"
    }

    /// Whether the backend can have any Terraform workspace besides the default one.
    pub fn may_have_workspaces(&self) -> bool {
        self.backend != "http"
    }

    /// Takes each part that is unknown from another reading of the same state's settings.
    pub fn completed_by(mut self, other: Self) -> Self {
        for (part, replacement) in self.parts.iter_mut().zip(other.parts) {
            if part.value == Value::Unknown {
                *part = replacement;
            }
        }
        self
    }

    /// The texts in this state's settings that could be an environment's name: each word, and each
    /// run of words.
    pub fn possible_names(&self) -> BTreeSet<&str> {
        let sources = self.parts.iter().flat_map(|part| &part.sources);
        let runs = sources.flat_map(|source| names::runs_of_words(&source.text));
        runs.collect()
    }
}

impl Part {
    fn compare(&self, other: &Self) -> Comparison {
        match (&self.value, &other.value) {
            (Value::Exact(ours), Value::Exact(theirs)) if ours != theirs => Comparison::Different,
            (Value::Unknown, _) | (_, Value::Unknown) => {
                match (&self.workspace, &other.workspace) {
                    (Some(ours), Some(theirs)) if ours != theirs => Comparison::Different,
                    _ => Comparison::Undecided,
                }
            }
            (ours, theirs) if ours == theirs => Comparison::Same,
            _ => Comparison::Undecided,
        }
    }
}
