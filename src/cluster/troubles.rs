//! Looks for the reason why something in a cluster does not come up or go away.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use futures::{StreamExt, stream};
use jiff::{SignedDuration, Timestamp};
use serde_json::Value;

use super::api::{self, Api, JSON, METADATA};
use super::discovery::{AT_ONCE, Kind, Served};
use super::json::{Fields, explanation};
use super::readiness;
use crate::engine::ports::cluster::{Fault, Layer, Object, Readiness};

/// Of pods, and of events.
const MOST_LINES: usize = 3;
const RECENT: SignedDuration = SignedDuration::from_mins(15);

pub async fn in_namespace(api: &Api, namespace: &str) -> Result<Vec<String>, Fault> {
    let pods = api::collection("v1", "pods", Some(namespace));
    let events = api::collection("v1", "events", Some(namespace));
    let (pods, events) = futures::try_join!(
        api.list(&pods, JSON, &[]),
        api.list(&events, JSON, &[("fieldSelector", "type=Warning")]),
    )?;
    let mut lines = unready_pods(&pods);
    lines.extend(recent_warnings(&events, Timestamp::now()));
    Ok(lines)
}

fn unready_pods(pods: &[Value]) -> Vec<String> {
    let lines = pods.iter().filter_map(|pod| match readiness::pod(pod) {
        Readiness::Pending(reason) | Readiness::Failed(reason) => {
            Some(format!("Pod {}: {reason}", pod.text("/metadata/name")))
        }
        Readiness::Ready | Readiness::Unreachable(_) => None,
    });
    let mut lines: Vec<_> = lines.collect();
    if lines.len() > MOST_LINES {
        let more = lines.split_off(MOST_LINES).len();
        lines.push(format!("and {more} more not ready"));
    }
    lines
}

/// The newest first, and each message once.
fn recent_warnings(events: &[Value], now: Timestamp) -> Vec<String> {
    let times = [
        "/series/lastObservedTime",
        "/lastTimestamp",
        "/eventTime",
        "/metadata/creationTimestamp",
    ];
    let timed = events.iter().filter_map(|event| {
        let time: Timestamp = times.iter().find_map(|at| event.text(at).parse().ok())?;
        (now.duration_since(time) < RECENT).then_some((time, event))
    });
    let mut timed: Vec<_> = timed.collect();
    timed.sort_by_key(|(time, _)| Reverse(*time));
    let mut seen = BTreeSet::new();
    let distinct = timed.iter().filter(|(_, e)| seen.insert(explanation(e)));
    distinct
        .take(MOST_LINES)
        .map(|(_, event)| {
            let kind = event.text("/involvedObject/kind");
            let name = event.text("/involvedObject/name");
            format!("{kind} {name}: {}", explanation(event))
        })
        .collect()
}

pub async fn stuck_in_namespaces(api: &Api) -> Result<Vec<Object>, Fault> {
    let kind = Kind::built_in("v1", "Namespace", "namespaces");
    let mut namespaces = api.list(&kind.path(None), METADATA, &[]).await?;
    namespaces.retain(Fields::is_terminating);
    if namespaces.is_empty() {
        return Ok(Vec::new());
    }
    let served = Served::ask(api, |_| true).await?;
    let mut kinds = served.preferred();
    kinds.retain(|kind| kind.namespaced && kind.listable && kind.kind != "Event");

    let mut stuck = Vec::new();
    for namespace in &namespaces {
        stuck.push(kind.object(namespace, None));
        let name = namespace.text("/metadata/name");
        let lists = stream::iter(&kinds).map(|kind| held(api, kind, name));
        let mut lists = lists.buffered(AT_ONCE);
        while let Some(list) = lists.next().await {
            match list {
                Ok(objects) => stuck.extend(objects),
                // A kind that is broken or closed to us must not hide what the others hold.
                Err(fault) if matches!(fault.layer, Layer::Api | Layer::Forbidden) => {}
                Err(fault) => return Err(fault),
            }
        }
    }
    Ok(stuck)
}

async fn held(api: &Api, kind: &Kind, namespace: &str) -> Result<Vec<Object>, Fault> {
    let items = api.list(&kind.path(Some(namespace)), METADATA, &[]).await?;
    let objects = items.iter().map(|item| kind.object(item, None));
    Ok(objects.filter(|o| !o.finalizers.is_empty()).collect())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn warnings_are_recent_distinct_and_newest_first() {
        let event = |name, time: &str, reason| {
            json!({
                "involvedObject": {"kind": "Pod", "name": name},
                "lastTimestamp": format!("2030-01-01T{time}:00Z"),
                "reason": reason,
            })
        };
        let events = [
            event("old", "11:00", "Evicted"),
            event("a", "11:55", "FailedMount"),
            event("b", "11:56", "BackOff"),
            event("c", "11:59", "BackOff"),
        ];
        assert_eq!(
            recent_warnings(&events, "2030-01-01T12:00:00Z".parse().unwrap()),
            ["Pod c: BackOff", "Pod a: FailedMount"]
        );
    }
}
