//! Reads the values that a plan sets, in a form that can be compared with another plan's.
//!
//! The output of `show -json` can be several times as large as the state. So it is read as a
//! stream, and each resource that does not change is dropped as soon as it has been parsed.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufReader};
use std::path::Path;

use serde::Deserialize;
use serde_json::{Value, json};

use crate::model::edits::{Edit, Edited, Edits, OUTPUT_VALUE};

/// A shorter text could be part of a value by chance.
const SHORTEST_TOKEN: usize = 12;

#[derive(Default, Deserialize)]
#[serde(default)]
struct PlanJson {
    timestamp: String,
    prior_state: PriorState,
    resource_changes: Vec<IfEdited>,
    output_changes: BTreeMap<String, Change>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct PriorState {
    values: StateValues,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct StateValues {
    root_module: Module,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Module {
    resources: Vec<Tokens>,
    child_modules: Vec<Module>,
}

/// The tokens in a data source. A managed resource has none.
#[derive(Deserialize)]
#[serde(from = "Value")]
struct Tokens(Vec<String>);

#[derive(Deserialize)]
#[serde(from = "ResourceChange")]
struct IfEdited(Option<(String, Edit)>);

#[derive(Deserialize)]
struct ResourceChange {
    address: String,
    change: Change,
}

#[derive(Deserialize)]
struct Change {
    actions: Vec<String>,
    #[serde(flatten)]
    edit: Edit,
}

impl Change {
    fn has(&self, action: &str) -> bool {
        self.actions.iter().any(|other| other == action)
    }

    /// A new object keeps nothing of the one that it replaces.
    fn into_edit(mut self) -> Edit {
        if self.has("create") {
            self.edit.before = Value::Null;
            self.edit.before_sensitive = Value::Null;
        }
        self.edit
    }

    fn into_output_edit(mut self) -> Edit {
        let edit = &mut self.edit;
        for side in [
            &mut edit.before,
            &mut edit.after,
            &mut edit.after_unknown,
            &mut edit.before_sensitive,
            &mut edit.after_sensitive,
        ] {
            *side = json!({ OUTPUT_VALUE: side.take() });
        }
        self.into_edit()
    }
}

impl From<ResourceChange> for IfEdited {
    fn from(ResourceChange { address, change }: ResourceChange) -> Self {
        let sets_values = change.has("create") || change.has("update");
        Self(sets_values.then(|| (address, change.into_edit())))
    }
}

impl From<Value> for Tokens {
    fn from(resource: Value) -> Self {
        let mut tokens = Vec::new();
        if resource["mode"] == "data" {
            find_tokens("", &resource["values"], &mut tokens);
        }
        Self(tokens)
    }
}

/// `file` holds the output of `show -json`.
///
/// Three kinds of text are blanked wherever they occur, since they differ between any two plans or
/// checkouts: the tokens of data sources, the plan's time, and the folder of the downloaded modules,
/// which is part of their `path.module`.
pub fn read(file: &Path, data_directory: &Path) -> io::Result<Edits> {
    let plan = serde_json::from_reader(BufReader::new(File::open(file)?))?;
    edits_of(plan, data_directory)
}

fn edits_of(plan: PlanJson, data_directory: &Path) -> io::Result<Edits> {
    let downloaded_modules = data_directory.join("modules").display().to_string();
    let mut fleeting = vec![plan.timestamp, downloaded_modules];
    let mut modules = vec![plan.prior_state.values.root_module];
    while let Some(module) = modules.pop() {
        modules.extend(module.child_modules);
        fleeting.extend(module.resources.into_iter().flat_map(|tokens| tokens.0));
    }
    fleeting.retain(|text| !text.is_empty());
    // One token can be part of another.
    fleeting.sort_by_key(|text| std::cmp::Reverse(text.len()));

    let mut edits = Edits::new();
    for (address, edit) in plan.resource_changes.into_iter().filter_map(|kept| kept.0) {
        let address = address.parse().map_err(io::Error::other)?;
        edits.insert(Edited::Resource(address), edit);
    }
    for (name, change) in plan.output_changes {
        edits.insert(Edited::Output(name), change.into_output_edit());
    }
    for edit in edits.values_mut() {
        blank(&mut edit.before, &fleeting);
        blank(&mut edit.after, &fleeting);
    }
    Ok(edits)
}

/// A registry's token is called a password.
fn find_tokens(name: &str, value: &Value, found: &mut Vec<String>) {
    match value {
        Value::String(text) => {
            let is_token = name.ends_with("token") || name == "password";
            if is_token && text.len() >= SHORTEST_TOKEN {
                found.push(text.clone());
            }
        }
        Value::Array(items) => {
            for item in items {
                find_tokens(name, item, found);
            }
        }
        Value::Object(members) => {
            for (name, member) in members {
                find_tokens(name, member, found);
            }
        }
        _ => {}
    }
}

fn blank(value: &mut Value, fleeting: &[String]) {
    match value {
        Value::String(text) => {
            for part in fleeting {
                if text.contains(part) {
                    *text = text.replace(part, "\0");
                }
            }
        }
        Value::Array(items) => {
            for item in items {
                blank(item, fleeting);
            }
        }
        Value::Object(members) => {
            for member in members.values_mut() {
                blank(member, fleeting);
            }
        }
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn edits(plan: Value) -> Edits {
        edits_of(serde_json::from_value(plan).unwrap(), Path::new("/data")).unwrap()
    }

    #[test]
    fn only_changes_that_set_values_and_outputs_are_kept() {
        let change = |address: &str, actions: Value| {
            json!({"address": address, "change": {
                "actions": actions, "before": {"a": 1}, "after": {"a": 2},
            }})
        };
        let edits = edits(json!({
            "resource_changes": [
                change("a.same", json!(["no-op"])),
                change("a.gone", json!(["delete"])),
                change("a.replaced", json!(["delete", "create"])),
                change("a.updated", json!(["update"])),
            ],
            "output_changes": {"same": {"actions": ["no-op"], "before": 1, "after": 1}},
        }));
        let found: Vec<_> = edits
            .iter()
            .map(|(edited, edit)| format!("{edited} {} {}", edit.before, edit.after))
            .collect();
        let expected = [
            r#"a.replaced null {"a":2}"#,
            r#"a.updated {"a":1} {"a":2}"#,
            r#"output.same {"value":1} {"value":1}"#,
        ];
        assert_eq!(found, expected);
    }

    #[test]
    fn tokens_the_time_and_the_folder_of_downloaded_modules_are_blanked() {
        let source = json!({"mode": "data", "values": {"token": "a-token-of-today"}});
        let text = "a-token-of-today 2030-01-01T00:00:00Z /data/modules/chart /data/other";
        let edits = edits(json!({
            "timestamp": "2030-01-01T00:00:00Z",
            "prior_state": {"values": {"root_module": {"child_modules": [{"resources": [source]}]}}},
            "output_changes": {"text": {"actions": ["create"], "after": text}},
        }));
        let edit = &edits[&Edited::Output("text".to_owned())];
        assert_eq!(edit.after["value"], "\0 \0 \0/chart /data/other");
    }
}
