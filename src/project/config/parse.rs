//! Parses the text into a `File`, and rewords the parser's errors for the file's author.

use serde::Deserialize;
use toml::de::{DeTable, Deserializer};

use super::file::File;
use super::{ConfigError, Source, keys, version};

pub fn file(source: &Source) -> Result<File, ConfigError> {
    let document = DeTable::parse(&source.text).map_err(|error| syntax_error(source, &error))?;
    version::check(source, document.get_ref())?;
    keys::check(source, document.get_ref())?;
    File::deserialize(Deserializer::from(document)).map_err(|error| type_error(source, &error))
}

/// Serde's error, without Rust's names for types.
fn type_error(source: &Source, error: &toml::de::Error) -> ConfigError {
    let message = error
        .message()
        .replace("expected i64", "expected a whole number without quotes")
        .replace(
            "expected a boolean",
            "expected true or false without quotes",
        )
        .replace("missing field", "missing key");
    source.error(error.span().unwrap_or_default(), message)
}

/// The parser's error, with the cause when the line shows a common one.
fn syntax_error(source: &Source, error: &toml::de::Error) -> ConfigError {
    let span = error.span().unwrap_or_default();
    let before = source.text.get(..span.start).unwrap_or_default();
    let start = before.rfind('\n').map_or(0, |end| end + 1);
    let line = source.text[start..].lines().next().unwrap_or_default();
    let invisible =
        |c: char| matches!(c, '\u{200b}' | '\u{feff}') || (c.is_whitespace() && !c.is_ascii());
    let has_key_in_double_quotes =
        (line.contains("[\"") && line.contains("\"]\"")) || line.contains("\"].");
    let hint = if line.contains(['“', '”', '‘', '’']) {
        Some("the line has typographic quotes; use straight ones")
    } else if line.contains(invisible) {
        Some("the line has a no-break or zero-width space; type it again")
    } else if has_key_in_double_quotes {
        Some("put an address with a key in single quotes: 'module.app[\"blue\"]'")
    } else if line.contains('\\') {
        Some("write paths with `/`, and put other text with backslashes in single quotes")
    } else if line.trim_start().starts_with("//") || line.trim_start().starts_with(';') {
        Some("a comment starts with `#`")
    } else if line.starts_with("```") {
        Some("remove the lines of backticks, which belong to Markdown")
    } else {
        None
    };
    ConfigError {
        hint: hint.map(str::to_owned),
        ..source.error(span, format!("invalid TOML: {}", error.message()))
    }
}
