//! The one question at a terminal: its words, and what its answer does not cover.

use std::collections::BTreeSet;

use super::Program;
use crate::engine::facts::Facts;
use crate::engine::facts::request::Request;
use crate::model::address::{Blocks, ProviderAddress};
use crate::model::change::Counts;

pub fn text(request: &Request, program: &Program) -> String {
    let mut lines = Vec::new();
    lines.extend(
        request
            .environment
            .iter()
            .map(|name| format!("Environment: {name}")),
    );
    lines.extend((!request.state.is_empty()).then(|| format!("State: {}", request.state)));
    let counts = Counts::of(program.changes().map(|change| change.action));
    let mut totals = format!(
        "In all: {} to create, {} to update, {} to delete",
        counts.create, counts.update, counts.delete
    );
    let others = program.actions.iter().map(|(_, action)| action);
    let others = others.filter(|it| !matches!(it, super::Action::Step(_)));
    if let count @ 1.. = others.flat_map(|action| action.items()).count() {
        totals += &format!(", {count} outside Terraform's plans");
    }
    if program.steps().any(|step| !step.deferred.is_empty()) {
        totals += ", more deferred";
    }
    let verb = if request.destroys { "Destroy" } else { "Apply" };
    lines.extend([totals, format!("{verb} all this?")]);
    lines.join("\n")
}

/// The deferred blocks in clusters that this program does not make. Something runs there already,
/// so nothing is done there unseen.
pub fn deferred_in_old_clusters(facts: Facts<'_>, program: &Program) -> Blocks {
    let Facts { project, state, .. } = facts;
    let mut deferred = Blocks::from_iter(program.steps().flat_map(|it| &it.deferred).cloned());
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
    let old = BTreeSet::from_iter(project.cluster_providers().filter(|it| !is_new(it)));
    deferred.retain(|block| {
        project
            .cluster_provider(block)
            .is_some_and(|it| old.contains(it))
    });
    deferred
}
