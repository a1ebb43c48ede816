//! Finds values at the catalogue's places, in a planned resource and in a cloud's answer.

use serde_json::Value;

use crate::model::planned::has_gap;

/// Null where there is nothing. What lies within an unknown or sensitive value is that too.
pub fn at(value: &Value, place: &str) -> Value {
    find(value, place).unwrap_or_default()
}

/// None if an object on the way lacks the member, as when a provider's version has no such one.
pub fn find(value: &Value, place: &str) -> Option<Value> {
    let Some(place) = place.strip_prefix('/') else {
        return Some(value.clone());
    };
    let (step, rest) = place.split_at(place.find('/').unwrap_or(place.len()));
    match value {
        Value::Array(items) if step == "*" => items.iter().map(|it| find(it, rest)).collect(),
        Value::Object(all) if step == "*" => all.values().map(|it| find(it, rest)).collect(),
        Value::Array(items) => find(items.get(step.parse::<usize>().ok()?)?, rest),
        Value::Object(members) => find(members.get(step)?, rest),
        Value::Null => Some(Value::Null),
        other => has_gap(other).then(|| other.clone()),
    }
}

/// A text, or those in a list, but for empty ones.
pub fn texts(value: &Value) -> Vec<String> {
    match value {
        Value::Array(items) => items.iter().flat_map(texts).collect(),
        Value::String(text) if !text.is_empty() => vec![text.clone()],
        _ => Vec::new(),
    }
}
