//! Reads the state and the clusters for `status` and `exec`. It changes neither, and writes no
//! file.

mod releases;

use std::collections::BTreeMap;

use secrecy::SecretString;

use super::access::{Access, evidence, kubeconfigs, tunnels};
use super::facts::plans::is_release;
use super::facts::request::Request;
use crate::model::address::{ProviderAddress, Providers};
use crate::model::event::RunSummary;
use crate::model::problem::{Problem, Result};
use crate::model::state::State;
use crate::model::status::{GateState, GateStatus, StageStatus};
use crate::ports::cluster::Layer;
use crate::project::Project;

async fn prepare(access: &mut Access<'_>) -> Result<()> {
    access.read_state().await?;
    access
        .ports()
        .network
        .use_files(kubeconfigs::missing_or_stale(access));
    Ok(())
}

pub async fn status(access: &mut Access<'_>, request: &Request) -> Result<Vec<StageStatus>> {
    access.start_run(request);
    prepare(access).await?;
    let project = access.project().clone();
    let state = access.state().clone();
    let gates = project.split.steps().flat_map(|(_, step)| &step.gates);
    let gates = gates.flat_map(|block| project.instances_of(block));
    // In a `single_step` stage, a release's provider may have no gate.
    let of_releases = state
        .managed()
        .filter(|instance| is_release(&instance.address));
    let of_releases = of_releases.map(|release| project.provider_of(release));
    let of_releases = of_releases.filter(|provider| project.workspace.provider(provider).is_some());
    let mut providers = Providers::from_iter(gates.cloned());
    providers.extend(of_releases.cloned());
    let built = Providers::from_iter(
        providers
            .iter()
            .filter(|provider| project.has_server(&state, provider))
            .cloned(),
    );
    let renewal = access.renew(&built).await;
    let mut gate_states = BTreeMap::new();
    let mut stages = Vec::new();
    for stage in &project.split.stages {
        let mut status = StageStatus {
            name: stage.name.clone(),
            ..StageStatus::default()
        };
        let blocks = stage.steps.iter().flat_map(|step| &step.gates);
        let gates = blocks.flat_map(|block| project.instances_of(block));
        for provider in Providers::from_iter(gates.cloned()) {
            let is_cluster = project.catalog.is_cluster_provider(&provider);
            let kind = if is_cluster { "cluster" } else { "server" };
            let (state, reason) = match &renewal {
                _ if !built.contains(&provider) => (
                    GateState::Closed,
                    Some(format!("its {kind} is not in the state")),
                ),
                Ok(()) => gate_state(access, &provider).await?,
                Err(problem) => {
                    let mut reason = problem.title.clone();
                    if let Some(error) = problem.diagnostics.first() {
                        reason += &format!(": {}", error.summary);
                    }
                    (GateState::Unverified, Some(reason))
                }
            };
            gate_states.insert(provider.clone(), state);
            let cluster = access.connections().cluster(&provider);
            status.gates.push(GateStatus {
                endpoint: cluster.map(|cluster| cluster.endpoint().to_owned()),
                provider,
                state,
                reason,
            });
        }
        stages.push(status);
    }
    let positions = project.positions(&state);
    for instance in state.managed() {
        let stage = &mut stages[project.stage_of(&positions, &instance.address.block())];
        let address = access.stored_address(&instance.address);
        stage.resources.push(address.clone());
        if instance.tainted {
            stage.tainted.push(address.clone());
        }
        let provider = project.provider_of(instance);
        let may_be_read = renewal.is_ok() && built.contains(provider);
        if !is_release(&instance.address) || instance.deposed || !may_be_read {
            continue;
        }
        if !gate_states.contains_key(provider) {
            let (gate, _) = gate_state(access, provider).await?;
            gate_states.insert(provider.clone(), gate);
        }
        if gate_states[provider] == GateState::Open {
            access.stop().check()?;
            stage
                .releases
                .extend(releases::trouble_of(access, instance).await);
        }
    }
    access.stop().check()?;
    Ok(stages)
}

async fn gate_state(
    access: &mut Access<'_>,
    provider: &ProviderAddress,
) -> Result<(GateState, Option<String>)> {
    if let Err(problem) = evidence::check(access, &[provider.clone()].into()).await {
        return Ok((GateState::Closed, Some(problem.title)));
    }
    tunnels::open(access, &[provider.clone()].into()).await?;
    let server = match access.server(provider) {
        Ok(server) => server,
        Err(reason) => return Ok((GateState::Unverified, Some(reason.to_string()))),
    };
    let probe = access.stop().unless_stopped(server.probe()).await?;
    Ok(match probe {
        Err(fault) if fault.layer == Layer::Forbidden => (GateState::Open, Some(fault.to_string())),
        Err(fault) => (GateState::Closed, Some(fault.to_string())),
        Ok(()) => match server.unverifiable() {
            Some(reason) => (GateState::Unverified, Some(reason.to_owned())),
            None => (GateState::Open, None),
        },
    })
}

/// Fresh credentials of the named provider, or of the only cluster.
pub async fn kubeconfig(
    access: &mut Access<'_>,
    name: Option<&str>,
    opens_tunnel: bool,
) -> Result<SecretString> {
    prepare(access).await?;
    let provider = access.project().choose_provider(name, "--provider")?;
    if !access.project().has_server(access.state(), &provider) {
        let title = format!("the cluster of provider {provider} is not in the state");
        return Err(Problem::failed(title).hint("build it with `stagectl up`"));
    }
    let cluster = if opens_tunnel {
        access.verified(&provider).await?
    } else {
        access.credentials(&provider).await?
    };
    evidence::check(access, &[provider].into()).await?;
    Ok(cluster.kubeconfig())
}

/// Adds the root module's outputs to the summary of `up`. For a sensitive output it adds only the
/// name.
pub(super) fn add_outputs(summary: &mut RunSummary, project: &Project, state: &State) {
    for (name, output) in &state.outputs {
        // After `--through`, the state may not yet know that an output has become sensitive.
        if !output.sensitive && project.workspace.has_nonsensitive_output(name) {
            summary.outputs.insert(name.clone(), output.value.clone());
        } else if project.workspace.outputs.contains_key(name) {
            summary.sensitive_outputs.push(name.clone());
        }
    }
}
