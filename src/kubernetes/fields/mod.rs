//! Finds the fields in which a live object differs from its manifest, and the patch that undoes
//! just those. It does no I/O.

mod lists;
mod overlay;
mod owners;
mod shown;

use std::collections::BTreeSet;

use serde_json::{Map, Value, json};

use self::lists::{Order, Pair, PairedList};
use self::overlay::Overlay;
use self::owners::Owners;
use crate::model::drift::Field;
use crate::model::fields::{Difference, FieldPath, Managers};

const LONGEST_VALUE: usize = 120;

/// Some differences, and the JSON patch that undoes them and changes nothing else.
pub struct Correction {
    pub differences: Vec<Difference>,
    pub patch: Vec<Value>,
}

/// Compares the object with its manifest as written. So `cpu: 0.5` still differs from `500m`,
/// which only a dry run of the patch can clear up.
pub fn from_manifest(
    live: &Value,
    manifest: &Value,
    managers: &Managers,
    counts: &dyn Fn(&Difference) -> bool,
) -> Correction {
    let owners = Owners::of(live);
    let wanted = Overlay(managers).apply("", &compared(live), &compared(manifest), &owners);
    between(live, &wanted, counts)
}

/// Compares the object with another version of it.
pub fn between(live: &Value, wanted: &Value, counts: &dyn Fn(&Difference) -> bool) -> Correction {
    let mut comparison = Comparison {
        counts,
        differences: Vec::new(),
    };
    let found = compared(live);
    let wanted = compared(wanted);
    let pair = (Some(&found), Some(&wanted));
    let corrected = comparison.undo(&FieldPath::default(), pair, &Owners::of(live));
    let mut patch = Vec::new();
    add_operations("", Some(&found), corrected.as_ref(), &mut patch);
    Correction {
        differences: comparison.differences,
        patch,
    }
}

/// The status is not compared, nor is any metadata but labels and annotations.
fn compared(object: &Value) -> Value {
    let mut members = object.as_object().cloned().unwrap_or_default();
    members.remove("status");
    if let Some(Value::Object(metadata)) = members.get_mut("metadata") {
        metadata.retain(|name, _| name == "labels" || name == "annotations");
    }
    members.into()
}

struct Comparison<'c> {
    counts: &'c dyn Fn(&Difference) -> bool,
    differences: Vec<Difference>,
}

impl Comparison<'_> {
    /// Notes the differences that count, and returns the live value with just those undone.
    fn undo(&mut self, path: &FieldPath, pair: Pair<'_>, owners: &Owners<'_>) -> Option<Value> {
        let (found, wanted) = pair;
        if found == wanted {
            return found.cloned();
        }
        let earlier = self.differences.len();
        let Some(corrected) = self.undo_parts(path, pair, owners) else {
            return self.undo_whole(path, pair, owners);
        };
        if self.differences.len() == earlier {
            return found.cloned();
        }
        (wanted.is_some() || !is_empty(&corrected)).then_some(corrected)
    }

    /// Returns `None` if the two values have no parts that can be compared one by one.
    fn undo_parts(
        &mut self,
        path: &FieldPath,
        (found, wanted): Pair<'_>,
        owners: &Owners<'_>,
    ) -> Option<Value> {
        if found.is_none_or(is_empty) && wanted.is_none_or(is_empty) {
            return None;
        }
        let nothing = match found.or(wanted)? {
            Value::Array(_) => json!([]),
            _ => json!({}),
        };
        match (found.unwrap_or(&nothing), wanted.unwrap_or(&nothing)) {
            (Value::Object(found), Value::Object(wanted)) => {
                let mut members = Map::new();
                for name in BTreeSet::from_iter(found.keys().chain(wanted.keys())) {
                    let pair = (found.get(name), wanted.get(name));
                    if let Some(member) = self.undo(&path.member(name), pair, &owners.member(name))
                    {
                        members.insert(name.clone(), member);
                    }
                }
                Some(members.into())
            }
            (Value::Array(found), Value::Array(wanted)) => {
                if let Some(list) = PairedList::of(found, wanted, owners) {
                    return Some(self.undo_items(path, &list, owners));
                }
                if found.len() != wanted.len() {
                    return None;
                }
                let mut items = Vec::new();
                for (at, (found, wanted)) in found.iter().zip(wanted).enumerate() {
                    let path = path.item(&at.to_string());
                    items.extend(self.undo(
                        &path,
                        (Some(found), Some(wanted)),
                        &owners.item(found),
                    ));
                }
                Some(items.into())
            }
            _ => None,
        }
    }

    fn undo_items(
        &mut self,
        path: &FieldPath,
        list: &PairedList<'_>,
        owners: &Owners<'_>,
    ) -> Value {
        // The order matters in some lists, such as those of variables and init containers.
        let live_order = Value::from(list.shared_labels(Order::Live));
        let wanted_order = Value::from(list.shared_labels(Order::Wanted));
        let orders = (Some(&live_order), Some(&wanted_order));
        let mut order = Order::Live;
        if live_order != wanted_order && self.note(path, orders, owners) {
            order = Order::Wanted;
        }
        let mut items = Vec::new();
        for pair in list.pairs(order) {
            let (found, wanted) = pair;
            let label = found.or(wanted).map(|item| list.label(item));
            let path = path.item(&label.unwrap_or_default());
            let owners = owners.item(found.unwrap_or(&Value::Null));
            if found.is_some() && wanted.is_some() {
                items.extend(self.undo(&path, pair, &owners));
            } else {
                items.extend(self.undo_whole(&path, pair, &owners));
            }
        }
        items.into()
    }

    fn undo_whole(
        &mut self,
        path: &FieldPath,
        (found, wanted): Pair<'_>,
        owners: &Owners<'_>,
    ) -> Option<Value> {
        if self.note(path, (found, wanted), owners) {
            wanted.cloned()
        } else {
            found.cloned()
        }
    }

    /// Returns whether the difference counts.
    fn note(&mut self, path: &FieldPath, (found, wanted): Pair<'_>, owners: &Owners<'_>) -> bool {
        let difference = Difference {
            path: path.clone(),
            found: found.cloned(),
            wanted: wanted.cloned(),
            managers: owners.direct().into_iter().map(str::to_owned).collect(),
        };
        let counts = (self.counts)(&difference);
        if counts {
            self.differences.push(difference);
        }
        counts
    }
}

fn is_empty(value: &Value) -> bool {
    value.as_object().is_some_and(Map::is_empty) || value.as_array().is_some_and(Vec::is_empty)
}

/// A list is sent whole, with the live items that stay. So the patch is valid only for the version
/// of the object that was compared.
fn add_operations(
    pointer: &str,
    before: Option<&Value>,
    after: Option<&Value>,
    patch: &mut Vec<Value>,
) {
    match (before, after) {
        _ if before == after => {}
        (Some(Value::Object(before)), Some(Value::Object(after))) => {
            for name in BTreeSet::from_iter(before.keys().chain(after.keys())) {
                let step = name.replace('~', "~0").replace('/', "~1");
                add_operations(
                    &format!("{pointer}/{step}"),
                    before.get(name),
                    after.get(name),
                    patch,
                );
            }
        }
        (_, None) => patch.push(json!({"op": "remove", "path": pointer})),
        (_, Some(value)) => patch.push(json!({"op": "add", "path": pointer, "value": value})),
    }
}

/// Describes a difference for the user, with its values only if they cannot be secret.
pub fn describe(difference: &Difference, live: &Value, managers: &Managers) -> Field {
    let added = difference.wanted.is_none();
    let shown = |value: &Option<Value>| match value {
        _ if live["kind"] == "Secret" || !shown::may_be_shown(difference) => None,
        None => Some("unset".to_owned()),
        Some(value) => Some(value.to_string()).filter(|text| text.len() <= LONGEST_VALUE),
    };
    let mut writers = difference.managers.iter();
    Field {
        path: difference.path.to_string(),
        added,
        wanted: shown(&difference.wanted),
        found: shown(&difference.found),
        changed_by: writers.find(|manager| !managers.is_helm(manager)).cloned(),
    }
}

#[cfg(test)]
mod tests;
