//! Finds values in a planned resource or a cloud's answer. The catalogue gives each place as a path
//! such as `/node_config/0/machine_type`, in which `*` stands for every item.

use serde_json::Value;

use crate::model::planned::has_gap;

/// Returns null if there is nothing at this place. A part of an unknown or sensitive value is
/// unknown or sensitive too.
pub fn at(value: &Value, place: &str) -> Value {
    find(value, place).unwrap_or_default()
}

/// Returns None if an object on the path lacks the member, as with another version of a provider.
pub fn find(value: &Value, place: &str) -> Option<Value> {
    let Some(place) = place.strip_prefix('/') else {
        return Some(value.clone());
    };
    let (step, rest) = place.split_at(place.find('/').unwrap_or(place.len()));
    match value {
        Value::Array(items) if step == "*" => items.iter().map(|item| find(item, rest)).collect(),
        Value::Object(members) if step == "*" => {
            members.values().map(|member| find(member, rest)).collect()
        }
        Value::Array(items) => find(items.get(step.parse::<usize>().ok()?)?, rest),
        Value::Object(members) => find(members.get(step)?, rest),
        Value::Null => Some(Value::Null),
        other => has_gap(other).then(|| other.clone()),
    }
}

/// Returns the non-empty strings in a value, which may be one string or nested lists.
pub fn texts(value: &Value) -> Vec<String> {
    match value {
        Value::Array(items) => items.iter().flat_map(texts).collect(),
        Value::String(text) if !text.is_empty() => vec![text.clone()],
        _ => Vec::new(),
    }
}
