//! `status` and `exec`: they look at the state and the clusters, and change neither.

use std::collections::{BTreeMap, BTreeSet};

use secrecy::SecretString;

use super::Run;
use super::gate::Access;
use crate::model::address::ProviderAddress;
use crate::model::problem::Problem;
use crate::model::status::{GateState, GateStatus, StageStatus};
use crate::ports::cluster::Layer;

impl Run<'_> {
    pub async fn status(&self) -> Result<Vec<StageStatus>, Problem> {
        self.prepare().await?;
        let (project, state) = (self.project, self.state());
        let positions = self.order.positions(&state, &project.catalog);
        let mut stages: Vec<_> = project
            .split
            .stages
            .iter()
            .map(|stage| StageStatus {
                name: stage.name.clone(),
                ..Default::default()
            })
            .collect();
        for instance in state.managed() {
            let stage = &mut stages[self.order.stage_of(&positions, &instance.address.block())];
            stage.resources.push(instance.address.clone());
            stage
                .tainted
                .extend(instance.tainted.then(|| instance.address.clone()));
        }
        let providers: BTreeSet<_> = self
            .order
            .steps
            .iter()
            .flat_map(|(_, step)| step.gates.iter().cloned())
            .collect();
        let gates = self.gate_states(&providers).await?;
        for (index, stage) in stages.iter_mut().enumerate() {
            let own: BTreeSet<_> = project.split.stages[index]
                .steps
                .iter()
                .flat_map(|step| &step.gates)
                .collect();
            stage.gates.extend(
                own.into_iter()
                    .filter_map(|provider| gates.get(provider))
                    .cloned(),
            );
        }
        Ok(stages)
    }

    async fn gate_states(
        &self,
        providers: &BTreeSet<ProviderAddress>,
    ) -> Result<BTreeMap<ProviderAddress, GateStatus>, Problem> {
        let built: BTreeSet<_> = providers
            .iter()
            .filter(|provider| self.has_cluster(provider))
            .cloned()
            .collect();
        let renewal = self.renew(&built).await;
        let mut gates = BTreeMap::new();
        for provider in providers {
            let (state, reason) = match (&renewal, self.known_access(provider)) {
                _ if !built.contains(provider) => (
                    GateState::Closed,
                    Some("its cluster is not in the state".to_owned()),
                ),
                (Err(problem), _) => {
                    let reason = match problem.diagnostics.first() {
                        Some(error) => format!("{}: {}", problem.title, error.summary),
                        None => problem.title.clone(),
                    };
                    (GateState::Unverified, Some(reason))
                }
                (_, Some(Access::Cluster(cluster))) => {
                    match self.ports.stop.unless_stopped(cluster.probe()).await? {
                        Err(fault) if fault.layer == Layer::Forbidden => {
                            (GateState::Open, Some(fault.to_string()))
                        }
                        Err(fault) => (GateState::Closed, Some(fault.to_string())),
                        Ok(()) => cluster
                            .unverifiable()
                            .map_or((GateState::Open, None), |reason| {
                                (GateState::Unverified, Some(reason.to_owned()))
                            }),
                    }
                }
                (_, access) => (
                    GateState::Unverified,
                    access.and_then(|access| access.verified().err()),
                ),
            };
            gates.insert(
                provider.clone(),
                GateStatus {
                    provider: provider.clone(),
                    state,
                    reason,
                },
            );
        }
        self.ports.stop.check().map(|()| gates)
    }

    /// False while the cluster that the provider's address comes from has not been built.
    fn has_cluster(&self, provider: &ProviderAddress) -> bool {
        let owners = self.project.owners(provider);
        owners.is_empty()
            || !owners.is_disjoint(&self.state().blocks())
            || self.live_providers().contains(provider)
    }

    /// Fresh credentials of the named provider, or of the only cluster.
    pub async fn kubeconfig(&self, name: Option<&str>) -> Result<SecretString, Problem> {
        let provider = self.project.choose_provider(name, "--provider")?;
        self.prepare().await?;
        if !self.has_cluster(&provider) {
            return Err(Problem::failed(format!(
                "the cluster of provider {provider} is not in the state"
            ))
            .hint("build it with `stagectl up`"));
        }
        Ok(self.verified_cluster(&provider).await?.kubeconfig())
    }
}
