//! Tells a change that can be in every plan from one that is over once it has been applied.

use serde_json::Value;

use super::exemptions::{Exempt, Exemptions, Horizon};
use super::part::Part;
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
