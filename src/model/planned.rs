//! The values that resources will have once a plan is applied, as far as the plan tells.

use serde_json::Value;

use super::state::{Instance, State};

/// Stands for a value that only the apply will give.
pub const UNKNOWN: &str = "\0unknown";
/// Stands for a sensitive value.
pub const HIDDEN: &str = "\0hidden";

#[derive(Clone, Debug, Default)]
pub struct Planned {
    /// The state after the apply. It includes the data sources that the plan has read, but has no
    /// providers or dependencies.
    pub after: State,
    /// The current values of the instances that the plan deletes or replaces.
    pub deleted: Vec<Instance>,
}

/// Whether the value, or a part of it, is this mark.
pub fn holds(value: &Value, mark: &str) -> bool {
    match value {
        Value::Array(items) => items.iter().any(|item| holds(item, mark)),
        Value::Object(members) => members.values().any(|member| holds(member, mark)),
        other => other == mark,
    }
}

/// Whether any part of the value is unknown or sensitive.
pub fn has_gap(value: &Value) -> bool {
    holds(value, UNKNOWN) || holds(value, HIDDEN)
}
