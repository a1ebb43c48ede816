//! Says why a Helm release or a workload is not ready: while an apply waits for it, and afterwards.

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

/// Before the first look, and between looks.
const PAUSE: Duration = Duration::from_secs(4);

/// What a resource of this type waits for, if anything, and where it has its name.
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

/// Runs the apply, and says meanwhile what it waits for. A look that fails says nothing.
pub async fn watch_beside<T>(
    ports: Ports<'_>,
    awaited: &AwaitedObjects,
    apply: impl Future<Output = T>,
) -> T {
    let (end, ended) = tokio::sync::oneshot::channel::<()>();
    let apply = apply.inspect(|_| drop(end));
    tokio::join!(apply, watch(ports, awaited, ended.map(drop))).0
}

/// Goes by the state and the code, since the plan's values would cost a call that starts providers.
pub fn awaited_by_plan(access: &Access<'_>, plan: &Plan) -> AwaitedObjects {
    let project = access.project();
    let mut groups = BTreeMap::new();
    let changes = plan.changes.iter();
    for change in changes.filter(|it| it.action.creates() || it.action == Action::Update) {
        let block = change.address.block();
        let (Some((kind, within)), Some(provider)) = (
            awaited_by(&change.address),
            project.cluster_provider(&block),
        ) else {
            continue;
        };
        let stored = access
            .state()
            .find(&change.address)
            .filter(|_| !change.action.creates());
        let [namespace, name] = ["namespace", "name"].map(|key| {
            let stored = stored.and_then(|it| text(&it.attributes, within, key));
            let written = || {
                project
                    .workspace
                    .text_at(&block, &[within, &[key]].concat())
            };
            // A template keeps a mark where its value is computed.
            let is_plain = |c: char| c.is_ascii_alphanumeric() || c == '-' || c == '.';
            stored
                .or_else(written)
                .filter(|it| !it.is_empty() && it.chars().all(is_plain))
        });
        let names: &mut Vec<_> = groups.entry((provider, kind, namespace)).or_default();
        names.push(name);
    }
    let since = Some(Timestamp::now());
    let all = groups.into_iter();
    Vec::from_iter(all.filter_map(|((provider, kind, namespace), names)| {
        let names = names.into_iter().collect();
        let awaited = Awaited {
            kind,
            namespace,
            names,
            since,
        };
        Some((access.connections().verified(provider)?, awaited))
    }))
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
    let mut is_masked = false;
    let mut pause = PAUSE;
    let mut open = BTreeMap::<String, Poll>::new();
    while !all.is_empty() {
        let look = async {
            sleep(std::mem::replace(&mut pause, PAUSE)).await;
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
        let is_complete = answers.iter().all(Result::is_ok);
        let found = answers.into_iter().flatten().flatten();
        let found = BTreeMap::from_iter(found.map(|it| (it.object, it.cause)));
        // This can cost a call, so it waits for the first cause, which is then looked up again.
        if !found.is_empty() && !std::mem::replace(&mut is_masked, true) {
            ports.terraform.learn_secrets().await;
            pause = Duration::ZERO;
            continue;
        }
        for (_, poll) in open.extract_if(.., |name, _| is_complete && !found.contains_key(name)) {
            poll.report_ready(ports.events);
        }
        for (name, lacking) in found {
            // The apply has the time-out.
            let poll = open
                .entry(name.clone())
                .or_insert_with(|| Poll::new(name, Instant::now(), Duration::MAX));
            poll.report_lacking(ports.events, lacking);
        }
    }
}

/// A line for each object of a failed resource that is not ready.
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
    let provider = access.project().cluster_provider(&address.block())?.clone();
    let cluster = access.verified(&provider).await.ok()?;
    let found = access.stop().unless_stopped(cluster.unready(&awaited));
    let line = |Unready { object, cause }| format!("{object} is not ready: {cause}");
    Some(found.await.ok()?.ok()?.into_iter().map(line).collect())
}
