//! The formats for programs: one line for each event, and the report of a run.

use jiff::Timestamp;
use serde::Serialize;
use serde_json::Value;

use super::text::Cleaner;
use crate::model::event::{Event, RunSummary};

const FORMAT_VERSION: u32 = 1;

#[derive(Serialize)]
struct Versioned<'a, T> {
    format_version: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    time: Option<Timestamp>,
    #[serde(flatten)]
    content: &'a T,
}

pub fn event(event: &Event, now: Timestamp, cleaner: &Cleaner) -> String {
    format!("{}\n", versioned(event, Some(now), cleaner))
}

pub fn report(summary: &RunSummary, cleaner: &Cleaner) -> String {
    format!("{:#}\n", versioned(summary, None, cleaner))
}

pub fn versioned(content: &impl Serialize, time: Option<Timestamp>, cleaner: &Cleaner) -> Value {
    let versioned = Versioned {
        format_version: FORMAT_VERSION,
        time,
        content,
    };
    // Only a path that is not UTF-8 could fail, and the paths in events come from JSON.
    let mut value = serde_json::to_value(versioned).unwrap_or_default();
    clean(&mut value, cleaner);
    value
}

pub fn clean(value: &mut Value, cleaner: &Cleaner) {
    match value {
        Value::String(text) => *text = cleaner.block(text),
        Value::Array(items) => {
            for item in items {
                clean(item, cleaner);
            }
        }
        Value::Object(fields) => {
            for field in fields.values_mut() {
                clean(field, cleaner);
            }
        }
        _ => {}
    }
}
