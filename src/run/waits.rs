//! Runs the waits that a stage declares, side by side.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use serde_json::Value;
use tokio::time::Instant;

use crate::config::{Wait, WaitCondition};
use crate::decide::request;
use crate::model::address::ProviderAddress;
use crate::model::event::Event;
use crate::model::problem::{Problem, Result};
use crate::ports::cluster::{Cluster, Readiness};
use crate::ports::host::{CommandFailure, UserCommand};
use crate::reader::{Ports, Reader};
use crate::workspace::Wanted;

const PAUSE: Duration = Duration::from_secs(1);

/// A wait with its outputs filled in.
struct Prepared<'w> {
    wait: &'w Wait,
    condition: WaitCondition,
    provider: Option<ProviderAddress>,
    /// The values that must not be shown, by the names of their outputs.
    hidden: BTreeMap<String, String>,
}

pub async fn run(reader: &mut Reader<'_>, stage: usize) -> Result<()> {
    let (project, ports, mut all) = (Rc::clone(&reader.project), reader.ports, Vec::new());
    for wait in project.declared(stage).into_iter().flat_map(|it| &it.waits) {
        all.push(prepare(reader, wait).await?);
    }
    let (mut looks, started) = (FuturesUnordered::new(), Instant::now());
    let (mut due, mut pause, mut result) = (Vec::from_iter(&all), Duration::ZERO, Ok(()));
    // The first failure ends the others after their look, which may be a command of the user's.
    loop {
        for prepared in std::mem::take(&mut due) {
            let cluster = match &prepared.provider {
                Some(provider) => Some(reader.verified(provider).await?),
                None => None,
            };
            looks.push(async move {
                let look = async {
                    tokio::time::sleep(pause).await;
                    look(ports, prepared, cluster, started).await
                };
                (prepared, ports.stop.unless_stopped(look).await)
            });
        }
        pause = PAUSE;
        let Some((prepared, readiness)) = looks.next().await else {
            return result;
        };
        if result.is_ok() {
            let is_over = judge(reader, prepared, readiness?, started).await;
            due.extend((is_over == Ok(false)).then_some(prepared));
            result = is_over.map(drop);
        }
    }
}

async fn prepare<'w>(reader: &Reader<'_>, wait: &'w Wait) -> Result<Prepared<'w>> {
    // A targeted apply does not always bring outputs up to date, so they are worked out here.
    let (names, stored) = (wait.outputs(), &reader.state.outputs);
    let wanted = Vec::from_iter(names.iter().cloned().map(Wanted::Output));
    let evaluated = reader.evaluate(&wanted, &reader.state).await;
    let mut values = BTreeMap::new();
    for (index, name) in names.into_iter().enumerate() {
        let fresh = (evaluated.iter()).find_map(|all| all[index].values.get("value"));
        let text = match fresh.or(stored.get(&name).map(|output| &output.value)) {
            Some(Value::String(text)) => text.clone(),
            Some(value @ (Value::Number(_) | Value::Bool(_))) => value.to_string(),
            _ => {
                return Err(
                    Problem::failed(format!("output `{name}` is no string or number yet"))
                        .at(wait.at.clone())
                        .hint("put the wait in the stage that makes its value, or a later one"),
                );
            }
        };
        values.insert(name, text);
    }
    let condition = wait.filled(&values);
    // The code may have marked it as sensitive since the state last heard of it.
    values.retain(|name, value| {
        let is_open = stored.get(name).is_some_and(|output| !output.sensitive);
        !(value.is_empty() || is_open && reader.project.workspace.has_open_output(name))
    });
    let provider = request::wait_provider(&reader.project, wait)?;
    Ok(Prepared {
        wait,
        condition,
        provider,
        hidden: values,
    })
}

/// Says whether the wait has passed.
async fn judge(
    reader: &mut Reader<'_>,
    prepared: &Prepared<'_>,
    readiness: Readiness,
    started: Instant,
) -> Result<bool> {
    let (wait, seconds) = (prepared.wait, started.elapsed().as_secs());
    let name = wait.name();
    // A fault may name only the host of an address.
    let hide = |text: String| {
        prepared.hidden.iter().fold(text, |text, (name, value)| {
            let (mark, rest) = (format!("${{output.{name}}}"), value.rsplit("://").next());
            let host = rest.and_then(|rest| rest.split(['/', ':']).next());
            let parts = [value.as_str()]
                .into_iter()
                .chain(host.filter(|it| it.len() > 3));
            parts.fold(text, |text, part| text.replace(part, &mark))
        })
    };
    let lacking = hide(match readiness {
        Readiness::Ready => {
            reader.emit(Event::WaitPassed { name, seconds });
            return Ok(true);
        }
        Readiness::Failed(reason) => {
            let title = format!("the wait for {name} has failed: {}", hide(reason));
            return Err(Problem::failed(title).at(wait.at.clone()));
        }
        Readiness::Pending(lacking) => lacking,
        Readiness::Unreachable(fault) => {
            if let Some(provider) = &prepared.provider {
                reader.renew_after(&fault, provider, wait.timeout).await?;
            }
            fault.to_string()
        }
    });
    if started.elapsed() >= wait.timeout {
        return Err(
            Problem::failed(format!("the wait for {name} timed out after {seconds} s"))
                .at(wait.at.clone())
                .note(lacking)
                .hint("mend that or raise the wait's `timeout`, and run this command again"),
        );
    }
    reader.emit(Event::WaitProgressed {
        name,
        lacking,
        seconds,
    });
    Ok(false)
}

async fn look(
    ports: Ports<'_>,
    prepared: &Prepared<'_>,
    cluster: Option<Rc<dyn Cluster>>,
    started: Instant,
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
        ) => (cluster.object_ready(object, namespace.as_deref(), condition.as_deref())).await,
        (Nodes { count, selector }, Some(it)) => it.nodes_ready(*count, selector.as_deref()).await,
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
            let left = prepared.wait.timeout.saturating_sub(started.elapsed());
            let command = UserCommand::new(arguments, left.max(PAUSE));
            match ports.host.run(&command).await {
                Ok(_) => Readiness::Ready,
                Err(it @ (CommandFailure::NotStarted(_) | CommandFailure::Lost(_))) => {
                    Readiness::Failed(format!("it {it}"))
                }
                Err(failure) => Readiness::Pending(format!("it {failure}")),
            }
        }
        (_, None) => Readiness::Failed("it has no provider".to_owned()),
    }
}
