//! Decides which `[[tunnel]]` a provider has, and which plans need it.

use crate::model::address::{Blocks, ProviderAddress, Providers};
use crate::model::state::State;
use crate::ports::terraform::{PlanMode, PlanRequest, Scope};
use crate::project::Project;

pub fn index_of(project: &Project, provider: &ProviderAddress) -> Option<usize> {
    let name = provider.block().to_string();
    let mut tunnels = project.config.tunnels.iter();
    tunnels.position(|tunnel| tunnel.providers.contains(&name))
}

/// Returns the providers that have a tunnel and that this plan may call. A provider whose server is
/// not known to exist yet is left out: its gate starts the tunnel later.
pub fn needed(
    project: &Project,
    state: &State,
    request: &PlanRequest,
    was_started: impl Fn(usize) -> bool,
) -> Providers {
    let is_targeted = |block: &_| match &request.scope {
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
            .filter(|instance| project.provider_of(instance) == *provider);
        let stored = Blocks::from_iter(stored.map(|instance| instance.address.block()));
        if let PlanMode::Destroy { .. } = request.mode {
            return stored
                .iter()
                .any(|block| block.is_managed() && is_targeted(block));
        }
        let resources = &project.workspace.resources;
        let targeted = resources.keys().filter(|block| is_targeted(block));
        let planned = project.workspace.with_ancestors(targeted);
        let is_called_for_code = planned
            .iter()
            .any(|block| resources[block].provider == provider.block());
        let is_called = is_called_for_code || stored.iter().any(is_targeted);
        let is_built = !project.hosts(provider).is_disjoint(&state.blocks());
        let server_exists = was_started(index) || is_built || !stored.is_empty();
        is_called && server_exists
    };
    project
        .gated_providers()
        .filter(is_needed)
        .cloned()
        .collect()
}

/// Whether the tunnel's command gets a kubeconfig. It gets none if the workspace has no cluster, or
/// if the tunnel is itself the way to a cluster.
pub fn gets_kubeconfig(project: &Project, index: usize) -> bool {
    let mut clusters = project.cluster_providers().peekable();
    clusters.peek().is_some() && clusters.all(|provider| index_of(project, provider) != Some(index))
}

/// The provider of the cluster that hosts this provider's server, or of the only cluster.
pub fn cluster_for(project: &Project, provider: &ProviderAddress) -> Option<ProviderAddress> {
    let hosts = project.hosts(provider);
    let own = hosts.iter().find_map(|host| project.cluster_provider(host));
    let own = own.map(|block| match project.instances_of(block) {
        [only] => only,
        _ => block,
    });
    own.cloned()
        .or_else(|| project.choose_provider(None, "").ok())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::tests::decisions::{EKS, edit, project, state};

    const VAULT: &str = r#"
        resource "helm_release" "server" {}
        provider "vault" { address = helm_release.server.name }
        resource "vault_mount" "secrets" {}
    "#;

    fn with_tunnel(code: &str, provider: &str) -> Project {
        let tunnel = format!("[[tunnel]]\nproviders = [\"{provider}\"]\ncommand = [\"forward\"]");
        project(code, &tunnel)
    }

    #[test]
    fn a_plan_needs_a_tunnel_if_it_calls_the_provider_and_the_server_exists() {
        let project = with_tunnel(&format!("{EKS}{VAULT}"), "vault");
        let destroy = PlanMode::Destroy { refresh: false };
        for (mode, target, not_built, was_started, is_needed) in [
            (PlanMode::Normal, None, "", false, true),
            (
                PlanMode::Normal,
                Some("vault_mount.secrets"),
                "secrets",
                false,
                true,
            ),
            (PlanMode::Normal, Some("aws_vpc.vpc"), "", false, false),
            (PlanMode::Normal, None, "secrets server", false, false),
            (PlanMode::Normal, None, "secrets server", true, true),
            (destroy, None, "", false, true),
            (destroy, Some("helm_release.server"), "", true, false),
            (destroy, None, "secrets", true, false),
        ] {
            let mut state = state(&project);
            edit(&mut state, |all| {
                all.retain(|instance| !not_built.contains(&instance.address.resource.name));
            });
            let scope = match target {
                Some(target) => Scope::Targets(vec![target.parse().unwrap()]),
                None => Scope::Whole,
            };
            let request = PlanRequest {
                mode,
                scope,
                replace: Vec::new(),
                frozen: [].into(),
                pinned: [].into(),
            };
            let providers = needed(&project, &state, &request, |_| was_started);
            assert_eq!(
                !providers.is_empty(),
                is_needed,
                "{request:?} without {not_built}"
            );
        }
    }

    #[test]
    fn a_tunnel_gets_a_kubeconfig_unless_it_leads_to_a_cluster_or_there_is_none() {
        let in_cluster = format!("{EKS}{VAULT}");
        let alone = r#"
            provider "vault" { address = "https://vault.example" }
            resource "vault_mount" "secrets" {}
        "#;
        for (code, provider, expected) in [
            (&*in_cluster, "vault", true),
            (&*in_cluster, "helm", false),
            (alone, "vault", false),
        ] {
            assert_eq!(
                gets_kubeconfig(&with_tunnel(code, provider), 0),
                expected,
                "{provider}"
            );
        }
    }
}
