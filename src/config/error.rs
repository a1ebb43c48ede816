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
    pub(super) fn new(message: impl Into<String>) -> Self {
        Self {
            message: message.into(),
            at: None,
            hint: None,
        }
    }

    pub(super) fn hint(mut self, hint: impl Into<String>) -> Self {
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

/// The candidate that `word` is most likely a mistyping of, if any is close.
pub fn suggest<'a>(word: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<String> {
    let word = word.to_lowercase();
    let length = word.chars().count();
    let allowed = (length / 3).clamp(1, 4);
    candidates
        .into_iter()
        .filter(|candidate| candidate.chars().count().abs_diff(length) <= allowed)
        .map(|candidate| {
            (
                strsim::osa_distance(&word, &candidate.to_lowercase()),
                candidate,
            )
        })
        .filter(|(distance, _)| *distance <= allowed)
        .min()
        .map(|(_, candidate)| candidate.to_owned())
}

/// A hint with the closest candidate, or else with all of them.
pub(super) fn choices<'a>(word: &str, candidates: impl Iterator<Item = &'a str> + Clone) -> String {
    match suggest(word, candidates.clone()) {
        Some(closest) => format!("did you mean `{closest}`?"),
        None => format!("choose from {}", quoted(candidates)),
    }
}

pub(super) fn quoted<'a>(words: impl IntoIterator<Item = &'a str>) -> String {
    let words: Vec<_> = words.into_iter().map(|word| format!("`{word}`")).collect();
    words.join(", ")
}
