//! Decides what follows when an entry of `[catalog] clusters` names nothing in the code.
//!
//! Such an entry is needed while the state still has the cluster, since nothing else says that it
//! must be guarded and drained. If the state lacks it too, the entry is either left over or
//! mistyped, and a mistyped one leaves the real cluster unguarded.

use crate::engine::facts::Facts;
use crate::engine::facts::step::Step;
use crate::model::problem::{Problem, Result};
use crate::model::some_of;
use crate::model::state::Instance;
use crate::project::{Project, split};

/// Refuses a program that may delete the cluster that a mistyped entry was meant for. Otherwise it
/// gives a warning for each entry that matches nothing. The state must be that of the run's start.
pub fn check(facts: Facts<'_>, steps: &[&Step]) -> Result<Vec<String>> {
    let Facts { project, state, .. } = facts;
    let mut warnings = Vec::new();
    for (entry, error) in split::unmatched_clusters(&project.workspace, &project.config.catalog) {
        let is_named = |instance: &Instance| entry.touches(&instance.address.block());
        let mut at_risk = unguarded_deletes(facts, steps);
        if state.managed().any(is_named) {
            let is_deleted = at_risk.iter().any(|instance| is_named(instance));
            at_risk.retain(|instance| !is_named(instance));
            if is_deleted && !at_risk.is_empty() {
                warnings.push(format!(
                    "if this run fails after it has deleted `{entry}`, take that entry out of \
                     [catalog] clusters before you run it again"
                ));
            }
            continue;
        }
        let mut problem = Problem::from(error);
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
                "if the entry is mistyped, the cluster that it means is not protected, and may \
                 be among what this run deletes: {}",
                some_of(at_risk.iter().map(|instance| &instance.address))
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
fn unguarded_deletes<'a>(facts: Facts<'a>, steps: &[&Step]) -> Vec<&'a Instance> {
    let Facts {
        project,
        state,
        request,
        ..
    } = facts;
    // A whole `down` deletes a cluster unasked anyway, and only a cluster provider could drain it.
    let has_provider = project.cluster_providers().next().is_some()
        || !project.providers_of(state.managed()).is_empty();
    if request.destroys && request.covers_everything() && !has_provider {
        return Vec::new();
    }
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
    instances
}
