//! Puts the sweeps into the program of `down`.

use super::{Action, Program};
use crate::engine::facts::Facts;
use crate::engine::facts::step::{Step, StepKind};
use crate::engine::sweep::rules::sweeps;
use crate::model::address::Blocks;
use crate::model::change::Change;
use crate::project::order::{stored_dependents, transitive_closure};

/// Puts each sweep right after the step that destroys its clusters, because a leftover can block
/// the delete of a security group as well as of a network. Without such a step, the sweep goes
/// before the first step that destroys cloud resources.
pub fn add(facts: Facts<'_>, program: &mut Program) {
    for sweep in sweeps(facts, program.steps()) {
        let mut clusters =
            Blocks::from_iter(sweep.clusters.iter().map(|cluster| cluster.address.block()));
        if clusters.is_empty() {
            clusters.extend(program.changes().map(|change| change.address.block()));
            clusters.retain(|block| facts.project.catalog.is_cluster(block));
        }
        let steps = program.actions.iter().enumerate();
        let mut steps = steps.filter_map(|(index, (_, action))| match action {
            Action::Step(step) => Some((index, step)),
            _ => None,
        });
        let last = steps
            .clone()
            .rfind(|(_, step)| !step.blocks.is_disjoint(&clusters));
        let first = steps.find(|(_, step)| step.kind == StepKind::Destroy);
        let Some((index, step)) = last.or(first) else {
            continue;
        };
        let stage = Some(step.stage);
        let mut actions = vec![Action::Step(step.clone())];
        if last.is_some() && sweep.deletes && step.kind == StepKind::Destroy {
            actions = cut(facts, step, clusters);
        }
        let position = if last.is_some() { 1 } else { 0 };
        actions.insert(position, Action::Sweep(sweep));
        let actions = actions.into_iter().map(|action| (stage, action));
        program.actions.splice(index..=index, actions);
    }
}

/// Splits a step in two: first the clusters and what depends on them, then the rest, if any.
fn cut(facts: Facts<'_>, step: &Step, clusters: Blocks) -> Vec<Action> {
    let stored = stored_dependents(facts.state.managed());
    let rest = &step.blocks - &transitive_closure(clusters, &[&stored, &facts.project.children]);
    if rest.is_empty() {
        return vec![Action::Step(step.clone())];
    }
    let is_in_rest = |change: &Change| rest.contains(&change.address.block());
    let mut first = step.clone();
    first.changes.retain(|change| !is_in_rest(change));
    first.blocks = &step.blocks - &rest;
    first.allowed = &step.allowed - &rest;
    first.is_untargeted = false;

    let mut second = step.clone();
    second.changes.retain(is_in_rest);
    second.blocks = rest;
    vec![Action::Step(first), Action::Step(second)]
}
