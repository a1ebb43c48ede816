//! Finds the namespaces that are being deleted, and the objects whose finalizers hold them up.

use futures::{StreamExt, stream};

use super::api::{Api, METADATA};
use super::discovery::{AT_ONCE, Kind, Served};
use super::json::Fields;
use crate::ports::cluster::{Fault, Layer, Object};

pub async fn in_namespaces(api: &Api) -> Result<Vec<Object>, Fault> {
    let kind = Kind::built_in("v1", "Namespace", "namespaces");
    let mut namespaces = api.list(&kind.path(None), METADATA, &[]).await?;
    namespaces.retain(Fields::is_terminating);
    if namespaces.is_empty() {
        return Ok(Vec::new());
    }
    let served = Served::ask(api, |_| true).await?;
    let mut kinds = served.preferred();
    kinds.retain(|kind| kind.namespaced && kind.listable && kind.kind != "Event");

    let mut stuck = Vec::new();
    for namespace in &namespaces {
        stuck.push(kind.object(namespace, None));
        let name = namespace.text("/metadata/name");
        let lists = stream::iter(&kinds).map(|kind| held(api, kind, name));
        let mut lists = lists.buffered(AT_ONCE);
        while let Some(list) = lists.next().await {
            match list {
                Ok(objects) => stuck.extend(objects),
                // A kind that is broken or closed to us must not hide what the others hold.
                Err(fault)
                    if matches!(fault.layer, Layer::Api | Layer::Forbidden | Layer::Timeout) => {}
                Err(fault) => return Err(fault),
            }
        }
    }
    Ok(stuck)
}

async fn held(api: &Api, kind: &Kind, namespace: &str) -> Result<Vec<Object>, Fault> {
    let items = api.list(&kind.path(Some(namespace)), METADATA, &[]).await?;
    let objects = items.iter().map(|item| kind.object(item, None));
    Ok(objects.filter(|o| !o.finalizers.is_empty()).collect())
}
