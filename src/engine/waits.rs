//! Runs the waits that a stage declares, side by side.

use std::cell::OnceCell;
use std::collections::BTreeMap;
use std::sync::LazyLock;
use std::time::Duration;

use regex::{Captures, Regex};
use serde_json::Value;
use tokio::time::Instant;

use super::Run;
use crate::config::{Wait, WaitCondition, suggest};
use crate::model::address::ProviderAddress;
use crate::model::event::Event;
use crate::model::problem::Problem;
use crate::ports::cluster::Readiness;
use crate::ports::host::{CommandFailure, UserCommand};
use crate::workspace::Wanted;

const PAUSE: Duration = Duration::from_secs(1);

static OUTPUT: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"\$\{\s*output\.([\w-]+)\s*\}").expect("the pattern is valid"));

fn texts(condition: &mut WaitCondition) -> Vec<&mut String> {
    match condition {
        WaitCondition::Object {
            object,
            namespace,
            condition,
        } => [object]
            .into_iter()
            .chain(namespace)
            .chain(condition)
            .collect(),
        WaitCondition::Nodes { selector, .. } => selector.iter_mut().collect(),
        WaitCondition::Http { url: text, .. } | WaitCondition::Tcp { address: text } => vec![text],
        WaitCondition::Command { arguments } => arguments.iter_mut().collect(),
    }
}

/// The names of the outputs that a wait uses.
pub fn outputs_in(wait: &Wait) -> Vec<String> {
    let mut condition = wait.condition.clone();
    let texts = texts(&mut condition);
    texts
        .iter()
        .flat_map(|text| OUTPUT.captures_iter(text))
        .map(|found| found[1].to_owned())
        .collect()
}

/// As written, since an output can be sensitive.
fn name(condition: &WaitCondition) -> String {
    match condition {
        WaitCondition::Object { object, .. } => object.clone(),
        WaitCondition::Nodes { count, .. } => format!("{count} nodes"),
        WaitCondition::Http { url: text, .. } | WaitCondition::Tcp { address: text } => {
            text.clone()
        }
        WaitCondition::Command { arguments } => arguments.join(" "),
    }
}

/// A wait with its outputs filled in.
struct Prepared<'a> {
    wait: &'a Wait,
    condition: WaitCondition,
    provider: Option<ProviderAddress>,
    /// Each value that was filled in, with the text that stood for it.
    filled: Vec<(String, String)>,
}

impl Run<'_> {
    /// Finds the mistakes that only the workspace reveals, before anything changes.
    pub(super) fn check_waits(&self) -> Result<(), Problem> {
        let outputs = &self.project.workspace.outputs;
        for wait in self
            .project
            .config
            .stages
            .iter()
            .flat_map(|stage| &stage.waits)
        {
            self.provider_for(wait)?;
            if let Some(unknown) = outputs_in(wait)
                .iter()
                .find(|name| !outputs.contains_key(*name))
            {
                let nearest = suggest(unknown, outputs.keys().map(String::as_str));
                let hint = nearest.map_or("declare it there".to_owned(), |name| {
                    format!("did you mean `{name}`?")
                });
                return Err(
                    Problem::usage(format!("the root module has no output `{unknown}`"))
                        .at(wait.at.clone())
                        .hint(hint),
                );
            }
        }
        Ok(())
    }

    fn provider_for(&self, wait: &Wait) -> Result<Option<ProviderAddress>, Problem> {
        if !matches!(
            wait.condition,
            WaitCondition::Object { .. } | WaitCondition::Nodes { .. }
        ) {
            return Ok(None);
        }
        let chosen = self
            .project
            .choose_provider(wait.provider.as_deref(), "the wait's `provider` key");
        chosen
            .map(Some)
            .map_err(|problem| problem.at(wait.at.clone()))
    }

    pub(super) async fn run_waits(&self, stage: usize) -> Result<(), Problem> {
        let mut prepared = Vec::new();
        for wait in self
            .project
            .declared(stage)
            .into_iter()
            .flat_map(|declared| &declared.waits)
        {
            prepared.push(self.prepare_wait(wait).await?);
        }
        // The first failure ends the others at their next pause: dropping them could abandon a
        // Terraform process that renews credentials.
        let failure = OnceCell::new();
        let each = prepared.iter().map(async |wait| {
            if let Err(problem) = self.wait_for(wait, || failure.get().is_some()).await {
                let _ = failure.set(problem);
            }
        });
        futures::future::join_all(each).await;
        failure.into_inner().map_or(Ok(()), Err)
    }

    async fn prepare_wait<'w>(&self, wait: &'w Wait) -> Result<Prepared<'w>, Problem> {
        // A targeted apply does not always bring outputs up to date, so they are worked out here.
        let names = outputs_in(wait);
        let wanted: Vec<_> = names.iter().cloned().map(Wanted::Output).collect();
        let state = self.state();
        let evaluated = self.evaluate(&wanted, &state).await.unwrap_or_default();
        let mut values = BTreeMap::new();
        for (index, name) in names.iter().enumerate() {
            let fresh = evaluated
                .get(index)
                .and_then(|output| output.values.get("value"));
            let text = match fresh.or(state.outputs.get(name).map(|output| &output.value)) {
                Some(Value::String(text)) => text.clone(),
                Some(value @ (Value::Number(_) | Value::Bool(_))) => value.to_string(),
                _ => {
                    return Err(Problem::failed(format!(
                        "output `{name}` is no string or number yet"
                    ))
                    .at(wait.at.clone())
                    .hint("put the wait in the stage that makes its value, or a later one"));
                }
            };
            values.insert(name.as_str(), text);
        }
        let mut condition = wait.condition.clone();
        for text in texts(&mut condition) {
            *text = OUTPUT
                .replace_all(text, |found: &Captures| values[&found[1]].clone())
                .into_owned();
        }
        let filled = values
            .into_iter()
            .filter(|(name, value)| {
                !value.is_empty()
                    && state
                        .outputs
                        .get(*name)
                        .is_none_or(|output| output.sensitive)
            })
            .map(|(name, value)| (value, format!("${{output.{name}}}")))
            .collect();
        Ok(Prepared {
            wait,
            condition,
            provider: self.provider_for(wait)?,
            filled,
        })
    }

    async fn wait_for(
        &self,
        prepared: &Prepared<'_>,
        abandoned: impl Fn() -> bool,
    ) -> Result<(), Problem> {
        let (wait, started) = (prepared.wait, Instant::now());
        let name = name(&wait.condition);
        let hide = |text: String| {
            prepared
                .filled
                .iter()
                .fold(text, |text, (value, name)| text.replace(value, name))
        };
        while !abandoned() {
            let left = wait.timeout.saturating_sub(started.elapsed()).max(PAUSE);
            let readiness = self.look(prepared, left).await?;
            let seconds = started.elapsed().as_secs();
            let lacking = hide(match readiness {
                Readiness::Ready => {
                    self.emit(Event::WaitPassed { name, seconds });
                    break;
                }
                Readiness::Failed(reason) => {
                    let title = format!("the wait for {name} has failed: {}", hide(reason));
                    return Err(Problem::failed(title).at(wait.at.clone()));
                }
                Readiness::Pending(lacking) => lacking,
                Readiness::Unreachable(fault) => {
                    if let Some(provider) = &prepared.provider {
                        self.renew_after(&fault, provider, wait.timeout).await?;
                    }
                    fault.to_string()
                }
            });
            if started.elapsed() >= wait.timeout {
                return Err(Problem::failed(format!(
                    "the wait for {name} timed out after {seconds} s"
                ))
                .at(wait.at.clone())
                .note(lacking)
                .hint("mend that or raise the wait's `timeout`, and run this command again"));
            }
            self.emit(Event::WaitProgressed {
                name: name.clone(),
                lacking,
                seconds,
            });
            self.ports.stop.sleep(PAUSE).await?;
        }
        Ok(())
    }

    async fn look(&self, prepared: &Prepared<'_>, left: Duration) -> Result<Readiness, Problem> {
        let cluster = match &prepared.provider {
            Some(provider) => Some(self.verified_cluster(provider).await?),
            None => None,
        };
        let network = self.ports.network;
        let look = async {
            match (&prepared.condition, cluster) {
                (
                    WaitCondition::Object {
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
                (WaitCondition::Nodes { count, selector }, Some(cluster)) => {
                    cluster.nodes_ready(*count, selector.as_deref()).await
                }
                (
                    WaitCondition::Http {
                        url,
                        status,
                        insecure,
                    },
                    _,
                ) => network.http_ready(url, *status, *insecure).await,
                (WaitCondition::Tcp { address }, _) => network.tcp_ready(address).await,
                (WaitCondition::Command { arguments }, _) => {
                    self.command_ready(arguments, left).await
                }
                (_, None) => Readiness::Failed("it has no provider".to_owned()),
            }
        };
        self.ports.stop.unless_stopped(look).await
    }

    async fn command_ready(&self, arguments: &[String], timeout: Duration) -> Readiness {
        let command = UserCommand {
            arguments,
            variables: Vec::new(),
            stdin: None,
            timeout,
            shown_as: None,
        };
        match self.ports.host.run(&command).await {
            Ok(_) => Readiness::Ready,
            Err(failure @ (CommandFailure::NotStarted(_) | CommandFailure::Lost(_))) => {
                Readiness::Failed(format!("it {failure}"))
            }
            Err(failure) => Readiness::Pending(format!("it {failure}")),
        }
    }
}
