//! Chooses the results of `timestamp()` and `uuid()` that a run pins, because more than one of its
//! plans would give them to a reader.

use std::collections::BTreeSet;

use super::one_step::Groups;
use crate::engine::facts::step::Step;
use crate::engine::facts::{Facts, made_up};
use crate::model::address::{Blocks, ResourceAddress};
use crate::model::problem::{Problem, Result};
use crate::model::some_of;
use crate::project::Project;
use crate::project::config::Hook;
use crate::project::workspace::{FreshValue, ImpureFunction};

/// Every step gets all the pins, so a folder that cannot be written stops the run before any change.
pub fn assign(facts: Facts<'_>, groups: &Groups<'_>, steps: &mut [Step]) -> Result<()> {
    let project = facts.project;
    let changing = groups.changing();
    check_outputs(facts, &changing, steps)?;
    let may_add_steps = has_hooks(project) || groups.may_meet_unknown_count();
    let mut sites = BTreeSet::new();
    for value in project.workspace.fresh_values() {
        let (readers, left_out): (Blocks, Blocks) = (&value.readers & &changing)
            .into_iter()
            .partition(|block| groups.is_in_run(block));
        if !value.can_be_pinned || readers.is_empty() {
            continue;
        }
        let has_several_readers = value.readers.len() > 1 || value.is_in_output;
        let homes = BTreeSet::from_iter(readers.iter().map(|block| step_of(steps, block)));
        // The last step stores the outputs, or a refresh after it does.
        let spans_steps = homes.len() > 1 || (value.is_in_output && steps.len() > 1);
        let mut is_needed = spans_steps || (has_several_readers && may_add_steps);
        if value.function == ImpureFunction::Uuid {
            check_left_out(project, value, &readers, &left_out)?;
            // A retry must not give the remaining instances another name or password either.
            is_needed |=
                value.readers.len() > 1 || readers.iter().any(|block| is_keyed(project, block));
        }
        if is_needed {
            sites.extend(value.sites.iter().cloned());
        }
    }
    for step in steps {
        step.pinned.clone_from(&sites);
    }
    Ok(())
}

fn step_of(steps: &[Step], block: &ResourceAddress) -> Option<usize> {
    steps.iter().position(|step| step.allowed.contains(block))
}

/// A hook can give work to a step of another stage that had none.
fn has_hooks(project: &Project) -> bool {
    let count = project.split.stages.len();
    count > 1
        && (0..count).any(|stage| {
            let mut hooks = [Hook::BeforeUp, Hook::AfterUp].into_iter();
            hooks.any(|hook| !project.commands(stage, hook).is_empty())
        })
}

fn is_keyed(project: &Project, block: &ResourceAddress) -> bool {
    let mut calls = project.workspace.modules.iter();
    project.workspace.is_repeated(block)
        || calls.any(|(path, call)| call.keyed && path.contains(&block.module))
}

/// A pin ends with its run. The next run gives all readers a new UUID, except those that ignore it.
fn check_left_out(
    project: &Project,
    value: &FreshValue,
    readers: &Blocks,
    left_out: &Blocks,
) -> Result<()> {
    let resources = &project.workspace.resources;
    let mut keeping = readers.clone();
    keeping.retain(|block| !resources[block].ignored_arguments.is_empty());
    if left_out.is_empty() || keeping.is_empty() {
        return Ok(());
    }
    Err(Problem::refused(format!(
        "this run leaves out {}, which must share a value with {}",
        some_of(left_out),
        some_of(keeping)
    ))
    .note(format!(
        "they read {}, which has another value in each run",
        value.name
    ))
    .hint(format!(
        "run `up` for all of them at once, or {}",
        made_up::KEEP_IT
    )))
}

/// The last step stores the outputs, so it alone can give them the value that a resource has.
fn check_outputs(facts: Facts<'_>, changing: &Blocks, steps: &[Step]) -> Result<()> {
    if !facts.request.covers_everything() {
        return Ok(());
    }
    for (source, readers) in made_up::readers(facts) {
        let mut early = &readers & changing;
        early.retain(|block| step_of(steps, block).is_some_and(|step| step + 1 < steps.len()));
        if source.is_in_output && !early.is_empty() {
            let problem = Problem::refused(format!(
                "an output cannot share a step with {}",
                some_of(early)
            ))
            .note(format!(
                "they read {source}, which has another value in each apply"
            ))
            .hint(format!(
                "let the output read the resource's attribute, or {}",
                made_up::KEEP_IT
            ));
            return Err(source.offer_exception(problem));
        }
    }
    Ok(())
}
