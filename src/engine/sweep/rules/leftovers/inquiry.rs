//! The answers that a look has so far, and the questions that it still needs.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use crate::ports::cloud::{Answer, Question};

/// How the provider says that what it was to read is not there.
const GONE: [&str; 4] = [
    "NotFound",
    "no matching",
    "couldn't find resource",
    "returned 0 results",
];

#[derive(Default)]
pub struct Inquiry {
    answered: Vec<(Question, Answer)>,
    open: Vec<Question>,
    /// What could not be listed or read, with the first reason.
    pub failures: BTreeMap<String, String>,
}

impl Inquiry {
    /// The questions that have come up and have no answer.
    pub fn take_open(&mut self) -> Vec<Question> {
        std::mem::take(&mut self.open)
    }

    pub fn has_open_questions(&self) -> bool {
        !self.open.is_empty()
    }

    pub fn learn(&mut self, questions: Vec<Question>, answers: Vec<Answer>) {
        self.answered.extend(questions.into_iter().zip(answers));
    }

    /// The strings in one attribute of a list.
    pub fn texts(
        &mut self,
        about: &str,
        data_source: &str,
        arguments: Value,
        attribute: &str,
    ) -> Option<BTreeSet<String>> {
        let answer = self.all(about, data_source, arguments)?;
        let texts = answer[attribute].as_array().into_iter().flatten();
        Some(texts.filter_map(Value::as_str).map(str::to_owned).collect())
    }

    pub fn all(&mut self, about: &str, data_source: &str, arguments: Value) -> Option<Value> {
        let answer = self.answer(data_source, arguments)?;
        answer.map_err(|error| self.fail(about, error)).ok()
    }

    /// One resource, whose absence is no failure.
    pub fn one(&mut self, about: &str, data_source: &str, arguments: Value) -> Option<Value> {
        match self.answer(data_source, arguments)? {
            Err(error) if GONE.iter().any(|words| error.contains(words)) => None,
            answer => answer.map_err(|error| self.fail(about, error)).ok(),
        }
    }

    fn fail(&mut self, about: &str, error: String) {
        self.failures.entry(about.to_owned()).or_insert(error);
    }

    fn answer(&mut self, data_source: &str, arguments: Value) -> Option<Answer> {
        let data_source = data_source.to_owned();
        let question = Question {
            data_source,
            arguments,
        };
        let known = self.answered.iter().find(|(asked, _)| *asked == question);
        if known.is_none() && !self.open.contains(&question) {
            self.open.push(question);
        }
        known.map(|(_, answer)| answer.clone())
    }
}
