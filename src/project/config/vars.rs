//! Writes the values of `vars` as Terraform's `-var` takes them.

use std::collections::BTreeMap;

use toml::Value;

use super::file::Vars;
use super::{ConfigError, Source};
use crate::model::address::Key;

pub fn as_arguments(source: &Source, vars: Vars) -> Result<BTreeMap<String, String>, ConfigError> {
    let mut arguments = BTreeMap::new();
    for (name, at) in vars {
        let fail = |message| source.error(at.span.clone(), message);
        if name.is_empty() || name.contains(|c: char| c == '=' || c.is_whitespace()) {
            return Err(fail(format!("`{name}` is not the name of a variable")));
        }
        let written = source.text.get(at.span.clone()).unwrap_or_default();
        let text = match &at.value {
            Value::String(text) => Some(text.clone()),
            // A float is passed as it was written. Otherwise the Kubernetes version 1.30 would
            // reach a string variable as 1.3.
            Value::Float(number) if number.is_finite() => {
                Some(written.trim_start_matches('+').replace('_', ""))
            }
            Value::Datetime(_) => Some(written.to_owned()),
            other => expression(other),
        };
        let text =
            text.ok_or_else(|| fail(format!("`{name}` holds a number that is not finite")))?;
        arguments.insert(name, text);
    }
    Ok(arguments)
}

/// Writes the value in HCL. Returns `None` for infinity and NaN, which HCL lacks.
fn expression(value: &Value) -> Option<String> {
    Some(match value {
        Value::String(text) => string(text),
        Value::Datetime(time) => string(&time.to_string()),
        Value::Integer(number) => number.to_string(),
        Value::Float(number) => number.is_finite().then(|| number.to_string())?,
        Value::Boolean(flag) => flag.to_string(),
        Value::Array(items) => {
            let items: Option<Vec<_>> = items.iter().map(expression).collect();
            format!("[{}]", items?.join(", "))
        }
        Value::Table(table) => {
            let entries: Option<Vec<_>> = table
                .iter()
                .map(|(key, value)| Some(format!("{} = {}", string(key), expression(value)?)))
                .collect();
            format!("{{{}}}", entries?.join(", "))
        }
    })
}

/// Quotes the text for HCL. An instance key is an HCL string in brackets, so this reuses its
/// quoting.
fn string(text: &str) -> String {
    let key = Key::Name(text.to_owned()).to_string();
    key[1..key.len() - 1].to_owned()
}
