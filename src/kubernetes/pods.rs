//! Says in one line why a workload is not ready, from its pods, their logs and events.

use std::collections::BTreeSet;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;

use super::api::{self, ApiClient, JSON};
use super::json::{Fields, explanation, one_line};
use super::readiness;
use crate::model::secrets::{Secrets, is_named_like_a_secret};
use crate::ports::cluster::{Fault, Readiness};

const LOG_LINES: usize = 3;
const LOG_BYTES: usize = 16 << 10;

pub async fn cause(api: &ApiClient, object: &Value) -> Result<Option<String>, Fault> {
    let mut pods = if object["kind"] == "Pod" {
        vec![object.clone()]
    } else if let Some(selector) = selector(object) {
        let path = sibling_collection(object, "pods");
        api.list(&path, JSON, &[("labelSelector", &selector)])
            .await?
    } else {
        Vec::new()
    };
    pods.retain(|pod| !pod.is_terminating() && readiness::pod(pod) != Readiness::Ready);
    // An upgrade waits for the newest pod, whatever is wrong with the pods that it replaces.
    let newest = pods
        .iter()
        .max_by_key(|pod| pod.text("/metadata/creationTimestamp"));
    let Some(pod) = newest else {
        return newest_warning(api, object).await;
    };
    let cause = match cause_in_pod(api, pod).await {
        Some(cause) => Some(cause),
        None => newest_warning(api, pod)
            .await?
            .map(|warning| format!("is not ready: {warning}")),
    };
    Ok(cause.map(|cause| format!("pod {} {cause}", pod.text("/metadata/name"))))
}

/// Returns the path of a core kind's collection in the same namespace as the object.
fn sibling_collection(object: &Value, plural: &str) -> String {
    api::collection("v1", plural, Some(object.text("/metadata/namespace")))
}

fn selector(workload: &Value) -> Option<String> {
    let selector = &workload["spec"]["selector"];
    let labels = selector["matchLabels"].as_object().into_iter().flatten();
    let labels = labels.map(|(key, value)| format!("{key}={}", value.text("")));
    let expressions = selector
        .items("/matchExpressions")
        .iter()
        .map(|expression| {
            let key = expression.text("/key");
            let values = expression.texts("/values").join(",");
            match expression.text("/operator") {
                "In" => format!("{key} in ({values})"),
                "NotIn" => format!("{key} notin ({values})"),
                "DoesNotExist" => format!("!{key}"),
                _ => key.to_owned(),
            }
        });
    Some(Vec::from_iter(labels.chain(expressions)).join(",")).filter(|all| !all.is_empty())
}

/// Returns the newest warning event that has this object's UID.
async fn newest_warning(api: &ApiClient, object: &Value) -> Result<Option<String>, Fault> {
    let uid = object.text("/metadata/uid");
    let selector = format!("type=Warning,involvedObject.uid={uid}");
    let path = sibling_collection(object, "events");
    let events = api
        .list(&path, JSON, &[("fieldSelector", &selector)])
        .await?;
    let time = |event: &&Value| {
        event
            .text("/lastTimestamp")
            .max(event.text("/eventTime"))
            .to_owned()
    };
    Ok(events.iter().max_by_key(time).map(explanation))
}

async fn cause_in_pod(api: &ApiClient, pod: &Value) -> Option<String> {
    if let Some(scheduled) = pod.condition("PodScheduled")
        && scheduled["status"] == "False"
    {
        let reason = one_line(scheduled.text("/message"));
        return Some(format!("cannot be scheduled: {reason}"));
    }
    let lists = ["/status/initContainerStatuses", "/status/containerStatuses"];
    let containers = lists.iter().flat_map(|list| pod.items(list));
    for container in containers.filter(|container| container["ready"] != true) {
        let name = container.text("/name");
        let state = &container["state"];
        let reason = state.text("/waiting/reason");
        if reason.contains("Image") {
            // Drop the parts that repeat the image, so that a back-off reads like the failed pull
            // before it.
            let image = container.text("/image");
            let message = state.text("/waiting/message");
            let parts = message.split(": ");
            let parts = parts.filter(|part| *part != "ErrImagePull" && !part.ends_with('"'));
            let why = one_line(&Vec::from_iter(parts).join(": "));
            let why = if why.is_empty() { reason } else { &why };
            return Some(format!("cannot pull image {image}: {why}"));
        }
        let ends = [&state["terminated"], &container["lastState"]["terminated"]];
        let has_failed = |end: &Value| end["exitCode"] != 0 || reason == "CrashLoopBackOff";
        if let Some(end) = ends
            .into_iter()
            .find(|end| end.is_object() && has_failed(end))
        {
            let code = &end["exitCode"];
            let how = end.text("/reason");
            let log = masked_log_tail(api, pod, name, state["running"].is_object()).await;
            let log = log
                .map(|lines| format!(", after logging: {lines}"))
                .unwrap_or_default();
            return Some(format!(
                "crashes: container {name} ended with exit code {code} ({how}){log}"
            ));
        }
        if !["", "ContainerCreating", "PodInitializing"].contains(&reason) {
            let why = explanation(&state["waiting"]);
            return Some(format!("cannot start container {name}: {why}"));
        }
    }
    None
}

/// Returns the last lines of a container's log, or `None` if any of the pod's secrets cannot be
/// read and so cannot be masked.
async fn masked_log_tail(
    api: &ApiClient,
    pod: &Value,
    container: &str,
    has_restarted: bool,
) -> Option<String> {
    let path = format!(
        "{}/{}/log?container={}&previous={has_restarted}&tailLines={LOG_LINES}&limitBytes={LOG_BYTES}",
        sibling_collection(pod, "pods"),
        api::escape(pod.text("/metadata/name")),
        api::escape(container),
    );
    let answer = api.get(&path).await.ok()?;
    // A log that is cut short may end in half a secret.
    if !answer.status.is_success() || answer.bytes.len() >= LOG_BYTES {
        return None;
    }
    let pod_secrets = Secrets::default();
    let mut names = BTreeSet::new();
    collect_secrets(&pod["spec"], &pod_secrets, &mut names);
    for name in names {
        let path = format!(
            "{}/{}",
            sibling_collection(pod, "secrets"),
            api::escape(name)
        );
        let secret = api.get(&path).await.ok()?.found().ok()?.unwrap_or_default();
        for (_, value) in secret["data"].as_object().into_iter().flatten() {
            let bytes = BASE64_STANDARD.decode(value.text("")).ok()?;
            pod_secrets.add(&String::from_utf8_lossy(&bytes));
        }
    }
    let text = String::from_utf8_lossy(&answer.bytes);
    let text = pod_secrets
        .mask(&console::strip_ansi_codes(&text))
        .into_owned();
    let text = api.secrets().mask(&text);
    let lines = Vec::from_iter(text.lines().map(one_line).filter(|line| !line.is_empty()));
    Some(lines.join(" | ")).filter(|all| !all.is_empty())
}

/// Collects the secret values that are written in a pod's spec, and the names of the Secrets that
/// the spec refers to.
fn collect_secrets<'a>(value: &'a Value, secrets: &Secrets, names: &mut BTreeSet<&'a str>) {
    let places = [
        "/secretKeyRef/name",
        "/secretRef/name",
        "/secret/name",
        "/secretName",
    ];
    names.extend(
        places
            .iter()
            .filter_map(|place| value.pointer(place)?.as_str()),
    );
    let text = value.text("/value");
    let has_password = url::Url::parse(text).is_ok_and(|url| url.password().is_some());
    if has_password || is_named_like_a_secret(value.text("/name")) {
        secrets.add(text);
    }
    let members = value
        .as_object()
        .into_iter()
        .flat_map(|object| object.values());
    for inner in members.chain(value.items("")) {
        collect_secrets(inner, secrets, names);
    }
}
