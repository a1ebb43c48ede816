//! Detects, by its resources, that a state belongs to another root module.
//!
//! GitLab's states are named within a project, and neither the default name nor a project-wide
//! variable says anything of the folder. So two root modules may get the same state, and each would
//! destroy the other's resources.

use crate::engine::facts::Facts;
use crate::engine::facts::moves::Moves;
use crate::engine::facts::request::RivalModule;
use crate::model::address::{ResourceAddress, Target};
use crate::model::problem::{Problem, Result};
use crate::model::some_of;
use crate::project::Project;

/// Refuses a state that holds what a rival declares and this code does not.
///
/// A state with a default name or a rival is also refused if none of its resources is in this code.
/// That finds a root module that is not in this checkout, such as one on another branch.
///
/// A resource is in this code if the code declares, moves or removes it. Data sources do not count,
/// since unrelated root modules read the same ones.
pub fn check(facts: Facts<'_>, moves: &Moves) -> Result<()> {
    let request = facts.request;
    if request.default_state_name.is_none() && request.rival_modules.is_empty() {
        return Ok(());
    }
    let project = facts.project;
    let stored = facts.state.managed();
    let mut unknown = Vec::from_iter(stored.map(|instance| instance.address.block()));
    unknown.sort();
    unknown.dedup();
    let stored_count = unknown.len();
    unknown.retain(|block| !is_in_code(project, block));

    for rival in &request.rival_modules {
        let mut theirs = unknown.clone();
        theirs.retain(|block| may_declare(rival, block, project));
        if !theirs.is_empty() {
            return Err(held_for_rival(facts, rival, &theirs));
        }
    }
    if unknown.is_empty() || unknown.len() < stored_count || !moves.is_empty() {
        return Ok(());
    }
    match request.rival_modules.first() {
        Some(rival) => Err(held_for_rival(facts, rival, &unknown)),
        None => Err(foreign_default_state(facts, &unknown)),
    }
}

fn is_in_code(project: &Project, block: &ResourceAddress) -> bool {
    let mut removed = project.workspace.removed.iter();
    project.is_configured(block) || removed.any(|removed| removed.from.touches(block))
}

fn may_declare(rival: &RivalModule, block: &ResourceAddress, project: &Project) -> bool {
    let Some(declared) = &rival.declared else {
        return true;
    };
    // If both call a module of this name, the resource may have left it with an upgrade.
    let is_called_here = |target: &Target| match target {
        Target::Module(module) => project.workspace.modules.contains_key(&module.path()),
        Target::Resource(_) => false,
    };
    declared
        .iter()
        .any(|target| target.touches(block) && !is_called_here(target))
}

fn own_table(facts: Facts<'_>) -> String {
    let environment = facts.request.environment.as_deref();
    facts.project.config.table_of(environment)
}

fn held_for_rival(facts: Facts<'_>, rival: &RivalModule, blocks: &[ResourceAddress]) -> Problem {
    let folder = &rival.folder;
    let table = own_table(facts);
    let mut problem = Problem::usage(format!(
        "this state may belong to the root module in `{folder}`"
    ))
    .note(format!(
        "it holds what this code does not declare: {}",
        some_of(blocks)
    ))
    .note("that root module may get the same state, as from a project-wide variable");
    if rival.declared.is_none() {
        problem = problem.note(format!("the code in `{folder}` cannot be read"));
    }
    problem
        .hint(format!(
            "if the two share a state, set a new `state_name` under [{table}], and give this \
             root module no variable or flag that names a state, since those override \
             stages.toml"
        ))
        .hint(format!(
            "if the state is this root module's alone, and they are to be destroyed, write \
             own_state = true under [{table}]"
        ))
}

fn foreign_default_state(facts: Facts<'_>, blocks: &[ResourceAddress]) -> Problem {
    let name = facts.request.default_state_name.as_deref();
    let name = name.unwrap_or_default();
    let table = own_table(facts);
    Problem::usage(format!(
        "the state `{name}` has resources, and none of them is in this code"
    ))
    .note(format!("it holds {}", some_of(blocks)))
    .note("that name is the default, which another workspace of this project gets too")
    .hint(format!(
        "if the state is another workspace's, name a state for this one, as in state_name = \
         \"NAME-{name}\" under [{table}]"
    ))
    .hint(format!(
        "if the state is this workspace's, and those resources are to be destroyed, set \
         state_name = \"{name}\" under [{table}]"
    ))
}
