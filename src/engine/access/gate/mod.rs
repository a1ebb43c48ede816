//! The gate: waits until a provider's server works with that provider's own credentials.

pub mod late;
pub mod rules;
mod skip;

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::rc::Rc;
use std::time::Duration;

use futures::future::join_all;
use tokio::time::Instant;

use self::rules::{ProbeSeries, Requirements, Verdict};
use super::poll::{PAUSE, Poll};
use super::tunnels::{self, Tunnels};
use super::{Access, Ports};
use crate::model::address::{ProviderAddress, Providers};
use crate::model::event::Event;
use crate::model::problem::{Problem, Result};
use crate::ports::cluster::{Fault, Layer};
use crate::ports::server::Probe;
use crate::ports::terraform::Plan;

/// The time between the successful probes that a new cluster must answer in a row.
const SHORT_PAUSE: Duration = Duration::from_millis(250);

#[derive(Default)]
pub struct GateResults {
    /// A probe failed or a tunnel was started, so an earlier plan may have met the same fault.
    pub has_waited: bool,
    /// The providers whose gates stayed closed, each with its last fault.
    pub closed: BTreeMap<ProviderAddress, Fault>,
}

/// Waits until all these providers' gates are open, and returns whether it had to wait.
pub async fn pass(access: &mut Access<'_>, providers: &Providers) -> Result<bool> {
    pass_all(access, providers, None).await
}

/// Like `pass`, but a 403 is not waited out if the identity is confined to the plan's namespaces.
pub async fn pass_for(access: &mut Access<'_>, providers: &Providers, plan: &Plan) -> Result<bool> {
    pass_all(access, providers, Some(plan)).await
}

async fn pass_all(
    access: &mut Access<'_>,
    providers: &Providers,
    plan: Option<&Plan>,
) -> Result<bool> {
    let timeout = access.project.config.gate_timeout;
    let skipped = skip::among(access, providers).await?;
    let mut results = wait_at_all(access, providers, &skipped, timeout, plan).await?;
    match results.closed.pop_first() {
        Some((provider, fault)) => Err(closed(access, &provider, &fault, timeout)),
        None => Ok(results.has_waited),
    }
}

/// Waits at all these gates side by side. A gate that stays closed is a result, and not an error.
pub async fn try_all(
    access: &mut Access<'_>,
    providers: &Providers,
    timeout: Duration,
) -> Result<GateResults> {
    let skipped = skip::among(access, providers).await?;
    try_all_but(access, providers, &skipped, timeout).await
}

/// Like `try_all`, but the caller says which gates are not probed, whatever `stages.toml` skips.
pub async fn try_all_but(
    access: &mut Access<'_>,
    providers: &Providers,
    skipped: &Providers,
    timeout: Duration,
) -> Result<GateResults> {
    wait_at_all(access, providers, skipped, timeout, None).await
}

async fn wait_at_all(
    access: &mut Access<'_>,
    providers: &Providers,
    skipped: &Providers,
    timeout: Duration,
    plan: Option<&Plan>,
) -> Result<GateResults> {
    let started = Instant::now();
    let mut waiting = BTreeMap::new();
    for provider in providers {
        let gate = Gate {
            probes: ProbeSeries::new(requirements(access, provider, timeout)),
            poll: Poll::at_gate(provider, started, timeout),
        };
        waiting.insert(provider, gate);
    }
    let mut gates = Gates {
        ports: access.ports,
        started,
        waiting,
        known_open: access.connections.open.clone(),
        results: GateResults::default(),
    };
    while !gates.waiting.is_empty() {
        let mut servers = Servers::new();
        for provider in Vec::from_iter(gates.waiting.keys().copied()) {
            let _connected = access.client(provider).await?;
            gates.results.has_waited |= tunnels::start(access, provider).await?;
            match access.server(provider) {
                _ if skipped.contains(provider) => gates.let_through(provider, Some(skip::REASON)),
                Ok(server) => {
                    servers.insert(provider, server);
                }
                // stagectl cannot probe this server. The provider may still reach it, and if it
                // does not, Terraform reports why.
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
            if fault.layer == Layer::Forbidden
                && let Some(plan) = plan
                && late::is_confined(access, provider, plan).await?
            {
                gates.let_through(provider, None);
                continue;
            }
            // A renewal runs a plan, which must never be cancelled. The probes go on beside it, and
            // only the renewal can end this `select!`.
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
    Ok(gates.results)
}

type Servers<'p> = BTreeMap<&'p ProviderAddress, Rc<dyn Probe>>;

/// A gate that has neither opened nor timed out yet.
struct Gate {
    probes: ProbeSeries,
    poll: Poll,
}

struct Gates<'a, 'p> {
    ports: Ports<'a>,
    started: Instant,
    waiting: BTreeMap<&'p ProviderAddress, Gate>,
    known_open: Providers,
    results: GateResults,
}

impl<'p> Gates<'_, 'p> {
    /// Probes each waiting gate once, and returns the faults of those that must wait on. A gate
    /// whose time is up is closed only with `may_close`.
    async fn probe(
        &mut self,
        servers: &Servers<'p>,
        may_close: bool,
    ) -> Result<Vec<(&'p ProviderAddress, Fault)>> {
        let is_waiting = |provider| self.waiting.contains_key(provider);
        let due = Vec::from_iter(
            servers
                .iter()
                .filter(|(provider, _)| is_waiting(**provider)),
        );
        let probes = join_all(due.iter().map(|(_, server)| server.probe()));
        let probes = self.ports.stop.unless_stopped(probes).await?;
        let mut faults = Vec::new();
        let elapsed = self.started.elapsed();
        for ((&provider, server), probe) in due.into_iter().zip(probes) {
            let Some(gate) = self.waiting.get_mut(provider) else {
                continue;
            };
            match gate.probes.judge(probe, elapsed) {
                Verdict::Open => self.let_through(provider, server.unverifiable()),
                Verdict::Closed(fault) if may_close => {
                    self.waiting.remove(provider);
                    self.results.closed.insert(provider.clone(), fault);
                }
                Verdict::Wait(fault) => {
                    gate.poll
                        .report_lacking(self.ports.events, fault.to_string());
                    self.results.has_waited = true;
                    faults.push((provider, fault));
                }
                Verdict::Confirm | Verdict::Closed(_) => {}
            }
        }
        Ok(faults)
    }

    /// Keeps probing with the old credentials while a renewal runs. If the 401 came from a grant
    /// that was still spreading, they start to work by themselves.
    async fn keep_probing(&mut self, servers: &Servers<'p>) -> Infallible {
        let mut pause = PAUSE;
        loop {
            tokio::time::sleep(pause).await;
            let faults = self.probe(servers, false).await;
            let is_working = faults.is_ok_and(|faults| faults.is_empty());
            pause = if is_working { SHORT_PAUSE } else { PAUSE };
        }
    }

    /// Stops waiting at a gate. `unverified` says why no probe could prove that it is open.
    fn let_through(&mut self, provider: &ProviderAddress, unverified: Option<&str>) {
        let Some(Gate { poll, .. }) = self.waiting.remove(provider) else {
            return;
        };
        let is_first_opening = self.known_open.insert(provider.clone());
        if let Some(reason) = unverified {
            self.ports.events.emit(Event::GateUnverified {
                provider: provider.clone(),
                reason: reason.to_owned(),
            });
        } else if is_first_opening || poll.has_waited() {
            poll.report_ready(self.ports.events);
        }
    }
}

fn requirements(
    access: &Access<'_>,
    provider: &ProviderAddress,
    timeout: Duration,
) -> Requirements {
    let connections = &access.connections;
    // If this run has changed cloud resources since the gate last opened, the server may be new.
    let may_be_new = connections.has_changed_cloud && !connections.open.contains(provider);
    if !may_be_new {
        return Requirements::for_known_server(timeout);
    }
    let mut instances = access.state.managed();
    let has_objects = instances.any(|instance| access.project.provider_of(instance) == provider);
    Requirements::for_new_server(has_objects, timeout)
}

/// Builds the error for a gate that stayed closed, with a hint for the layer that failed.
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
    let problem = Problem::failed(format!(
        "the gate of provider {provider} stayed closed for {seconds} s"
    ))
    .note(fault.to_string())
    .notes(Tunnels::last_output(access, provider))
    .hint(hint)
    .hint("to wait longer, set `timeout` under [gate] in stages.toml");
    skip::advise(access, provider, fault, problem)
}
