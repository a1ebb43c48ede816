//! Looks among pods and events for the reason why something in a namespace does not come up.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use jiff::{SignedDuration, Timestamp};
use serde_json::Value;

use super::api::{self, ApiClient, JSON};
use super::json::{Fields, explanation};
use super::readiness;
use crate::ports::cluster::{Fault, Readiness};

/// The most pods that are reported, and also the most events.
const MOST_LINES: usize = 3;
const RECENT: SignedDuration = SignedDuration::from_mins(15);

pub async fn in_namespace(api: &ApiClient, namespace: &str) -> Result<Vec<String>, Fault> {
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

/// Returns the newest warnings first, and each message only once.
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
    let distinct = timed
        .iter()
        .filter(|(_, event)| seen.insert(explanation(event)));
    distinct
        .take(MOST_LINES)
        .map(|(_, event)| {
            let kind = event.text("/involvedObject/kind");
            let name = event.text("/involvedObject/name");
            format!("{kind} {name}: {}", explanation(event))
        })
        .collect()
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
