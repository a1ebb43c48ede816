//! Reads the arguments of the Helm releases that a plan changes, from the output of `show -json`.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io;
use std::path::Path;

use serde_json::Value;

use super::json::{self, Change, Entry};
use super::marks::has_mark;
use super::planned::marked;
use crate::kubernetes;
use crate::model::address::InstanceAddress;
use crate::model::differences;
use crate::model::planned::UNKNOWN;
use crate::ports::charts::PlannedRelease;

pub fn read(file: &Path) -> io::Result<BTreeMap<InstanceAddress, PlannedRelease>> {
    let mut releases = BTreeMap::new();
    for (address, change) in changes(file)? {
        let before = change.before.parse()?;
        let after = after(&change)?;
        let release = PlannedRelease {
            has_secrets: has_secrets(&before, &change.before_sensitive)
                || has_secrets(&after, &change.after_sensitive),
            leaves: leaves(&after),
            before,
            after,
        };
        releases.insert(address, release);
    }
    Ok(releases)
}

/// The changes that install or upgrade a release.
pub fn changes(file: &Path) -> io::Result<BTreeMap<InstanceAddress, Change>> {
    let mut changes = BTreeMap::new();
    json::read(File::open(file)?, |entry| {
        if let Entry::ResourceChange(resource) = entry
            && (resource.change.has_action("update") || resource.change.has_action("create"))
            && let Ok(address) = resource.address.parse::<InstanceAddress>()
            && address.is_release()
        {
            changes.insert(address, resource.change);
        }
        Ok(())
    })?;
    Ok(changes)
}

pub fn after(change: &Change) -> io::Result<Value> {
    let unknown = change.after_unknown.parse()?;
    Ok(marked(&change.after.parse()?, &unknown, UNKNOWN))
}

fn leaves(arguments: &Value) -> BTreeSet<String> {
    let items = |name: &str| arguments[name].as_array().into_iter().flatten();
    let mut leaves = BTreeSet::new();
    for text in items("values").filter_map(Value::as_str) {
        let document = kubernetes::yaml(text).unwrap_or_default();
        leaves.extend(differences::leaves(&document));
    }
    for setting in items("set").chain(items("set_list")) {
        leaves.extend(differences::leaves(&setting["value"]));
    }
    leaves
}

fn has_secrets(arguments: &Value, marks: &Value) -> bool {
    let is_set = |name: &str| match &arguments[name] {
        Value::Array(items) => !items.is_empty(),
        other => !other.is_null(),
    };
    let is_marked = |name: &str| is_set(name) && has_mark(&marks[name]);
    // A plan does not show write-only values, but they are sent only along with a revision.
    is_set("set_sensitive")
        || is_set("set_wo_revision")
        || ["values", "set", "set_list", "postrender"]
            .into_iter()
            .any(is_marked)
}
