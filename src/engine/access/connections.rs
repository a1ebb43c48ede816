//! Remembers each provider's connection, and whether its gate is open.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::rc::Rc;
use std::time::Duration;

use async_trait::async_trait;
use serde_json::{Map, Value};
use tokio::time::Instant;

use crate::model::address::{ProviderAddress, Providers};
use crate::model::problem::{Problem, Result};
use crate::ports::cluster::{Cluster, Fault, ProviderArguments, Unresolved};
use crate::ports::server::Probe;

/// A 401 leads to a renewal only once the credentials have reached an age between these bounds.
const SHORTEST_PAUSE: Duration = Duration::from_secs(5);
const LONGEST_PAUSE: Duration = Duration::from_secs(300);

/// A client for a provider's cluster, or the reason why there is none.
pub type Client = Result<Rc<dyn Cluster>, Unresolved>;

/// Lets a gate probe a cluster like any other server.
pub struct ClusterProbe(pub Rc<dyn Cluster>);

#[async_trait(?Send)]
impl Probe for ClusterProbe {
    fn endpoint(&self) -> &str {
        self.0.endpoint()
    }

    fn unverifiable(&self) -> Option<&str> {
        self.0.unverifiable()
    }

    async fn probe(&self) -> Result<(), Fault> {
        self.0.probe().await
    }
}

pub struct Connection {
    pub arguments: ProviderArguments,
    pub client: Client,
    /// The saved plan that the arguments were taken from, if any.
    pub plan_file: Option<PathBuf>,
    pub made: Instant,
    /// The same time by the wall clock, which goes on while a laptop sleeps.
    pub read_at: jiff::Timestamp,
    /// How old the connection must be before a 401 leads to a renewal.
    pub renewal_pause: Duration,
}

#[derive(Default)]
pub struct Connections {
    pub(super) known: BTreeMap<ProviderAddress, Connection>,
    /// The providers whose gates have opened since the run last changed a cloud resource.
    pub(super) open: Providers,
    /// The resource types for which each provider's right to write has been checked since then.
    pub(super) checked_writes: BTreeSet<(ProviderAddress, String)>,
    pub(super) has_changed_cloud: bool,
    pub(super) has_run_hook: bool,
    /// The endpoints that `down` has checked. Someone can switch a kubeconfig's context mid-run.
    pinned: BTreeMap<ProviderAddress, String>,
    /// The endpoint at which this run has found one of each provider's objects. The run may have
    /// deleted that object since.
    pub(super) held_at: BTreeMap<ProviderAddress, String>,
}

impl Connections {
    /// Cloud resources have changed, so endpoints, certificates and grants may have too.
    pub fn invalidate(&mut self) {
        self.known.clear();
        self.open.clear();
        self.checked_writes.clear();
        self.has_changed_cloud = true;
    }

    pub fn cluster(&self, provider: &ProviderAddress) -> Option<Rc<dyn Cluster>> {
        self.known.get(provider)?.client.clone().ok()
    }

    /// The arguments of the provider's block, as far as they could be evaluated.
    pub fn known_arguments(&self, provider: &ProviderAddress) -> Map<String, Value> {
        let connection = self.known.get(provider);
        connection.map_or_else(Map::new, |connection| connection.arguments.values.clone())
    }

    pub fn is_connected(&self, provider: &ProviderAddress) -> bool {
        self.known.contains_key(provider)
    }

    /// How long ago the provider's credentials were read.
    pub fn age(&self, provider: &ProviderAddress) -> Option<Duration> {
        Some(self.known.get(provider)?.made.elapsed())
    }

    /// The reason why the provider has no client, if it has none.
    pub fn unresolved(&self, provider: &ProviderAddress) -> Option<Unresolved> {
        self.known.get(provider)?.client.clone().err()
    }

    /// The cluster, if requests to it can be authenticated.
    pub fn verified(&self, provider: &ProviderAddress) -> Option<Rc<dyn Cluster>> {
        self.cluster(provider)
            .filter(|cluster| cluster.unverifiable().is_none())
    }

    /// From here on, a provider that leads to another server stops the run.
    pub fn pin(&mut self, providers: &Providers) {
        for provider in providers {
            if let Some(cluster) = self.cluster(provider) {
                self.pinned
                    .insert(provider.clone(), cluster.endpoint().to_owned());
            }
        }
    }

    pub fn check_pin(&self, provider: &ProviderAddress, cluster: &dyn Cluster) -> Result<()> {
        match self.pinned.get(provider) {
            Some(pinned) => check_switch(provider, pinned, cluster.endpoint()),
            None => Ok(()),
        }
    }

    /// Fails if the provider now leads to another server than the one that its plan was made for.
    pub fn check_planned(&self, provider: &ProviderAddress, cluster: &dyn Cluster) -> Result<()> {
        match self.known.get(provider) {
            Some(Connection {
                plan_file: Some(_),
                client: Ok(planned),
                ..
            }) => check_switch(provider, planned.endpoint(), cluster.endpoint()),
            _ => Ok(()),
        }
    }

    pub fn postpone_renewal(&mut self, providers: &Providers, pause: Duration) {
        let pause = pause.min(LONGEST_PAUSE);
        for provider in providers {
            if let Some(connection) = self.known.get_mut(provider) {
                connection.renewal_pause = connection.renewal_pause.max(pause);
            }
        }
    }

    /// If a renewal is due, returns the connection's current pause. For a caller that gives up
    /// after `timeout`, a renewal is due halfway there at the latest.
    pub fn renewal_due(&self, provider: &ProviderAddress, timeout: Duration) -> Option<Duration> {
        let connection = self.known.get(provider)?;
        let pause = connection.renewal_pause.max(SHORTEST_PAUSE);
        let latest = (timeout / 2).max(SHORTEST_PAUSE);
        (connection.made.elapsed() >= pause.min(latest)).then_some(pause)
    }
}

fn check_switch(provider: &ProviderAddress, before: &str, now: &str) -> Result<()> {
    if before == now {
        return Ok(());
    }
    let title = format!("provider {provider} has switched to another cluster during this run");
    Err(Problem::failed(title)
        .note(format!("it led to {before}, and now leads to {now}"))
        .hint("switch its kubeconfig back before you run this command again"))
}
