//! Finds the objects that keep a release or a workload from being ready.

use std::collections::BTreeSet;

use jiff::{SignedDuration, Timestamp};
use serde_json::Value;

use super::api::{self, Api, METADATA};
use super::helm::{self, Driver};
use super::json::Fields;
use super::manifest::{self, Kinds};
use super::{pods, readiness};
use crate::ports::cluster::{Fault, Readiness};
use crate::ports::contents::{Awaited, Unready};

/// What Helm and the Kubernetes provider wait for: API version, kind and plural.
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
const SKEW: SignedDuration = SignedDuration::from_mins(1);
/// Of one release, or of one kind.
const MOST: usize = 5;

pub async fn find(api: &Api, driver: &Driver, awaited: &Awaited) -> Result<Vec<Unready>, Fault> {
    let is_named = |name: &str| awaited.names.as_ref().is_none_or(|all| all.contains(name));
    let is_recent = |time: &str| {
        let time = time.parse::<Timestamp>();
        awaited
            .since
            .is_none_or(|since| time.is_ok_and(|it| since.duration_since(it) < SKEW))
    };
    let namespace = awaited.namespace.as_deref();
    let mut found = Vec::new();
    if let Some((version, kind, plural)) = KINDS.iter().find(|it| Some(it.1) == awaited.kind) {
        let path = api::collection(version, plural, namespace);
        for item in api.list(&path, METADATA, &[]).await? {
            let mut writes = item.items("/metadata/managedFields").iter();
            let is_ours = writes.any(|it| it["manager"] == PROVIDER && is_recent(it.text("/time")));
            let [namespace, name] =
                ["/metadata/namespace", "/metadata/name"].map(|it| item.text(it));
            if is_ours && is_named(name) && found.len() < MOST {
                let collection = api::collection(version, plural, Some(namespace));
                let path = format!("{collection}/{}", api::escape(name));
                found.extend(look(api, &path, format!("{kind} {namespace}/{name}")).await?);
            }
        }
        return Ok(found);
    }
    let selector = match awaited.since {
        Some(_) => "owner=helm,status in (pending-install,pending-upgrade)",
        None => "owner=helm,status notin (deployed,superseded,uninstalled)",
    };
    let mut releases = BTreeSet::new();
    for plural in driver.places()? {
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
    api: &Api,
    record: &Value,
    namespace: &str,
    name: &str,
) -> Result<Vec<Unready>, Fault> {
    let hooks = record.items("/hooks").iter();
    let hooks = hooks.filter(|it| matches!(it.text("/last_run/phase"), "Running" | "Failed"));
    let hooks = hooks.map(|hook| hook.text("/manifest").to_owned());
    let mut documents = Vec::from_iter(hooks.chain(manifest::documents(record.text("/manifest"))));
    // Most of a large manifest is CRDs, which are not worth parsing every few seconds.
    documents.retain(|document| {
        let mut kinds = document.lines().filter_map(|it| it.strip_prefix("kind:"));
        kinds.any(|kind| {
            KINDS
                .iter()
                .any(|it| it.1 == kind.trim().trim_matches(['"', '\'']))
        })
    });
    let objects = manifest::objects(&documents)?.into_iter();
    let objects = Vec::from_iter(objects.map(|it| manifest::as_installed(it, namespace, name)));
    let kinds = Kinds::of(api, &objects).await;
    let mut found = Vec::new();
    for object in &objects {
        if let Some(place) = kinds.place(object)?.filter(|_| found.len() < MOST) {
            let is_hook = object["metadata"]["annotations"]["helm.sh/hook"].is_string();
            let role = if is_hook { ", a hook" } else { "" };
            let title = format!("{}{role} of release {name}", place.name);
            found.extend(look(api, &place.path, title).await?);
        }
    }
    Ok(found)
}

async fn look(api: &Api, path: &str, object: String) -> Result<Option<Unready>, Fault> {
    let Some(live) = api.get(path).await?.found()? else {
        return Ok(None);
    };
    let (Readiness::Pending(lack) | Readiness::Failed(lack)) =
        readiness::verdict(&live, None, true)
    else {
        return Ok(None);
    };
    // Without the right to see pods or events, the workload is still named.
    let cause = match pods::cause(api, &live).await.ok().flatten() {
        Some(cause) => format!("{lack}; {cause}"),
        None => lack,
    };
    Ok(Some(Unready { object, cause }))
}
