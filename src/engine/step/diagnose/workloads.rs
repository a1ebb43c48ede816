//! Says why a Helm release or a workload is not ready, both during an apply and after it fails.

use std::collections::{BTreeMap, BTreeSet};
use std::pin::pin;
use std::rc::Rc;
use std::time::Duration;

use futures::FutureExt;
use jiff::Timestamp;
use tokio::time::{Instant, sleep};

use crate::engine::access::poll::Poll;
use crate::engine::access::{Access, Ports};
use crate::engine::facts::plans;
use crate::model::address::InstanceAddress;
use crate::model::change::Action;
use crate::ports::cluster::Cluster;
use crate::ports::contents::{Awaited, Unready};
use crate::ports::terraform::Plan;

/// The time before the first check, and between checks.
const PAUSE: Duration = Duration::from_secs(4);

/// If applying this resource waits for pods or volumes, returns its Kubernetes kind (None for a
/// Helm release) and the nested blocks that hold its name.
fn awaited_by(
    address: &InstanceAddress,
) -> Option<(Option<&'static str>, &'static [&'static str])> {
    let kind = match address.resource.r#type.trim_end_matches("_v1") {
        _ if !address.is_managed() => return None,
        _ if plans::is_release(address) => return Some((None, &[])),
        "kubernetes_daemonset" | "kubernetes_daemon_set" => "DaemonSet",
        "kubernetes_deployment" => "Deployment",
        "kubernetes_job" => "Job",
        "kubernetes_persistent_volume_claim" => "PersistentVolumeClaim",
        "kubernetes_pod" => "Pod",
        "kubernetes_stateful_set" => "StatefulSet",
        _ => return None,
    };
    Some((Some(kind), &["metadata"]))
}

/// Objects that an apply may wait for, each group with its cluster.
pub type AwaitedObjects = Vec<(Rc<dyn Cluster>, Awaited)>;

/// Runs the apply, and reports meanwhile what it waits for. A check that fails is ignored.
pub async fn watch_beside<T>(
    ports: Ports<'_>,
    awaited: &AwaitedObjects,
    apply: impl Future<Output = T>,
) -> T {
    let (end, ended) = tokio::sync::oneshot::channel::<()>();
    let apply = apply.inspect(|_| drop(end));
    let (result, ()) = tokio::join!(apply, watch(ports, awaited, ended.map(drop)));
    result
}

/// Finds the objects that this plan's apply may wait for. It takes their names from the state and
/// the code, since reading the plan's values would cost a call that starts the providers.
pub fn awaited_by_plan(access: &Access<'_>, plan: &Plan) -> AwaitedObjects {
    let project = access.project();
    let mut groups = BTreeMap::new();
    for change in &plan.changes {
        if !change.action.creates() && change.action != Action::Update {
            continue;
        }
        let block = change.address.block();
        let Some((kind, within)) = awaited_by(&change.address) else {
            continue;
        };
        let Some(provider) = project.certain_cluster_provider(access.state(), &change.address)
        else {
            continue;
        };
        let stored = if change.action.creates() {
            None
        } else {
            access.state().find(&change.address)
        };
        let [namespace, name] = ["namespace", "name"].map(|key| {
            let stored = stored.and_then(|instance| text(&instance.attributes, within, key));
            let written = || {
                project
                    .workspace
                    .text_at(&block, &[within, &[key]].concat())
            };
            // A computed part of a template shows up as a placeholder, which is no valid name.
            let is_plain = |c: char| c.is_ascii_alphanumeric() || c == '-' || c == '.';
            stored
                .or_else(written)
                .filter(|name| !name.is_empty() && name.chars().all(is_plain))
        });
        let names: &mut Vec<_> = groups.entry((provider, kind, namespace)).or_default();
        names.push(name);
    }
    let since = Some(Timestamp::now());
    let mut objects = AwaitedObjects::new();
    for ((provider, kind, namespace), names) in groups {
        if let Some(cluster) = access.connections().verified(provider) {
            // If one name of the group is unknown, this is None, and any name counts.
            let names = names.into_iter().collect();
            objects.push((
                cluster,
                Awaited {
                    kind,
                    namespace,
                    names,
                    since,
                },
            ));
        }
    }
    objects
}

fn text(values: &serde_json::Value, within: &[&str], key: &str) -> Option<String> {
    let values = within.iter().fold(values, |outer, name| &outer[name][0]);
    values[key].as_str().map(str::to_owned)
}

async fn watch(
    ports: Ports<'_>,
    all: &[(Rc<dyn Cluster>, Awaited)],
    ended: impl Future<Output = ()>,
) {
    let mut ended = pin!(ended);
    if all.is_empty() {
        return;
    }
    let mut knows_secrets = false;
    let mut pause = PAUSE;
    let mut open = BTreeMap::<String, Poll>::new();
    loop {
        let look = async {
            sleep(pause).await;
            let mut answers = Vec::new();
            for (cluster, awaited) in all {
                answers.push(cluster.unready(awaited).await);
            }
            answers
        };
        let answers = tokio::select! {
            biased;
            () = &mut ended => return,
            answers = look => answers,
        };
        pause = PAUSE;
        let is_complete = answers.iter().all(Result::is_ok);
        let found = answers.into_iter().flatten().flatten();
        let found = BTreeMap::from_iter(found.map(|unready| (unready.object, unready.cause)));
        // A cause may quote a secret. Learning the secrets can cost a Terraform call, so that waits
        // until there is a cause to print. The causes are then read again.
        if !found.is_empty() && !knows_secrets {
            knows_secrets = true;
            ports.terraform.learn_secrets().await;
            pause = Duration::ZERO;
            continue;
        }
        for (_, poll) in open.extract_if(.., |name, _| is_complete && !found.contains_key(name)) {
            poll.report_ready(ports.events);
        }
        for (name, lacking) in found {
            // The provider enforces the timeout, so this poll has none.
            let poll = open
                .entry(name.clone())
                .or_insert_with(|| Poll::new(name, Instant::now(), Duration::MAX));
            poll.report_lacking(ports.events, lacking);
        }
    }
}

/// Returns a line for each object of a failed resource that is not ready.
pub async fn unready(
    access: &mut Access<'_>,
    plan: &Plan,
    address: &InstanceAddress,
) -> Option<Vec<String>> {
    let (kind, within) = awaited_by(address)?;
    let values = access.terraform().planned_values(plan, address).await?;
    let awaited = Awaited {
        kind,
        namespace: text(&values, within, "namespace").or_else(|| Some("default".to_owned())),
        names: Some(BTreeSet::from([text(&values, within, "name")?])),
        since: None,
    };
    let provider = access
        .project()
        .certain_cluster_provider(access.state(), address)?
        .clone();
    let cluster = access.verified(&provider).await.ok()?;
    let answer = access
        .stop()
        .unless_stopped(cluster.unready(&awaited))
        .await
        .ok()?;
    let line = |Unready { object, cause }| format!("{object} is not ready: {cause}");
    Some(answer.ok()?.into_iter().map(line).collect())
}
