//! Decides what follows when an entry of `[catalog] clusters` names nothing in the code.
//!
//! Such an entry is needed while the state still has the cluster, since nothing else says that it
//! must be guarded and drained. If the state lacks it too, the entry is either left over or
//! mistyped, and a mistyped one leaves the real cluster unguarded.

use crate::engine::facts::Facts;
use crate::engine::facts::step::Step;
use crate::model::problem::{Problem, Result};
use crate::model::some_of;
use crate::model::state::State;
use crate::project::{Project, split};

/// Refuses a program that may delete the cluster that a mistyped entry was meant for. Otherwise it
/// gives a warning for each entry that matches nothing. The state must be that of the run's start.
pub fn check(facts: Facts<'_>, steps: &[&Step]) -> Result<Vec<String>> {
    let Facts { project, state, .. } = facts;
    let mut warnings = Vec::new();
    for (entry, error) in split::unmatched_clusters(&project.workspace, &project.config.catalog) {
        if state
            .managed()
            .any(|instance| entry.touches(&instance.address.block()))
        {
            continue;
        }
        let mut problem = Problem::from(error);
        let at_risk = unguarded_deletes(project, state, steps);
        if at_risk.is_empty() {
            warnings.push(format!(
                "`{entry}` under [catalog] clusters is neither in the code nor in the state; {}",
                problem.hints.join("; ")
            ));
            continue;
        }
        problem.title = format!("`{entry}` matches nothing in the workspace or its state");
        return Err(problem
            .note(format!(
                "if the entry is mistyped, this run could delete its cluster unguarded, among {}",
                some_of(at_risk)
            ))
            .hint("if that cluster is gone from every environment, take the entry out")
            .hint("if another environment still has it, name it in a `removed` block"));
    }
    Ok(warnings)
}

/// For a command that reads no state.
pub fn warnings_without_state(project: &Project) -> Vec<String> {
    let mut warnings = Vec::new();
    for (entry, error) in split::unmatched_clusters(&project.workspace, &project.config.catalog) {
        warnings.push(format!(
            "`{entry}` under [catalog] clusters matches nothing in the code, which is right only \
             while a state still has it; {}",
            Problem::from(error).hints.join("; ")
        ));
    }
    warnings
}

/// The resources outside any cluster that the program deletes or has yet to plan. Any of them could
/// be the cluster.
fn unguarded_deletes(project: &Project, state: &State, steps: &[&Step]) -> Vec<String> {
    let mut instances = Vec::new();
    for change in steps
        .iter()
        .flat_map(|step| &step.changes)
        .filter(|change| change.action.deletes())
    {
        let before_move = change.moved_from.as_ref().and_then(|old| state.find(old));
        if let Some(instance) = state.find(&change.address).or(before_move) {
            instances.push(instance);
        }
    }
    for step in steps {
        instances.extend(state.in_blocks(&step.deferred));
    }
    instances.retain(|instance| !project.is_in_cluster(instance));
    let addresses = instances
        .iter()
        .map(|instance| instance.address.to_string());
    addresses.collect()
}
