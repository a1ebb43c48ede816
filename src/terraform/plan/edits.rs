//! Reads the values that a plan sets, in a form that can be compared with another plan's.
//!
//! Three kinds of text differ between any two plans or checkouts, and so are blanked wherever they
//! occur: the tokens of data sources, the plan's time, and the folder of the downloaded modules,
//! which is part of their `path.module`.

use std::cmp::Reverse;
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use serde_json::{Value, json};

use super::json::{self, Change, Entry, ResourceChange};
use crate::model::edits::{Edit, Edited, Edits, OUTPUT_VALUE};

/// A shorter token is not blanked, since it could be part of another value by chance.
const SHORTEST_TOKEN: usize = 12;

/// `file` holds the output of `show -json`.
pub fn read(file: &Path, data_directory: &Path) -> io::Result<Edits> {
    parse(File::open(file)?, data_directory)
}

fn parse(plan: impl Read, data_directory: &Path) -> io::Result<Edits> {
    let downloaded_modules = data_directory.join("modules").display().to_string();
    let mut volatile = vec![downloaded_modules];
    let mut edits = Edits::new();
    json::read(plan, |entry| {
        match entry {
            Entry::Timestamp(time) => volatile.push(time),
            Entry::PriorResource(resource) if resource.is_data_source() => {
                find_tokens("", &resource.values.parse()?, &mut volatile);
            }
            Entry::ResourceChange(ResourceChange {
                address, change, ..
            }) if sets_values(&change) => {
                let address = address.parse().map_err(io::Error::other)?;
                edits.insert(Edited::Resource(address), edit_of(change, |value| value)?);
            }
            Entry::OutputChange { name, change } => {
                let as_attribute = |value| json!({ OUTPUT_VALUE: value });
                edits.insert(Edited::Output(name), edit_of(change, as_attribute)?);
            }
            _ => {}
        }
        Ok(())
    })?;

    volatile.retain(|text| !text.is_empty());
    // One token can be part of another, so the longest is blanked first.
    volatile.sort_by_key(|text| Reverse(text.len()));
    for edit in edits.values_mut() {
        blank(&mut edit.before, &volatile);
        blank(&mut edit.replaced, &volatile);
        blank(&mut edit.after, &volatile);
    }
    Ok(edits)
}

/// The resources that the plan updates or replaces, with their values as they are.
pub fn read_verbatim(file: &Path) -> io::Result<Edits> {
    let mut edits = Edits::new();
    json::read(File::open(file)?, |entry| {
        if let Entry::ResourceChange(ResourceChange {
            address, change, ..
        }) = entry
            && sets_values(&change)
        {
            let address = address.parse().map_err(io::Error::other)?;
            let before = change.before.parse()?;
            let edit = Edit {
                before,
                ..edit_of(change, |value| value)?
            };
            edits.insert(Edited::Resource(address), edit);
        }
        Ok(())
    })?;
    Ok(edits)
}

fn sets_values(change: &Change) -> bool {
    change.has_action("create") || change.has_action("update")
}

/// `wrap` is applied to the values and to their marks. It gives an output the shape of a resource.
fn edit_of(change: Change, wrap: fn(Value) -> Value) -> io::Result<Edit> {
    let is_new = change.has_action("create");
    let mut edit = Edit {
        after: wrap(change.after.parse()?),
        after_unknown: wrap(change.after_unknown.parse()?),
        after_sensitive: wrap(change.after_sensitive),
        replace_paths: change.replace_paths.unwrap_or_default(),
        ..Edit::default()
    };
    // A new object keeps nothing of the one that it replaces.
    if is_new {
        edit.replaced = wrap(change.before.parse()?);
    } else {
        edit.before = wrap(change.before.parse()?);
        edit.before_sensitive = wrap(change.before_sensitive);
    }
    Ok(edit)
}

/// Collects the attributes that are named like a token. A container registry's token is called
/// `password`.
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

fn blank(value: &mut Value, volatile: &[String]) {
    match value {
        Value::String(text) => {
            for part in volatile {
                if text.contains(part) {
                    *text = text.replace(part, "\0");
                }
            }
        }
        Value::Array(items) => {
            for item in items {
                blank(item, volatile);
            }
        }
        Value::Object(members) => {
            for member in members.values_mut() {
                blank(member, volatile);
            }
        }
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn edits(plan: Value) -> Edits {
        parse(plan.to_string().as_bytes(), Path::new("/data")).unwrap()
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
