//! Reads YAML as Helm does, which uses sigs.k8s.io/yaml on version 2 of go-yaml.
//!
//! go-yaml's parser is a port of libyaml, and so is ours. Both accept text that YAML 1.2 forbids,
//! such as `"one"# note`. This file adds go-yaml's rules for scalars, keys and merges.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use libyaml_safer::{Event, EventData, Parser, ScalarStyle};
use serde_json::{Map, Value};

const MERGE_KEY: &str = "<<";

/// Returns the first document, which is null if there is none. Invalid text gives `None`.
pub fn yaml(text: &str) -> Option<Value> {
    // The parser panics on some invalid text, and on a block scalar that no line break ends.
    let is_ended = text.ends_with('\n');
    let ended = format!("{text}{}", if is_ended { "" } else { "\n" });
    let parse = || events(&ended);
    let events = std::panic::catch_unwind(parse).ok()??;
    let mut reader = Reader {
        events: events.into_iter(),
        anchors: BTreeMap::new(),
        length: text.len() as u64,
    };
    match reader.events.next() {
        Some(first) => reader.node(first),
        None => Some(Value::Null),
    }
}

/// The events of the first document's content.
fn events(text: &str) -> Option<Vec<Event>> {
    let mut parser = Parser::new();
    parser.set_input(text.as_bytes());
    let mut all = Vec::new();
    loop {
        let event = parser.parse().ok()?;
        match event.data {
            EventData::StreamStart { .. } | EventData::DocumentStart { .. } => {}
            EventData::StreamEnd | EventData::DocumentEnd { .. } => return Some(all),
            _ => all.push(event),
        }
    }
}

struct Reader {
    events: std::vec::IntoIter<Event>,
    anchors: BTreeMap<String, Value>,
    /// The length of the text, without the line break that may have been added to it.
    length: u64,
}

impl Reader {
    fn node(&mut self, event: Event) -> Option<Value> {
        let (anchor, value) = match event.data {
            EventData::Alias { anchor } => return self.anchors.get(&anchor).cloned(),
            EventData::Scalar {
                anchor,
                tag,
                mut value,
                style,
                ..
            } => {
                if event.end_mark.index > self.length && value.ends_with('\n') {
                    value.pop();
                }
                (anchor, scalar(value, tag.as_deref(), style)?)
            }
            EventData::SequenceStart { anchor, .. } => (anchor, self.sequence()?),
            EventData::MappingStart { anchor, .. } => (anchor, self.mapping()?),
            _ => return None,
        };
        if let Some(anchor) = anchor {
            self.anchors.insert(anchor, value.clone());
        }
        Some(value)
    }

    fn sequence(&mut self) -> Option<Value> {
        let mut items = Vec::new();
        loop {
            let event = self.events.next()?;
            if event.data == EventData::SequenceEnd {
                return Some(items.into());
            }
            items.push(as_go_writes_it(self.node(event)?));
        }
    }

    /// The last of a repeated key wins. A merge also overwrites the keys that come before it.
    fn mapping(&mut self) -> Option<Value> {
        let mut members = Map::new();
        loop {
            let event = self.events.next()?;
            let is_merge = match &event.data {
                EventData::MappingEnd => return Some(members.into()),
                EventData::Scalar { value, style, .. } => {
                    value == MERGE_KEY && *style == ScalarStyle::Plain
                }
                _ => false,
            };
            let key = self.node(event)?;
            let event = self.events.next()?;
            match self.node(event)? {
                Value::Object(merged) if is_merge => members.extend(merged),
                Value::Array(all) if is_merge => {
                    for merged in all.iter().rev() {
                        members.extend(merged.as_object()?.clone());
                    }
                }
                value => {
                    members.insert(key_as_text(key)?, as_go_writes_it(value));
                }
            }
        }
    }
}

fn scalar(text: String, tag: Option<&str>, style: ScalarStyle) -> Option<Value> {
    let is_typed = match tag.map(|tag| tag.trim_start_matches("tag:yaml.org,2002:")) {
        None => style == ScalarStyle::Plain,
        Some("bool" | "float" | "int" | "null") => true,
        Some("binary") => {
            let encoded = String::from_iter(text.split_whitespace());
            let bytes = BASE64_STANDARD.decode(encoded).ok()?;
            return Some(String::from_utf8_lossy(&bytes).into());
        }
        Some(_) => false,
    };
    if !is_typed {
        return Some(text.into());
    }
    Some(match text.as_str() {
        "" | "~" | "null" | "Null" | "NULL" => Value::Null,
        "y" | "Y" | "yes" | "Yes" | "YES" | "true" | "True" | "TRUE" | "on" | "On" | "ON" => {
            true.into()
        }
        "n" | "N" | "no" | "No" | "NO" | "false" | "False" | "FALSE" | "off" | "Off" | "OFF" => {
            false.into()
        }
        _ => number(&text).unwrap_or_else(|| text.into()),
    })
}

/// A number that overflows stays a string, such as the short commit hash `12e4567`.
fn number(text: &str) -> Option<Value> {
    if !text.starts_with(|first: char| first.is_ascii_digit() || "+-.".contains(first)) {
        return None;
    }
    let plain = text.replace('_', "").to_ascii_lowercase();
    integer(&plain).or_else(|| {
        let float: f64 = plain.parse().ok()?;
        float.is_finite().then(|| float.into())
    })
}

/// Reads an integer as Go does, for which `0644` is octal.
fn integer(text: &str) -> Option<Value> {
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
    let (radix, digits) = match unsigned.split_at_checked(2) {
        Some(("0x", digits)) => (16, digits),
        Some(("0o", digits)) => (8, digits),
        Some(("0b", digits)) => (2, digits),
        _ if unsigned.starts_with('0') => (8, unsigned),
        _ => (10, unsigned),
    };
    if digits.starts_with('+') {
        return None;
    }
    let magnitude = u64::from_str_radix(digits, radix).ok()?;
    if text.starts_with('-') {
        return Some(0_i64.checked_sub_unsigned(magnitude)?.into());
    }
    Some(magnitude.into())
}

/// Go writes a float without a fraction as an integer, so `1.0` reaches the server as `1`.
fn as_go_writes_it(value: Value) -> Value {
    match value.as_f64() {
        Some(float) if value.is_f64() => {
            float.to_string().parse::<i64>().map_or(value, Value::from)
        }
        _ => value,
    }
}

/// A key is read like any scalar, and then written as text. So `on` becomes `true`, and `1.10`
/// becomes `1.1`.
fn key_as_text(key: Value) -> Option<String> {
    match key {
        Value::String(text) => Some(text),
        Value::Number(number) if number.is_f64() => {
            // This is Go's format `g`, with the shortest digits of a 32-bit float.
            let float = number.as_f64()? as f32;
            let scientific = format!("{float:e}");
            let (digits, exponent) = scientific.split_once('e')?;
            match exponent.parse::<i32>().ok()? {
                -4..=5 => Some(float.to_string()),
                exponent => Some(format!("{digits}e{exponent:+03}")),
            }
        }
        Value::Number(_) | Value::Bool(_) => Some(key.to_string()),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn yaml_is_read_as_helm_reads_it() {
        for (text, expected) in [
            ("# nothing", json!(null)),
            (
                "{on: a, N: b, oN: c}",
                json!({"true": "a", "false": "b", "oN": "c"}),
            ),
            (
                "{1.10: a, '1.20': b, 010: c}",
                json!({"1.1": "a", "1.20": "b", "8": "c"}),
            ),
            (
                "{1e6: a, 1e5: b, 1e-5: c}",
                json!({"1e+06": "a", "100000": "b", "1e-05": "c"}),
            ),
            (
                "[0644, 0o17, 0x1F, -0b11, 1_000, 08]",
                json!([420, 15, 31, -3, 1000, 8]),
            ),
            (
                "[1.0, .5, 1e3, 12e4567, -inf]",
                json!([1, 0.5, 1000, "12e4567", "-inf"]),
            ),
            (
                "- 1:30\n- 2001-01-01\n- ~",
                json!(["1:30", "2001-01-01", null]),
            ),
            ("[!!str 1, !!int '2', !!binary aGk=]", json!(["1", 2, "hi"])),
            ("a: \"one\"# note", json!({"a": "one"})),
            (
                "a:\n  b: [1,\n2]\n  c: 'x\ny'",
                json!({"a": {"b": [1, 2], "c": "x y"}}),
            ),
            ("{a: 1, a: 2}", json!({"a": 2})),
            ("{a: 1, <<: {a: 2, b: 2}, b: 3}", json!({"a": 2, "b": 3})),
            (
                "[&a {k: 1}, {<<: [*a, {k: 2}]}]",
                json!([{"k": 1}, {"k": 1}]),
            ),
            ("a: |\n  text", json!({"a": "text"})),
            ("a: |\n  text\n", json!({"a": "text\n"})),
        ] {
            assert_eq!(yaml(text), Some(expected), "{text}");
        }
        for invalid in ["a: [", "a: *nothing", "~: a"] {
            assert_eq!(yaml(invalid), None, "{invalid}");
        }
    }
}
