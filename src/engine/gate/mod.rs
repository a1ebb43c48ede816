//! The gate: waits until a cluster provider's own credentials work.

mod connections;
mod kubeconfig_files;
mod renewal;
mod verdict;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use tokio::time::Instant;

pub use self::connections::{Access, Connections};
pub use self::kubeconfig_files::is_local_file;
use self::verdict::{Demands, Verdict, Watch};
use super::Run;
use crate::model::address::ProviderAddress;
use crate::model::event::Event;
use crate::model::problem::Problem;
use crate::ports::cluster::{Fault, Layer};

/// After a probe that failed.
const PAUSE: Duration = Duration::from_secs(1);
/// Between the successes that a new cluster must show in a row.
const SHORT_PAUSE: Duration = Duration::from_millis(250);

#[derive(Default)]
pub struct Passage {
    /// A probe failed on the way, so whatever was planned before may have met the same fault.
    pub waited: bool,
    /// The providers whose gates stayed closed, each with its last fault.
    pub closed: BTreeMap<ProviderAddress, Fault>,
}

impl Run<'_> {
    /// Says whether it had to wait. The providers must have been connected.
    pub(super) async fn pass_gates(
        &self,
        providers: &BTreeSet<ProviderAddress>,
    ) -> Result<bool, Problem> {
        let timeout = self.project.config.gate_timeout;
        let passage = self.try_gates(providers, timeout).await?;
        match passage.closed.into_iter().next() {
            Some((provider, fault)) => Err(closed(&provider, &fault, timeout)),
            None => Ok(passage.waited),
        }
    }

    pub(super) async fn try_gates(
        &self,
        providers: &BTreeSet<ProviderAddress>,
        timeout: Duration,
    ) -> Result<Passage, Problem> {
        let each = providers
            .iter()
            .map(|provider| self.try_gate(provider, timeout));
        let mut passage = Passage::default();
        for (provider, result) in providers.iter().zip(futures::future::join_all(each).await) {
            let (waited, fault) = result?;
            passage.waited |= waited;
            passage
                .closed
                .extend(fault.map(|fault| (provider.clone(), fault)));
        }
        Ok(passage)
    }

    async fn try_gate(
        &self,
        provider: &ProviderAddress,
        timeout: Duration,
    ) -> Result<(bool, Option<Fault>), Problem> {
        let started = Instant::now();
        let mut watch = Watch::new(self.demands(provider, timeout));
        let unverified = |reason: &str| {
            self.emit(Event::GateUnverified {
                provider: provider.clone(),
                reason: reason.to_owned(),
            });
        };
        loop {
            let cluster = match self.access(provider).await? {
                Access::Cluster(cluster) => cluster,
                // Terraform may know better, and otherwise says what is wrong in its own words.
                Access::Unresolved(reason) => {
                    unverified(&reason.to_string());
                    return Ok((watch.has_waited(), None));
                }
            };
            let probe = self.ports.stop.unless_stopped(cluster.probe()).await?;
            let seconds = started.elapsed().as_secs();
            match watch.judge(probe, started.elapsed()) {
                Verdict::Open => {
                    let is_news = self.connections.mark_open(provider) || watch.has_waited();
                    match cluster.unverifiable() {
                        Some(reason) => unverified(reason),
                        None if is_news => self.emit(Event::GateOpened {
                            provider: provider.clone(),
                            seconds,
                        }),
                        None => {}
                    }
                    return Ok((watch.has_waited(), None));
                }
                Verdict::Closed(fault) => return Ok((true, Some(fault))),
                Verdict::Confirm => self.ports.stop.sleep(SHORT_PAUSE).await?,
                Verdict::Wait(fault) => {
                    let reason = fault.to_string();
                    self.emit(Event::GateWaited {
                        provider: provider.clone(),
                        reason,
                        seconds,
                    });
                    if !self.renew_after(&fault, provider, timeout).await? {
                        self.ports.stop.sleep(PAUSE).await?;
                    }
                }
            }
        }
    }

    /// The layer that fails, if any.
    pub(super) async fn probe_once(
        &self,
        provider: &ProviderAddress,
    ) -> Result<Option<Layer>, Problem> {
        match self.known_access(provider) {
            Some(Access::Cluster(cluster)) => Ok(self
                .ports
                .stop
                .unless_stopped(cluster.probe())
                .await?
                .err()
                .map(|fault| fault.layer)),
            _ => Ok(Some(Layer::Api)),
        }
    }

    /// A cluster is fresh when this run has changed cloud resources since its gate last opened.
    fn demands(&self, provider: &ProviderAddress, timeout: Duration) -> Demands {
        let is_first_use = !self.live_providers().contains(provider);
        let is_fresh = self.connections.is_unsettled(provider);
        let authorization = match (is_fresh, is_first_use) {
            // Azure's role assignments are the slowest to spread.
            (true, true) => Duration::from_secs(600),
            // An identity that is confined to a namespace gets a 403 for good.
            (true, false) => Duration::from_secs(30),
            (false, _) => Duration::ZERO,
        };
        Demands {
            successes: if is_fresh { 3 } else { 1 },
            authorization,
            timeout,
        }
    }
}

pub fn closed(provider: &ProviderAddress, fault: &Fault, waited: Duration) -> Problem {
    let hint = match fault.layer {
        Layer::ExecPlugin => "run the provider's `exec` command by hand to see why it fails",
        Layer::Dns => {
            "check that the name resolves from here; a private endpoint needs its network's DNS"
        }
        Layer::Tcp | Layer::Timeout => {
            "check that the cluster runs, and that its endpoint and allow-list admit this machine"
        }
        Layer::Tls => "check the provider's CA certificate and server name",
        Layer::Unauthorized => {
            "check that the provider's identity has been granted access to the cluster"
        }
        Layer::Forbidden => "check the roles that the provider's identity has in the cluster",
        Layer::Api => "check the health of the API server",
    };
    Problem::failed(format!(
        "the gate of provider {provider} stayed closed for {} s",
        waited.as_secs()
    ))
    .note(fault.to_string())
    .hint(hint)
    .hint("to wait longer, set `timeout` under [gate] in stages.toml")
}
