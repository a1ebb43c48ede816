//! Cuts a workspace into ordered stages and steps. No I/O.

mod declared;
mod graph;
mod idle;
mod joining;
mod servers;
mod stages;
mod steps;
mod targets;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};

use self::graph::Graph;
use super::catalog::Catalog;
use super::config::DeclaredStage;
use super::workspace::Workspace;
use crate::model::address::{ProviderAddress, ResourceAddress};

pub use self::declared::{SplitError, check_additions, unmatched_clusters};
pub use self::targets::{Targets, outline, targets};

/// Every resource of the workspace is in exactly one step, and no step depends on a later one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Split {
    /// Never empty.
    pub stages: Vec<Stage>,
    /// The providers that have a server, as far as the configuration shows. None is Kubernetes'.
    pub servers: BTreeMap<ProviderAddress, Server>,
}

/// What a provider talks to, when the workspace builds it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Server {
    /// The managed resources that its address comes from or, if there are none, the last that all
    /// of the provider's blocks come after. It may be empty.
    pub hosts: BTreeSet<ResourceAddress>,
    /// It rests on an in-cluster object.
    pub in_cluster: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Stage {
    pub name: String,
    /// Empty for a declared stage that earlier ones left nothing to.
    pub steps: Vec<Step>,
    /// It was declared so, and is therefore not cut.
    pub single_step: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Step {
    /// The providers of its resources that have a cluster or another server, which can be reached
    /// before it starts.
    pub gates: BTreeSet<ProviderAddress>,
    pub resources: BTreeSet<ResourceAddress>,
    /// Why this step is cut from the one before it in its stage. None for a stage's first.
    pub reason: Option<String>,
}

impl Split {
    /// All steps in order, each with the index of its stage. There is at least one.
    pub fn steps(&self) -> impl Iterator<Item = (usize, &Step)> {
        let stages = self.stages.iter().enumerate();
        stages.flat_map(|(index, stage)| stage.steps.iter().map(move |step| (index, step)))
    }
}

/// The stages are automatic when none is declared.
pub fn split(
    workspace: &Workspace,
    catalog: &Catalog,
    declared: &[DeclaredStage],
) -> Result<Split, SplitError> {
    let graph = Graph::new(workspace, catalog);
    let shares = if declared.is_empty() {
        stages::automatic(&graph)
    } else {
        stages::declared(workspace, &graph, declared)?
    };
    let mut stages: Vec<Stage> = shares
        .into_iter()
        .map(|share| Stage {
            steps: steps::cut(&graph, &share.members, share.single_step),
            name: share.name,
            single_step: share.single_step,
        })
        .collect();
    // A run still needs its final step, to remove what is only in state.
    if workspace.resources.is_empty()
        && let Some(last) = stages.last_mut()
    {
        last.steps.push(Step::default());
    }
    let servers = graph
        .servers
        .into_iter()
        .map(|(provider, found)| (provider.clone(), found.server))
        .collect();
    Ok(Split { stages, servers })
}

/// The steps of a stage that holds just these resources. Those that the configuration lacks are
/// left out.
pub fn cut(
    workspace: &Workspace,
    catalog: &Catalog,
    resources: &BTreeSet<ResourceAddress>,
) -> Vec<Step> {
    let graph = Graph::new(workspace, catalog);
    let members = graph.select(|node| resources.contains(node.address));
    steps::cut(&graph, &members, false)
}

/// The clusters that the provider's address is computed from.
pub fn owner(
    workspace: &Workspace,
    catalog: &Catalog,
    provider: &ProviderAddress,
) -> BTreeSet<ResourceAddress> {
    let provider = workspace.providers.get(provider);
    provider.map_or_else(BTreeSet::new, |provider| {
        catalog.clusters_of(workspace, provider)
    })
}

/// A step of `down`, as far as the code alone tells.
#[derive(serde::Serialize)]
pub struct TeardownStep {
    pub stage: String,
    pub purpose: &'static str,
    pub follows_drain: bool,
    pub resources: BTreeSet<ResourceAddress>,
}
