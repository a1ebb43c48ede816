//! The question that a run asks at a terminal: its text, and what a yes does not cover.

use std::collections::BTreeSet;

use super::Program;
use crate::engine::facts::Facts;
use crate::engine::facts::request::Request;
use crate::model::address::{Blocks, ProviderAddress};
use crate::model::change::Counts;

pub fn text(request: &Request, program: &Program) -> String {
    let mut lines = Vec::new();
    if let Some(name) = &request.environment {
        lines.push(format!("Environment: {name}"));
    }
    if !request.state.is_empty() {
        lines.push(format!("State: {}", request.state));
    }
    let counts = Counts::of(program.changes().map(|change| change.action));
    let mut totals = format!(
        "In all: {} to create, {} to update, {} to delete",
        counts.create, counts.update, counts.delete
    );
    let others = program.actions.iter().map(|(_, action)| action);
    let others = others.filter(|action| !matches!(action, super::Action::Step(_)));
    let count = others.flat_map(|action| action.items()).count();
    if count > 0 {
        totals += &format!(", {count} outside Terraform's plans");
    }
    if program.steps().any(|step| !step.deferred.is_empty()) {
        totals += ", more deferred";
    }
    let verb = if request.destroys { "Destroy" } else { "Apply" };
    lines.extend([totals, format!("{verb} all this?")]);
    lines.join("\n")
}

/// The deferred blocks in clusters that this program does not create. Such a cluster already runs
/// workloads, so the user is asked again once those blocks can be planned.
pub fn deferred_in_old_clusters(facts: Facts<'_>, program: &Program) -> Blocks {
    let Facts { project, state, .. } = facts;
    let mut deferred = Blocks::from_iter(program.steps().flat_map(|step| &step.deferred).cloned());
    let made = program.changes().filter(|change| change.action.creates());
    let made = BTreeSet::from_iter(made.map(|change| &change.address));
    let mut coming = deferred.clone();
    coming.extend(made.iter().map(|address| address.block()));
    let is_new = |provider: &ProviderAddress| {
        let owners = project.owners(provider);
        !owners.is_disjoint(&coming)
            && state
                .in_blocks(&owners)
                .all(|old| made.contains(&old.address))
    };
    let old = BTreeSet::from_iter(
        project
            .cluster_providers()
            .filter(|provider| !is_new(provider))
            .map(ProviderAddress::block),
    );
    deferred.retain(|block| {
        project
            .cluster_provider(block)
            .is_some_and(|provider| old.contains(provider))
    });
    deferred
}
