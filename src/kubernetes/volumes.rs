//! Reads which disks are behind a cluster's volumes.

use serde_json::Value;

use super::api::{ApiClient, JSON};
use super::json::Fields;
use crate::model::leftovers::Volume;
use crate::ports::cluster::Fault;

/// The fields that can hold a disk's ID: first CSI's, then those of the old in-tree drivers.
const HANDLES: [&str; 4] = [
    "/spec/csi/volumeHandle",
    "/spec/awsElasticBlockStore/volumeID",
    "/spec/gcePersistentDisk/pdName",
    "/spec/azureDisk/diskURI",
];

pub async fn list(api: &ApiClient) -> Result<Vec<Volume>, Fault> {
    let all = api.list("/api/v1/persistentvolumes", JSON, &[]).await?;
    Ok(all.iter().filter_map(volume).collect())
}

fn volume(object: &Value) -> Option<Volume> {
    let mut handles = HANDLES.iter().map(|place| object.text(place));
    let handle = handles.find(|handle| !handle.is_empty())?;
    // The in-tree AWS driver writes `aws://ZONE/ID`.
    let zoned = handle.strip_prefix("aws://");
    let disk = zoned
        .and_then(|path| path.rsplit('/').next())
        .unwrap_or(handle);
    let claim = object["spec"].get("claimRef");
    Some(Volume {
        name: object.text("/metadata/name").to_owned(),
        claim: claim.map(|claim| format!("{}/{}", claim.text("/namespace"), claim.text("/name"))),
        disk: disk.to_owned(),
        size: object.text("/spec/capacity/storage").to_owned(),
        retained: object.text("/spec/persistentVolumeReclaimPolicy") != "Delete",
    })
}
