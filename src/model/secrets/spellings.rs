//! The ways in which Terraform, a provider or a chart may write a copy of a secret.

use base64::prelude::{BASE64_STANDARD, Engine};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use super::SHORTEST;

const ESCAPED_IN_URL: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'-')
    .remove(b'.')
    .remove(b'_')
    .remove(b'~');

/// Every spelling of a secret, possibly with duplicates. The spellings are made line by line, since
/// a secret can be as large as a file.
pub fn of(secret: &str) -> impl Iterator<Item = String> {
    let trimmed = secret.trim();
    let is_one_line = !trimmed.contains('\n');
    let mut whole = Vec::new();
    if !trimmed.is_empty() {
        // A Kubernetes Secret holds its values in Base64.
        whole.push(BASE64_STANDARD.encode(secret));
        // In a quoted string, the short lines and the white space are joined to the rest by
        // escapes, so the secret is also matched as a whole.
        if !is_one_line || trimmed != secret {
            whole.push(json_escaped(secret));
        }
        if is_one_line {
            whole.push(utf8_percent_encode(trimmed, ESCAPED_IN_URL).to_string());
        }
    }
    let lines = trimmed.lines().map(str::trim).filter(move |line| {
        let is_structure = line.len() < SHORTEST || line.starts_with("-----") || is_yaml_key(line);
        is_one_line || !is_structure
    });
    whole.into_iter().chain(lines.flat_map(of_line))
}

/// Whether the line is a bare key such as `resources:`. Masking it would hit ordinary messages.
fn is_yaml_key(line: &str) -> bool {
    let name = line.strip_suffix(':');
    name.is_some_and(|name| name.chars().all(|letter| letter.is_ascii_alphabetic()))
}

fn of_line(line: &str) -> Vec<String> {
    let mut spellings = vec![line.to_owned()];
    let is_plain = |character: char| {
        !character.is_control() && !matches!(character, '"' | '\'' | '\\' | '<' | '>' | '&')
    };
    if line.chars().all(is_plain) {
        return spellings;
    }
    // YAML doubles a single quote inside single quotes.
    spellings.push(line.replace('\'', "''"));
    let json = json_escaped(line);
    // Go's JSON encoder, which `jsonencode` and Helm use, also escapes these characters.
    let go_json = json
        .replace('<', r"\u003c")
        .replace('>', r"\u003e")
        .replace('&', r"\u0026");
    for once in [json, go_json] {
        // A diff or an error can quote a document that quotes the secret.
        spellings.push(json_escaped(&once));
        spellings.push(once);
    }
    spellings
}

/// The text as JSON escapes it, without the surrounding quotes.
fn json_escaped(text: &str) -> String {
    let quoted = serde_json::Value::from(text).to_string();
    quoted[1..quoted.len() - 1].to_owned()
}
