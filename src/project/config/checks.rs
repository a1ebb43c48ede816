//! Checks the kinds of value that several tables share: addresses, paths, text and numbers.

use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::time::Duration;

use super::values::{At, Texts, TimeLimit};
use super::{ConfigError, Source, Written};
use crate::model::address::Target;

pub type Checked<T> = Result<T, ConfigError>;

pub fn targets(source: &Source, texts: &Texts) -> Checked<Vec<Written<Target>>> {
    each(texts, |at| {
        let address = without_flag(at.value.trim());
        let value = address.parse::<Target>().map_err(|cause| {
            let error = source.error(at.span.clone(), cause.to_string());
            if address.contains([',', ' ', '\n']) {
                error.hint("give each address its own string: [\"module.a\", \"module.b\"]")
            } else if address.contains('*') {
                error.hint("there are no wildcards; a module's address covers all that is in it")
            } else {
                error
            }
        })?;
        Ok(Written {
            value,
            at: source.snippet(at.span.clone()),
        })
    })
}

/// Extracts the address from a flag that was pasted from a script, such as
/// `-target='module.a["b"]'`.
fn without_flag(text: &str) -> String {
    let flag = text
        .strip_prefix("--target")
        .or(text.strip_prefix("-target"));
    let Some(value) = flag.and_then(|rest| rest.strip_prefix(['=', ' '])) else {
        return text.to_owned();
    };
    let value = value.trim();
    let quoted = value.starts_with(['\'', '"']) || value.contains("[\\\"");
    match shlex::split(value).as_deref() {
        Some([word]) if quoted => word.clone(),
        _ => value.to_owned(),
    }
}

pub fn path(source: &Source, at: &At<String>) -> Checked<PathBuf> {
    let fail = |message: &str, hint: &str| Err(source.error(at.span.clone(), message).hint(hint));
    // TOML reads the `\t` in "env\test.tfvars" as a tab.
    if at.value.contains(|c: char| c == '\\' || c.is_control()) {
        return fail("this path has a backslash", "separate folders with `/`");
    }
    if at.value.starts_with("~/") {
        return fail(
            "`~` is not expanded",
            "write the path in full, or relative to this file",
        );
    }
    Ok(source
        .folder()
        .join(text(source, at)?)
        .components()
        .collect())
}

/// Checks that the value is one line and not empty, and trims it.
pub fn text(source: &Source, at: &At<String>) -> Checked<String> {
    let text = at.value.trim();
    if text.is_empty() {
        return Err(source.error(at.span.clone(), "this value is empty"));
    }
    if text.contains(char::is_control) {
        return Err(source.error(at.span.clone(), "this value has a control character"));
    }
    Ok(text.to_owned())
}

pub fn optional_text(source: &Source, at: Option<&At<String>>) -> Checked<Option<String>> {
    at.map(|at| text(source, at)).transpose()
}

pub fn number<N>(source: &Source, key: &str, at: &At<i64>, range: RangeInclusive<N>) -> Checked<N>
where
    N: TryFrom<i64> + PartialOrd + std::fmt::Display,
{
    let number = N::try_from(at.value).ok();
    number
        .filter(|number| range.contains(number))
        .ok_or_else(|| {
            let message = format!("`{key}` must be from {} to {}", range.start(), range.end());
            source.error(at.span.clone(), message)
        })
}

pub fn or_minutes(limit: Option<TimeLimit>, minutes: u64) -> Duration {
    limit.map_or(Duration::from_mins(minutes), |limit| limit.0)
}

pub fn each<T>(texts: &Texts, check: impl Fn(&At<String>) -> Checked<T>) -> Checked<Vec<T>> {
    texts.0.iter().map(check).collect()
}
