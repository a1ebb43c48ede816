//! The ConfigMap in which a drain notes what it pauses and deletes, so that `up` can undo a drain
//! whose cluster was not deleted after all.
//!
//! It has one key for each object. It holds names and sync settings, and no other content.

use http::{Method, StatusCode};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use sha2::{Digest, Sha256};

use super::api::{self, ApiClient, JSON};
use super::discovery::group_of;
use super::drain::object_path;
use super::gitops::Reconciler;
use super::json::Fields;
use crate::model::hex;
use crate::net::transport::fault;
use crate::ports::cluster::{Fault, Layer, Object};
use crate::ports::drain::{NotedObject, NotedStatus};

const NAME: &str = "stagectl-drain";

/// The note goes into the first of these that accepts it. A managed cluster may refuse writes to
/// `kube-system`, and a policy may refuse those to `default`.
const NAMESPACES: [&str; 2] = ["kube-system", "default"];

/// A later version of stagectl reads what this one has written, so a new field needs a default.
#[derive(Serialize, Deserialize)]
struct Entry {
    api_version: String,
    kind: String,
    plural: String,
    namespace: Option<String>,
    name: String,
    /// For a paused object, this holds its UID and the fields that the pause has overwritten.
    #[serde(default, skip_serializing_if = "Value::is_null")]
    before_pause: Value,
}

/// Adds these objects to the note. Call it before they are paused, while their settings are there.
pub async fn add(api: &ApiClient, objects: &[Object]) -> Result<(), Fault> {
    let mut data = Map::new();
    for object in objects {
        let mut before_pause = Value::Null;
        if let Some(reconciler) = reconciler(object) {
            let Some(live) = api.get(&object_path(object)).await?.found()? else {
                continue;
            };
            before_pause = reconciler.resume(&live);
            before_pause["metadata"] = json!({"uid": live["metadata"]["uid"]});
        }
        let entry = Entry {
            api_version: object.api_version.clone(),
            kind: object.kind.clone(),
            plural: object.plural.clone(),
            namespace: object.namespace.clone(),
            name: object.name.clone(),
            before_pause,
        };
        data.insert(key(object), json!(entry).to_string().into());
    }
    let [preferred, fallback] = NAMESPACES;
    match write(api, preferred, &data).await {
        Err(refusal) if matches!(refusal.layer, Layer::Forbidden | Layer::Api) => {
            write(api, fallback, &data).await
        }
        result => result,
    }
}

async fn write(api: &ApiClient, namespace: &str, data: &Map<String, Value>) -> Result<(), Fault> {
    let note = json!({
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": {"name": NAME},
        "data": data,
    });
    let path = note_path(namespace);
    let mut answer = api.send(Method::PATCH, &path, JSON, Some(&note)).await?;
    if answer.status == StatusCode::NOT_FOUND {
        let path = api::collection("v1", "configmaps", Some(namespace));
        answer = api.send(Method::POST, &path, JSON, Some(&note)).await?;
    }
    answer.json().map(drop)
}

/// The noted objects, each with what has become of it.
pub async fn read(api: &ApiClient) -> Result<Vec<NotedObject>, Fault> {
    let mut noted = Vec::new();
    for namespace in NAMESPACES {
        for text in entries(api, namespace).await?.values() {
            let entry = serde_json::from_str(text.as_str().unwrap_or_default());
            let entry = entry.map_err(|_| {
                let detail = format!("ConfigMap {namespace}/{NAME} is not in a known form");
                fault(Layer::Api, detail)
            })?;
            noted.push(look_up(api, entry).await?);
        }
    }
    Ok(noted)
}

/// An identity that may not read ConfigMaps in a namespace has not written a note there either.
async fn entries(api: &ApiClient, namespace: &str) -> Result<Map<String, Value>, Fault> {
    match api.get(&note_path(namespace)).await?.found() {
        Ok(Some(note)) => Ok(note["data"].as_object().cloned().unwrap_or_default()),
        Ok(None) => Ok(Map::new()),
        Err(fault) if fault.layer == Layer::Forbidden => Ok(Map::new()),
        Err(fault) => Err(fault),
    }
}

async fn look_up(api: &ApiClient, entry: Entry) -> Result<NotedObject, Fault> {
    let mut object = Object {
        class: None,
        api_version: entry.api_version,
        kind: entry.kind,
        plural: entry.plural,
        namespace: entry.namespace,
        name: entry.name,
        finalizers: Vec::new(),
        terminating: false,
    };
    let live = api.get(&object_path(&object)).await?.found()?;
    if let Some(live) = &live {
        object.finalizers = live.texts("/metadata/finalizers");
        object.terminating = live.is_terminating();
    }
    Ok(NotedObject {
        status: status(reconciler(&object), &entry.before_pause, live.as_ref()),
        object,
        before_pause: entry.before_pause,
    })
}

fn status(
    reconciler: Option<Reconciler>,
    before_pause: &Value,
    live: Option<&Value>,
) -> NotedStatus {
    let Some(reconciler) = reconciler else {
        return match live {
            None => NotedStatus::Missing,
            Some(live) if live.is_terminating() => NotedStatus::Terminating,
            Some(_) => NotedStatus::Settled,
        };
    };
    let is_still_paused = live.is_some_and(|live| {
        let is_same_object = live["metadata"]["uid"] == before_pause["metadata"]["uid"];
        is_same_object && !live.is_terminating() && !reconciler.is_active(live)
    });
    if is_still_paused {
        NotedStatus::Paused
    } else {
        NotedStatus::Settled
    }
}

/// Writes only the fields that a pause overwrites, whatever else the note holds.
pub async fn resume(api: &ApiClient, noted: &NotedObject) -> Result<(), Fault> {
    let Some(reconciler) = reconciler(&noted.object) else {
        return Err(fault(Layer::Api, "a drain does not pause this kind"));
    };
    let patch = reconciler.resume(&noted.before_pause);
    let path = object_path(&noted.object);
    let answer = api.send(Method::PATCH, &path, JSON, Some(&patch)).await?;
    answer.json().map(drop)
}

/// Takes these objects out of the note, and deletes the note once it is empty.
pub async fn remove(api: &ApiClient, objects: &[Object]) -> Result<(), Fault> {
    let removed: Map<_, _> = objects
        .iter()
        .map(|object| (key(object), Value::Null))
        .collect();
    for namespace in NAMESPACES {
        let entries = entries(api, namespace).await?;
        if !entries.keys().any(|key| removed.contains_key(key)) {
            continue;
        }
        let path = note_path(namespace);
        let answer = if entries.keys().all(|key| removed.contains_key(key)) {
            api.send(Method::DELETE, &path, JSON, None).await?
        } else {
            let patch = json!({"data": removed});
            api.send(Method::PATCH, &path, JSON, Some(&patch)).await?
        };
        answer.found()?;
    }
    Ok(())
}

fn reconciler(object: &Object) -> Option<Reconciler> {
    Reconciler::of(group_of(&object.api_version), &object.kind)
}

/// The key is a digest, since an object's name can be too long for a ConfigMap key.
fn key(object: &Object) -> String {
    let identity = format!("{} {object}", group_of(&object.api_version));
    hex(&Sha256::digest(identity)[..12])
}

fn note_path(namespace: &str) -> String {
    let collection = api::collection("v1", "configmaps", Some(namespace));
    format!("{collection}/{NAME}")
}

#[cfg(test)]
mod tests {
    use super::NotedStatus::*;
    use super::*;

    #[test]
    fn only_the_very_object_that_was_paused_is_resumed() {
        let before = json!({"metadata": {"uid": "1"}});
        let live = |uid, suspend| json!({"metadata": {"uid": uid}, "spec": {"suspend": suspend}});
        for (live, expected) in [
            (Some(live("1", true)), Paused),
            (Some(live("1", false)), Settled),
            (Some(live("2", true)), Settled),
            (None, Settled),
        ] {
            let found = status(Some(Reconciler::Kustomization), &before, live.as_ref());
            assert_eq!(found, expected, "{live:?}");
        }
    }
}
