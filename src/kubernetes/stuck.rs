//! Finds the namespaces that are being deleted, and the objects whose finalizers hold them up.

use futures::{StreamExt, stream};

use super::api::{ApiClient, METADATA};
use super::discovery::{ApiResource, CONCURRENT_REQUESTS, ServedKinds};
use super::json::Fields;
use crate::ports::cluster::{Fault, Layer, Object};

pub async fn in_namespaces(api: &ApiClient) -> Result<Vec<Object>, Fault> {
    let kind = ApiResource::built_in("v1", "Namespace", "namespaces");
    let mut namespaces = api.list(&kind.path(None), METADATA, &[]).await?;
    namespaces.retain(Fields::is_terminating);
    if namespaces.is_empty() {
        return Ok(Vec::new());
    }
    let served = ServedKinds::discover(api, |_| true).await?;
    let mut kinds = served.preferred();
    kinds.retain(|kind| kind.namespaced && kind.listable && kind.kind != "Event");

    let mut stuck = Vec::new();
    for namespace in &namespaces {
        stuck.push(kind.object(namespace, None));
        let name = namespace.text("/metadata/name");
        let lists = stream::iter(&kinds).map(|kind| objects_with_finalizers(api, kind, name));
        let mut lists = lists.buffered(CONCURRENT_REQUESTS);
        while let Some(list) = lists.next().await {
            match list {
                Ok(objects) => stuck.extend(objects),
                // If one kind is broken or forbidden, the objects of other kinds are still
                // reported.
                Err(fault)
                    if matches!(fault.layer, Layer::Api | Layer::Forbidden | Layer::Timeout) => {}
                Err(fault) => return Err(fault),
            }
        }
    }
    Ok(stuck)
}

async fn objects_with_finalizers(
    api: &ApiClient,
    kind: &ApiResource,
    namespace: &str,
) -> Result<Vec<Object>, Fault> {
    let items = api.list(&kind.path(Some(namespace)), METADATA, &[]).await?;
    let objects = items.iter().map(|item| kind.object(item, None));
    Ok(objects
        .filter(|object| !object.finalizers.is_empty())
        .collect())
}
