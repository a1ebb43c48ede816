//! Which `[[tunnel]]` a provider has, and which calls need it.

use crate::model::address::{Blocks, ProviderAddress, Providers};
use crate::model::state::State;
use crate::ports::terraform::{PlanMode, PlanRequest, Scope};
use crate::project::Project;

pub fn index_of(project: &Project, provider: &ProviderAddress) -> Option<usize> {
    let mut tunnels = project.config.tunnels.iter();
    tunnels.position(|tunnel| tunnel.providers.contains(&provider.to_string()))
}

/// The providers with a tunnel that a plan may call. Before a server is known to exist, only its
/// gate starts the tunnel.
pub fn needed(
    project: &Project,
    state: &State,
    request: &PlanRequest,
    was_started: impl Fn(usize) -> bool,
) -> Providers {
    let is_aimed_at = |block: &_| match &request.scope {
        Scope::Whole => true,
        Scope::Targets(targets) => targets.iter().any(|target| target.touches(block)),
    };
    let is_needed = |provider: &&ProviderAddress| {
        let Some(index) = index_of(project, provider) else {
            return false;
        };
        let stored = state
            .instances
            .iter()
            .filter(|it| project.provider_of(it) == *provider);
        let stored = Blocks::from_iter(stored.map(|it| it.address.block()));
        if let PlanMode::Destroy { .. } = request.mode {
            return stored.iter().any(|it| it.is_managed() && is_aimed_at(it));
        }
        let resources = &project.workspace.resources;
        let lineage = project
            .workspace
            .with_ancestors(resources.keys().filter(|it| is_aimed_at(it)));
        let is_called = lineage
            .iter()
            .any(|it| resources[it].provider == **provider)
            || stored.iter().any(is_aimed_at);
        let is_built = !project.hosts(provider).is_disjoint(&state.blocks());
        is_called && (was_started(index) || is_built || !stored.is_empty())
    };
    project
        .gated_providers()
        .filter(is_needed)
        .cloned()
        .collect()
}

/// Not where the tunnel leads to a cluster itself, or the workspace has none.
pub fn gets_kubeconfig(project: &Project, index: usize) -> bool {
    let mut clusters = project.cluster_providers().peekable();
    clusters.peek().is_some() && clusters.all(|it| index_of(project, it) != Some(index))
}

/// The provider of the cluster that hosts this provider's server, or of the only cluster.
pub fn cluster_for(project: &Project, provider: &ProviderAddress) -> Option<ProviderAddress> {
    let hosts = project.hosts(provider);
    let own = hosts.iter().find_map(|host| project.cluster_provider(host));
    own.cloned()
        .or_else(|| project.choose_provider(None, "").ok())
}
