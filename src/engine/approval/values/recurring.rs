//! Tells a change that can be in every plan from one that is over once it has been applied.

use std::collections::BTreeSet;

use serde_json::Value;

use super::exemptions::{Exempt, Exemptions, Horizon};
use super::part::{Part, is_empty};
use crate::model::address::InstanceAddress;
use crate::model::edits::{Edit, Edited, Edits};
use crate::project::Project;

/// Whether the cause of this resource's change is a value that no apply can settle: one that is
/// unknown, such as `timestamp()`, or one that may differ between jobs.
pub fn is_in_every_plan(project: &Project, edits: &Edits, address: &InstanceAddress) -> bool {
    let edited = Edited::Resource(address.clone());
    let Some(edit) = edits.get(&edited) else {
        return false;
    };
    let exempt = Exemptions::new(project, Horizon::AnotherJob).of(&edited);
    if !edit.is_new() {
        let whole = Part::of(edit);
        let mut changed = whole.names();
        changed.retain(|name| !whole.at(*name).is_untouched());
        return changed
            .into_iter()
            .any(|name| is_unsettled(edit, &exempt, &[name.into()]));
    }
    if edit
        .replace_paths
        .iter()
        .any(|path| is_unsettled(edit, &exempt, path))
    {
        return true;
    }
    let Some(resource) = project.workspace.resources.get(&address.block()) else {
        return false;
    };
    edits.keys().any(|other| match other {
        Edited::Resource(trigger) => {
            resource.replace_triggered_by.contains(&trigger.block())
                && is_in_every_plan(project, edits, trigger)
        }
        Edited::Output(_) => false,
    })
}

/// Whether the code gives the part at this path a value that is unknown, or may differ.
fn is_unsettled(edit: &Edit, exempt: &Exempt, path: &[Value]) -> bool {
    let mut part = Part::of(edit);
    let mut names = Vec::new();
    for step in path {
        if part.is_unknown() {
            break;
        }
        match (step.as_str(), step.as_u64()) {
            (Some(name), _) => {
                names.push(name);
                part = part.at(name);
            }
            (_, Some(index)) => part = part.at(index as usize),
            // The item of a set is named by its value.
            _ => break,
        }
    }
    let is_written = names.first().is_some_and(|name| !exempt.is_computed(name));
    is_written && (part.has_unknown() || exempt.frees_some_of(&names))
}

/// Whether `now` gives one of the `written` attributes another value than `earlier`, which has been
/// applied, did.
pub fn sets_other_values(earlier: &Edit, now: &Edit, written: &BTreeSet<String>) -> bool {
    let forces_replacement = |name: &str| {
        let mut paths = now.replace_paths.iter();
        paths.any(|path| path.first().is_some_and(|first| first == name))
    };
    written.iter().any(|name| {
        let part = Part::of(now).at(name);
        // A replacement has no old values, so only an attribute that forces it is known to change.
        let is_changed = !now.is_new() || (forces_replacement(name) && !part.has_unknown());
        differs(Part::of(earlier).at(name), part, is_changed)
    })
}

/// Whether the update `now` is sure to give the `written` attributes the values that `earlier` did.
/// An unknown or blanked part cannot be compared, and is the same only if the block's inputs are.
pub fn sets_same_values(
    earlier: &Edit,
    now: &Edit,
    written: &BTreeSet<String>,
    has_steady_inputs: bool,
) -> bool {
    written.iter().all(|name| {
        is_same(
            Part::of(earlier).at(name),
            Part::of(now).at(name),
            has_steady_inputs,
        )
    })
}

fn is_same(earlier: Part<'_>, now: Part<'_>, has_steady_inputs: bool) -> bool {
    if now.is_untouched() {
        return true;
    }
    if now.is_unknown() || earlier.is_unknown() {
        return has_steady_inputs;
    }
    match (earlier.after, now.after) {
        (Value::Object(_), Value::Object(_)) => {
            let mut names = (&earlier.names() | &now.names()).into_iter();
            names.all(|name| is_same(earlier.at(name), now.at(name), has_steady_inputs))
        }
        (Value::Array(one), Value::Array(other)) if one.len() == other.len() => {
            (0..one.len()).all(|index| is_same(earlier.at(index), now.at(index), has_steady_inputs))
        }
        (_, Value::String(text)) if text.contains('\0') && !has_steady_inputs => false,
        (one, other) => one == other || (is_empty(one) && is_empty(other)),
    }
}

fn differs(earlier: Part<'_>, now: Part<'_>, is_changed: bool) -> bool {
    if now.is_unknown() {
        return false;
    }
    if earlier.is_unknown() {
        return is_changed && !now.is_untouched();
    }
    match (earlier.after, now.after) {
        (Value::Object(_), Value::Object(_)) => {
            let names = &earlier.names() | &now.names();
            let mut names = names.into_iter();
            names.any(|name| differs(earlier.at(name), now.at(name), is_changed))
        }
        (Value::Array(one), Value::Array(other)) if one.len() == other.len() => {
            (0..one.len()).any(|index| differs(earlier.at(index), now.at(index), is_changed))
        }
        (one, other) => one != other && !(is_empty(one) && is_empty(other)),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_repeated_update_passes_only_if_it_sets_the_same_values() {
        // Null stands for an unknown value.
        let update = |after: &Value| Edit {
            before: json!({"policy": "as the cloud writes it"}),
            after: json!({"policy": after}),
            after_unknown: json!({"policy": after.is_null(), "revision": true}),
            ..Edit::default()
        };
        let written = ["policy".to_owned()].into();
        for (first, second, has_steady_inputs, is_same) in [
            (json!("a"), json!("a"), false, true),
            (json!("a"), json!("b"), true, false),
            (json!(null), json!("a"), true, true),
            (json!(null), json!(null), false, false),
            (json!("\0"), json!("\0"), false, false),
        ] {
            let found = sets_same_values(
                &update(&first),
                &update(&second),
                &written,
                has_steady_inputs,
            );
            assert_eq!(found, is_same, "{first} {second}");
        }
    }
}
