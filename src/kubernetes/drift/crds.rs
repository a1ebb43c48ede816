//! Finds the CRDs in a chart's folder `crds`, which are not part of the release's manifest.
//!
//! Helm creates them when it installs a release, and never updates them. So only their deletion is
//! drift. Helm's record holds no subcharts, so the CRDs of those cannot be seen.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;

use crate::kubernetes::json::Fields;
use crate::kubernetes::manifest;
use crate::ports::cluster::Fault;

const KIND: &str = "CustomResourceDefinition";

/// The CRDs in the chart of one of Helm's records.
pub fn in_record(record: &Value) -> Result<Vec<Value>, Fault> {
    let mut crds = Vec::new();
    for file in record.items("/chart/files") {
        let name = file.text("/name");
        let extension = name.rsplit('.').next().unwrap_or(name).to_lowercase();
        if name.starts_with("crds/") && ["yaml", "yml", "json"].contains(&extension.as_str()) {
            let content = BASE64_STANDARD
                .decode(file.text("/data"))
                .unwrap_or_default();
            let documents = manifest::documents(&String::from_utf8_lossy(&content));
            crds.extend(manifest::objects(&documents)?);
        }
    }
    crds.retain(|object| object["kind"] == KIND);
    Ok(crds)
}

/// Whether `crd` is the definition of the object's kind.
pub fn defines(crd: &Value, object: &Value) -> bool {
    let group = object.text("/apiVersion").split('/').next();
    crd["kind"] == KIND
        && crd["spec"]["names"]["kind"] == object["kind"]
        && crd["spec"]["group"].as_str() == group
}
