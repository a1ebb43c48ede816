//! Finds the volume claims that hold data, and the owners and releases whose deletion would delete
//! them.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::api::{self, ApiClient, JSON};
use super::discovery;
use super::helm::{self, Driver};
use super::json::Fields;
use super::manifest::OWNER;
use super::objects_in;
use crate::ports::cluster::{Fault, Layer};
use crate::ports::drain::{BoundClaim, DEFINITION, ObjectName};

const CLAIM: &str = "PersistentVolumeClaim";

/// What the cluster says about an object that an owner reference names.
struct Owner {
    name: ObjectName,
    /// The CustomResourceDefinition of its kind, unless that is built in.
    definition: Option<ObjectName>,
    references: Vec<Value>,
}

/// An empty `namespace` stands for all namespaces.
pub async fn bound_in(api: &ApiClient, namespace: &str) -> Result<Vec<BoundClaim>, Fault> {
    let scope = (!namespace.is_empty()).then_some(namespace);
    let path = api::collection("v1", "persistentvolumeclaims", scope);
    let mut known_owners = BTreeMap::new();
    let mut claims = Vec::new();
    for claim in api.list(&path, JSON, &[]).await? {
        if !holds_data(&claim) {
            continue;
        }
        let size = match claim.text("/status/capacity/storage") {
            "" => claim.text("/spec/resources/requests/storage"),
            capacity => capacity,
        };
        let namespace = claim.text("/metadata/namespace");
        claims.push(BoundClaim {
            name: ObjectName::new(CLAIM, namespace, claim.text("/metadata/name")),
            size: size.to_owned(),
            owners: owners(api, namespace, &claim, &mut known_owners).await?,
        });
    }
    Ok(claims)
}

fn holds_data(claim: &Value) -> bool {
    let phase = claim.text("/status/phase");
    // The volume's name is written a moment before the phase.
    let is_being_bound = phase != "Lost" && !claim.text("/spec/volumeName").is_empty();
    let references = claim.items("/metadata/ownerReferences");
    let is_ephemeral = references.iter().any(|owner| owner["kind"] == "Pod");
    (phase == "Bound" || is_being_bound) && !is_ephemeral && !claim.is_terminating()
}

/// Follows owner references upwards, for example from a claim to its StatefulSet, and from there
/// to an operator's custom resource. `known` caches each owner by its API version and its name.
async fn owners(
    api: &ApiClient,
    namespace: &str,
    claim: &Value,
    known: &mut BTreeMap<(String, ObjectName), Owner>,
) -> Result<Vec<ObjectName>, Fault> {
    let mut owners = Vec::new();
    let mut visited = BTreeSet::new();
    let mut references = claim.items("/metadata/ownerReferences").to_vec();
    while let Some(reference) = references.pop() {
        let api_version = reference.text("/apiVersion");
        let name = ObjectName::new(reference.text("/kind"), namespace, reference.text("/name"));
        let key = (api_version.to_owned(), name.clone());
        if !visited.insert(key.clone()) {
            continue;
        }
        if !known.contains_key(&key) {
            known.insert(key.clone(), look_up(api, api_version, name).await?);
        }
        let owner = &known[&key];
        references.extend(owner.references.iter().cloned());
        owners.push(owner.name.clone());
        owners.extend(owner.definition.clone());
    }
    Ok(owners)
}

async fn look_up(api: &ApiClient, api_version: &str, name: ObjectName) -> Result<Owner, Fault> {
    let mut owner = Owner {
        name,
        definition: None,
        references: Vec::new(),
    };
    let served = discovery::kinds_in(api, api_version).await?;
    let Some(kind) = served.iter().find(|kind| kind.kind == owner.name.kind) else {
        return Ok(owner);
    };
    // Kubernetes demands this name of a definition, and a dot in its group.
    if kind.group().contains('.') {
        let name = format!("{}.{}", kind.plural, kind.group());
        owner.definition = Some(ObjectName::new(DEFINITION, "", &name));
    }
    if !kind.namespaced {
        owner.name.namespace.clear();
    }
    let collection = kind.path(kind.namespaced.then_some(&owner.name.namespace));
    let path = format!("{collection}/{}", api::escape(&owner.name.name));
    match api.get(&path).await?.found() {
        Ok(Some(object)) => owner.references = object.items("/metadata/ownerReferences").to_vec(),
        Ok(None) => {}
        // An identity that may not read this kind is not the one that deletes it.
        Err(fault) if fault.layer == Layer::Forbidden => {}
        Err(fault) => return Err(fault),
    }
    Ok(owner)
}

/// The objects of a release's newest revision, as Helm installs them.
pub async fn release_objects(
    api: &ApiClient,
    driver: &Driver,
    namespace: &str,
    name: &str,
) -> Result<Vec<Value>, Fault> {
    if driver.record_plurals().is_err() {
        return annotated_storage(api, namespace, name).await;
    }
    if helm::release(api, driver, namespace, name).await?.is_none() {
        return Ok(Vec::new());
    }
    let record = helm::record(api, driver, namespace, name).await?;
    objects_in(record.text("/manifest"), namespace, name)
}

/// Where Helm keeps its records outside the cluster, only its annotation shows which claims and
/// StatefulSets belong to a release.
pub async fn annotated_storage(
    api: &ApiClient,
    namespace: &str,
    release: &str,
) -> Result<Vec<Value>, Fault> {
    let mut objects = Vec::new();
    for (api_version, kind, plural) in [
        ("v1", CLAIM, "persistentvolumeclaims"),
        ("apps/v1", "StatefulSet", "statefulsets"),
    ] {
        let path = api::collection(api_version, plural, Some(namespace));
        for mut object in api.list(&path, JSON, &[]).await? {
            if object["metadata"]["annotations"][OWNER] == release {
                object["kind"] = kind.into();
                object["apiVersion"] = api_version.into();
                objects.push(object);
            }
        }
    }
    Ok(objects)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_a_bound_claim_that_outlives_its_pod_holds_data() {
        let owned_by = |kind| json!({"ownerReferences": [{"kind": kind}]});
        for (metadata, volume, phase, expected) in [
            (json!({}), "disk", "Bound", true),
            (json!({}), "disk", "Pending", true),
            (json!({}), "", "Pending", false),
            (json!({}), "disk", "Lost", false),
            (owned_by("StatefulSet"), "disk", "Bound", true),
            (owned_by("Pod"), "disk", "Bound", false),
            (json!({"deletionTimestamp": "now"}), "disk", "Bound", false),
        ] {
            let claim = json!({
                "metadata": metadata,
                "spec": {"volumeName": volume},
                "status": {"phase": phase},
            });
            assert_eq!(holds_data(&claim), expected, "{claim}");
        }
    }
}
