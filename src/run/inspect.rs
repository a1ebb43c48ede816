//! `status` and `exec`: they look at the state and the clusters, and change neither, nor any file.

use secrecy::SecretString;

use crate::decide::Providers;
use crate::model::address::ProviderAddress;
use crate::model::problem::{Problem, Result};
use crate::model::status::{GateState, GateStatus, StageStatus};
use crate::ports::cluster::Layer;
use crate::reader::{Reader, kubeconfigs, sighting, tunnels};

async fn prepare(reader: &mut Reader<'_>) -> Result<()> {
    reader.read_state().await?;
    reader.ports.network.use_files(kubeconfigs::amiss(reader));
    Ok(())
}

pub async fn status(reader: &mut Reader<'_>) -> Result<Vec<StageStatus>> {
    prepare(reader).await?;
    let (project, state) = (reader.project.clone(), reader.state.clone());
    let gates = project.split.steps().flat_map(|(_, step)| &step.gates);
    let built = Providers::from_iter(gates.filter(|it| project.has_server(&state, it)).cloned());
    let renewal = reader.renew(&built).await;
    let mut stages = Vec::new();
    for stage in &project.split.stages {
        let mut status = StageStatus {
            name: stage.name.clone(),
            ..StageStatus::default()
        };
        for provider in Providers::from_iter(stage.steps.iter().flat_map(|it| it.gates.clone())) {
            let is_cluster = project.catalog.is_cluster_provider(&provider);
            let kind = if is_cluster { "cluster" } else { "server" };
            let (state, reason) = match &renewal {
                _ if !built.contains(&provider) => (
                    GateState::Closed,
                    Some(format!("its {kind} is not in the state")),
                ),
                Ok(()) => gate_state(reader, &provider).await?,
                Err(problem) => {
                    let first = problem.diagnostics.first();
                    let cause = String::from_iter(first.map(|it| format!(": {}", it.summary)));
                    (GateState::Unverified, Some(problem.title.clone() + &cause))
                }
            };
            let cluster = reader.connections.cluster(&provider);
            status.gates.push(GateStatus {
                endpoint: cluster.map(|it| it.endpoint().to_owned()),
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
        let address = reader.stored_address(&instance.address);
        stage.resources.push(address.clone());
        stage
            .tainted
            .extend(instance.tainted.then(|| address.clone()));
    }
    reader.ports.stop.check().map(|()| stages)
}

async fn gate_state(
    reader: &mut Reader<'_>,
    provider: &ProviderAddress,
) -> Result<(GateState, Option<String>)> {
    if let Err(problem) = sighting::check(reader, &[provider.clone()].into()).await {
        return Ok((GateState::Closed, Some(problem.title)));
    }
    tunnels::open(reader, &[provider.clone()].into()).await?;
    let server = match reader.server(provider) {
        Ok(server) => server,
        Err(reason) => return Ok((GateState::Unverified, Some(reason.to_string()))),
    };
    Ok(
        match (
            reader.ports.stop.unless_stopped(server.probe()).await?,
            server.unverifiable(),
        ) {
            (Err(fault), _) if fault.layer == Layer::Forbidden => {
                (GateState::Open, Some(fault.to_string()))
            }
            (Err(fault), _) => (GateState::Closed, Some(fault.to_string())),
            (Ok(()), Some(reason)) => (GateState::Unverified, Some(reason.to_owned())),
            (Ok(()), None) => (GateState::Open, None),
        },
    )
}

/// Fresh credentials of the named provider, or of the only cluster.
pub async fn kubeconfig(
    reader: &mut Reader<'_>,
    name: Option<&str>,
    opens_tunnel: bool,
) -> Result<SecretString> {
    let provider = reader.project.choose_provider(name, "--provider")?;
    prepare(reader).await?;
    if !reader.project.has_server(&reader.state, &provider) {
        let title = format!("the cluster of provider {provider} is not in the state");
        return Err(Problem::failed(title).hint("build it with `stagectl up`"));
    }
    let cluster = match opens_tunnel {
        true => reader.verified(&provider).await?,
        false => reader.credentials(&provider).await?,
    };
    sighting::check(reader, &[provider].into()).await?;
    Ok(cluster.kubeconfig())
}
