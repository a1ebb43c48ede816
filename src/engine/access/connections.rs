//! What a run knows of each provider's connection.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::rc::Rc;
use std::time::Duration;

use async_trait::async_trait;
use tokio::time::Instant;

use crate::model::address::{ProviderAddress, Providers};
use crate::model::problem::{Problem, Result};
use crate::ports::cluster::{Cluster, Fault, ProviderArguments, Unresolved};
use crate::ports::server::Probe;

/// The bounds of the time from reading credentials until a 401 leads to a renewal.
const SHORTEST_PAUSE: Duration = Duration::from_secs(5);
const LONGEST_PAUSE: Duration = Duration::from_secs(300);

/// A provider's way into its cluster, or why it has none.
pub type Client = Result<Rc<dyn Cluster>, Unresolved>;

/// A cluster as a gate sees it.
pub struct Api(pub Rc<dyn Cluster>);

#[async_trait(?Send)]
impl Probe for Api {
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
    /// The plan whose values it has.
    pub source: Option<PathBuf>,
    pub made: Instant,
    /// How long after that a 401 leads to a renewal.
    pub pause: Duration,
}

#[derive(Default)]
pub struct Connections {
    pub(super) known: BTreeMap<ProviderAddress, Connection>,
    /// The providers whose gates have opened since the run last changed a cloud resource.
    pub(super) open: Providers,
    /// The resource types of which each has since been asked whether it may write them.
    pub(super) asked: BTreeSet<(ProviderAddress, String)>,
    pub(super) has_changed_cloud: bool,
    /// The servers that `down` has checked. A kubeconfig's context can be switched under a run.
    pinned: BTreeMap<ProviderAddress, String>,
}

impl Connections {
    /// Cloud resources have changed, so endpoints, certificates and grants may have too.
    pub fn invalidate(&mut self) {
        self.known.clear();
        self.open.clear();
        self.asked.clear();
        self.has_changed_cloud = true;
    }

    pub fn cluster(&self, provider: &ProviderAddress) -> Option<Rc<dyn Cluster>> {
        self.known.get(provider)?.client.clone().ok()
    }

    pub fn is_connected(&self, provider: &ProviderAddress) -> bool {
        self.known.contains_key(provider)
    }

    /// How long ago the provider's credentials were read.
    pub fn age(&self, provider: &ProviderAddress) -> Option<Duration> {
        Some(self.known.get(provider)?.made.elapsed())
    }

    /// Why the provider leads nowhere, if so.
    pub fn unresolved(&self, provider: &ProviderAddress) -> Option<Unresolved> {
        self.known.get(provider)?.client.clone().err()
    }

    /// The cluster, if requests to it can be authenticated.
    pub fn verified(&self, provider: &ProviderAddress) -> Option<Rc<dyn Cluster>> {
        self.cluster(provider)
            .filter(|it| it.unverifiable().is_none())
    }

    /// From here on, a provider that leads to another server stops the run.
    pub fn pin(&mut self, providers: &Providers) {
        for provider in providers {
            let endpoint = self.cluster(provider).map(|it| it.endpoint().to_owned());
            self.pinned
                .extend(endpoint.map(|it| (provider.clone(), it)));
        }
    }

    pub fn check_pin(&self, provider: &ProviderAddress, cluster: &dyn Cluster) -> Result<()> {
        let now = cluster.endpoint();
        let pinned = self.pinned.get(provider);
        pinned.map_or(Ok(()), |pinned| check_switch(provider, pinned, now))
    }

    /// A plan is good only for the server that it was made against.
    pub fn check_planned(&self, provider: &ProviderAddress, cluster: &dyn Cluster) -> Result<()> {
        let is_planned = self
            .known
            .get(provider)
            .is_some_and(|it| it.source.is_some());
        let planned = self.cluster(provider).filter(|_| is_planned);
        planned.map_or(Ok(()), |it| {
            check_switch(provider, it.endpoint(), cluster.endpoint())
        })
    }

    pub fn postpone_renewal(&mut self, providers: &Providers, pause: Duration) {
        let all = self.known.iter_mut();
        for (_, connection) in all.filter(|(provider, _)| providers.contains(provider)) {
            connection.pause = connection.pause.max(pause.min(LONGEST_PAUSE));
        }
    }

    /// The pause that has passed, if a renewal is due. A caller that gives up after `patience` gets
    /// one halfway there at the latest.
    pub fn due(&self, provider: &ProviderAddress, patience: Duration) -> Option<Duration> {
        let connection = self.known.get(provider)?;
        let pause = connection.pause.max(SHORTEST_PAUSE);
        let latest = (patience / 2).max(SHORTEST_PAUSE);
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
