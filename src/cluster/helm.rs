//! Helm's own records of its releases.

use http::Method;
use serde_json::Value;

use super::Connector;
use super::api::{self, Api, METADATA};
use super::json::Fields;
use super::transport::fault;
use crate::ports::cluster::{Fault, Layer, ProviderArguments, Release};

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

    pub fn places(&self) -> Result<&[&str], Fault> {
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
    api: &Api,
    driver: &Driver,
    namespace: &str,
    name: &str,
) -> Result<Option<Release>, Fault> {
    let selector = format!("owner=helm,name={name}");
    for plural in driver.places()? {
        let path = api::collection("v1", plural, Some(namespace));
        let records = api
            .list(&path, METADATA, &[("labelSelector", &selector)])
            .await?;
        if let Some(release) = newest(&records) {
            return Ok(Some(release));
        }
    }
    Ok(None)
}

pub async fn delete_first_record(
    api: &Api,
    driver: &Driver,
    namespace: &str,
    name: &str,
) -> Result<(), Fault> {
    let record = api::escape(&format!("sh.helm.release.v1.{name}.v1"));
    for plural in driver.places()? {
        let path = format!(
            "{}/{record}",
            api::collection("v1", plural, Some(namespace))
        );
        let answer = api.send(Method::DELETE, &path, METADATA, None).await?;
        if answer.found()?.is_some() {
            break;
        }
    }
    Ok(())
}

fn newest(records: &[Value]) -> Option<Release> {
    let releases = records.iter().map(|record| Release {
        revision: record.label("version").parse().unwrap_or_default(),
        status: record.label("status").to_owned(),
        created: record.text("/metadata/creationTimestamp").parse().ok(),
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
    fn the_highest_revision_decides() {
        let record = |version, status| {
            let labels = json!({"version": version, "status": status});
            json!({"metadata": {"labels": labels}})
        };
        let mut records = vec![record("10", "failed"), record("9", "deployed")];
        let release = newest(&records).unwrap();
        assert_eq!((release.revision, release.status.as_str()), (10, "failed"));
        records.push(record("11", "uninstalled"));
        assert_eq!(newest(&records), None);
    }
}
