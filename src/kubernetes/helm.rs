//! Reads the records that Helm keeps of its releases. It can delete that of a first revision, and
//! mark a pending one as failed.

use std::collections::BTreeMap;
use std::io::{BufReader, Read, Write};

use base64::prelude::{BASE64_STANDARD, Engine};
use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use http::Method;
use jiff::Timestamp;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use serde_json::value::{RawValue, to_raw_value};

use super::Connector;
use super::api::{self, ApiClient, JSON, METADATA};
use super::json::Fields;
use crate::net::transport::fault;
use crate::ports::cluster::{Fault, HelmRecord, Layer, PendingRecord, ProviderArguments, Release};

/// The most bytes that are unpacked of a record. The cluster stores at most 1 MiB, compressed.
const LARGEST_RECORD: u64 = 64 << 20;

/// Where Helm keeps its records.
#[derive(Debug, PartialEq)]
pub enum Driver {
    Secret,
    ConfigMap,
    /// `sql` or `memory`.
    Outside(String),
    Unknown,
}

impl Driver {
    pub fn of(r#type: &str, arguments: &ProviderArguments, connector: &Connector) -> Self {
        if r#type != "helm" || arguments.unknown.contains("helm_driver") {
            return Self::Unknown;
        }
        let argument = arguments.values.get("helm_driver").and_then(Value::as_str);
        let name = argument.or(connector.variable("HELM_DRIVER"));
        match name.unwrap_or_default().to_lowercase().as_str() {
            "" | "secret" | "secrets" => Self::Secret,
            "configmap" | "configmaps" => Self::ConfigMap,
            other => Self::Outside(other.to_owned()),
        }
    }

    /// The plurals of the kinds in which this driver may keep its records.
    pub fn record_plurals(&self) -> Result<&'static [&'static str], Fault> {
        match self {
            Self::Secret => Ok(&["secrets"]),
            Self::ConfigMap => Ok(&["configmaps"]),
            Self::Unknown => Ok(&["secrets", "configmaps"]),
            Self::Outside(name) => {
                let problem = format!("Helm's `{name}` driver keeps no records in the cluster");
                Err(fault(Layer::Api, problem))
            }
        }
    }
}

pub async fn release(
    api: &ApiClient,
    driver: &Driver,
    namespace: &str,
    name: &str,
) -> Result<Option<Release>, Fault> {
    let found = find(api, driver, namespace, name).await?;
    Ok(found.map(|(_, release)| release))
}

/// When the release was installed, as its newest record says.
pub async fn first_deployed(
    api: &ApiClient,
    driver: &Driver,
    namespace: &str,
    name: &str,
) -> Result<Option<Timestamp>, Fault> {
    #[derive(Deserialize)]
    struct Record {
        info: Info,
    }
    #[derive(Deserialize)]
    struct Info {
        first_deployed: Timestamp,
    }
    let record: Option<Record> = read(api, driver, namespace, name).await?;
    Ok(record.map(|record| record.info.first_deployed))
}

/// The whole record of a release's newest revision.
pub async fn record(
    api: &ApiClient,
    driver: &Driver,
    namespace: &str,
    name: &str,
) -> Result<Value, Fault> {
    let record = read(api, driver, namespace, name).await?;
    record.ok_or_else(|| fault(Layer::Api, "the cluster has no record of the release"))
}

/// The whole record of the oldest revision that Helm has kept.
pub async fn oldest_record(
    api: &ApiClient,
    driver: &Driver,
    namespace: &str,
    name: &str,
) -> Result<Value, Fault> {
    for plural in driver.record_plurals()? {
        let records = list_records(api, plural, namespace, name).await?;
        let revisions = records.iter().map(|record| record.label("version"));
        if let Some(oldest) = revisions.filter_map(|text| text.parse::<u32>().ok()).min() {
            return read_revision(api, plural, namespace, name, oldest).await;
        }
    }
    Err(fault(
        Layer::Api,
        "the cluster has no record of the release",
    ))
}

/// The record that an upgrade starts from. After a failed upgrade that is not the newest one, but
/// the one that is still deployed.
pub async fn record_before_upgrade(
    api: &ApiClient,
    driver: &Driver,
    namespace: &str,
    name: &str,
) -> Result<Value, Fault> {
    for plural in driver.record_plurals()? {
        let mut records = list_records(api, plural, namespace, name).await?;
        records.retain(|record| record.label("status") == "deployed");
        if let Some(release) = newest(&records) {
            return read_revision(api, plural, namespace, name, release.revision).await;
        }
    }
    record(api, driver, namespace, name).await
}

async fn read<T: DeserializeOwned>(
    api: &ApiClient,
    driver: &Driver,
    namespace: &str,
    name: &str,
) -> Result<Option<T>, Fault> {
    let Some((plural, release)) = find(api, driver, namespace, name).await? else {
        return Ok(None);
    };
    let record = read_revision(api, plural, namespace, name, release.revision).await?;
    Ok(Some(record))
}

async fn read_revision<T: DeserializeOwned>(
    api: &ApiClient,
    plural: &str,
    namespace: &str,
    name: &str,
    revision: u32,
) -> Result<T, Fault> {
    let path = record_path(plural, namespace, name, revision);
    let record = api.get(&path).await?.json()?;
    unpack(record.text("/data/release"), plural == "secrets").ok_or_else(unreadable)
}

fn unreadable() -> Fault {
    fault(Layer::Api, "Helm's record is not in a known form")
}

pub async fn pending_record(
    api: &ApiClient,
    driver: &Driver,
    namespace: &str,
    name: &str,
) -> Result<Option<PendingRecord>, Fault> {
    #[derive(Deserialize)]
    struct Record {
        info: Info,
    }
    #[derive(Deserialize)]
    struct Info {
        last_deployed: Timestamp,
        status: String,
    }
    let Some((plural, release)) = find(api, driver, namespace, name).await? else {
        return Ok(None);
    };
    let path = record_path(plural, namespace, name, release.revision);
    let object = api.get(&path).await?.json()?;
    let record = unpack(object.text("/data/release"), plural == "secrets");
    let Record { info } = record.ok_or_else(unreadable)?;
    if !info.status.starts_with("pending") {
        return Ok(None);
    }

    Ok(Some(PendingRecord {
        revision: release.revision,
        status: info.status,
        started: info.last_deployed,
        writers: writers(&object),
        resource_version: object.text("/metadata/resourceVersion").to_owned(),
    }))
}

/// Replaces the record as Helm itself does, so that this needs no right that Helm lacks.
pub async fn fail_record(
    api: &ApiClient,
    driver: &Driver,
    namespace: &str,
    name: &str,
    pending: &PendingRecord,
) -> Result<(), Fault> {
    let Some((plural, _)) = find(api, driver, namespace, name).await? else {
        return Err(fault(Layer::Api, "the record has gone meanwhile"));
    };
    let path = record_path(plural, namespace, name, pending.revision);
    let mut object = api.get(&path).await?.json()?;
    let failed = repack_as_failed(object.text("/data/release"), plural == "secrets");
    object["data"]["release"] = failed.ok_or_else(unreadable)?.into();
    object["metadata"]["labels"]["status"] = "failed".into();
    // With this, the server refuses the write if anyone has touched the record since it was judged.
    object["metadata"]["resourceVersion"] = pending.resource_version.clone().into();
    let answer = api.send(Method::PUT, &path, JSON, Some(&object)).await?;
    answer.json().map(drop)
}

/// Changes the status and its description. All else, such as the values, stays byte for byte.
fn repack_as_failed(data: &str, is_secret: bool) -> Option<String> {
    let mut record: BTreeMap<String, Box<RawValue>> = unpack(data, is_secret)?;
    let mut info: BTreeMap<String, Value> = serde_json::from_str(record.get("info")?.get()).ok()?;
    let description = "Marked as failed by stagectl: Terraform ended before Helm recorded a result";
    info.insert("status".to_owned(), "failed".into());
    info.insert("description".to_owned(), description.into());
    record.insert("info".to_owned(), to_raw_value(&info).ok()?);
    pack(&serde_json::to_vec(&record).ok()?, is_secret)
}

fn pack(json: &[u8], is_secret: bool) -> Option<String> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::best());
    encoder.write_all(json).ok()?;
    let mut packed = BASE64_STANDARD.encode(encoder.finish().ok()?);
    if is_secret {
        packed = BASE64_STANDARD.encode(packed);
    }
    Some(packed)
}

/// A record is JSON, compressed and in base64. A Secret adds its own base64.
fn unpack<T: DeserializeOwned>(data: &str, is_secret: bool) -> Option<T> {
    let mut packed = BASE64_STANDARD.decode(data).ok()?;
    if is_secret {
        packed = BASE64_STANDARD.decode(packed).ok()?;
    }
    let json = BufReader::new(GzDecoder::new(packed.as_slice()).take(LARGEST_RECORD));
    serde_json::from_reader(json).ok()
}

/// The newest revision, and the plural of the kind that records it.
async fn find(
    api: &ApiClient,
    driver: &Driver,
    namespace: &str,
    name: &str,
) -> Result<Option<(&'static str, Release)>, Fault> {
    for plural in driver.record_plurals()? {
        if let Some(mut release) = newest(&list_records(api, plural, namespace, name).await?) {
            release.is_in_config_maps = *plural == "configmaps";
            return Ok(Some((plural, release)));
        }
    }
    Ok(None)
}

/// The records that Helm has kept, from the oldest to the newest.
pub async fn records(
    api: &ApiClient,
    driver: &Driver,
    namespace: &str,
    name: &str,
) -> Result<Vec<HelmRecord>, Fault> {
    let mut records = Vec::new();
    for plural in driver.record_plurals()? {
        for object in list_records(api, plural, namespace, name).await? {
            records.push(HelmRecord {
                revision: object.label("version").parse().unwrap_or_default(),
                status: object.label("status").to_owned(),
                writers: writers(&object),
            });
        }
        if !records.is_empty() {
            break;
        }
    }
    records.sort_by_key(|record| record.revision);
    Ok(records)
}

/// Whether the newest revision has the manifest and the values of an earlier one that Helm has kept.
pub async fn repeats_revision(
    api: &ApiClient,
    driver: &Driver,
    namespace: &str,
    name: &str,
    earlier: u32,
) -> Result<bool, Fault> {
    let Some((plural, release)) = find(api, driver, namespace, name).await? else {
        return Ok(false);
    };
    let mut contents = Vec::new();
    for revision in [earlier, release.revision] {
        let path = record_path(plural, namespace, name, revision);
        let object = api.get(&path).await?.json()?;
        let record: Option<Value> = unpack(object.text("/data/release"), plural == "secrets");
        let mut record = record.ok_or_else(unreadable)?;
        contents.push([record["manifest"].take(), record["config"].take()]);
    }
    Ok(contents[0] == contents[1])
}

/// The metadata of each of the release's records.
async fn list_records(
    api: &ApiClient,
    plural: &str,
    namespace: &str,
    name: &str,
) -> Result<Vec<Value>, Fault> {
    let selector = format!("owner=helm,name={name}");
    let path = api::collection("v1", plural, Some(namespace));
    api.list(&path, METADATA, &[("labelSelector", &selector)])
        .await
}

fn writers(record: &Value) -> Vec<String> {
    let entries = record.items("/metadata/managedFields").iter();
    entries
        .map(|entry| entry.text("/manager").to_owned())
        .collect()
}

pub async fn delete_first_record(
    api: &ApiClient,
    driver: &Driver,
    namespace: &str,
    name: &str,
) -> Result<(), Fault> {
    for plural in driver.record_plurals()? {
        let path = record_path(plural, namespace, name, 1);
        let answer = api.send(Method::DELETE, &path, METADATA, None).await?;
        if answer.found()?.is_some() {
            break;
        }
    }
    Ok(())
}

fn record_path(plural: &str, namespace: &str, name: &str, revision: u32) -> String {
    let record = api::escape(&format!("sh.helm.release.v1.{name}.v{revision}"));
    let collection = api::collection("v1", plural, Some(namespace));
    format!("{collection}/{record}")
}

fn newest(records: &[Value]) -> Option<Release> {
    let last_deployed = records
        .iter()
        .filter(|record| record.label("status") == "deployed")
        .filter_map(|record| record.label("version").parse::<u32>().ok())
        .max();
    let releases = records.iter().map(|record| Release {
        revision: record.label("version").parse().unwrap_or_default(),
        status: record.label("status").to_owned(),
        created: record.text("/metadata/creationTimestamp").parse().ok(),
        last_deployed,
        is_in_config_maps: false,
    });
    releases
        .max_by_key(|release| release.revision)
        .filter(|release| release.status != "uninstalled")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn marking_a_record_as_failed_keeps_all_else_in_it() {
        let values = r#"{"z":123456789012345678901234567890,"a":0.10}"#;
        let info = r#"{"notes":"hello","status":"pending-rollback"}"#;
        let json = format!(r#"{{"config":{values},"info":{info}}}"#);
        for is_secret in [true, false] {
            let pending = pack(json.as_bytes(), is_secret).unwrap();
            let failed = repack_as_failed(&pending, is_secret).unwrap();
            let raw: BTreeMap<String, Box<RawValue>> = unpack(&failed, is_secret).unwrap();
            assert_eq!(raw["config"].get(), values);
            let record: Value = unpack(&failed, is_secret).unwrap();
            assert_eq!(record["info"]["status"], "failed");
            assert_eq!(record["info"]["notes"], "hello");
        }
    }

    #[test]
    fn the_highest_revision_gives_a_release_its_status() {
        let record = |version, status| {
            let labels = json!({"version": version, "status": status});
            json!({"metadata": {"labels": labels}})
        };
        let mut records = vec![record("10", "failed"), record("9", "deployed")];
        let release = newest(&records).unwrap();
        assert_eq!((release.revision, release.status.as_str()), (10, "failed"));
        assert_eq!(release.last_deployed, Some(9));
        records.push(record("11", "uninstalled"));
        assert_eq!(newest(&records), None);
    }
}
