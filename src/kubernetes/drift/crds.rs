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

/// Why the cluster lacks one of a chart's CRDs.
#[derive(Debug, PartialEq, Eq)]
pub enum Absence {
    Deleted,
    /// An upgrade does not create the CRDs that are new in its chart.
    NeverInstalled,
    /// Helm no longer has the record of the install, which would tell.
    Unknown,
}

/// `objects` are those of the release's manifest, and `oldest` is the oldest record that is kept.
pub fn absence(crd: &Value, objects: &[Value], oldest: &Value) -> Result<Absence, Fault> {
    let is_same = |other: &Value| other["metadata"]["name"] == crd["metadata"]["name"];
    Ok(if objects.iter().any(|object| defines(crd, object)) {
        Absence::Deleted
    } else if !in_record(oldest)?.iter().any(is_same) {
        Absence::NeverInstalled
    } else if oldest["version"] == 1 {
        Absence::Deleted
    } else {
        Absence::Unknown
    })
}

/// Whether `crd` is the definition of the object's kind.
pub fn defines(crd: &Value, object: &Value) -> bool {
    let group = object.text("/apiVersion").split('/').next();
    crd["kind"] == KIND
        && crd["spec"]["names"]["kind"] == object["kind"]
        && crd["spec"]["group"].as_str() == group
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_crd_was_deleted_only_if_the_install_had_it_or_the_release_uses_it() {
        let crd = json!({"kind": KIND, "metadata": {"name": "carts.shop.test"},
            "spec": {"group": "shop.test", "names": {"kind": "Cart"}}});
        let data = BASE64_STANDARD.encode(crd.to_string());
        let carts = [json!({"apiVersion": "shop.test/v1", "kind": "Cart"})];
        for (version, file, objects, expected) in [
            (1, "crds/cart.json", &carts[..0], Absence::Deleted),
            (1, "other.json", &carts[..0], Absence::NeverInstalled),
            (1, "other.json", &carts[..], Absence::Deleted),
            (2, "crds/cart.json", &carts[..0], Absence::Unknown),
            (2, "crds/cart.json", &carts[..], Absence::Deleted),
        ] {
            let files = json!([{"name": file, "data": data}]);
            let oldest = json!({"version": version, "chart": {"files": files}});
            let found = absence(&crd, objects, &oldest).ok();
            assert_eq!(found, Some(expected), "{version} {file}");
        }
    }
}
