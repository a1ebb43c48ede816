//! Compares the objects of a Helm release with its stored manifest, and repairs them.
//!
//! Each manifest is applied in a server-side dry run, and the result is compared with the live
//! object. Both then have the server's defaults and the fields that others have added. A repair
//! patches only the fields that still differ.

use futures::{StreamExt, stream};
use http::{Method, StatusCode};
use serde_json::{Value, json};

use super::api::{self, ApiClient, JSON};
use super::discovery::CONCURRENT_REQUESTS;
use super::fields::{Difference, differences};
use super::helm::{self, Driver};
use super::json::Fields;
use super::manifest::{self, ManifestKinds, OWNER, OWNER_NAMESPACE, ObjectLocation};
use crate::model::drift::Field;
use crate::net::transport::fault;
use crate::ports::cluster::{Fault, Layer};
use crate::ports::contents::{Compared, Finding};

const MANAGER: &str = "fieldManager=stagectl";
const REPLICAS: &str = "/spec/replicas";
/// A patch is tried again if a controller writes the object's status at the same moment.
const MAX_ATTEMPTS: usize = 5;

pub async fn compare(
    api: &ApiClient,
    driver: &Driver,
    namespace: &str,
    name: &str,
) -> Result<Vec<Compared>, Fault> {
    let record = helm::record(api, driver, namespace, name).await?;
    let objects = manifest::objects(&manifest::documents(record.text("/manifest")))?.into_iter();
    let objects =
        Vec::from_iter(objects.map(|object| manifest::as_installed(object, namespace, name)));
    let kinds = ManifestKinds::of(api, &objects).await;
    let compare = async |object: &Value| {
        let kind_and_name = format!("{} {}", object.text("/kind"), object.text("/metadata/name"));
        let (object, finding) = match kinds.place(object) {
            Ok(Some(place)) => {
                let found = compare_object(api, &place, object).await;
                let failed = |fault| Some(Finding::Failed(fault));
                (place.name, found.unwrap_or_else(failed)?)
            }
            Ok(None) => (kind_and_name, Finding::NotServed),
            Err(fault) => (kind_and_name, Finding::Failed(fault)),
        };
        Some(Compared { object, finding })
    };
    let all = stream::iter(&objects)
        .map(compare)
        .buffered(CONCURRENT_REQUESTS);
    let compared: Vec<_> = all.collect().await;
    Ok(compared.into_iter().flatten().collect())
}

async fn compare_object(
    api: &ApiClient,
    place: &ObjectLocation,
    manifest: &Value,
) -> Result<Option<Finding>, Fault> {
    let (fields, live) = match dry_run_apply(api, place, manifest).await? {
        // Kubernetes deletes a Job with this field once it has finished, so that is not drift.
        None if manifest.number("/spec/ttlSecondsAfterFinished").is_some() => return Ok(None),
        None => (Vec::new(), None),
        Some((live, dry_run)) => {
            let all = drifted_fields(api, manifest, &live, &dry_run).await?;
            let mut fields = Vec::from_iter(all.iter().map(|difference| difference.field(&live)));
            if live.is_terminating() {
                fields.push(Field::named("metadata.deletionTimestamp"));
            }
            if fields.is_empty() {
                return Ok(None);
            }
            (fields, Some(live))
        }
    };
    let remedy = match reason_not_to_repair(manifest, live.as_ref()) {
        Some(reason) => Err(reason.to_owned()),
        None => Ok(manifest.clone()),
    };
    Ok(Some(Finding::Drifted { fields, remedy }))
}

fn reason_not_to_repair(manifest: &Value, live: Option<&Value>) -> Option<&'static str> {
    let is_taken = |live: &Value| {
        [OWNER, OWNER_NAMESPACE].iter().any(|key| {
            let expected = &manifest["metadata"]["annotations"][key];
            let actual = &live["metadata"]["annotations"][key];
            !actual.is_null() && actual != expected
        })
    };
    match (manifest.text("/apiVersion"), manifest.text("/kind")) {
        ("batch/v1", "Job") => Some("a Job would run again"),
        ("v1", "PersistentVolumeClaim") => Some("a volume claim holds data"),
        ("v1", "Secret") => Some("a Secret may have been rotated"),
        _ if live.is_some_and(Value::is_terminating) => Some("it is being deleted"),
        _ if live.is_some_and(is_taken) => Some("another release has taken it over"),
        _ => None,
    }
}

/// Returns the live object, and the result of applying the manifest to that same resource version
/// in a dry run. Returns `None` if the object is gone.
async fn dry_run_apply(
    api: &ApiClient,
    place: &ObjectLocation,
    manifest: &Value,
) -> Result<Option<(Value, Value)>, Fault> {
    let path = format!("{}?dryRun=All&{MANAGER}", place.path);
    for _ in 0..MAX_ATTEMPTS {
        let answer = api.get(&place.path).await?;
        // A proxy in front of the API can also return 404, but without a `Status` body.
        if answer.status == StatusCode::NOT_FOUND && answer.body["kind"] == "Status" {
            return Ok(None);
        }
        let live = answer.json()?;
        let forced = format!("{path}&force=true");
        let apply = "application/apply-patch+yaml";
        let mut answer = api.patch(&forced, apply, manifest).await?;
        // Server-side apply refuses some manifests that Helm installs, such as one that lists a
        // variable twice. It also cannot undo an edit to a list item's key, such as a port. A merge
        // patch can do both, because it replaces whole lists.
        if matches!(answer.status.as_u16(), 400 | 422 | 500) {
            answer = api.send(Method::PATCH, &path, JSON, Some(manifest)).await?;
        }
        let dry_run = match answer.json() {
            Err(refusal) if refusal.layer == Layer::Api && manifest["kind"] == "Secret" => {
                let detail = "the server refuses the dry run, in words that may quote the Secret";
                return Err(fault(Layer::Api, detail));
            }
            other => other?,
        };
        if dry_run["metadata"]["resourceVersion"] == live["metadata"]["resourceVersion"] {
            return Ok(Some((live, dry_run)));
        }
    }
    Err(keeps_changing())
}

fn keeps_changing() -> Fault {
    fault(Layer::Api, "something keeps changing the object")
}

/// Returns the differences, except for `spec.replicas` if an autoscaler manages the object.
async fn drifted_fields<'a>(
    api: &ApiClient,
    manifest: &Value,
    live: &'a Value,
    dry_run: &'a Value,
) -> Result<Vec<Difference<'a>>, Fault> {
    let mut all = differences(manifest, live, dry_run);
    if let Some(at) = all
        .iter()
        .position(|difference| difference.pointer() == REPLICAS)
    {
        let namespace = Some(manifest.text("/metadata/namespace"));
        let path = api::collection("autoscaling/v1", "horizontalpodautoscalers", namespace);
        let scales_it = |scaler: &Value| {
            let target = &scaler["spec"]["scaleTargetRef"];
            target["kind"] == live["kind"] && target["name"] == live["metadata"]["name"]
        };
        if api.list(&path, JSON, &[]).await?.iter().any(scales_it) {
            all.remove(at);
        }
    }
    Ok(all)
}

/// Creates or patches the object. Returns false if it already matches its manifest.
pub async fn repair(api: &ApiClient, manifest: &Value, is_deleted: bool) -> Result<bool, Fault> {
    let kinds = ManifestKinds::of(api, std::slice::from_ref(manifest)).await;
    let unserved = || fault(Layer::Api, "the cluster no longer serves its kind");
    let place = kinds.place(manifest)?.ok_or_else(unserved)?;
    let changed_again = || fault(Layer::Api, "it has changed again since it was shown");
    for _ in 0..MAX_ATTEMPTS {
        let answer = match dry_run_apply(api, &place, manifest).await? {
            None if is_deleted => {
                let path = format!("{}?{MANAGER}", place.collection);
                api.send(Method::POST, &path, JSON, Some(manifest)).await?
            }
            None => return Err(changed_again()),
            Some((live, dry_run)) => {
                let all = drifted_fields(api, manifest, &live, &dry_run).await?;
                if all.is_empty() {
                    return Ok(false);
                }
                if is_deleted || reason_not_to_repair(manifest, Some(&live)).is_some() {
                    return Err(changed_again());
                }
                // The patch addresses list items by index, so it is valid only for this version.
                let version = "/metadata/resourceVersion";
                let pin = json!({"op": "replace", "path": version, "value": live.text(version)});
                let patch = Value::from_iter(all.iter().map(Difference::operation).chain([pin]));
                let path = format!("{}?{MANAGER}", place.path);
                api.patch(&path, "application/json-patch+json", &patch)
                    .await?
            }
        };
        if answer.status != StatusCode::CONFLICT {
            return answer.json().map(|_| true);
        }
    }
    Err(keeps_changing())
}
