//! Finds the provisioners that may write a provider's kubeconfig. Such a file is in no state, so a
//! new machine lacks it until the provisioner has run there.

use super::Access;
use crate::model::address::{Blocks, ProviderAddress, Providers};
use crate::model::change::Diagnostic;
use crate::model::problem::{Problem, Result};
use crate::model::{quoted, some_of};
use crate::ports::cluster::{Layer, Unresolved};
use crate::project::Project;

/// The resources with a provisioner that can run without a cluster's provider. There are none for a
/// provider with a `host`, which needs no kubeconfig.
fn candidates(project: &Project, provider: &ProviderAddress) -> Blocks {
    let workspace = &project.workspace;
    let block = workspace.providers.get(&provider.block());
    let mut arguments = block.into_iter().flat_map(|block| &block.arguments);
    let has_host = arguments.any(|name| name == "host" || name == "kubernetes.host");
    if has_host || !project.catalog.is_cluster_provider(provider) {
        return Blocks::new();
    }
    let mut writers = Blocks::new();
    for (block, resource) in &workspace.resources {
        if !resource.disabled
            && workspace.has_provisioner(block)
            && !project.depends_on_in_cluster_block([block])
        {
            writers.insert(block.clone());
        }
    }
    writers
}

/// The possible writers for those of these providers that do not work now, because their kubeconfig
/// is missing or out of date.
pub async fn awaited(access: &Access<'_>, providers: &Providers) -> Result<Blocks> {
    let mut awaited = Blocks::new();
    for provider in providers {
        let writers = candidates(&access.project, provider);
        if writers.is_empty() {
            continue;
        }
        let failing = access.probe_once(provider).await?;
        if failing.is_some_and(|layer| layer != Layer::Forbidden) {
            awaited.extend(writers);
        }
    }
    Ok(awaited)
}

/// If the provider's kubeconfig cannot be used and a provisioner may write it, this adds how to run
/// that provisioner, before any other hint.
pub fn advise(access: &Access<'_>, provider: &ProviderAddress, mut problem: Problem) -> Problem {
    let writers = candidates(&access.project, provider);
    if writers.is_empty() || defect(access, provider).is_none() {
        return problem;
    }
    let address = match Vec::from_iter(&writers)[..] {
        [only] => quoted(only),
        _ => "ADDRESS".to_owned(),
    };
    let mut command = "stagectl up".to_owned();
    if let Some(environment) = &access.environment {
        command += &format!(" --env {environment}");
    }
    let hints = [
        format!(
            "if a provisioner of {} writes the kubeconfig, run it first: {command} --target {address}",
            some_of(&writers)
        ),
        format!("if that provisioner does not run in every apply, add: --replace {address}"),
    ];
    problem.hints.splice(..0, hints);
    problem
}

/// Explains a plan that has failed for want of a kubeconfig. Terraform's own error names only the
/// address that the provider has fallen back to.
pub fn explain(access: &Access<'_>, title: &str, errors: &[Diagnostic]) -> Option<Problem> {
    let project = &access.project;
    for error in errors {
        let address = error.address.as_ref();
        let of_object = address.and_then(|address| project.cluster_provider(&address.block()));
        if let Some(provider) = of_object.or(error.provider.as_ref())
            && !candidates(project, provider).is_empty()
            && let Some(defect) = defect(access, provider)
        {
            let mut problem = Problem::failed(title).note(format!("provider {provider}: {defect}"));
            problem.diagnostics = errors.to_vec();
            return Some(advise(access, provider, problem));
        }
    }
    None
}

/// Why the provider's settings lead to no cluster at all.
fn defect(access: &Access<'_>, provider: &ProviderAddress) -> Option<String> {
    match access.connections.unresolved(provider)? {
        Unresolved::Invalid(reason) => Some(reason),
        Unresolved::Unknown(_) => None,
    }
}
