//! Parses any JSON that Terraform writes, so that no secret in it is missed.
//!
//! A `Value` cannot hold a number such as `1e400`, or more than 128 levels. One such member must
//! not hide the passwords beside it.

use std::collections::BTreeMap;

use serde_json::Value;
use serde_json::value::RawValue;

/// Down to this level, the result has the shape of the JSON.
const DEEPEST: usize = 128;

/// A number that is too large becomes a string, and a member that is too deep becomes a list of
/// all its strings.
pub fn parse_leniently(json: &RawValue) -> Value {
    parse_at(json.get(), 0)
}

fn parse_at(json: &str, depth: usize) -> Value {
    if let Ok(value) = serde_json::from_str(json) {
        return value;
    }
    if !json.starts_with(['{', '[', '"']) {
        return json.into();
    }
    if depth < DEEPEST {
        let parse = |inner: &RawValue| parse_at(inner.get(), depth + 1);
        if let Ok(members) = serde_json::from_str::<BTreeMap<String, &RawValue>>(json) {
            let members = members.into_iter();
            return members
                .map(|(name, member)| (name, parse(member)))
                .collect();
        }
        if let Ok(items) = serde_json::from_str::<Vec<&RawValue>>(json) {
            return items.into_iter().map(parse).collect();
        }
    }
    strings_in(json).into()
}

fn strings_in(json: &str) -> Vec<String> {
    let mut strings = Vec::new();
    let mut opened_at = None;
    let mut bytes = json.bytes().enumerate();
    while let Some((index, byte)) = bytes.next() {
        match (byte, opened_at) {
            (b'\\', _) => {
                bytes.next();
            }
            (b'"', None) => opened_at = Some(index),
            (b'"', Some(start)) => {
                let decoded = serde_json::from_str(&json[start..=index]);
                strings.push(decoded.unwrap_or_else(|_| json[start + 1..index].to_owned()));
                opened_at = None;
            }
            _ => {}
        }
    }
    strings
}
