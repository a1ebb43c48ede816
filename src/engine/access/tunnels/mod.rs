//! Keeps the `[[tunnel]]`s open for the calls that need them. They end with the `Access`.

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
/// Between two starts of a command that ends at once.
const RESTART_PAUSE: Duration = Duration::from_secs(2);
/// How long a plan waits for a tunnel. A gate waits longer.
const PATIENCE: Duration = Duration::from_secs(30);

/// With the time of its start.
type Started = (Box<dyn Tunnel>, Instant);

/// By their place in `stages.toml`.
#[derive(Default)]
pub struct Tunnels {
    /// None while one is being started.
    started: BTreeMap<usize, Option<Started>>,
    /// From before the latest start, which may be too recent to have said anything.
    earlier_output: BTreeMap<usize, Vec<String>>,
}

impl Tunnels {
    pub fn has_one_ended(&mut self) -> bool {
        self.started
            .values_mut()
            .flatten()
            .any(|(tunnel, _)| tunnel.has_ended())
    }

    pub fn was_started(&self, index: usize) -> bool {
        self.started.contains_key(&index)
    }

    /// What the provider's tunnel, if it has one, said last.
    pub fn last_output(access: &Access<'_>, provider: &ProviderAddress) -> Option<String> {
        let index = rules::index_of(&access.project, provider)?;
        let lines = access.tunnels.output(index).join("\n");
        (!lines.is_empty()).then(|| format!("its tunnel said:\n{lines}"))
    }

    /// That of the latest start that has said something.
    fn output(&self, index: usize) -> Vec<String> {
        let latest = self.started.get(&index).and_then(Option::as_ref);
        latest
            .map(|(tunnel, _)| tunnel.last_output())
            .filter(|lines| !lines.is_empty())
            .or_else(|| self.earlier_output.get(&index).cloned())
            .unwrap_or_default()
    }
}

/// Starts the provider's tunnel unless it runs or has only just been started, and says whether it did.
pub async fn start(access: &mut Access<'_>, provider: &ProviderAddress) -> Result<bool> {
    let project = Rc::clone(&access.project);
    let Some(index) = rules::index_of(&project, provider) else {
        return Ok(false);
    };
    let is_due = access.tunnels.started.get_mut(&index).is_none_or(|known| {
        known
            .as_mut()
            .is_some_and(|(tunnel, since)| tunnel.has_ended() && since.elapsed() >= RESTART_PAUSE)
    });
    if !is_due {
        return Ok(false);
    }
    let said = access.tunnels.output(index);
    access.tunnels.earlier_output.insert(index, said);
    // The mark also ends a recursion, since the kubeconfig may take a plan.
    if access.tunnels.started.insert(index, None).is_some() {
        access.note(format!(
            "the tunnel of provider {provider} has ended, and is started again"
        ));
    }
    let started = Box::pin(launch(access, provider, index)).await;
    access.tunnels.started.remove(&index);
    access
        .tunnels
        .started
        .insert(index, Some((started?, Instant::now())));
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
    if let Some((address, true)) = look(access, provider).await? {
        return Err(fail(format!("has not been started, but {address} answers"))
            .note("that is someone else's tunnel or server, and may lead to another environment")
            .hint("end whatever listens there, or give this tunnel another port"));
    }
    let mut kubeconfig = None;
    if rules::gets_kubeconfig(&project, index) {
        // An empty one keeps the command from the user's own, which may name any cluster.
        let own = match rules::cluster_for(&project, provider) {
            Some(cluster) => credentials(access, cluster).await?,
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

async fn credentials(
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
    Ok(access
        .connections
        .verified(&provider)
        .map(|it| it.kubeconfig()))
}

/// The provider's address, if that is known, and whether anything answers there.
async fn look(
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
        .is_some_and(|it| it.has_proxy());
    let server = access.server(provider);
    if is_new {
        // Its credentials are as old as the state's.
        access.connections.known.remove(provider);
    }
    let Some((server, (host, port))) = server
        .ok()
        .and_then(|it| Some((Rc::clone(&it), identity::server(Some(it.endpoint()))?)))
    else {
        return Ok(None);
    };
    let address = format!("{host}:{port}");
    let answers = async {
        match has_proxy {
            // The tunnel is then the proxy.
            true => !server.probe().await.is_err_and(|it| {
                matches!(
                    it.layer,
                    Layer::Dns | Layer::Tcp | Layer::Timeout | Layer::ExecPlugin
                )
            }),
            false => access.ports.network.tcp_ready(&address).await == Readiness::Ready,
        }
    };
    let answers = access.ports.stop.unless_stopped(answers).await?;
    Ok(Some((address, answers)))
}

/// Starts the tunnels of these providers, and gives each one that it starts some time to answer.
/// Returns an error for each provider whose tunnel does not.
pub async fn open(access: &mut Access<'_>, providers: &Providers) -> Result<Vec<Diagnostic>> {
    let project = Rc::clone(&access.project);
    let mut down = Vec::new();
    let end = Instant::now() + PATIENCE.min(project.config.gate_timeout);
    for provider in providers {
        let Some(index) = rules::index_of(&project, provider) else {
            continue;
        };
        let is_steady = |known: &mut Option<Started>| {
            known
                .as_mut()
                .is_none_or(|(tunnel, since)| !tunnel.has_ended() && since.elapsed() > PATIENCE)
        };
        if access
            .tunnels
            .started
            .get_mut(&index)
            .is_some_and(is_steady)
        {
            continue;
        }
        loop {
            let is_new = start(access, provider).await?;
            match look(access, provider).await? {
                Some((_, true)) => break,
                // Nothing tells when it is ready.
                None => {
                    break access
                        .ports
                        .stop
                        .sleep(RESTART_PAUSE * u32::from(is_new))
                        .await?;
                }
                Some(_) if Instant::now() >= end => break down.push(is_down(access, provider)),
                Some(_) => access.ports.stop.sleep(PAUSE).await?,
            }
        }
    }
    Ok(down)
}

/// Spoils a plan, as an error of the provider's own would.
pub fn is_down(access: &Access<'_>, provider: &ProviderAddress) -> Diagnostic {
    Diagnostic {
        summary: format!("the tunnel of provider {provider} is down"),
        detail: Tunnels::last_output(access, provider).unwrap_or_default(),
        provider: Some(provider.clone()),
        ..Diagnostic::default()
    }
}

/// Those of these providers whose tunnels have ended.
pub fn ended(access: &mut Access<'_>, providers: &Providers) -> Providers {
    let mut ended = providers.clone();
    ended.retain(|provider| {
        let known = rules::index_of(&access.project, provider)
            .and_then(|it| access.tunnels.started.get_mut(&it));
        matches!(
            known.map(|it| it.as_mut().map(|(tunnel, _)| tunnel.has_ended())),
            Some(Some(true))
        )
    });
    ended
}
