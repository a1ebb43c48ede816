//! Finds out whether a cluster has the object that a state holds, and not just one of that name.

use http::{Method, StatusCode};
use serde_json::Value;

use super::api::{self, ApiClient};
use super::discovery::{self, ApiResource, KnownKinds};
use super::helm::{self, Driver};
use super::json::Fields;
use crate::model::state::Instance;
use crate::model::typed_kind;
use crate::ports::cluster::Match;

/// Asks for one object without its content.
const METADATA: &str =
    "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1,application/json";

pub async fn holds(
    api: &ApiClient,
    kinds: &KnownKinds,
    driver: &Driver,
    instance: &Instance,
) -> Option<Match> {
    // A data source is read anew from whichever cluster its provider reaches.
    if !instance.address.is_managed() {
        return None;
    }
    let stored = &instance.attributes;
    match instance.address.resource.r#type.as_str() {
        "helm_release" => holds_release(api, driver, stored).await,
        "kubectl_manifest" => holds_kubectl_manifest(api, stored).await,
        "kubernetes_manifest" => holds_manifest(api, stored).await,
        other => {
            let metadata = stored.pointer("/metadata/0")?;
            let uid = non_empty(metadata, "/uid")?;
            let kind = kinds.find(api, &typed_kind(other)?).await.ok()??;
            holds_object(api, &kind, metadata, &[uid]).await
        }
    }
}

/// A release has no UID, so it is identified by the time of its first install, to the second.
/// Upgrades do not change that time.
async fn holds_release(api: &ApiClient, driver: &Driver, stored: &Value) -> Option<Match> {
    let places = ["/metadata/first_deployed", "/metadata/0/first_deployed"];
    let second = places.iter().find_map(|place| stored.number(place))?;
    let namespace = non_empty(stored, "/namespace")?;
    let name = non_empty(stored, "/name")?;
    let found = helm::first_deployed(api, driver, namespace, name).await;
    Some(match found.ok()? {
        Some(time) if time.as_second() == second => Match::Same,
        Some(_) => Match::Namesake,
        None => Match::Absent,
    })
}

/// `uid` is from the last apply, and `live_uid` from the last refresh.
async fn holds_kubectl_manifest(api: &ApiClient, stored: &Value) -> Option<Match> {
    let uids = ["/uid", "/live_uid"].map(|place| non_empty(stored, place));
    let uids: Vec<&str> = uids.into_iter().flatten().collect();
    if uids.is_empty() {
        return None;
    }
    let kind = served_kind(api, non_empty(stored, "/api_version")?, stored).await?;
    holds_object(api, &kind, stored, &uids).await
}

/// The state has no UID for a `kubernetes_manifest`, so the answer is never `Same`. An object that
/// Terraform's field manager has never written is a namesake, unless it was only imported.
async fn holds_manifest(api: &ApiClient, stored: &Value) -> Option<Match> {
    let object = stored.pointer("/object/value")?;
    let kind = served_kind(api, non_empty(object, "/apiVersion")?, object).await?;
    let Some(live) = find(api, &kind, &object["metadata"]).await? else {
        return Some(Match::Absent);
    };
    let manager = non_empty(stored, "/field_manager/0/name").unwrap_or("Terraform");
    let writers = live.items("/metadata/managedFields");
    let is_applied = non_empty(stored, "/manifest/value/kind").is_some();
    let is_by_others = !writers.is_empty()
        && writers
            .iter()
            .all(|writer| writer.text("/manager") != manager);
    (is_applied && is_by_others).then_some(Match::Namesake)
}

/// Gives None if the server lacks the object's `kind`. That proves nothing, since an upgrade may
/// have retired this version and kept the object.
async fn served_kind(api: &ApiClient, version: &str, object: &Value) -> Option<ApiResource> {
    let name = non_empty(object, "/kind")?;
    let served = discovery::kinds_in(api, version).await.ok()?;
    served.into_iter().find(|kind| kind.kind == name)
}

async fn holds_object(
    api: &ApiClient,
    kind: &ApiResource,
    named: &Value,
    uids: &[&str],
) -> Option<Match> {
    let Some(live) = find(api, kind, named).await? else {
        return Some(Match::Absent);
    };
    if uids.contains(&non_empty(&live, "/metadata/uid")?) {
        Some(Match::Same)
    } else {
        Some(Match::Namesake)
    }
}

/// Gives the metadata of the object whose `name` and `namespace` are in `named`. The result is
/// `Some(None)` if there is no such object, and `None` if the server does not say.
async fn find(api: &ApiClient, kind: &ApiResource, named: &Value) -> Option<Option<Value>> {
    let namespace = non_empty(named, "/namespace").unwrap_or("default");
    let collection = kind.path(kind.namespaced.then_some(namespace));
    let path = format!("{collection}/{}", api::escape(non_empty(named, "/name")?));
    let answer = api.send(Method::GET, &path, METADATA, None).await.ok()?;
    if answer.status == StatusCode::NOT_FOUND {
        // A proxy in front of the API can also return 404, but without a `Status` body.
        return (answer.body.text("/kind") == "Status").then_some(None);
    }
    answer.json().ok().map(Some)
}

fn non_empty<'a>(value: &'a Value, pointer: &str) -> Option<&'a str> {
    Some(value.text(pointer)).filter(|text| !text.is_empty())
}
