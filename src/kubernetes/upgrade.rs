//! Reads what a Helm upgrade starts from: the cluster's capabilities, the installed revision and
//! the live objects.

use base64::prelude::{BASE64_STANDARD, Engine};
use futures::{StreamExt, stream};
use serde_json::Value;

use super::api::ApiClient;
use super::claims;
use super::discovery::{CONCURRENT_REQUESTS, ServedKinds};
use super::helm::{self, Driver};
use super::json::Fields;
use super::manifest::{self, ManifestKinds};
use crate::ports::charts::{Capabilities, InstalledRelease};
use crate::ports::cluster::{Fault, Layer};

/// Like Helm, this leaves out a group that does not answer.
pub async fn capabilities(api: &ApiClient) -> Result<Capabilities, Fault> {
    let version = api.get("/version").await?.json()?;
    let mut found = Capabilities {
        version: version.text("/gitVersion").to_owned(),
        ..Capabilities::default()
    };
    let served = ServedKinds::discover(api, |_| true).await?;
    for resource in served.all() {
        let with_kind = format!("{}/{}", resource.api_version, resource.kind);
        found.api_versions.insert(resource.api_version.clone());
        found.api_versions.insert(with_kind);
        if !resource.namespaced {
            found.cluster_kinds.insert(resource.kind.clone());
        }
    }
    // Two groups may each have a kind of one name.
    for resource in served.all().iter().filter(|resource| resource.namespaced) {
        found.cluster_kinds.remove(&resource.kind);
    }
    Ok(found)
}

pub async fn installed(
    api: &ApiClient,
    driver: &Driver,
    namespace: &str,
    name: &str,
) -> Result<InstalledRelease, Fault> {
    if driver.record_plurals().is_err() {
        return Ok(InstalledRelease {
            objects: claims::release_objects(api, driver, namespace, name).await?,
            ..InstalledRelease::default()
        });
    }
    let record = match helm::record_before_upgrade(api, driver, namespace, name).await {
        Err(fault) if fault.layer == Layer::Forbidden => {
            return Ok(InstalledRelease {
                objects: claims::annotated_storage(api, namespace, name).await?,
                ..InstalledRelease::default()
            });
        }
        other => other?,
    };
    let mut hooks = Vec::new();
    for hook in record.items("/hooks") {
        // An upgrade does not read the old hooks, so it does not fail for them either.
        hooks.extend(objects_in(hook.text("/manifest"), namespace, name).unwrap_or_default());
    }
    Ok(InstalledRelease {
        hooks,
        uses_lookup: mentions_lookup(&record),
        revision: Some(record["version"].as_u64().unwrap_or_default()),
        objects: objects_in(record.text("/manifest"), namespace, name)?,
        values: record["config"].clone(),
        defaults: record["chart"]["values"].clone(),
    })
}

/// The values count too, since a chart can pass them to `tpl`.
fn mentions_lookup(record: &Value) -> bool {
    let mut texts = vec![record["config"].to_string()];
    for template in record.items("/chart/templates") {
        let bytes = BASE64_STANDARD
            .decode(template.text("/data"))
            .unwrap_or_default();
        texts.push(String::from_utf8_lossy(&bytes).into_owned());
    }
    texts.iter().any(|text| text.contains("lookup "))
}

/// The objects in a manifest, as Helm installs them.
pub fn objects_in(text: &str, namespace: &str, release: &str) -> Result<Vec<Value>, Fault> {
    let objects = manifest::objects(&manifest::documents(text))?;
    let as_installed = |object| manifest::as_installed(object, namespace, release);
    Ok(objects.into_iter().map(as_installed).collect())
}

pub async fn live_objects(
    api: &ApiClient,
    manifests: &[Value],
) -> Vec<Result<Option<Value>, Fault>> {
    let kinds = ManifestKinds::of(api, manifests).await;
    let read = async |manifest: &Value| match kinds.place(manifest)? {
        Some(place) => api.get(&place.path).await?.found(),
        None => Ok(None),
    };
    let all = stream::iter(manifests).map(read);
    all.buffered(CONCURRENT_REQUESTS).collect().await
}
