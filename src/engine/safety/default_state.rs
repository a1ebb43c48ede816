//! Detects that a state with the default name belongs to another workspace.
//!
//! GitLab's states are named within a project, and the default name says nothing of the folder. So
//! two workspaces of one repository get the same state, and each would destroy the other's
//! resources.

use crate::engine::facts::Facts;
use crate::engine::facts::moves::Moves;
use crate::model::problem::{Problem, Result};
use crate::model::some_of;
use crate::model::state::Instance;

/// The error for a default state name that the root module in `folder` gets too. stagectl cannot
/// tell which of the two owns the state.
pub fn contested(name: &str, environment: Option<&str>, folder: &str) -> Problem {
    Problem::usage(format!(
        "this root module and the one in `{folder}` would share the state `{name}`"
    ))
    .note(format!(
        "`{name}` is the default name, and the one that this root module has used so far"
    ))
    .note("`up` in one would destroy what the other has built")
    .hint(format!(
        "if this root module is deployed, keep its state: set {}",
        naming(name, environment)
    ))
    .hint(format!(
        "only if it has built nothing yet, give it a new, empty state: set {}",
        naming(&format!("NAME-{name}"), environment)
    ))
}

fn naming(name: &str, environment: Option<&str>) -> String {
    match environment {
        Some(environment) => format!("state_name = \"{name}\" under [env.{environment}]"),
        None => format!("TF_STATE_NAME={name}"),
    }
}

/// Refuses a state with the default name if none of its resources is in this code. That finds
/// another workspace that is not in this checkout, such as one on another branch.
///
/// One resource that the code declares, moves or removes is enough to accept the state. Data
/// sources do not count, since unrelated workspaces read the same ones.
pub fn check(facts: Facts<'_>, moves: &Moves) -> Result<()> {
    let Facts { project, state, .. } = facts;
    let Some(name) = &facts.request.default_state_name else {
        return Ok(());
    };
    let is_known = |instance: &Instance| {
        let block = instance.address.block();
        let mut removed = project.workspace.removed.iter();
        project.is_configured(&block)
            || removed.any(|removed_block| removed_block.from.touches(&block))
    };
    if state.managed().next().is_none() || !moves.is_empty() || state.managed().any(is_known) {
        return Ok(());
    }
    let naming = |name: &str| naming(name, facts.request.environment.as_deref());
    Err(Problem::usage(format!(
        "the state `{name}` has resources, and none of them is in this code"
    ))
    .note(format!("it holds {}", some_of(state.blocks())))
    .note("that name is the default, which another workspace of this project gets too")
    .hint(format!(
        "if it is another workspace's, name a state for this one, as in {}",
        naming(&format!("NAME-{name}"))
    ))
    .hint(format!(
        "if it is this workspace's, and they are to be destroyed, set {}",
        naming(name)
    )))
}
