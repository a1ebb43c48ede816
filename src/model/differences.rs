//! Finds the fields in which two documents differ, such as a chart's values or two manifests.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::secrets::is_named_like_a_secret;

/// A side that lacks the field is null.
#[derive(Debug, PartialEq)]
pub struct Difference<'a> {
    /// Such as `spec.containers[web].image`.
    pub path: String,
    pub old: &'a Value,
    pub new: &'a Value,
}

impl Difference<'_> {
    /// Whether this is the field at `path`, or a part of it.
    pub fn is_within(&self, path: &str) -> bool {
        let rest = self.path.strip_prefix(path);
        rest.is_some_and(|rest| rest.is_empty() || rest.starts_with(['.', '[']))
    }

    /// In `env[DB_PASSWORD].value`, the name beside the value counts.
    pub fn is_named_like_a_secret(&self) -> bool {
        let path = self.path.strip_suffix("].value").unwrap_or(&self.path);
        is_named_like_a_secret(path.rsplit(['.', '[']).next().unwrap_or(path))
    }

    /// Says `added`, `removed` or `changed`.
    pub fn verb(&self) -> &'static str {
        match (self.old, self.new) {
            (Value::Null, _) => "added",
            (_, Value::Null) => "removed",
            _ => "changed",
        }
    }
}

/// The items of two lists are paired by their names if they have some, and otherwise by position.
pub fn between<'a>(old: &'a Value, new: &'a Value) -> Vec<Difference<'a>> {
    let mut all = Vec::new();
    compare(String::new(), old, new, &mut all);
    all
}

fn compare<'a>(path: String, old: &'a Value, new: &'a Value, all: &mut Vec<Difference<'a>>) {
    if is_same(old, new) {
        return;
    }
    let found_before = all.len();
    if let (Some(old_keys), Some(new_keys)) = (keys_of(old), keys_of(new)) {
        for key in old_keys.union(&new_keys) {
            let dot = if path.is_empty() { "" } else { "." };
            compare(format!("{path}{dot}{key}"), &old[key], &new[key], all);
        }
    } else if let (Some(old_items), Some(new_items)) = (by_name(old), by_name(new)) {
        for name in BTreeSet::from_iter(old_items.keys().chain(new_items.keys())) {
            let path = format!("{path}[{name}]");
            let old = old_items.get(name).copied().unwrap_or(&Value::Null);
            let new = new_items.get(name).copied().unwrap_or(&Value::Null);
            if old.is_null() || new.is_null() {
                all.push(Difference { path, old, new });
            } else {
                compare(path, old, new, all);
            }
        }
    } else if let (Value::Array(old_items), Value::Array(new_items)) = (old, new)
        && old_items.len() == new_items.len()
    {
        for (index, (old, new)) in old_items.iter().zip(new_items).enumerate() {
            compare(format!("{path}[{index}]"), old, new, all);
        }
    }
    // This is a plain value, an empty map or list, or a list whose length or order differs.
    if all.len() == found_before {
        all.push(Difference { path, old, new });
    }
}

/// The texts and numbers in a document, at any depth.
pub fn leaves(value: &Value) -> BTreeSet<String> {
    match value {
        Value::Array(items) => items.iter().flat_map(leaves).collect(),
        Value::Object(members) => members.values().flat_map(leaves).collect(),
        Value::String(text) => [text.clone()].into(),
        Value::Number(number) => [number.to_string()].into(),
        Value::Null | Value::Bool(_) => BTreeSet::new(),
    }
}

/// YAML and JSON may spell one number as `1` and as `1.0`.
fn is_same(old: &Value, new: &Value) -> bool {
    match (old, new) {
        (Value::Number(old), Value::Number(new)) if old.is_f64() || new.is_f64() => {
            old.as_f64() == new.as_f64()
        }
        (Value::Array(old), Value::Array(new)) => {
            old.len() == new.len() && old.iter().zip(new).all(|(old, new)| is_same(old, new))
        }
        (Value::Object(members), Value::Object(others)) => {
            let mut added = others.iter().filter(|(key, _)| !members.contains_key(*key));
            added.all(|(_, member)| member.is_null())
                && members
                    .iter()
                    .all(|(key, member)| is_same(member, &new[key]))
        }
        _ => old == new,
    }
}

fn keys_of(value: &Value) -> Option<BTreeSet<&String>> {
    match value {
        Value::Null => Some(BTreeSet::new()),
        Value::Object(members) => Some(members.keys().collect()),
        _ => None,
    }
}

fn by_name(value: &Value) -> Option<BTreeMap<&str, &Value>> {
    let mut named = BTreeMap::new();
    if !value.is_null() {
        for item in value.as_array()? {
            if named.insert(item["name"].as_str()?, item).is_some() {
                return None;
            }
        }
    }
    Some(named)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_the_fields_that_differ_are_named() {
        let one = json!({"name": "one", "value": 1});
        let two = json!({"name": "two"});
        for (old, new, expected) in [
            (json!({"a": [1], "b": null}), json!({"a": [1.0]}), vec![]),
            (json!({}), json!({"a": {"b": 1}}), vec!["a.b added"]),
            (json!({"a": {}}), json!({}), vec!["a removed"]),
            (json!([1, 2]), json!([1, 3]), vec!["[1] changed"]),
            (json!({"a": [1]}), json!({"a": [1, 2]}), vec!["a changed"]),
            (json!([one]), json!([two, one]), vec!["[two] added"]),
            (json!([one, two]), json!([two, one]), vec![" changed"]),
            (
                json!([one]),
                json!([{"name": "one", "value": 2}]),
                vec!["[one].value changed"],
            ),
        ] {
            let found = between(&old, &new);
            let found = found
                .iter()
                .map(|one| format!("{} {}", one.path, one.verb()));
            assert_eq!(Vec::from_iter(found), expected, "{old} {new}");
        }
    }
}
