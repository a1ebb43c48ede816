//! Finds what must not be destroyed, before anything is.

use std::collections::BTreeSet;

use crate::model::problem::{Problem, Result};
use crate::model::quoted;
use crate::model::state::Instance;
use crate::project::Project;
use crate::project::workspace::Removed;

/// Refuses a teardown that includes a protected resource. `refresh` is the command for a
/// refresh-only apply, which a hint quotes.
pub fn check<'s>(
    project: &Project,
    doomed: impl Iterator<Item = &'s Instance>,
    refresh: &str,
) -> Result<()> {
    let workspace = &project.workspace;
    let mut notes = BTreeSet::new();
    let mut hints = BTreeSet::new();
    let mut switched_on = String::new();
    for instance in doomed {
        let address = &instance.address;
        let block = instance.address.block();
        let resource = workspace.resources.get(&block);
        if let Some(resource) = resource.filter(|resource| resource.prevent_destroy) {
            notes.insert(format!(
                "{block} has prevent_destroy, at {}",
                resource.location
            ));
            hints.insert("take prevent_destroy out if the resource is meant to go");
        }
        if let Some(attribute) = project.catalog.deletion_protection(instance) {
            let attribute = attribute.replace("/0/", ".");
            notes.insert(format!("{address} has {attribute} switched on"));
            switched_on += &format!(" -target={}", quoted(address));
            hints.insert(
                "switch the protection off in the configuration, and run `stagectl up` to \
                     apply that",
            );
        }
        // A destroy plan ignores a `removed` block with `destroy = false`, and deletes the
        // resource.
        let spares = |removed: &&Removed| !removed.destroy && removed.from.touches(&block);
        if resource.is_none()
            && let Some(removed) = workspace.removed.iter().find(spares)
        {
            notes.insert(format!(
                "{address} is to be kept, by the `removed` block at {}",
                removed.location
            ));
            hints.insert(
                "run `stagectl up` first, which takes that resource out of the state \
             without destroying it",
            );
        }
    }
    if notes.is_empty() {
        return Ok(());
    }
    let mut problem =
        Problem::failed("protected resources stand in the way, so nothing was destroyed")
            .notes(notes);
    problem.hints.extend(hints.into_iter().map(str::to_owned));
    if !switched_on.is_empty() {
        problem = problem.hint(format!(
            "if it was switched off or deleted outside Terraform, record that: \
                 {refresh}{switched_on}"
        ));
    }
    Err(problem.hint("or leave them out: choose less with --only or --target, or end a whole teardown sooner with --through STAGE"))
}
