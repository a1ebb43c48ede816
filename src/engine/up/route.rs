//! Decides what to do with a survey.

use std::collections::BTreeSet;

use super::Survey;
use crate::engine::Project;
use crate::engine::order::Positions;
use crate::model::change::{Action, Change};
use crate::model::state::State;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Route {
    Nothing,
    /// Apply the survey itself. Its changes lie between these two steps.
    AtOnce {
        first: usize,
        last: usize,
    },
    /// Plan and apply step by step.
    Walk,
}

pub fn choose(
    project: &Project,
    state: &State,
    survey: &Survey,
    positions: &Positions,
    cut_short: bool,
) -> Route {
    let changes = &survey.plan.changes;
    if survey.is_complete() && !survey.plan.has_changes {
        return Route::Nothing;
    }
    if !survey.is_complete() || cut_short {
        return Route::Walk;
    }
    let blocks: BTreeSet<_> = changes
        .iter()
        .filter(|change| change.action != Action::Move)
        .map(|change| change.address.block())
        .collect();
    let changes_cluster = blocks.iter().any(|block| project.catalog.is_cluster(block));
    let changes_inputs = project
        .cluster_providers()
        .flat_map(|provider| project.inputs(provider))
        .any(|input| blocks.contains(input));
    let changes_objects = blocks
        .iter()
        .any(|block| project.cluster_provider(block).is_some());
    let steps: BTreeSet<_> = blocks
        .iter()
        .filter(|block| block.is_managed())
        .filter_map(|block| positions.get(block))
        .collect();

    let lies_in_one_step = steps.len() <= 1 && !(changes_inputs && changes_objects);
    // What a failed build has left tainted is replaced, but the build goes on step by step.
    let position = |change: &Change| positions.get(&change.address.block());
    let retried = changes
        .iter()
        .filter(|change| state.is_retried_by(change))
        .filter_map(position)
        .min();
    let resumes_build = retried.is_some()
        && (changes.iter())
            .any(|change| change.action == Action::Create && position(change) > retried);
    // Only Terraform knows the order of deletes, and nothing here needs a gate in between.
    let needs_terraform_s_order =
        changes.iter().any(|change| change.action.deletes()) && !changes_cluster && !changes_inputs;
    if resumes_build || !lies_in_one_step && !needs_terraform_s_order {
        return Route::Walk;
    }
    let end = positions.values().max().copied().unwrap_or_default();
    Route::AtOnce {
        first: steps.first().map_or(end, |step| **step),
        last: steps.last().map_or(end, |step| **step),
    }
}
