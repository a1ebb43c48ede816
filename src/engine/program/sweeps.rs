//! Puts the sweeps into the program of `down`.

use super::{Action, Program};
use crate::engine::facts::Facts;
use crate::engine::facts::step::{Step, StepKind};
use crate::engine::sweep::rules::sweeps;
use crate::model::address::Blocks;
use crate::project::order::{stored_dependents, transitive_closure};

/// Puts each sweep straight after its clusters: leftovers hold security groups as well as networks.
pub fn add(facts: Facts<'_>, program: &mut Program) {
    for sweep in sweeps(facts, program.steps()) {
        let mut clusters = Blocks::from_iter(sweep.clusters.iter().map(|it| it.address.block()));
        if clusters.is_empty() {
            clusters.extend(program.changes().map(|it| it.address.block()));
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
        actions.insert(usize::from(last.is_some()), Action::Sweep(sweep));
        let actions = actions.into_iter().map(|action| (stage, action));
        program.actions.splice(index..=index, actions);
    }
}

/// The clusters with what depends on them, and then the rest, if there is any.
fn cut(facts: Facts<'_>, step: &Step, clusters: Blocks) -> Vec<Action> {
    let stored = stored_dependents(facts.state.managed());
    let rest = &step.blocks - &transitive_closure(clusters, &[&stored, &facts.project.children]);
    if rest.is_empty() {
        return vec![Action::Step(step.clone())];
    }
    let mut first = step.clone();
    let mut second = step.clone();
    (second.changes, first.changes) = step
        .changes
        .iter()
        .cloned()
        .partition(|it| rest.contains(&it.address.block()));
    (first.blocks, first.allowed) = (&step.blocks - &rest, &step.allowed - &rest);
    (first.is_untargeted, second.blocks) = (false, rest);
    vec![Action::Step(first), Action::Step(second)]
}
