//! Reads the values of all resources from the output of `show -json`, which a failed plan has too.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::model::address::ProviderAddress;
use crate::model::planned::{HIDDEN, Planned, UNKNOWN};
use crate::model::state::Instance;

pub fn read(plan: &Value) -> Planned {
    let mut after = BTreeMap::new();
    let mut modules = vec![&plan["prior_state"]["values"]["root_module"]];
    while let Some(module) = modules.pop() {
        modules.extend(items(&module["child_modules"]));
        // A data source that has been read is not among the changes.
        for source in items(&module["resources"]).filter(|it| it["mode"] == "data") {
            let values = marked(&source["values"], &source["sensitive_values"], HIDDEN);
            after.extend(instance(source, values).map(|it| (it.address.clone(), it)));
        }
    }
    let mut deleted = Vec::new();
    for resource in items(&plan["resource_changes"]) {
        let change = &resource["change"];
        if items(&change["actions"]).any(|action| action == "delete") {
            let values = marked(&change["before"], &change["before_sensitive"], HIDDEN);
            deleted.extend(instance(resource, values));
        }
        if !change["after"].is_null() && resource["deposed"].is_null() {
            let values = marked(&change["after"], &change["after_unknown"], UNKNOWN);
            let values = marked(&values, &change["after_sensitive"], HIDDEN);
            after.extend(instance(resource, values).map(|it| (it.address.clone(), it)));
        }
    }
    let mut planned = Planned {
        deleted,
        ..Planned::default()
    };
    planned.after.instances = after.into_values().collect();
    planned
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn instance(resource: &Value, attributes: Value) -> Option<Instance> {
    Some(Instance {
        address: resource["address"].as_str()?.parse().ok()?,
        provider: ProviderAddress {
            module: Default::default(),
            source: String::new(),
            alias: None,
        },
        dependencies: Vec::new(),
        tainted: false,
        deposed: false,
        create_before_destroy: false,
        attributes,
    })
}

/// `marks` has the shape of `value`, with `true` for each part that becomes the mark.
fn marked(value: &Value, marks: &Value, mark: &str) -> Value {
    match (value, marks) {
        // Terraform leaves out a member that is unknown, and so may have no more than its mark.
        (Value::Object(members), Value::Object(marks)) => {
            let mut members = members.clone();
            for (name, marks) in marks {
                let member = marked(members.get(name).unwrap_or(&Value::Null), marks, mark);
                members.insert(name.clone(), member);
            }
            Value::Object(members)
        }
        (Value::Array(all), Value::Array(_)) => all
            .iter()
            .enumerate()
            .map(|(at, item)| marked(item, &marks[at], mark))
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
    fn what_is_unknown_or_sensitive_is_marked_at_any_depth() {
        let planned = read(&json!({"resource_changes": [{"address": "a.b", "change": {
            "actions": ["delete", "create"],
            "before": {"name": "old"},
            "after": {"ids": ["one", null], "block": [{"key": "secret"}], "password": null},
            "after_unknown": {"id": true, "token": true, "ids": [false, true], "block": [{}]},
            "after_sensitive": {"token": true, "password": true, "block": [{"key": true}]},
        }}]}));
        let expected = json!({
            "id": UNKNOWN, "token": HIDDEN, "password": null,
            "ids": ["one", UNKNOWN], "block": [{"key": HIDDEN}],
        });
        assert_eq!(planned.after.instances[0].attributes, expected);
        assert_eq!(planned.deleted[0].attributes, json!({"name": "old"}));
    }
}
