//! Says in one line why a workload is not ready, from its pods, their logs and events.

use std::collections::BTreeSet;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;

use super::api::{self, Api, JSON};
use super::json::{Fields, explanation, one_line};
use super::readiness;
use crate::model::secrets::{Secrets, is_named_like_a_secret};
use crate::ports::cluster::{Fault, Readiness};

const LOG_LINES: usize = 3;
const LOG_BYTES: usize = 16 << 10;

pub async fn cause(api: &Api, object: &Value) -> Result<Option<String>, Fault> {
    let mut pods = match selector(object) {
        _ if object["kind"] == "Pod" => vec![object.clone()],
        Some(selector) => {
            let path = beside(object, "pods");
            api.list(&path, JSON, &[("labelSelector", &selector)])
                .await?
        }
        None => Vec::new(),
    };
    pods.retain(|pod| !pod.is_terminating() && readiness::pod(pod) != Readiness::Ready);
    // An upgrade waits for the newest, whatever is wrong with those that it replaces.
    let newest = pods
        .iter()
        .max_by_key(|pod| pod.text("/metadata/creationTimestamp"));
    let Some(pod) = newest else {
        return warning(api, object).await;
    };
    let cause = match of_pod(api, pod).await {
        Some(cause) => Some(cause),
        None => warning(api, pod)
            .await?
            .map(|warning| format!("is not ready: {warning}")),
    };
    Ok(cause.map(|cause| format!("pod {} {cause}", pod.text("/metadata/name"))))
}

/// The collection of a core kind in the object's namespace.
fn beside(object: &Value, plural: &str) -> String {
    api::collection("v1", plural, Some(object.text("/metadata/namespace")))
}

fn selector(workload: &Value) -> Option<String> {
    let selector = &workload["spec"]["selector"];
    let labels = selector["matchLabels"].as_object().into_iter().flatten();
    let labels = labels.map(|(key, value)| format!("{key}={}", value.text("")));
    let expressions = selector.items("/matchExpressions").iter().map(|it| {
        let key = it.text("/key");
        let values = it.texts("/values").join(",");
        match it.text("/operator") {
            "In" => format!("{key} in ({values})"),
            "NotIn" => format!("{key} notin ({values})"),
            "DoesNotExist" => format!("!{key}"),
            _ => key.to_owned(),
        }
    });
    Some(Vec::from_iter(labels.chain(expressions)).join(",")).filter(|all| !all.is_empty())
}

/// The newest warning about this very object.
async fn warning(api: &Api, object: &Value) -> Result<Option<String>, Fault> {
    let uid = object.text("/metadata/uid");
    let selector = format!("type=Warning,involvedObject.uid={uid}");
    let path = beside(object, "events");
    let events = api
        .list(&path, JSON, &[("fieldSelector", &selector)])
        .await?;
    let time = |it: &&Value| {
        it.text("/lastTimestamp")
            .max(it.text("/eventTime"))
            .to_owned()
    };
    Ok(events.iter().max_by_key(time).map(explanation))
}

async fn of_pod(api: &Api, pod: &Value) -> Option<String> {
    if let Some(scheduled) = pod.condition("PodScheduled")
        && scheduled["status"] == "False"
    {
        let reason = one_line(scheduled.text("/message"));
        return Some(format!("cannot be scheduled: {reason}"));
    }
    let lists = ["/status/initContainerStatuses", "/status/containerStatuses"];
    let containers = lists.iter().flat_map(|list| pod.items(list));
    for container in containers.filter(|it| it["ready"] != true) {
        let name = container.text("/name");
        let state = &container["state"];
        let reason = state.text("/waiting/reason");
        if reason.contains("Image") {
            // Without the parts that repeat the image, a back-off reads like the failure before it.
            let image = container.text("/image");
            let message = state.text("/waiting/message");
            let parts = message.split(": ");
            let parts = parts.filter(|it| *it != "ErrImagePull" && !it.ends_with('"'));
            let why = one_line(&Vec::from_iter(parts).join(": "));
            let why = if why.is_empty() { reason } else { &why };
            return Some(format!("cannot pull image {image}: {why}"));
        }
        let ends = [&state["terminated"], &container["lastState"]["terminated"]];
        let has_failed = |end: &Value| end["exitCode"] != 0 || reason == "CrashLoopBackOff";
        if let Some(end) = ends.into_iter().find(|it| it.is_object() && has_failed(it)) {
            let code = &end["exitCode"];
            let how = end.text("/reason");
            let log = last_lines(api, pod, name, state["running"].is_object()).await;
            let log = String::from_iter(log.map(|lines| format!(", after logging: {lines}")));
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

/// None unless all that the pod is given as a secret can be masked.
async fn last_lines(
    api: &Api,
    pod: &Value,
    container: &str,
    has_restarted: bool,
) -> Option<String> {
    let path = format!(
        "{}/{}/log?container={}&previous={has_restarted}&tailLines={LOG_LINES}&limitBytes={LOG_BYTES}",
        beside(pod, "pods"),
        api::escape(pod.text("/metadata/name")),
        api::escape(container),
    );
    let answer = api.get(&path).await.ok()?;
    // A log that is cut short may end in half a secret.
    if !answer.status.is_success() || answer.bytes.len() >= LOG_BYTES {
        return None;
    }
    let own = Secrets::default();
    let mut names = BTreeSet::new();
    gather(&pod["spec"], &own, &mut names);
    for name in names {
        let path = format!("{}/{}", beside(pod, "secrets"), api::escape(name));
        let secret = api.get(&path).await.ok()?.found().ok()?.unwrap_or_default();
        for value in secret["data"]
            .as_object()
            .into_iter()
            .flat_map(|it| it.values())
        {
            let bytes = BASE64_STANDARD.decode(value.text("")).ok()?;
            own.add(&String::from_utf8_lossy(&bytes));
        }
    }
    let text = String::from_utf8_lossy(&answer.bytes);
    let text = own.mask(&console::strip_ansi_codes(&text)).into_owned();
    let text = api.secrets().mask(&text);
    let lines = Vec::from_iter(text.lines().map(one_line).filter(|it| !it.is_empty()));
    Some(lines.join(" | ")).filter(|all| !all.is_empty())
}

/// The secrets that a pod's spec spells out, and the names of the Secrets that it uses.
fn gather<'a>(value: &'a Value, secrets: &Secrets, names: &mut BTreeSet<&'a str>) {
    let places = [
        "/secretKeyRef/name",
        "/secretRef/name",
        "/secret/name",
        "/secretName",
    ];
    names.extend(places.iter().filter_map(|it| value.pointer(it)?.as_str()));
    let text = value.text("/value");
    let has_password = url::Url::parse(text).is_ok_and(|url| url.password().is_some());
    if has_password || is_named_like_a_secret(value.text("/name")) {
        secrets.add(text);
    }
    let members = value.as_object().into_iter().flat_map(|it| it.values());
    members
        .chain(value.items(""))
        .for_each(|inner| gather(inner, secrets, names));
}
