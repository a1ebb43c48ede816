//! Decides from an object alone whether it is ready, much as kstatus does. It does no I/O.
//!
//! Unlike in kstatus, these are not ready: a running Job, a load balancer without an address, and a
//! custom resource whose controller has not reported yet.

#[cfg(test)]
mod tests;

use serde_json::Value;

use super::discovery::group_of;
use super::json::{Fields, explanation};
use crate::ports::cluster::Readiness::{self, Failed, Pending, Ready};

/// The conditions that commonly report an object's health. The first one that it has decides.
const SUMMARY_CONDITIONS: &[&str] = &[
    "Ready",
    "Available",
    "Programmed",
    "Healthy",
    "Established",
    "Succeeded",
    "Accepted",
];

/// `condition` is `Type` or `Type=Status`, and replaces the kind's own idea of readiness.
/// `has_status` says whether the kind has a status for a controller to fill in.
pub fn verdict(object: &Value, condition: Option<&str>, has_status: bool) -> Readiness {
    if object.is_terminating() {
        return pending("is being deleted");
    }
    if is_behind(object, object.number("/status/observedGeneration")) {
        return not_observed();
    }
    let own = by_kind(object, has_status);
    let Some(condition) = condition else {
        return own;
    };
    let (r#type, status) = condition.split_once('=').unwrap_or((condition, "True"));
    match (by_condition(object, r#type, status), own) {
        (Pending(_), Failed(reason)) => Failed(reason),
        (verdict, _) => verdict,
    }
}

fn by_kind(object: &Value, has_status: bool) -> Readiness {
    match (group_of(object.text("/apiVersion")), object.text("/kind")) {
        ("apps", "Deployment") => deployment(object),
        ("apps", "StatefulSet") => stateful_set(object),
        ("apps", "DaemonSet") => daemon_set(object),
        ("apps", "ReplicaSet") => counts(object, replicas(object), &[READY, AVAILABLE]),
        ("batch", "Job") => job(object),
        ("apiextensions.k8s.io", "CustomResourceDefinition") => custom_resource_definition(object),
        ("", "Node") => by_condition(object, "Ready", "True"),
        ("", "Pod") => pod(object),
        ("", "Service") if object.text("/spec/type") != "LoadBalancer" => Ready,
        ("", "Service") | ("networking.k8s.io", "Ingress") => load_balancer(object),
        ("", "PersistentVolumeClaim") => claim(object),
        ("argoproj.io", "Application") => application(object),
        // Built-in kinds such as CronJob have a status that stays empty.
        (group, _) => {
            let is_custom = group.contains('.') && group != "networking.k8s.io";
            any_kind(object, has_status && is_custom)
        }
    }
}

pub fn nodes(nodes: &[Value], count: u32) -> Readiness {
    let usable = nodes.iter().filter(|node| {
        is_true(node, "Ready") && !node.is_terminating() && node["spec"]["unschedulable"] != true
    });
    match usable.count() {
        ready if ready >= count as usize => Ready,
        ready => Pending(format!(
            "{ready} of {count} nodes ready ({} registered)",
            nodes.len()
        )),
    }
}

/// A field of the status that counts pods, and the word for those pods in a message.
type Count = (&'static str, &'static str);
const UPDATED: Count = ("/status/updatedReplicas", "updated");
const READY: Count = ("/status/readyReplicas", "ready");
const AVAILABLE: Count = ("/status/availableReplicas", "available");

fn replicas(workload: &Value) -> i64 {
    workload.number("/spec/replicas").unwrap_or(1)
}

fn counts(workload: &Value, wanted: i64, counts: &[Count]) -> Readiness {
    if workload.number("/status/observedGeneration").is_none() {
        return not_observed();
    }
    for (field, word) in counts {
        let have = workload.number(field).unwrap_or(0);
        if have < wanted {
            return Pending(format!("{have} of {wanted} pods {word}"));
        }
    }
    Ready
}

fn without_old_pods(workload: &Value, verdict: Readiness) -> Readiness {
    let running = workload.number("/status/replicas").unwrap_or(0);
    let old_pods = running.saturating_sub(replicas(workload));
    if old_pods > 0 && verdict == Ready {
        return Pending(format!("old pods still running: {old_pods}"));
    }
    verdict
}

fn deployment(object: &Value) -> Readiness {
    let verdict = counts(object, replicas(object), &[UPDATED, READY, AVAILABLE]);
    match (
        without_old_pods(object, verdict),
        object.condition("Progressing"),
    ) {
        (Pending(_), Some(progress)) if progress.text("/reason") == "ProgressDeadlineExceeded" => {
            Failed(explanation(progress))
        }
        (Pending(reason), _) => Pending(explained(&reason, when_true(object, "ReplicaFailure"))),
        (verdict, _) => verdict,
    }
}

fn stateful_set(object: &Value) -> Readiness {
    let wanted = replicas(object);
    let verdict = without_old_pods(object, counts(object, wanted, &[READY]));
    if verdict != Ready || object.text("/spec/updateStrategy/type") == "OnDelete" {
        return verdict;
    }
    let kept = object.number("/spec/updateStrategy/rollingUpdate/partition");
    counts(object, wanted.saturating_sub(kept.unwrap_or(0)), &[UPDATED])
}

fn daemon_set(object: &Value) -> Readiness {
    let wanted = object.number("/status/desiredNumberScheduled").unwrap_or(0);
    let all = [
        ("/status/updatedNumberScheduled", "updated"),
        ("/status/numberReady", "ready"),
        ("/status/numberAvailable", "available"),
    ];
    match object.text("/spec/updateStrategy/type") {
        "OnDelete" => counts(object, wanted, &all[1..]),
        _ => counts(object, wanted, &all),
    }
}

fn job(object: &Value) -> Readiness {
    if let Some(failure) = when_true(object, "Failed") {
        Failed(explained("has failed", Some(failure)))
    } else if is_true(object, "Complete") {
        Ready
    } else if is_true(object, "Suspended") {
        pending("is suspended")
    } else {
        let [active, succeeded, failed] = ["active", "succeeded", "failed"]
            .map(|field| object["status"][field].as_i64().unwrap_or(0));
        Pending(format!(
            "not complete: {active} running, {succeeded} succeeded, {failed} failed"
        ))
    }
}

fn custom_resource_definition(object: &Value) -> Readiness {
    match object.condition("NamesAccepted") {
        Some(names) if names.text("/status") == "False" => {
            Failed(explained("its names are not accepted", Some(names)))
        }
        _ => by_condition(object, "Established", "True"),
    }
}

/// A crash loop is not terminal: it often ends when something that the pod needs comes up.
pub fn pod(object: &Value) -> Readiness {
    match object.text("/status/phase") {
        "Succeeded" => return Ready,
        "Failed" => return Failed(explained("has failed", Some(&object["status"]))),
        _ if is_true(object, "Ready") => return Ready,
        _ => {}
    }
    let containers = ["/status/initContainerStatuses", "/status/containerStatuses"];
    let mut containers = containers.iter().flat_map(|list| object.items(list));
    let waiting = containers.find_map(|container| container.pointer("/state/waiting"));
    let unscheduled = object.condition("PodScheduled");
    let unscheduled = unscheduled.filter(|scheduled| scheduled.text("/status") == "False");
    let cause = waiting.or(unscheduled).or(object.condition("Ready"));
    Pending(explained("not ready", cause))
}

fn load_balancer(object: &Value) -> Readiness {
    match object.items("/status/loadBalancer/ingress") {
        [] => pending("has no load balancer address yet"),
        _ => Ready,
    }
}

fn claim(object: &Value) -> Readiness {
    match object.text("/status/phase") {
        "Bound" => Ready,
        "Lost" => Failed("has lost its volume".to_owned()),
        _ => pending("is not bound yet"),
    }
}

/// Argo CD uses conditions only for errors.
fn application(object: &Value) -> Readiness {
    match ["/status/sync/status", "/status/health/status"].map(|place| object.text(place)) {
        ["Synced", "Healthy"] => Ready,
        ["", _] | [_, ""] => pending("its controller has not reported on it yet"),
        [sync, health] => Pending(format!("is {sync} and {health}")),
    }
}

fn any_kind(object: &Value, expects_status: bool) -> Readiness {
    if let Some(stalled) = when_true(object, "Stalled") {
        return Failed(explained("is stalled", Some(stalled)));
    }
    // Strimzi reports `NotReady` and leaves `Ready` out.
    for r#type in ["Reconciling", "NotReady"] {
        if let Some(busy) = when_true(object, r#type) {
            return Pending(explained(r#type, Some(busy)));
        }
    }
    let mut summaries = SUMMARY_CONDITIONS.iter();
    if let Some(r#type) = summaries.find(|r#type| object.condition(r#type).is_some()) {
        return by_condition(object, r#type, "True");
    }
    let status = object["status"].as_object();
    if expects_status && status.is_none_or(|status| status.is_empty()) {
        return pending("its controller has not reported on it yet");
    }
    Ready
}

fn by_condition(object: &Value, r#type: &str, status: &str) -> Readiness {
    let Some(condition) = object.condition(r#type) else {
        return Pending(format!("has no condition {type} yet"));
    };
    match condition.text("/status") {
        _ if is_behind(object, condition.number("/observedGeneration")) => not_observed(),
        actual if actual.eq_ignore_ascii_case(status) => Ready,
        actual => Pending(explained(&format!("{type} is {actual}"), Some(condition))),
    }
}

fn is_behind(object: &Value, observed: Option<i64>) -> bool {
    let generations = observed.zip(object.number("/metadata/generation"));
    generations.is_some_and(|(observed, current)| observed < current)
}

/// Returns the condition if it is true and is not from an older generation of the object.
fn when_true<'a>(object: &'a Value, r#type: &str) -> Option<&'a Value> {
    object.condition(r#type).filter(|condition| {
        condition.text("/status") == "True"
            && !is_behind(object, condition.number("/observedGeneration"))
    })
}

fn is_true(object: &Value, r#type: &str) -> bool {
    when_true(object, r#type).is_some()
}

fn explained(state: &str, cause: Option<&Value>) -> String {
    match cause.map(explanation).filter(|cause| !cause.is_empty()) {
        Some(cause) => format!("{state} ({cause})"),
        None => state.to_owned(),
    }
}

fn not_observed() -> Readiness {
    pending("its controller has not seen the latest change yet")
}

fn pending(reason: &str) -> Readiness {
    Pending(reason.to_owned())
}
