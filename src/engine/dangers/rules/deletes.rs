//! Finds what a program deletes or replaces, and which of that is only a script that runs again.

use crate::engine::facts::Facts;
use crate::engine::facts::step::Step;
use crate::model::change::{Action, Change};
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
