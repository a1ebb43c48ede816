//! Reads from saved plans.
//!
//! A plan is a zip archive that holds the state from before its refresh and from after it. Reading
//! those spares a `show -json`, which starts every provider.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, BufReader, Read};
use std::path::Path;

use serde::Deserialize;
use serde_json::Value;
use zip::ZipArchive;

use super::marks::has_mark;
use super::state_file;
use crate::model::address::{InstanceAddress, ProviderAddress, ResourceAddress};
use crate::model::state::{Instance, State, Version};

pub fn with_entry<T>(
    plan: &Path,
    name: &str,
    read: impl FnOnce(&mut dyn Read) -> io::Result<T>,
) -> io::Result<T> {
    read(&mut ZipArchive::new(File::open(plan)?)?.by_name(name)?)
}

pub fn version(plan: &Path) -> Option<Version> {
    #[derive(Deserialize)]
    struct Head {
        lineage: String,
        serial: u64,
    }
    let Head { lineage, serial } = with_entry(plan, "tfstate", |entry| {
        Ok(serde_json::from_reader(BufReader::new(entry))?)
    })
    .ok()?;
    Some(Version { lineage, serial })
}

pub fn refreshed(plan: &Path, keep_whole: &dyn Fn(&ResourceAddress) -> bool) -> io::Result<State> {
    with_entry(plan, "tfstate", |entry| {
        state_file::parse(entry, keep_whole)
    })
}

/// The text of the state from before the plan's refresh.
pub fn state_before(plan: &Path) -> io::Result<String> {
    with_entry(plan, "tfstate-prev", |entry| io::read_to_string(entry))
}

pub fn read_json(path: &Path) -> io::Result<Value> {
    Ok(serde_json::from_reader(BufReader::new(File::open(path)?))?)
}

/// From the output of `show -json`, which has values but no provider configurations.
pub fn refreshed_from_json(path: &Path) -> io::Result<State> {
    let plan = read_json(path)?;
    let mut instances = Vec::new();
    let mut modules = vec![&plan["prior_state"]["values"]["root_module"]];
    while let Some(module) = modules.pop() {
        modules.extend(module["child_modules"].as_array().into_iter().flatten());
        for resource in module["resources"].as_array().into_iter().flatten() {
            let address = resource["address"].as_str().unwrap_or_default();
            instances.push(Instance {
                address: address.parse().map_err(io::Error::other)?,
                provider: ProviderAddress {
                    module: Default::default(),
                    source: String::new(),
                    alias: None,
                },
                dependencies: Vec::new(),
                tainted: false,
                deposed: resource["deposed_key"].is_string(),
                create_before_destroy: false,
                attributes: resource["values"].clone(),
            });
        }
    }
    let instances = instances.into_iter().collect();
    Ok(State {
        instances,
        ..State::default()
    })
}

/// From the output of `show -json`.
pub fn planned_values(path: &Path, address: &InstanceAddress) -> Option<Value> {
    let (values, marks) = values_and_marks(path, address)?;
    Some(without_sensitive(&values, &marks))
}

pub fn sensitive_arguments(path: &Path, address: &InstanceAddress) -> Option<BTreeSet<String>> {
    let (values, marks) = values_and_marks(path, address)?;
    // A value that is still unknown has only its mark.
    let sensitive = marks.as_object()?.iter().filter(|(name, marks)| {
        has_mark(marks) && !values[name].as_array().is_some_and(Vec::is_empty)
    });
    Some(sensitive.map(|(name, _)| name.clone()).collect())
}

fn values_and_marks(path: &Path, address: &InstanceAddress) -> Option<(Value, Value)> {
    let plan = read_json(path).ok()?;
    let change = &plan["resource_changes"].as_array()?.iter().find(|change| {
        change["address"]
            .as_str()
            .and_then(|text| text.parse().ok())
            .as_ref()
            == Some(address)
    })?["change"];
    let side = if change["after"].is_null() {
        "before"
    } else {
        "after"
    };
    let marks = &change[format!("{side}_sensitive")];
    Some((change[side].clone(), marks.clone()))
}

/// `marks` has the shape of `value`, with `true` for each sensitive part.
fn without_sensitive(value: &Value, marks: &Value) -> Value {
    match value {
        _ if marks == true => Value::Null,
        Value::Array(items) => items
            .iter()
            .enumerate()
            .map(|(at, item)| match marks[at] == true {
                // A null would read as a mistake in the list.
                true => "(sensitive)".into(),
                false => without_sensitive(item, &marks[at]),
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
