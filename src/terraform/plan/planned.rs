//! Works out the values that all resources will have after a plan is applied. It reads the output
//! of `show -json`, which is available for a failed plan too.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use serde_json::Value;

use super::json::{self, Entry, Resource, ResourceChange};
use crate::model::address::InstanceAddress;
use crate::model::planned::{HIDDEN, Planned, UNKNOWN};
use crate::model::state::Instance;

pub fn read(file: &Path) -> io::Result<Planned> {
    parse(File::open(file)?)
}

fn parse(plan: impl Read) -> io::Result<Planned> {
    let mut found = Instances::default();
    json::read(plan, |entry| match entry {
        // A data source that the plan has already read is not among the changes.
        Entry::PriorResource(resource) if resource.is_data_source() => {
            found.add_data_source(resource)
        }
        Entry::ResourceChange(resource) => found.add_change(resource),
        _ => Ok(()),
    })?;
    let mut planned = Planned {
        deleted: found.deleted,
        ..Planned::default()
    };
    planned.after.instances = found.after.into_values().collect();
    Ok(planned)
}

/// The instances found so far. One whose address cannot be parsed is left out.
#[derive(Default)]
struct Instances {
    after: BTreeMap<InstanceAddress, Instance>,
    deleted: Vec<Instance>,
}

impl Instances {
    fn add_data_source(&mut self, source: Resource) -> io::Result<()> {
        let Ok(address) = source.address.parse::<InstanceAddress>() else {
            return Ok(());
        };
        let values = marked(&source.values.parse()?, &source.sensitive_values, HIDDEN);
        let instance = json::instance(address.clone(), values);
        // If the apply will read the data source again, the values of that change win.
        self.after.entry(address).or_insert(instance);
        Ok(())
    }

    fn add_change(&mut self, resource: ResourceChange) -> io::Result<()> {
        let Ok(address) = resource.address.parse::<InstanceAddress>() else {
            return Ok(());
        };
        let change = resource.change;
        if change.has_action("delete") {
            let values = marked(&change.before.parse()?, &change.before_sensitive, HIDDEN);
            self.deleted.push(json::instance(address.clone(), values));
        }
        if !change.after.is_null() && resource.deposed.is_none() {
            let values = marked(
                &change.after.parse()?,
                &change.after_unknown.parse()?,
                UNKNOWN,
            );
            let values = marked(&values, &change.after_sensitive, HIDDEN);
            self.after
                .insert(address.clone(), json::instance(address, values));
        }
        Ok(())
    }
}

/// Replaces parts of `value` with `mark`. `marks` has the shape of `value`, with `true` for each
/// part to replace.
pub(super) fn marked(value: &Value, marks: &Value, mark: &str) -> Value {
    match (value, marks) {
        // Terraform leaves an unknown member out of the value, so it may appear only in the marks.
        (Value::Object(members), Value::Object(marks)) => {
            let mut members = members.clone();
            for (name, marks) in marks {
                let member = marked(members.get(name).unwrap_or(&Value::Null), marks, mark);
                members.insert(name.clone(), member);
            }
            Value::Object(members)
        }
        (Value::Array(items), Value::Array(_)) => items
            .iter()
            .enumerate()
            .map(|(index, item)| marked(item, &marks[index], mark))
            .collect(),
        // An argument that is sensitive by its schema has the mark even when it is not set.
        (Value::Null, _) if mark == HIDDEN => Value::Null,
        (_, Value::Bool(true)) => mark.into(),
        _ => value.clone(),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn unknown_and_sensitive_values_are_marked_at_any_depth() {
        let plan = json!({"resource_changes": [{"address": "a.b", "change": {
            "actions": ["delete", "create"],
            "before": {"name": "old"},
            "after": {"ids": ["one", null], "block": [{"key": "secret"}], "password": null},
            "after_unknown": {"id": true, "token": true, "ids": [false, true], "block": [{}]},
            "after_sensitive": {"token": true, "password": true, "block": [{"key": true}]},
        }}]});
        let planned = parse(plan.to_string().as_bytes()).unwrap();
        let expected = json!({
            "id": UNKNOWN, "token": HIDDEN, "password": null,
            "ids": ["one", UNKNOWN], "block": [{"key": HIDDEN}],
        });
        assert_eq!(planned.after.instances[0].attributes, expected);
        assert_eq!(planned.deleted[0].attributes, json!({"name": "old"}));
    }
}
