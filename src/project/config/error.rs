//! What is wrong with the configuration, where, and what was probably meant.

use crate::model::problem::{Problem, Snippet};

#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct ConfigError {
    pub message: String,
    pub at: Option<Box<Snippet>>,
    pub hint: Option<String>,
}

impl ConfigError {
    pub fn new(message: impl Into<String>) -> Self {
        Self {
            message: message.into(),
            at: None,
            hint: None,
        }
    }

    pub fn hint(mut self, hint: impl Into<String>) -> Self {
        self.hint = Some(hint.into());
        self
    }
}

impl From<ConfigError> for Problem {
    fn from(error: ConfigError) -> Self {
        Self {
            snippet: error.at,
            hints: error.hint.into_iter().collect(),
            ..Self::usage(error.message)
        }
    }
}

/// A hint with the closest candidate, or else with all of them.
pub fn choices<'a>(word: &str, candidates: impl Iterator<Item = &'a str> + Clone) -> String {
    crate::model::spelling::did_you_mean(
        word,
        candidates.clone(),
        format!("choose from {}", quoted(candidates)),
    )
}

pub fn quoted<'a>(words: impl IntoIterator<Item = &'a str>) -> String {
    let words: Vec<_> = words.into_iter().map(|word| format!("`{word}`")).collect();
    words.join(", ")
}
