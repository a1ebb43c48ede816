//! Finds out, before anything is destroyed, which clusters can be reached and which are lost.

use std::collections::BTreeSet;
use std::time::Duration;

use super::teardown::Teardown;
use crate::catalog::Class;
use crate::engine::gate::{self, Access};
use crate::engine::{Run, some_of};
use crate::model::address::ProviderAddress;
use crate::model::problem::Problem;
use crate::model::state::{Instance, State};
use crate::ports::cluster::{Layer, Unresolved};
use crate::ports::terraform::Plan;

type Providers = BTreeSet<ProviderAddress>;

/// Someone who allows forgetting does not expect the gate to open, but a hiccup must not decide it.
const WAIT_BEFORE_FORGETTING: Duration = Duration::from_secs(15);

#[derive(Default)]
pub struct Reached {
    /// Their gates are open or unverified.
    pub open: Providers,
    /// Their objects are to be forgotten.
    pub lost: Providers,
}

/// `https://Host:443/` and `host` are the same server.
fn server(endpoint: &str) -> String {
    let rest = endpoint
        .split_once("://")
        .map_or(endpoint, |(_, rest)| rest)
        .trim_end_matches('/');
    rest.strip_suffix(":443").unwrap_or(rest).to_lowercase()
}

fn offer_forgetting(problem: Problem, provider: &ProviderAddress) -> Problem {
    problem.hint(format!(
        "if the cluster is gone for good, drop its objects from the state: \
         --forget-unreachable={provider}"
    ))
}

impl Run<'_> {
    /// The clusters in the state that a connected provider belongs to.
    pub(super) fn clusters_of<'s>(
        &self,
        provider: &ProviderAddress,
        state: &'s State,
    ) -> Vec<&'s Instance> {
        let owners = self.project.owners(provider);
        let reached = match self.known_access(provider) {
            Some(Access::Cluster(cluster)) => Some(server(cluster.endpoint())),
            _ => None,
        };
        let mut clusters = self.clusters_in(state);
        clusters.retain(|cluster| {
            let is_source = owners.contains(&cluster.address.block());
            let Some(reached) = &reached else {
                return is_source;
            };
            let endpoints = self.project.catalog.endpoints(cluster);
            // An address that reads a cluster can still choose another, so it must also be one
            // that this cluster mentions.
            let is_mentioned = || {
                cluster
                    .attributes
                    .to_string()
                    .to_lowercase()
                    .contains(reached)
            };
            endpoints
                .iter()
                .any(|endpoint| server(endpoint) == *reached)
                || is_source && (endpoints.is_empty() || is_mentioned())
        });
        clusters
    }

    fn may_forget(&self, provider: &ProviderAddress) -> bool {
        let permission = &self.options.forget_unreachable;
        permission.unnamed || permission.names.contains(&provider.to_string())
    }

    fn check_forget_permission(&self, live: &Providers) -> Result<(), Problem> {
        let permission = &self.options.forget_unreachable;
        let is_known = |name: &&String| {
            live.iter()
                .chain(self.project.cluster_providers())
                .any(|provider| provider.to_string() == **name)
        };
        let title = match permission.names.iter().find(|name| !is_known(name)) {
            Some(name) => format!("--forget-unreachable: there is no cluster provider `{name}`"),
            None if permission.unnamed && self.project.count_clusters(live) > 1 => {
                "with several clusters, --forget-unreachable needs a provider".to_owned()
            }
            None => return Ok(()),
        };
        Err(Problem::usage(title).hint(format!(
            "write --forget-unreachable=PROVIDER for each, out of: {}",
            some_of(live)
        )))
    }

    pub(super) async fn reach_clusters(&self, teardown: &Teardown) -> Result<Reached, Problem> {
        let (project, stored) = (self.project, self.state());
        let objects = teardown
            .instances(&stored)
            .filter(|instance| project.is_in_cluster(instance));
        let live: Providers = objects
            .map(|instance| project.provider_of(instance).clone())
            .collect();
        self.check_forget_permission(&live)?;
        self.check_exec_plugins(
            &live
                .iter()
                .filter(|provider| !self.may_forget(provider))
                .cloned()
                .collect(),
        )
        .await?;

        // A provider without objects is not waited for, but can still lead to a cluster to drain.
        let is_doomed = |cluster: &&Instance| teardown.covers(&cluster.address.block());
        let mut all = live.clone();
        if self.clusters_in(&stored).iter().any(is_doomed) {
            all.extend(project.cluster_providers().cloned());
        }
        self.connect(&all, &stored).await?;
        all.retain(|provider| {
            live.contains(provider) || self.clusters_of(provider, &stored).iter().any(is_doomed)
        });

        let refresh = self.refresh_clusters(&all, &stored).await?;
        let mut reached = Reached::default();
        for provider in &live {
            if self
                .is_lost(provider, refresh.as_ref().map(|(plan, _)| plan), &stored)
                .await?
            {
                reached.lost.insert(provider.clone());
            }
        }
        let waiting: Providers = live.difference(&reached.lost).cloned().collect();
        let mut patience = project.config.gate_timeout;
        match refresh {
            Some((plan, true))
                if plan
                    .vanished
                    .iter()
                    .all(|address| !project.catalog.is_cluster(&address.block())) =>
            {
                // The stored credentials are about to be replaced, and only live objects need that.
                if self.connections.stores_renewals.get() && !self.data_sources(&waiting).is_empty()
                {
                    self.store_refresh(&plan).await?;
                }
                self.connect_from(&all, &plan).await?;
            }
            Some(_) if !waiting.is_empty() => {
                if let Err(problem) = self.renew(&waiting).await {
                    match waiting.iter().find(|provider| !self.may_forget(provider)) {
                        Some(provider) => return Err(offer_forgetting(problem, provider)),
                        // The stored credentials decide, and no wait could renew them.
                        None => patience = Duration::ZERO,
                    }
                }
            }
            _ => {}
        }

        let (forgettable, needed): (Providers, Providers) = waiting
            .iter()
            .cloned()
            .partition(|provider| self.may_forget(provider));
        if let Some((provider, fault)) = self.try_gates(&needed, patience).await?.closed.pop_first()
        {
            return Err(offer_forgetting(
                gate::closed(&provider, &fault, patience),
                &provider,
            ));
        }
        for (provider, fault) in self
            .try_gates(&forgettable, patience.min(WAIT_BEFORE_FORGETTING))
            .await?
            .closed
        {
            self.warn(format!(
                "the gate of provider {provider} stays closed: {fault}"
            ));
            reached.lost.insert(provider);
        }
        reached.open = waiting.difference(&reached.lost).cloned().collect();
        for idle in all.difference(&live) {
            if self.probe_once(idle).await?.is_none() {
                reached.open.insert(idle.clone());
            }
        }
        self.connections.pin_endpoints();
        Ok(reached)
    }

    /// Plans a refresh of the clusters, and says whether it holds fresh credentials too. None if
    /// the stored credentials are all there is, and work.
    async fn refresh_clusters(
        &self,
        providers: &Providers,
        stored: &State,
    ) -> Result<Option<(Plan, bool)>, Problem> {
        let clusters: BTreeSet<_> = self
            .clusters_in(stored)
            .iter()
            .map(|cluster| cluster.address.block())
            .collect();
        let sources = self.data_sources(providers);
        if !sources.is_empty() {
            let plan = self.refresh(&(&sources | &clusters)).await?;
            if self.has_error(&plan.errors, Class::Locked) {
                return Err(self
                    .explain("the state is locked".to_owned(), &plan.errors, None)
                    .await);
            }
            // A data source that looks up a deleted cluster fails, so the clusters are asked alone.
            if plan.errors.is_empty() || clusters.is_empty() {
                let is_fresh = plan.errors.is_empty();
                return Ok(Some((plan, is_fresh)));
            }
        } else {
            let mut all_work = true;
            for provider in providers {
                all_work &= self.probe_once(provider).await?.is_none();
            }
            if all_work || clusters.is_empty() {
                return Ok(None);
            }
        }
        Ok(Some((self.refresh(&clusters).await?, false)))
    }

    /// Decides the cases in which waiting at the gate would be of no use.
    async fn is_lost(
        &self,
        provider: &ProviderAddress,
        refresh: Option<&Plan>,
        stored: &State,
    ) -> Result<bool, Problem> {
        let clusters = self.clusters_of(provider, stored);
        let is_deleted = |cluster: &&Instance| {
            refresh.is_some_and(|plan| {
                plan.errors.is_empty() && plan.vanished.contains(&cluster.address)
            })
        };
        let obstacle = if !clusters.is_empty() && clusters.iter().all(is_deleted) {
            let names = some_of(clusters.iter().map(|cluster| &cluster.address));
            if matches!(
                self.probe_once(provider).await?,
                Some(Layer::Dns | Layer::Tcp)
            ) {
                self.note(format!(
                    "{names} has been deleted, and provider {provider} gets no answer"
                ));
                return Ok(true);
            }
            format!(
                "Terraform finds {names} deleted, but its endpoint is not known to be dead; is \
                 this the right cloud account?"
            )
        } else {
            // Such a provider would fall back to localhost, or to an ambient cluster.
            match self.known_access(provider) {
                Some(Access::Unresolved(_))
                    if clusters.is_empty() && !self.project.owners(provider).is_empty() =>
                {
                    format!(
                        "its cluster, {}, is not in the state",
                        some_of(self.project.owners(provider))
                    )
                }
                Some(Access::Unresolved(Unresolved::Invalid(reason)))
                    if self.data_sources(&[provider.clone()].into()).is_empty() =>
                {
                    reason
                }
                _ => return Ok(false),
            }
        };
        if self.may_forget(provider) {
            self.warn(format!("provider {provider} cannot be used: {obstacle}"));
            return Ok(true);
        }
        Err(offer_forgetting(
            Problem::failed(format!("provider {provider} cannot reach its objects")).note(obstacle),
            provider,
        ))
    }
}

#[cfg(test)]
mod tests {
    use super::server;

    #[test]
    fn spellings_of_one_server_are_equal_and_ports_are_not() {
        assert_eq!(server("https://A.example:443/"), server("a.example"));
        assert_ne!(
            server("https://127.0.0.1:6443"),
            server("https://127.0.0.1:6444")
        );
    }
}
