//! Reads a provider's arguments, with the environment variables that stand in for unset ones.

use std::collections::BTreeSet;

use serde_json::{Map, Value};

use super::context::ClientContext;
use crate::ports::cluster::ProviderArguments;

/// Pairs of an argument's name and the environment variable that supplies its default. If an
/// argument has several variables, the first one that is set wins.
pub type Variables = &'static [(&'static str, &'static str)];

/// A provider block, or a block or an object inside one.
pub struct Block<'a> {
    values: Option<&'a Map<String, Value>>,
    unknown: &'a BTreeSet<String>,
    /// The path to this block, such as `kubernetes.`. It is empty for the provider block itself.
    prefix: String,
    variables: Vec<Variables>,
    context: &'a ClientContext,
}

impl<'a> Block<'a> {
    pub fn new(arguments: &'a ProviderArguments, context: &'a ClientContext) -> Self {
        Self {
            values: Some(&arguments.values),
            unknown: &arguments.unknown,
            prefix: String::new(),
            variables: Vec::new(),
            context,
        }
    }

    pub fn with(mut self, variables: Variables) -> Self {
        self.variables.push(variables);
        self
    }

    /// Reads `name { … }` and `name = { … }` alike. An absent block has no arguments.
    pub fn nested(&self, name: &str) -> Self {
        let value = self.value(name).map(|value| value.get(0).unwrap_or(value));
        Self {
            values: value.and_then(Value::as_object),
            unknown: self.unknown,
            prefix: format!("{}{name}.", self.prefix),
            variables: Vec::new(),
            context: self.context,
        }
    }

    pub fn value(&self, name: &str) -> Option<&'a Value> {
        self.values?.get(name).filter(|value| !value.is_null())
    }

    /// Returns the path of the first of these arguments that is unknown. An argument also counts as
    /// unknown if a part of it is, or if the block around it is.
    pub fn first_unknown(&self, names: &[&str]) -> Option<String> {
        let mut paths = names.iter().map(|name| format!("{}{name}", self.prefix));
        paths.find(|path| {
            self.unknown
                .iter()
                .any(|unknown| is_within(path, unknown) || is_within(unknown, path))
        })
    }

    pub fn is_unknown(&self, name: &str) -> bool {
        self.first_unknown(&[name]).is_some()
    }

    /// Returns the argument, or else its environment variable. If the argument is set, even to an
    /// empty or unknown value, the variable is ignored.
    pub fn text(&self, name: &str) -> Option<String> {
        if self.is_unknown(name) {
            return None;
        }
        let text = match self.value(name) {
            Some(value) => as_text(value)?,
            None => {
                let pairs = self.variables.iter().copied().flatten();
                pairs
                    .filter(|(argument, _)| *argument == name)
                    .find_map(|(_, variable)| self.context.variable(variable))?
                    .to_owned()
            }
        };
        (!text.is_empty()).then_some(text)
    }

    /// Accepts the same spellings of true as Go's `ParseBool`.
    pub fn flag(&self, name: &str) -> Option<bool> {
        let text = self.text(name)?.to_lowercase();
        Some(matches!(text.as_str(), "true" | "t" | "1"))
    }

    pub fn list(&self, name: &str) -> Vec<String> {
        let items = self.value(name).and_then(Value::as_array);
        items.into_iter().flatten().filter_map(as_text).collect()
    }

    pub fn map(&self, name: &str) -> Vec<(String, String)> {
        let members = self.value(name).and_then(Value::as_object);
        let members = members.into_iter().flatten();
        members
            .filter_map(|(name, value)| Some((name.clone(), as_text(value)?)))
            .collect()
    }
}

fn is_within(inner: &str, outer: &str) -> bool {
    let rest = inner.strip_prefix(outer);
    rest.is_some_and(|rest| rest.is_empty() || rest.starts_with(['.', '[']))
}

/// Terraform converts numbers and booleans where a string is wanted.
fn as_text(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.clone()),
        Value::Number(_) | Value::Bool(_) => Some(value.to_string()),
        _ => None,
    }
}
