//! The gate: waits until a provider's server works with that provider's own credentials.

pub mod late;
pub mod rules;

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::rc::Rc;
use std::time::Duration;

use futures::future::join_all;
use tokio::time::Instant;

use self::rules::{Demands, Verdict, Watch};
use super::tunnels::{self, Tunnels};
use super::{Access, Ports};
use crate::model::address::{ProviderAddress, Providers};
use crate::model::event::Event;
use crate::model::problem::{Problem, Result};
use crate::ports::cluster::{Fault, Layer};
use crate::ports::server::Probe;

/// After a probe that failed.
const PAUSE: Duration = Duration::from_secs(1);
/// Between the successes that a new cluster must show in a row.
const SHORT_PAUSE: Duration = Duration::from_millis(250);

/// How long a grant may take to spread. Azure's role assignments are the slowest.
const GRANT_TIME: Duration = Duration::from_secs(600);

#[derive(Default)]
pub struct Passage {
    /// A probe failed on the way, so whatever was planned before may have met the same fault.
    pub has_waited: bool,
    /// The providers whose gates stayed closed, each with its last fault.
    pub closed: BTreeMap<ProviderAddress, Fault>,
}

/// Says whether it had to wait.
pub async fn pass(access: &mut Access<'_>, providers: &Providers) -> Result<bool> {
    let timeout = access.project.config.gate_timeout;
    let mut passage = try_all(access, providers, timeout).await?;
    match passage.closed.pop_first() {
        Some((provider, fault)) => Err(closed(access, &provider, &fault, timeout)),
        None => Ok(passage.has_waited),
    }
}

pub async fn try_all(
    access: &mut Access<'_>,
    providers: &Providers,
    timeout: Duration,
) -> Result<Passage> {
    let watch = |it| (it, Watch::new(demands(access, it, timeout)));
    let mut gates = Gates {
        ports: access.ports,
        started: Instant::now(),
        waiting: providers.iter().map(watch).collect(),
        known_open: access.connections.open.clone(),
        passage: Passage::default(),
    };
    while !gates.waiting.is_empty() {
        let mut servers = Servers::new();
        for provider in Vec::from_iter(gates.waiting.keys().copied()) {
            let _connected = access.client(provider).await?;
            gates.passage.has_waited |= tunnels::start(access, provider).await?;
            match access.server(provider) {
                Ok(server) => drop(servers.insert(provider, server)),
                // Terraform may know better, and otherwise says what is wrong in its own words.
                Err(reason) => gates.let_through(provider, Some(&reason.to_string())),
            }
        }
        let faults = gates.probe(&servers, true).await?;
        let mut pause = if faults.is_empty() {
            SHORT_PAUSE
        } else {
            PAUSE
        };
        for (provider, fault) in faults {
            // A plan is never abandoned, so the probes end with the renewal and not it with them.
            let is_renewed = tokio::select! {
                biased;
                is_renewed = access.renew_after(&fault, provider, timeout) => is_renewed?,
                never = gates.keep_probing(&servers) => match never {},
            };
            if is_renewed {
                pause = Duration::ZERO;
            }
        }
        if !gates.waiting.is_empty() {
            access.ports.stop.sleep(pause).await?;
        }
    }
    access.connections.open.extend(gates.known_open);
    Ok(gates.passage)
}

type Servers<'p> = BTreeMap<&'p ProviderAddress, Rc<dyn Probe>>;

/// Several gates that are waited at side by side.
struct Gates<'a, 'p> {
    ports: Ports<'a>,
    started: Instant,
    waiting: BTreeMap<&'p ProviderAddress, Watch>,
    known_open: Providers,
    passage: Passage,
}

impl<'p> Gates<'_, 'p> {
    /// Probes each gate that is still waited at, and gives the faults of those that stay so.
    async fn probe(
        &mut self,
        servers: &Servers<'p>,
        may_close: bool,
    ) -> Result<Vec<(&'p ProviderAddress, Fault)>> {
        let due = Vec::from_iter(
            servers
                .iter()
                .filter(|(it, _)| self.waiting.contains_key(*it)),
        );
        let probes = join_all(due.iter().map(|(_, server)| server.probe()));
        let probes = self.ports.stop.unless_stopped(probes).await?;
        let mut faults = Vec::new();
        let elapsed = self.started.elapsed();
        for ((own, server), probe) in due.into_iter().zip(probes) {
            let provider = (*own).clone();
            let seconds = elapsed.as_secs();
            match self.waiting.get_mut(own).map(|it| it.judge(probe, elapsed)) {
                Some(Verdict::Open) => self.let_through(own, server.unverifiable()),
                Some(Verdict::Closed(fault)) if may_close => {
                    self.waiting.remove(own);
                    self.passage.closed.insert(provider, fault);
                }
                Some(Verdict::Wait(fault)) => {
                    let reason = fault.to_string();
                    self.ports.events.emit(Event::GateWaited {
                        provider,
                        reason,
                        seconds,
                    });
                    self.passage.has_waited = true;
                    faults.push((*own, fault));
                }
                _ => {}
            }
        }
        Ok(faults)
    }

    /// With the credentials from before a renewal, which a grant that arrives makes work.
    async fn keep_probing(&mut self, servers: &Servers<'p>) -> Infallible {
        let mut pause = PAUSE;
        loop {
            tokio::time::sleep(pause).await;
            let is_working = self
                .probe(servers, false)
                .await
                .is_ok_and(|it| it.is_empty());
            pause = if is_working { SHORT_PAUSE } else { PAUSE };
        }
    }

    fn let_through(&mut self, provider: &ProviderAddress, unverified: Option<&str>) {
        let has_waited = self
            .waiting
            .remove(provider)
            .is_some_and(|watch| watch.has_waited());
        let is_news = self.known_open.insert(provider.clone()) || has_waited;
        let provider = provider.clone();
        let seconds = self.started.elapsed().as_secs();
        match unverified.map(str::to_owned) {
            Some(reason) => self
                .ports
                .events
                .emit(Event::GateUnverified { provider, reason }),
            None if is_news => self
                .ports
                .events
                .emit(Event::GateOpened { provider, seconds }),
            None => {}
        }
    }
}

/// A server is fresh when this run has changed cloud resources since its gate last opened.
fn demands(access: &Access<'_>, provider: &ProviderAddress, timeout: Duration) -> Demands {
    let connections = &access.connections;
    let is_fresh = connections.has_changed_cloud && !connections.open.contains(provider);
    let is_first_use = access
        .state
        .managed()
        .all(|it| access.project.provider_of(it) != provider);
    let authorization = match (is_fresh, is_first_use) {
        (true, true) => GRANT_TIME,
        // An identity that is confined to a namespace gets a 403 for good.
        (true, false) => Duration::from_secs(30),
        (false, _) => Duration::ZERO,
    };
    let successes = if is_fresh { 3 } else { 1 };
    Demands {
        successes,
        authorization,
        timeout,
    }
}

pub fn closed(
    access: &Access<'_>,
    provider: &ProviderAddress,
    fault: &Fault,
    waited: Duration,
) -> Problem {
    let hint = match fault.layer {
        Layer::ExecPlugin => "run the provider's `exec` command by hand to see why it fails",
        Layer::Dns => {
            "check that the name resolves from here; a private endpoint needs its network's DNS"
        }
        Layer::Timeout => "check that the server runs, and that no firewall drops this machine",
        Layer::Tcp => {
            "check that the server runs, and that its endpoint and allow-list admit this machine"
        }
        Layer::Tls => "check the provider's CA certificate and server name",
        Layer::Unauthorized => {
            "check that the provider's identity has been granted access to the cluster"
        }
        Layer::Forbidden => "check the roles that the provider's identity has in the cluster",
        Layer::Api => "check the health of the server",
    };
    let seconds = waited.as_secs();
    Problem::failed(format!(
        "the gate of provider {provider} stayed closed for {seconds} s"
    ))
    .note(fault.to_string())
    .notes(Tunnels::last_output(access, provider))
    .hint(hint)
    .hint("to wait longer, set `timeout` under [gate] in stages.toml")
}
