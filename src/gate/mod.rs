//! The gate: waits until a provider's server works with that provider's own credentials.

pub mod probes;
mod verdict;

use std::collections::BTreeMap;
use std::time::Duration;

use futures::future::join_all;
use tokio::time::Instant;

use self::verdict::{Demands, Verdict, Watch};
use crate::decide::Providers;
use crate::model::address::ProviderAddress;
use crate::model::event::Event;
use crate::model::problem::{Problem, Result};
use crate::ports::cluster::{Fault, Layer};
use crate::reader::Reader;

/// After a probe that failed.
const PAUSE: Duration = Duration::from_secs(1);
/// Between the successes that a new cluster must show in a row.
const SHORT_PAUSE: Duration = Duration::from_millis(250);

#[derive(Default)]
pub struct Passage {
    /// A probe failed on the way, so whatever was planned before may have met the same fault.
    pub has_waited: bool,
    /// The providers whose gates stayed closed, each with its last fault.
    pub closed: BTreeMap<ProviderAddress, Fault>,
}

/// Says whether it had to wait.
pub async fn pass(reader: &mut Reader<'_>, providers: &Providers) -> Result<bool> {
    let timeout = reader.project.config.gate_timeout;
    let mut passage = try_all(reader, providers, timeout).await?;
    match passage.closed.pop_first() {
        Some((provider, fault)) => Err(closed(&provider, &fault, timeout)),
        None => Ok(passage.has_waited),
    }
}

pub async fn try_all(
    reader: &mut Reader<'_>,
    providers: &Providers,
    timeout: Duration,
) -> Result<Passage> {
    let (started, ports, mut passage) = (Instant::now(), reader.ports, Passage::default());
    let unverified = |provider: &ProviderAddress, reason: String| {
        let provider = provider.clone();
        ports
            .events
            .emit(Event::GateUnverified { provider, reason });
    };
    let mut watches = Vec::from_iter(
        providers
            .iter()
            .map(|it| (it, Watch::new(demands(reader, it, timeout)))),
    );
    while !watches.is_empty() {
        let mut round = Vec::new();
        for (provider, watch) in watches.drain(..) {
            match reader.access(provider).await? {
                Ok(server) => round.push((provider, watch, server)),
                // Terraform may know better, and otherwise says what is wrong in its own words.
                Err(reason) => unverified(provider, reason.to_string()),
            }
        }
        let probes = join_all(round.iter().map(|(.., server)| server.probe()));
        let probes = ports.stop.unless_stopped(probes).await?;
        let (mut faults, seconds) = (Vec::new(), started.elapsed().as_secs());
        for ((own, mut watch, server), probe) in round.into_iter().zip(probes) {
            let provider = own.clone();
            match watch.judge(probe, started.elapsed()) {
                Verdict::Open => {
                    let is_news = reader.connections.open.insert(own.clone()) || watch.has_waited();
                    match server.unverifiable() {
                        Some(reason) => unverified(own, reason.to_owned()),
                        None if is_news => reader.emit(Event::GateOpened { provider, seconds }),
                        None => {}
                    }
                }
                Verdict::Closed(fault) => drop(passage.closed.insert(provider, fault)),
                Verdict::Confirm => watches.push((own, watch)),
                Verdict::Wait(fault) => {
                    let reason = fault.to_string();
                    reader.emit(Event::GateWaited {
                        provider,
                        reason,
                        seconds,
                    });
                    faults.push((own, fault));
                    watches.push((own, watch));
                }
            }
        }
        passage.has_waited |= !faults.is_empty();
        let mut pause = if faults.is_empty() {
            SHORT_PAUSE
        } else {
            PAUSE
        };
        for (provider, fault) in faults {
            if reader.renew_after(&fault, provider, timeout).await? {
                pause = Duration::ZERO;
            }
        }
        if !watches.is_empty() {
            ports.stop.sleep(pause).await?;
        }
    }
    Ok(passage)
}

/// A server is fresh when this run has changed cloud resources since its gate last opened.
fn demands(reader: &Reader<'_>, provider: &ProviderAddress, timeout: Duration) -> Demands {
    let connections = &reader.connections;
    let is_fresh = connections.has_changed_cloud && !connections.open.contains(provider);
    let is_first_use =
        (reader.state.managed()).all(|it| reader.project.provider_of(it) != provider);
    let authorization = match (is_fresh, is_first_use) {
        // Azure's role assignments are the slowest to spread.
        (true, true) => Duration::from_secs(600),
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

pub fn closed(provider: &ProviderAddress, fault: &Fault, waited: Duration) -> Problem {
    let hint = match fault.layer {
        Layer::ExecPlugin => "run the provider's `exec` command by hand to see why it fails",
        Layer::Dns => {
            "check that the name resolves from here; a private endpoint needs its network's DNS"
        }
        Layer::Tcp | Layer::Timeout => {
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
    .hint(hint)
    .hint("to wait longer, set `timeout` under [gate] in stages.toml")
}
