//! Finds the fields in which a live object differs from the result of a dry run. It does no I/O.

use std::collections::BTreeSet;

use serde_json::{Map, Value, json};

use super::json::Fields;
use crate::model::drift::Field;

const LONGEST_VALUE: usize = 120;

#[derive(Clone)]
enum Step<'a> {
    Member(&'a str),
    Item(usize, &'a Value),
}

pub struct Difference<'a> {
    steps: Vec<Step<'a>>,
    found: &'a Value,
    wanted: &'a Value,
}

/// The status is ignored, and so is all metadata except the labels and annotations in `manifest`.
pub fn differences<'a>(
    manifest: &Value,
    live: &'a Value,
    dry_run: &'a Value,
) -> Vec<Difference<'a>> {
    let mut all = Vec::new();
    compare(&mut Vec::new(), live, dry_run, &mut all);
    all.retain(|difference| match difference.steps[..] {
        [Step::Member("status"), ..] => false,
        [
            Step::Member("metadata"),
            Step::Member("labels" | "annotations"),
            ..,
        ] => manifest.pointer(&difference.pointer()).is_some(),
        [Step::Member("metadata"), ..] => false,
        _ => true,
    });
    all
}

fn compare<'a>(
    steps: &mut Vec<Step<'a>>,
    found: &'a Value,
    wanted: &'a Value,
    all: &mut Vec<Difference<'a>>,
) {
    let have_same_names = |one: &[Value], other: &[Value]| {
        one.len() == other.len() && one.iter().zip(other).all(|(a, b)| a["name"] == b["name"])
    };
    let parts = match (found, wanted) {
        _ if found == wanted => return,
        (Value::Object(one), Value::Object(other)) => {
            let names = BTreeSet::from_iter(one.keys().chain(other.keys())).into_iter();
            Vec::from_iter(names.map(|name| (Step::Member(name), &found[name], &wanted[name])))
        }
        (Value::Array(one), Value::Array(other)) if have_same_names(one, other) => {
            let pairs = one.iter().zip(other).enumerate();
            Vec::from_iter(pairs.map(|(at, (one, other))| (Step::Item(at, one), one, other)))
        }
        _ => {
            let steps = steps.clone();
            all.push(Difference {
                steps,
                found,
                wanted,
            });
            return;
        }
    };
    for (step, found, wanted) in parts {
        steps.push(step);
        compare(steps, found, wanted, all);
        steps.pop();
    }
}

impl Difference<'_> {
    pub fn pointer(&self) -> String {
        String::from_iter(self.steps.iter().map(|step| match step {
            Step::Member(name) => format!("/{}", name.replace('~', "~0").replace('/', "~1")),
            Step::Item(at, _) => format!("/{at}"),
        }))
    }

    /// Returns the JSON patch operation that undoes this difference.
    pub fn operation(&self) -> Value {
        let operation = match (self.found, self.wanted) {
            (_, Value::Null) => "remove",
            (Value::Null, _) => "add",
            _ => "replace",
        };
        json!({"op": operation, "path": self.pointer(), "value": self.wanted})
    }

    pub fn field(&self, live: &Value) -> Field {
        let path = String::from_iter(self.steps.iter().map(|step| match step {
            Step::Member(name) => format!(".{name}"),
            Step::Item(at, item) => match item["name"].as_str() {
                Some(name) => format!("[{name}]"),
                None => format!("[{at}]"),
            },
        }));
        let shown = |value: &Value| match value {
            _ if live["kind"] == "Secret" => None,
            Value::Null => Some("unset".to_owned()),
            _ => Some(value.to_string()).filter(|text| text.len() <= LONGEST_VALUE),
        };
        // A field manager that has lost all members of a map still has `{}` for the map. So the
        // manager with the deepest match is the one that changed the field.
        let managers = live.items("/metadata/managedFields").iter();
        let owners = managers.filter_map(|entry| Some((self.depth_in(&entry["fieldsV1"])?, entry)));
        let owner = owners.max_by_key(|(depth, _)| *depth);
        let manager = if self.found.is_null() {
            None
        } else {
            owner.map(|(_, entry)| entry)
        };
        Field {
            path: path.trim_start_matches('.').to_owned(),
            wanted: shown(self.wanted),
            found: shown(self.found),
            changed_by: manager.map(|entry| entry.text("/manager").to_owned()),
        }
    }

    /// Returns the depth at which a `fieldsV1` set owns this field or a parent of it, if it does.
    /// Such a set has `f:NAME` for a member, `k:KEYS` for a list item, and `{}` for what it owns
    /// whole.
    fn depth_in(&self, mut set: &Value) -> Option<usize> {
        for (depth, step) in self.steps.iter().enumerate() {
            let names_step = |key: &str| match step {
                Step::Member(name) => key.strip_prefix("f:") == Some(name),
                Step::Item(_, item) => key
                    .strip_prefix("k:")
                    .and_then(|keys| serde_json::from_str::<Map<_, _>>(keys).ok())
                    .is_some_and(|keys| keys.iter().all(|(name, value)| item[name] == *value)),
            };
            let mut members = set.as_object().into_iter().flatten();
            (_, set) = members.find(|(key, _)| names_step(key))?;
            if set.as_object().is_some_and(Map::is_empty) {
                return Some(depth);
            }
        }
        None
    }
}
