//! Compares the objects of a Helm release with its stored manifest, and puts them back.
//!
//! The server applies each manifest in a dry run, so that its defaults and all that others have
//! added are on both sides. A repair patches only what then differs.

use futures::{StreamExt, stream};
use http::{Method, StatusCode};
use serde_json::{Value, json};

use super::api::{self, Api, JSON};
use super::discovery::AT_ONCE;
use super::fields::{Difference, differences};
use super::helm::{self, Driver};
use super::json::Fields;
use super::manifest::{self, Kinds, OWNER, OWNER_NAMESPACE, Place};
use crate::model::drift::Field;
use crate::net::transport::fault;
use crate::ports::cluster::{Fault, Layer};
use crate::ports::contents::{Compared, Finding};

const MANAGER: &str = "fieldManager=stagectl";
const REPLICAS: &str = "/spec/replicas";
/// A controller that writes the status gets in the way of a patch now and then.
const MOST_TRIES: usize = 5;

pub async fn compare(
    api: &Api,
    driver: &Driver,
    namespace: &str,
    name: &str,
) -> Result<Vec<Compared>, Fault> {
    let record = helm::record(api, driver, namespace, name).await?;
    let objects = manifest::objects(&manifest::documents(record.text("/manifest")))?.into_iter();
    let objects = Vec::from_iter(objects.map(|it| manifest::as_installed(it, namespace, name)));
    let kinds = Kinds::of(api, &objects).await;
    let compare = async |object: &Value| {
        let bare = format!("{} {}", object.text("/kind"), object.text("/metadata/name"));
        let (object, finding) = match kinds.place(object) {
            Ok(Some(place)) => {
                let found = look(api, &place, object).await;
                let failed = |fault| Some(Finding::Failed(fault));
                (place.name, found.unwrap_or_else(failed)?)
            }
            Ok(None) => (bare, Finding::NotServed),
            Err(fault) => (bare, Finding::Failed(fault)),
        };
        Some(Compared { object, finding })
    };
    let all = stream::iter(&objects).map(compare).buffered(AT_ONCE);
    Ok(all
        .collect::<Vec<_>>()
        .await
        .into_iter()
        .flatten()
        .collect())
}

async fn look(api: &Api, place: &Place, manifest: &Value) -> Result<Option<Finding>, Fault> {
    let (fields, live) = match try_out(api, place, manifest).await? {
        // Such a Job is meant to go once it has finished.
        None if manifest.number("/spec/ttlSecondsAfterFinished").is_some() => return Ok(None),
        None => (Vec::new(), None),
        Some((live, tried)) => {
            let all = drift(api, manifest, &live, &tried).await?;
            let mut fields = Vec::from_iter(all.iter().map(|it| it.field(&live)));
            let deletion = || Field::named("metadata.deletionTimestamp");
            fields.extend(live.is_terminating().then(deletion));
            if fields.is_empty() {
                return Ok(None);
            }
            (fields, Some(live))
        }
    };
    let remedy = match reason_to_leave(manifest, live.as_ref()) {
        Some(reason) => Err(reason.to_owned()),
        None => Ok(manifest.clone()),
    };
    Ok(Some(Finding::Drifted { fields, remedy }))
}

fn reason_to_leave(manifest: &Value, live: Option<&Value>) -> Option<&'static str> {
    let is_taken = |live: &Value| {
        [OWNER, OWNER_NAMESPACE].iter().any(|key| {
            let [own, now] = [manifest, live].map(|it| &it["metadata"]["annotations"][key]);
            !now.is_null() && now != own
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

/// The object, and what its manifest would make of that very version. None if it is gone.
async fn try_out(
    api: &Api,
    place: &Place,
    manifest: &Value,
) -> Result<Option<(Value, Value)>, Fault> {
    let path = format!("{}?dryRun=All&{MANAGER}", place.path);
    for _ in 0..MOST_TRIES {
        let answer = api.get(&place.path).await?;
        // Something in front of the API can say 404 too.
        if answer.status == StatusCode::NOT_FOUND && answer.body["kind"] == "Status" {
            return Ok(None);
        }
        let live = answer.json()?;
        let forced = format!("{path}&force=true");
        let apply = "application/apply-patch+yaml";
        let mut answer = api.patch(&forced, apply, manifest).await?;
        // An apply refuses some of what Helm installs, such as a variable that is listed twice, and
        // cannot undo an edit to an item's key, such as a port. A merge replaces lists whole.
        if matches!(answer.status.as_u16(), 400 | 422 | 500) {
            answer = api.send(Method::PATCH, &path, JSON, Some(manifest)).await?;
        }
        let tried = match answer.json() {
            Err(refusal) if refusal.layer == Layer::Api && manifest["kind"] == "Secret" => {
                let detail = "the server refuses the dry run, in words that may quote the Secret";
                return Err(fault(Layer::Api, detail));
            }
            other => other?,
        };
        if tried["metadata"]["resourceVersion"] == live["metadata"]["resourceVersion"] {
            return Ok(Some((live, tried)));
        }
    }
    Err(restless())
}

fn restless() -> Fault {
    fault(Layer::Api, "something keeps changing the object")
}

/// The differences, but for replicas under an autoscaler.
async fn drift<'a>(
    api: &Api,
    manifest: &Value,
    live: &'a Value,
    tried: &'a Value,
) -> Result<Vec<Difference<'a>>, Fault> {
    let mut all = differences(manifest, live, tried);
    if let Some(at) = all.iter().position(|it| it.pointer() == REPLICAS) {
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

/// Says whether there was still anything to do.
pub async fn repair(api: &Api, manifest: &Value, is_deleted: bool) -> Result<bool, Fault> {
    let kinds = Kinds::of(api, std::slice::from_ref(manifest)).await;
    let unserved = || fault(Layer::Api, "the cluster no longer serves its kind");
    let place = kinds.place(manifest)?.ok_or_else(unserved)?;
    let overtaken = || fault(Layer::Api, "it has changed again since it was shown");
    for _ in 0..MOST_TRIES {
        let answer = match try_out(api, &place, manifest).await? {
            None if is_deleted => {
                let path = format!("{}?{MANAGER}", place.collection);
                api.send(Method::POST, &path, JSON, Some(manifest)).await?
            }
            None => return Err(overtaken()),
            Some((live, tried)) => {
                let all = drift(api, manifest, &live, &tried).await?;
                if all.is_empty() {
                    return Ok(false);
                }
                if is_deleted || reason_to_leave(manifest, Some(&live)).is_some() {
                    return Err(overtaken());
                }
                // The patch counts items, so it must meet the version that it was made for.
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
    Err(restless())
}
