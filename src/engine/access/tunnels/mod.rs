//! Keeps each `[[tunnel]]` open for the calls that need it. Dropping the `Access` ends them all.

pub mod rules;

use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use secrecy::SecretString;
use tokio::time::Instant;

use super::{Access, evidence};
use crate::engine::safety::identity;
use crate::model::address::{ProviderAddress, Providers};
use crate::model::change::Diagnostic;
use crate::model::problem::{Problem, Result};
use crate::model::some_of;
use crate::ports::cluster::{Layer, Readiness};
use crate::ports::host::Tunnel;

const PAUSE: Duration = Duration::from_millis(250);
/// The time between two starts of a command that keeps ending at once.
const RESTART_PAUSE: Duration = Duration::from_secs(2);
/// How long a plan waits for a tunnel. A gate waits longer.
const STARTUP_TIME: Duration = Duration::from_secs(30);

struct Started {
    tunnel: Box<dyn Tunnel>,
    since: Instant,
}

/// The run's tunnels, by their index in `stages.toml`.
#[derive(Default)]
pub struct Tunnels {
    /// The value is None while the tunnel is being started.
    started: BTreeMap<usize, Option<Started>>,
    /// The output from before the latest start, which may not have printed anything yet.
    earlier_output: BTreeMap<usize, Vec<String>>,
}

impl Tunnels {
    pub fn has_one_ended(&mut self) -> bool {
        self.started
            .values_mut()
            .flatten()
            .any(|started| started.tunnel.has_ended())
    }

    fn has_ended(&mut self, index: usize) -> bool {
        match self.started.get_mut(&index) {
            Some(Some(started)) => started.tunnel.has_ended(),
            _ => false,
        }
    }

    fn is_due_to_start(&mut self, index: usize) -> bool {
        match self.started.get_mut(&index) {
            None => true,
            Some(None) => false,
            Some(Some(Started { tunnel, since })) => {
                tunnel.has_ended() && since.elapsed() >= RESTART_PAUSE
            }
        }
    }

    /// Whether a plan should wait for this tunnel. It does not if the tunnel has been running for a
    /// while, or if the plan is itself part of starting the tunnel.
    fn needs_waiting_for(&mut self, index: usize) -> bool {
        match self.started.get_mut(&index) {
            None => true,
            Some(None) => false,
            Some(Some(Started { tunnel, since })) => {
                tunnel.has_ended() || since.elapsed() <= STARTUP_TIME
            }
        }
    }

    pub fn was_started(&self, index: usize) -> bool {
        self.started.contains_key(&index)
    }

    /// The last lines that the provider's tunnel printed, as a note for an error.
    pub fn last_output(access: &Access<'_>, provider: &ProviderAddress) -> Option<String> {
        let index = rules::index_of(&access.project, provider)?;
        let lines = access.tunnels.output(index).join("\n");
        (!lines.is_empty()).then(|| format!("its tunnel said:\n{lines}"))
    }

    /// The output of the latest start that has printed something.
    fn output(&self, index: usize) -> Vec<String> {
        let latest = self.started.get(&index).and_then(Option::as_ref);
        latest
            .map(|started| started.tunnel.last_output())
            .filter(|lines| !lines.is_empty())
            .or_else(|| self.earlier_output.get(&index).cloned())
            .unwrap_or_default()
    }
}

/// Starts the provider's tunnel, unless it is running or was started a moment ago. Returns whether
/// it did.
pub async fn start(access: &mut Access<'_>, provider: &ProviderAddress) -> Result<bool> {
    let project = Rc::clone(&access.project);
    let Some(index) = rules::index_of(&project, provider) else {
        return Ok(false);
    };
    if !access.tunnels.is_due_to_start(index) {
        return Ok(false);
    }
    let output = access.tunnels.output(index);
    access.tunnels.earlier_output.insert(index, output);
    // The tunnel's kubeconfig may take a plan, and a plan opens tunnels. None ends that recursion.
    let is_restart = access.tunnels.started.insert(index, None).is_some();
    if is_restart {
        access.note(format!(
            "the tunnel of provider {provider} has ended, and is started again"
        ));
    }
    let launched = Box::pin(launch(access, provider, index)).await;
    access.tunnels.started.remove(&index);
    let started = Started {
        tunnel: launched?,
        since: Instant::now(),
    };
    access.tunnels.started.insert(index, Some(started));
    Ok(true)
}

async fn launch(
    access: &mut Access<'_>,
    provider: &ProviderAddress,
    index: usize,
) -> Result<Box<dyn Tunnel>> {
    let project = Rc::clone(&access.project);
    let declared = &project.config.tunnels[index];
    let fail = |what: String| {
        Problem::failed(format!(
            "the tunnel of provider {} {what}",
            some_of(&declared.providers)
        ))
        .at(declared.at.clone())
    };
    if let Some((address, true)) = probe_address(access, provider).await? {
        return Err(fail(format!(
            "has not been started, but {address} answers already"
        ))
        .note("that is someone else's tunnel or server, and may lead to another environment")
        .hint("end whatever listens there, or give this tunnel another port"));
    }
    let mut kubeconfig = None;
    if rules::gets_kubeconfig(&project, index) {
        // Without credentials the command gets an empty kubeconfig. It must not fall back to the
        // user's own, which may name any cluster.
        let own = match rules::cluster_for(&project, provider) {
            Some(cluster) => kubeconfig_of(access, cluster).await?,
            None => None,
        };
        kubeconfig = Some(own.unwrap_or_default());
    }
    let started = access
        .ports
        .host
        .start_tunnel(&declared.command, kubeconfig.as_ref());
    started.map_err(|failure| fail(failure.to_string()))
}

async fn kubeconfig_of(
    access: &mut Access<'_>,
    provider: ProviderAddress,
) -> Result<Option<SecretString>> {
    let providers = Providers::from([provider.clone()]);
    if !access.project.has_server(&access.state, &provider)
        || access.renew(&providers).await.is_err()
    {
        return Ok(None);
    }
    evidence::check(access, &providers).await?;
    let cluster = access.connections.verified(&provider);
    Ok(cluster.map(|cluster| cluster.kubeconfig()))
}

/// Returns the provider's address, if that is known, and whether anything answers there.
async fn probe_address(
    access: &mut Access<'_>,
    provider: &ProviderAddress,
) -> Result<Option<(String, bool)>> {
    let is_new = !access.connections.known.contains_key(provider);
    if is_new {
        let state = Rc::clone(&access.state);
        access.connect(&[provider.clone()].into(), &state).await?;
    }
    let has_proxy = access
        .connections
        .cluster(provider)
        .is_some_and(|cluster| cluster.has_proxy());
    let server = access.server(provider);
    if is_new {
        // This connection has the state's credentials, which may have expired, so it is not kept.
        access.connections.known.remove(provider);
    }
    let Ok(server) = server else {
        return Ok(None);
    };
    let Some((host, port)) = identity::server(Some(server.endpoint())) else {
        return Ok(None);
    };
    let address = format!("{host}:{port}");
    let answers = async {
        if !has_proxy {
            return access.ports.network.tcp_ready(&address).await == Readiness::Ready;
        }
        // The tunnel is the proxy, so only a request through it shows whether it is up.
        match server.probe().await {
            Ok(()) => true,
            Err(fault) => !matches!(
                fault.layer,
                Layer::Dns | Layer::Tcp | Layer::Timeout | Layer::ExecPlugin
            ),
        }
    };
    let answers = access.ports.stop.unless_stopped(answers).await?;
    Ok(Some((address, answers)))
}

/// Starts the tunnels of these providers, and gives each one that it starts some time to answer.
/// Returns an error for each provider whose tunnel does not answer.
pub async fn open(access: &mut Access<'_>, providers: &Providers) -> Result<Vec<Diagnostic>> {
    let project = Rc::clone(&access.project);
    let mut down = Vec::new();
    let deadline = Instant::now() + STARTUP_TIME.min(project.config.gate_timeout);
    for provider in providers {
        let Some(index) = rules::index_of(&project, provider) else {
            continue;
        };
        if !access.tunnels.needs_waiting_for(index) {
            continue;
        }
        loop {
            let is_new = start(access, provider).await?;
            match probe_address(access, provider).await? {
                Some((_, true)) => break,
                // Without an address there is nothing to probe, so a new tunnel gets a fixed time.
                None => {
                    let pause = if is_new {
                        RESTART_PAUSE
                    } else {
                        Duration::ZERO
                    };
                    access.ports.stop.sleep(pause).await?;
                    break;
                }
                Some(_) if Instant::now() >= deadline => {
                    down.push(down_error(access, provider));
                    break;
                }
                Some(_) => access.ports.stop.sleep(PAUSE).await?,
            }
        }
    }
    Ok(down)
}

/// Builds an error that fails a plan, just as one from the provider itself would.
pub fn down_error(access: &Access<'_>, provider: &ProviderAddress) -> Diagnostic {
    Diagnostic {
        summary: format!("the tunnel of provider {provider} is down"),
        detail: Tunnels::last_output(access, provider).unwrap_or_default(),
        provider: Some(provider.clone()),
        ..Diagnostic::default()
    }
}

/// Returns the providers whose tunnels have ended.
pub fn ended(access: &mut Access<'_>, providers: &Providers) -> Providers {
    let mut ended = providers.clone();
    ended.retain(|provider| {
        let index = rules::index_of(&access.project, provider);
        index.is_some_and(|index| access.tunnels.has_ended(index))
    });
    ended
}
