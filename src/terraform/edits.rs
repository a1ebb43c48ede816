//! Reads the values that a plan sets, in a form that can be compared with another plan's.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value;

use crate::model::address::InstanceAddress;
use crate::ports::terraform::Edit;

/// A shorter text could be part of a value by chance.
const SHORTEST_TOKEN: usize = 12;

/// `plan` is the output of `show -json`.
pub fn of(plan: &Value) -> BTreeMap<InstanceAddress, Edit> {
    let mut fleeting = Vec::from_iter(plan["timestamp"].as_str());
    let mut modules = vec![&plan["prior_state"]["values"]["root_module"]];
    while let Some(module) = modules.pop() {
        modules.extend(items(&module["child_modules"]));
        for source in items(&module["resources"]).filter(|it| it["mode"] == "data") {
            find_tokens("", &source["values"], &mut fleeting);
        }
    }
    // One token can be part of another.
    fleeting.sort_by_key(|text| std::cmp::Reverse(text.len()));
    let read = |found: &Value| {
        let mut edit = Edit::deserialize(&found["change"]).ok()?;
        if items(&found["change"]["actions"]).any(|action| action == "create") {
            edit.before = Value::Null;
        }
        blank(&mut edit.before, &fleeting);
        blank(&mut edit.after, &fleeting);
        Some((found["address"].as_str()?.parse().ok()?, edit))
    };
    let current = items(&plan["resource_changes"]).filter(|it| it["deposed"].is_null());
    current.filter_map(read).collect()
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

/// A registry's token is called a password.
fn find_tokens<'v>(name: &str, value: &'v Value, found: &mut Vec<&'v str>) {
    match value {
        Value::String(text) if text.len() >= SHORTEST_TOKEN => {
            found.extend((name.ends_with("token") || name == "password").then_some(&**text));
        }
        Value::Array(all) => all.iter().for_each(|it| find_tokens(name, it, found)),
        Value::Object(all) => (all.iter()).for_each(|(name, it)| find_tokens(name, it, found)),
        _ => {}
    }
}

fn blank(value: &mut Value, fleeting: &[&str]) {
    match value {
        Value::String(text) => (fleeting.iter()).for_each(|it| *text = text.replace(it, "\0")),
        Value::Array(all) => all.iter_mut().for_each(|it| blank(it, fleeting)),
        Value::Object(all) => all.values_mut().for_each(|it| blank(it, fleeting)),
        _ => {}
    }
}
