//! Tells drift from code that is not applied yet, and describes the repair of a release.
//!
//! A refresh finds many differences that mean nothing, such as counters and the rules that other
//! resources attach. So an attribute has drifted only if the plan would also change it.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use crate::engine::approval::Item;
use crate::engine::facts::request::Request;
use crate::engine::facts::survey::Survey;
use crate::model::address::InstanceAddress;
use crate::model::change::Action;
use crate::model::drift::{Drift, Drifted, Field};
use crate::model::some_of;
use crate::model::state::{Instance, State};
use crate::project::{Project, is_local_file};

/// Where `kubectl_manifest` keeps a digest of its object. Its plans change another attribute.
const DIGEST: &str = "live_manifest_incluster";

/// The attributes of each resource that have drifted.
pub type Edits = BTreeMap<InstanceAddress, Vec<String>>;

#[derive(Clone, Debug, PartialEq)]
pub struct Repair {
    pub release: InstanceAddress,
    pub revision: u32,
    /// Each with its manifest, in the order in which Helm installs them.
    pub objects: Vec<(Drifted, Value)>,
    /// The release has sensitive values, which the server's words may quote.
    pub is_secret: bool,
}

impl Repair {
    pub fn items(&self) -> Vec<Item> {
        let all = self.objects.iter();
        Vec::from_iter(all.map(|(it, _)| Item::new(&it.subject(), it.remedy())))
    }

    /// A title, and a line for each object.
    pub fn list(&self) -> (String, Vec<String>) {
        let line = |(it, _): &(Drifted, Value)| {
            let object = it.object.as_deref().unwrap_or_default();
            match it.deleted {
                true => format!("create {object}"),
                false => format!("update {object}: {}", some_of(&it.fields)),
            }
        };
        let title = format!("to repair in {}", self.release);
        (title, self.objects.iter().map(line).collect())
    }
}

/// Sorts the survey's changes, but for those that cannot be believed.
pub fn sort(
    state: &State,
    survey: &Survey,
    edits: &Edits,
    is_doubted: impl Fn(&InstanceAddress) -> bool,
    drift: &mut Drift,
) {
    let changes = survey.plan.changes.iter();
    for change in changes.filter(|it| it.address.is_managed() && !is_doubted(&it.address)) {
        let address = &change.address;
        let stored = change.moved_from.iter().chain([address]);
        let is_stored = stored.filter_map(|it| state.find(it)).next().is_some();
        // A new checkout lacks the first, and the second goes when its time is up.
        let may_go = is_local_file(&address.block()) || address.resource.r#type == "time_rotating";
        if change.action == Action::Create && is_stored && !may_go {
            drift.drifted.push(Drifted::new(address, Vec::new()));
        } else if let Some(paths) = edits.get(address) {
            let fields = paths.iter().map(Field::named).collect();
            drift.drifted.push(Drifted::new(address, fields));
        } else if survey.plan.errors.is_empty() {
            drift.pending.push(change.clone());
        }
    }
}

/// From the output of `show -json`.
pub fn edits(plan: &Value) -> Edits {
    let changes = |list: &str| {
        let all = plan[list].as_array().into_iter().flatten();
        let all = all.filter(|it| it["deposed"].is_null() && it["change"]["after"].is_object());
        let address = |it: &Value| it["address"].as_str()?.parse::<InstanceAddress>().ok();
        BTreeMap::from_iter(all.filter_map(|it| Some((address(it)?, &it["change"]))))
    };
    let paths = |change: &Value| {
        let mut all = Vec::new();
        let sides = ["before", "after", "after_unknown"];
        differences(&[], sides.map(|side| &change[side]), &mut all);
        all
    };
    let planned = changes("resource_changes");
    let mut edits = Edits::new();
    for (address, refreshed) in changes("resource_drift") {
        let undone = planned
            .get(&address)
            .map(|it| paths(it))
            .unwrap_or_default();
        let mut found = paths(refreshed);
        found.retain(|path| {
            let meets = |other: &Vec<String>| path.starts_with(other) || other.starts_with(path);
            *path == [DIGEST] || undone.iter().any(meets)
        });
        if !found.is_empty() {
            edits.insert(address, found.iter().map(|path| path.join(".")).collect());
        }
    }
    edits
}

fn differences(path: &[String], sides: [&Value; 3], all: &mut Vec<Vec<String>>) {
    let [before, after, unknown] = sides;
    // Providers turn one kind of nothing into another when they first refresh.
    let is_empty = |value: &Value| match value {
        Value::Array(items) => items.is_empty(),
        Value::Object(members) => members.is_empty(),
        _ => value.is_null() || value == "" || value == false || value == 0,
    };
    let below = |step: String| [path, &[step]].concat();
    let is_map = |value: &Value| value.is_object() || value.is_null();
    match (before, after) {
        _ if unknown == true || before == after => {}
        (Value::Null, other) | (other, Value::Null) if is_empty(other) => {}
        _ if is_map(before) && is_map(after) => {
            let maps = [before, after].into_iter().filter_map(Value::as_object);
            for name in BTreeSet::from_iter(maps.flat_map(|it| it.keys())) {
                differences(&below(name.clone()), sides.map(|it| &it[name]), all);
            }
        }
        // A longer list may be a set, whose items have no lasting places.
        (Value::Array(one), Value::Array(other)) if one.len() == 1 && other.len() == 1 => {
            differences(&below("0".to_owned()), sides.map(|it| &it[0]), all);
        }
        _ => all.push(path.to_vec()),
    }
}

/// The releases that the request covers, each with whether the survey is sure to leave it alone.
pub fn covered_releases<'s>(
    project: &Project,
    request: &Request,
    state: &'s State,
    survey: &Survey,
) -> Vec<(&'s Instance, bool)> {
    let positions = project.positions(state);
    let changed = survey.plan.named();
    let mut releases = Vec::new();
    for release in state
        .managed()
        .filter(|instance| crate::engine::facts::plans::is_release(&instance.address))
    {
        let address = &release.address;
        let block = address.block();
        if request.covers_block(project.stage_of(&positions, &block), &block)
            && request.selection.has_instance(address)
        {
            let may_change = changed.contains(address)
                || survey.unplanned.contains(&block)
                || survey.plan.vanished.contains(address);
            releases.push((release, !may_change));
        }
    }
    releases
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn an_attribute_has_drifted_if_the_refresh_and_the_plan_both_change_it() {
        let tags = |a, b| json!({"tags": {"a": a, "b": b}});
        let list = |items: &[u8]| json!({"rules": items});
        let none = json!({"tags": null});
        for (stored, found, planned, expected) in [
            (tags(1, 1), tags(2, 1), tags(1, 1), vec!["tags.a"]),
            (tags(1, 1), tags(2, 1), tags(1, 3), vec!["tags.a"]),
            (tags(1, 1), tags(2, 1), tags(2, 3), vec![]),
            (tags(1, 1), tags(2, 1), Value::Null, vec![]),
            (none.clone(), json!({"tags": {}}), tags(1, 1), vec![]),
            (none.clone(), tags(1, 1), none, vec!["tags.a", "tags.b"]),
            (list(&[1]), list(&[2, 1]), list(&[1]), vec!["rules"]),
            (json!({"id": 1}), json!({"id": 2}), json!({}), vec![]),
        ] {
            let entry = |before: &Value, after: &Value, unknown: Value| {
                let change = json!({"before": before, "after": after, "after_unknown": unknown});
                json!([{"address": "a.b", "change": change}])
            };
            let plan = json!({"resource_drift": entry(&stored, &found, json!({})),
                "resource_changes": entry(&found, &planned, json!({"id": true}))});
            let paths = Vec::from_iter(edits(&plan).into_values().flatten());
            assert_eq!(paths, expected, "{stored} {found} {planned}");
        }
    }
}
