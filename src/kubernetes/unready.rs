//! Finds the objects that keep a release or a workload from being ready.

use std::collections::BTreeSet;

use jiff::{SignedDuration, Timestamp};
use serde_json::Value;

use super::api::{self, ApiClient, METADATA};
use super::helm::{self, Driver};
use super::json::Fields;
use super::manifest::{self, ManifestKinds};
use super::{pods, readiness};
use crate::ports::cluster::{Fault, Readiness};
use crate::ports::contents::{Awaited, Unready};

/// The API version, kind and plural of each kind that Helm and the Kubernetes provider wait for.
const KINDS: [(&str, &str, &str); 7] = [
    ("apps/v1", "DaemonSet", "daemonsets"),
    ("apps/v1", "Deployment", "deployments"),
    ("apps/v1", "StatefulSet", "statefulsets"),
    ("batch/v1", "Job", "jobs"),
    ("v1", "PersistentVolumeClaim", "persistentvolumeclaims"),
    ("v1", "Pod", "pods"),
    ("v1", "Service", "services"),
];
/// The Kubernetes provider's field manager, which the server takes from its user agent.
const PROVIDER: &str = "HashiCorp";
/// How far the server's clock may be behind this machine's.
const CLOCK_SKEW: SignedDuration = SignedDuration::from_mins(1);
/// The most objects that are reported for one release, or for one kind.
const MAX_OBJECTS: usize = 5;

pub async fn find(
    api: &ApiClient,
    driver: &Driver,
    awaited: &Awaited,
) -> Result<Vec<Unready>, Fault> {
    let is_named = |name: &str| awaited.names.as_ref().is_none_or(|all| all.contains(name));
    let is_recent = |time: &str| {
        let time = time.parse::<Timestamp>();
        awaited
            .since
            .is_none_or(|since| time.is_ok_and(|time| since.duration_since(time) < CLOCK_SKEW))
    };
    let namespace = awaited.namespace.as_deref();
    let mut found = Vec::new();
    if let Some((version, kind, plural)) = KINDS
        .iter()
        .find(|(_, kind, _)| Some(*kind) == awaited.kind)
    {
        let path = api::collection(version, plural, namespace);
        for item in api.list(&path, METADATA, &[]).await? {
            let mut writes = item.items("/metadata/managedFields").iter();
            let is_written_by_provider =
                writes.any(|write| write["manager"] == PROVIDER && is_recent(write.text("/time")));
            let namespace = item.text("/metadata/namespace");
            let name = item.text("/metadata/name");
            if is_written_by_provider && is_named(name) && found.len() < MAX_OBJECTS {
                let collection = api::collection(version, plural, Some(namespace));
                let path = format!("{collection}/{}", api::escape(name));
                let title = format!("{kind} {namespace}/{name}");
                if let Some(unready) = check_object(api, &path, title).await? {
                    found.push(unready);
                }
            }
        }
        return Ok(found);
    }
    let selector = match awaited.since {
        Some(_) => "owner=helm,status in (pending-install,pending-upgrade)",
        None => "owner=helm,status notin (deployed,superseded,uninstalled)",
    };
    let mut releases = BTreeSet::new();
    for plural in driver.record_plurals()? {
        let path = api::collection("v1", plural, namespace);
        let selectors = [("labelSelector", selector)];
        for record in api.list(&path, METADATA, &selectors).await? {
            let namespace = record.text("/metadata/namespace");
            let name = record.label("name");
            if is_named(name) && is_recent(record.text("/metadata/creationTimestamp")) {
                releases.insert((namespace.to_owned(), name.to_owned()));
            }
        }
    }
    for (namespace, name) in &releases {
        let record = helm::record(api, driver, namespace, name).await?;
        found.extend(in_release(api, &record, namespace, name).await?);
    }
    Ok(found)
}

async fn in_release(
    api: &ApiClient,
    record: &Value,
    namespace: &str,
    name: &str,
) -> Result<Vec<Unready>, Fault> {
    let hooks = record.items("/hooks").iter();
    let hooks = hooks.filter(|hook| matches!(hook.text("/last_run/phase"), "Running" | "Failed"));
    let hooks = hooks.map(|hook| hook.text("/manifest").to_owned());
    let mut documents = Vec::from_iter(hooks.chain(manifest::documents(record.text("/manifest"))));
    // Most of a large manifest is CRDs, which are not worth parsing every few seconds.
    documents.retain(|document| {
        let mut kinds = document
            .lines()
            .filter_map(|line| line.strip_prefix("kind:"));
        kinds.any(|kind| {
            KINDS
                .iter()
                .any(|(_, awaited, _)| *awaited == kind.trim().trim_matches(['"', '\'']))
        })
    });
    let objects = manifest::objects(&documents)?.into_iter();
    let objects =
        Vec::from_iter(objects.map(|object| manifest::as_installed(object, namespace, name)));
    let kinds = ManifestKinds::of(api, &objects).await;
    let mut found = Vec::new();
    for object in &objects {
        if let Some(place) = kinds.place(object)?
            && found.len() < MAX_OBJECTS
        {
            let is_hook = object["metadata"]["annotations"]["helm.sh/hook"].is_string();
            let role = if is_hook { ", a hook" } else { "" };
            let title = format!("{}{role} of release {name}", place.name);
            if let Some(unready) = check_object(api, &place.path, title).await? {
                found.push(unready);
            }
        }
    }
    Ok(found)
}

async fn check_object(
    api: &ApiClient,
    path: &str,
    object: String,
) -> Result<Option<Unready>, Fault> {
    let Some(live) = api.get(path).await?.found()? else {
        return Ok(None);
    };
    let (Readiness::Pending(reason) | Readiness::Failed(reason)) =
        readiness::verdict(&live, None, true)
    else {
        return Ok(None);
    };
    // If the caller may not read pods or events, the workload is reported without their details.
    let cause = match pods::cause(api, &live).await.ok().flatten() {
        Some(cause) => format!("{reason}; {cause}"),
        None => reason,
    };
    Ok(Some(Unready { object, cause }))
}
