//! Runs the waits that a stage declares, side by side.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use serde_json::Value;
use tokio::time::Instant;

use crate::engine::access::poll::{Ending, PAUSE, Poll};
use crate::engine::access::{Access, Ports};
use crate::engine::safety::request;
use crate::model::address::ProviderAddress;
use crate::model::problem::{Problem, Result};
use crate::ports::cluster::{Cluster, Readiness};
use crate::ports::host::{CommandFailure, UserCommand};
use crate::project::config::{Wait, WaitCondition};
use crate::project::workspace::Wanted;

/// A wait with its outputs filled in.
struct Prepared<'w> {
    wait: &'w Wait,
    condition: WaitCondition,
    provider: Option<ProviderAddress>,
    /// The values that must not be shown, by the names of their outputs.
    hidden: BTreeMap<String, String>,
}

pub async fn run(access: &mut Access<'_>, stage: usize) -> Result<()> {
    let project = Rc::clone(access.project());
    let ports = access.ports();
    let mut waits = Vec::new();
    if let Some(declared) = project.declared(stage) {
        for wait in &declared.waits {
            waits.push(prepare(access, wait).await?);
        }
    }
    let started = Instant::now();
    let poll_of = |wait: &Wait| Poll::new(wait.name(), started, wait.timeout);
    let mut due = Vec::from_iter(
        waits
            .iter()
            .map(|prepared| (prepared, poll_of(prepared.wait))),
    );
    let mut checks = FuturesUnordered::new();
    let mut pause = Duration::ZERO;
    let mut result = Ok(());
    // After one wait fails, the others still finish their current check, since that may be a
    // command of the user's.
    loop {
        for (prepared, poll) in std::mem::take(&mut due) {
            let cluster = match &prepared.provider {
                Some(provider) => Some(access.verified(provider).await?),
                None => None,
            };
            checks.push(async move {
                let next_check = async {
                    tokio::time::sleep(pause).await;
                    check(ports, prepared, cluster, poll.time_left()).await
                };
                let readiness = ports.stop.unless_stopped(next_check).await;
                (prepared, poll, readiness)
            });
        }
        pause = PAUSE;
        let Some((prepared, mut poll, readiness)) = checks.next().await else {
            return result;
        };
        if result.is_ok() {
            match judge(access, prepared, &mut poll, readiness?).await {
                Ok(true) => {}
                Ok(false) => due.push((prepared, poll)),
                Err(problem) => result = Err(problem),
            }
        }
    }
}

async fn prepare<'w>(access: &Access<'_>, wait: &'w Wait) -> Result<Prepared<'w>> {
    // A targeted apply does not always bring outputs up to date, so they are worked out here.
    let names = wait.outputs();
    let stored = &access.state().outputs;
    let wanted = Vec::from_iter(names.iter().cloned().map(Wanted::Output));
    let evaluated = access.evaluate(&wanted, access.state()).await;
    let mut values = BTreeMap::new();
    for (index, name) in names.into_iter().enumerate() {
        let fresh = match &evaluated {
            Ok(outputs) => outputs[index].values.get("value"),
            Err(_) => None,
        };
        let text = match fresh.or(stored.get(&name).map(|output| &output.value)) {
            Some(Value::String(text)) => text.clone(),
            Some(value @ (Value::Number(_) | Value::Bool(_))) => value.to_string(),
            _ => {
                return Err(Problem::failed(format!(
                    "output `{name}` does not hold a string or a number yet"
                ))
                .at(wait.at.clone())
                .hint("put the wait in the stage that makes its value, or a later one"));
            }
        };
        values.insert(name, text);
    }
    let condition = wait.filled(&values);
    // A value may be shown only if neither the state nor the code marks its output as sensitive.
    // The code may have done so since the last apply.
    values.retain(|name, value| {
        let is_public_in_state = stored.get(name).is_some_and(|output| !output.sensitive);
        let is_public =
            is_public_in_state && access.project().workspace.has_nonsensitive_output(name);
        !is_public && !value.is_empty()
    });
    let provider = request::wait_provider(access.project(), wait)?;
    Ok(Prepared {
        wait,
        condition,
        provider,
        hidden: values,
    })
}

/// Returns whether the wait has passed.
async fn judge(
    access: &mut Access<'_>,
    prepared: &Prepared<'_>,
    poll: &mut Poll,
    readiness: Readiness,
) -> Result<bool> {
    let name = prepared.wait.name();
    let hide = |text| hide(text, &prepared.hidden);
    let ending = poll
        .judge(access, prepared.provider.as_ref(), readiness, hide)
        .await?;
    let problem = match ending {
        None => return Ok(false),
        Some(Ending::Ready) => return Ok(true),
        Some(Ending::Failed(reason)) => {
            Problem::failed(format!("the wait for {name} has failed: {reason}"))
        }
        Some(Ending::TimedOut(lacking)) => Problem::failed(format!(
            "the wait for {name} timed out after {} s",
            poll.seconds()
        ))
        .note(lacking)
        .hint("mend that or raise the wait's `timeout`, and run this command again"),
    };
    Err(problem.at(prepared.wait.at.clone()))
}

/// Replaces each output's value with its name. An error may quote only the host of a URL, so the
/// host is replaced too.
fn hide(mut text: String, outputs: &BTreeMap<String, String>) -> String {
    for (name, value) in outputs {
        let mark = format!("${{output.{name}}}");
        text = text.replace(value, &mark);
        let without_scheme = value.rsplit("://").next().unwrap_or_default();
        let host = without_scheme.split(['/', ':']).next().unwrap_or_default();
        if host.len() > 3 {
            text = text.replace(host, &mark);
        }
    }
    text
}

async fn check(
    ports: Ports<'_>,
    prepared: &Prepared<'_>,
    cluster: Option<Rc<dyn Cluster>>,
    time_left: Duration,
) -> Readiness {
    use WaitCondition::*;
    match (&prepared.condition, cluster) {
        (
            Object {
                object,
                namespace,
                condition,
            },
            Some(cluster),
        ) => {
            cluster
                .object_ready(object, namespace.as_deref(), condition.as_deref())
                .await
        }
        (Nodes { count, selector }, Some(cluster)) => {
            cluster.nodes_ready(*count, selector.as_deref()).await
        }
        (
            Http {
                url,
                status,
                insecure,
            },
            _,
        ) => ports.network.http_ready(url, *status, *insecure).await,
        (Tcp { address }, _) => ports.network.tcp_ready(address).await,
        (Command { arguments }, _) => {
            let command = UserCommand::new(arguments, time_left.max(PAUSE));
            match ports.host.run(&command).await {
                Ok(_) => Readiness::Ready,
                Err(failure @ (CommandFailure::NotStarted(_) | CommandFailure::Lost(_))) => {
                    Readiness::Failed(format!("it {failure}"))
                }
                Err(failure) => Readiness::Pending(format!("it {failure}")),
            }
        }
        (_, None) => Readiness::Failed("it has no provider".to_owned()),
    }
}
