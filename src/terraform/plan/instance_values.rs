//! Looks up one instance's planned values in the output of `show -json`.

use std::collections::BTreeSet;
use std::fs::File;
use std::path::Path;

use serde_json::Value;

use super::json::{self, Entry};
use super::marks::has_mark;
use crate::model::address::InstanceAddress;

/// The instance's values, with the sensitive ones taken out.
pub fn without_secrets(file: &Path, address: &InstanceAddress) -> Option<Value> {
    let (values, marks) = values_and_marks(file, address)?;
    Some(without_sensitive(&values, &marks))
}

/// The names of the instance's arguments that are sensitive, or that have a sensitive part.
pub fn sensitive_arguments(file: &Path, address: &InstanceAddress) -> Option<BTreeSet<String>> {
    let (values, marks) = values_and_marks(file, address)?;
    let mut names = BTreeSet::new();
    // The loop is over the marks, since an argument that is still unknown has a mark but no value.
    for (name, marks) in marks.as_object()? {
        let is_empty_list = values[name].as_array().is_some_and(Vec::is_empty);
        if has_mark(marks) && !is_empty_list {
            names.insert(name.clone());
        }
    }
    Some(names)
}

/// The values after the instance's change, or before it if the plan deletes the instance.
fn values_and_marks(file: &Path, address: &InstanceAddress) -> Option<(Value, Value)> {
    let mut found = None;
    json::read(File::open(file).ok()?, |entry| {
        if let Entry::ResourceChange(resource) = entry
            && found.is_none()
            && resource.address.parse().ok().as_ref() == Some(address)
        {
            found = Some(resource.change);
        }
        Ok(())
    })
    .ok()?;
    let change = found?;
    if change.after.is_null() {
        Some((change.before.parse().ok()?, change.before_sensitive))
    } else {
        Some((change.after.parse().ok()?, change.after_sensitive))
    }
}

/// `marks` has the shape of `value`, with `true` for each sensitive part.
fn without_sensitive(value: &Value, marks: &Value) -> Value {
    if marks == true {
        return Value::Null;
    }
    match value {
        Value::Array(items) => items
            .iter()
            .enumerate()
            .map(|(index, item)| {
                if marks[index] == true {
                    // A null in a list would look like a mistake in the user's code.
                    "(sensitive)".into()
                } else {
                    without_sensitive(item, &marks[index])
                }
            })
            .collect(),
        Value::Object(members) => members
            .iter()
            .map(|(name, member)| (name.clone(), without_sensitive(member, &marks[name])))
            .collect(),
        plain => plain.clone(),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn sensitive_parts_are_dropped_at_any_depth() {
        let value = json!({"a": "secret", "b": ["open", "secret"], "c": {"d": "open"}});
        let marks = json!({"a": true, "b": [false, true]});
        let expected = json!({"a": null, "b": ["open", "(sensitive)"], "c": {"d": "open"}});
        assert_eq!(without_sensitive(&value, &marks), expected);
    }
}
