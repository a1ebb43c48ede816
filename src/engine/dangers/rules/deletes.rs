//! Finds what a program deletes or replaces, and which of that is only a script that runs again.

use serde_json::Value;

use crate::engine::approval::values::is_in_every_plan;
use crate::engine::facts::step::Step;
use crate::engine::facts::{Facts, repeats};
use crate::model::change::{Action, Change};
use crate::model::edits::{Edited, Edits};
use crate::project::Project;

/// The deletes and replacements that these steps have yet to make. An object whose block has left
/// the code is deleted even if the survey did not reach it.
pub fn expected(facts: Facts<'_>, steps: &[&Step]) -> Vec<Change> {
    let Facts { project, state, .. } = facts;
    let mut found = Vec::new();
    for step in steps {
        for change in step.changes.iter().filter(|change| change.action.deletes()) {
            if !facts.done.changed.contains_key(&change.address) {
                found.push(change.clone());
            }
        }
        for instance in state.in_blocks(&step.deferred) {
            let block = instance.address.block();
            let mut removed = project.workspace.removed.iter();
            let is_forgotten = removed.any(|entry| !entry.destroy && entry.from.touches(&block));
            let delete = Change::new(instance.address.clone(), Action::Delete);
            if !project.is_configured(&block) && !is_forgotten && !found.contains(&delete) {
                found.push(delete);
            }
        }
    }
    found
}

pub fn describe(change: &Change) -> String {
    match change.action {
        Action::Replace => format!("replace {}", change.address),
        _ => format!("delete {}", change.address),
    }
}

pub fn is_replaced_script(project: &Project, change: &Change) -> bool {
    change.action == Action::Replace && project.catalog.is_script(&change.address.resource)
}

/// Whether this is the replacement of a script that every plan replaces.
pub fn is_always_replaced(project: &Project, edits: &Edits, change: &Change) -> bool {
    let Some(edit) = edits.get(&Edited::Resource(change.address.clone())) else {
        return false;
    };
    if !is_replaced_script(project, change) || !is_in_every_plan(project, edits, &change.address) {
        return false;
    }
    let mut triggers = edit.replace_paths.iter().filter_map(|path| path.first());
    let has_known_triggers = !edit.replace_paths.is_empty()
        && !triggers.any(|name| has_mark(&edit.after_unknown[name.as_str().unwrap_or_default()]));
    // A trigger is also unknown when it reads a resource that changes just this once.
    let mut scripts = project.workspace.with_ancestors([&change.address.block()]);
    scripts.retain(|block| project.catalog.is_script(&block.resource));
    has_known_triggers || !repeats::likely_among(project, scripts).is_empty()
}

fn has_mark(marks: &Value) -> bool {
    match marks {
        Value::Array(items) => items.iter().any(has_mark),
        Value::Object(members) => members.values().any(has_mark),
        other => other == true,
    }
}
