//! Reads the objects in a Helm release's manifest, and finds the API path of each.

mod yaml;

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;

pub use self::yaml::yaml;
use super::api::{self, ApiClient};
use super::discovery::{self, ApiResource};
use super::json::Fields;
use crate::net::transport::fault;
use crate::ports::cluster::{Fault, Layer};

pub const OWNER: &str = "meta.helm.sh/release-name";
pub const OWNER_NAMESPACE: &str = "meta.helm.sh/release-namespace";

pub fn documents(manifest: &str) -> Vec<String> {
    let mut all = Vec::new();
    let mut current = String::new();
    for line in manifest.lines() {
        let rest = line.strip_prefix("---").map(str::trim);
        let is_separator = rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('#'));
        if is_separator {
            all.push(std::mem::take(&mut current));
        } else {
            current += line;
            current.push('\n');
        }
    }
    all.push(current);
    all
}

/// Parses the documents into objects, in the order in which Helm installs them.
pub fn objects(documents: &[String]) -> Result<Vec<Value>, Fault> {
    let mut objects = Vec::new();
    for document in documents {
        // The parser's own message would quote the text, which may be a Secret's.
        let unreadable = || fault(Layer::Api, "the release's manifest cannot be read");
        let object = yaml(document).ok_or_else(unreadable)?;
        match object["items"].as_array() {
            Some(items) if object.text("/kind").ends_with("List") => objects.extend(items.clone()),
            _ => objects.push(object),
        }
    }
    objects.retain(|object| object["metadata"].is_object());
    Ok(objects)
}

/// Adds the label and annotations that Helm adds to each object, and removes placeholders such as
/// nulls and an empty status.
pub fn as_installed(mut object: Value, namespace: &str, release: &str) -> Value {
    drop_blanks(&mut object);
    let kind = object.text("/kind");
    let is_core = object["apiVersion"] == "v1";
    let is_secret = is_core && kind == "Secret";
    let is_role = kind == "ClusterRole";
    let Some(members) = object.as_object_mut() else {
        return object;
    };
    members.remove("status");
    if is_role && members.contains_key("aggregationRule") {
        members.remove("rules");
    }
    if is_secret {
        let plain = members.remove("stringData").unwrap_or_default();
        let data = members.get("data").and_then(Value::as_object);
        let mut data = data.cloned().unwrap_or_default();
        for (key, value) in plain.as_object().into_iter().flatten() {
            let encoded = BASE64_STANDARD.encode(value.as_str().unwrap_or_default());
            data.insert(key.clone(), encoded.into());
        }
        data.retain(|_, value| value != "");
        members.insert("data".to_owned(), data.into());
    }
    for (place, key, value) in [
        ("labels", "app.kubernetes.io/managed-by", "Helm"),
        ("annotations", OWNER, release),
        ("annotations", OWNER_NAMESPACE, namespace),
    ] {
        let all = object["metadata"][place].as_object();
        let mut all = all.cloned().unwrap_or_default();
        all.insert(key.to_owned(), value.into());
        object["metadata"][place] = all.into();
    }
    if object.text("/metadata/namespace").is_empty() {
        object["metadata"]["namespace"] = namespace.into();
    }
    object
}

/// Removes the nulls that a template leaves for unset values, and a blank `caBundle` that a CA
/// injector is meant to fill in.
fn drop_blanks(value: &mut Value) {
    match value {
        Value::Object(members) => {
            let is_blank = |value: &Value| value == "" || value == "Cg==";
            members.retain(|name, member| {
                let is_blank_ca_bundle = name == "caBundle" && is_blank(member);
                !member.is_null() && !is_blank_ca_bundle
            });
            for member in members.values_mut() {
                drop_blanks(member);
            }
        }
        Value::Array(items) => {
            for item in items {
                drop_blanks(item);
            }
        }
        _ => {}
    }
}

/// Such as `ConfigMap default/web`.
pub fn name_of(object: &Value, is_namespaced: bool) -> String {
    let kind = object.text("/kind");
    let name = object.text("/metadata/name");
    if is_namespaced {
        format!("{kind} {}/{name}", object.text("/metadata/namespace"))
    } else {
        format!("{kind} {name}")
    }
}

/// The kinds that the cluster serves in each API version that a manifest uses.
pub struct ManifestKinds(BTreeMap<String, Result<Vec<ApiResource>, Fault>>);

pub struct ObjectLocation {
    pub collection: String,
    pub path: String,
    /// Such as `ConfigMap default/web`.
    pub name: String,
}

impl ManifestKinds {
    pub async fn of(api: &ApiClient, objects: &[Value]) -> Self {
        let mut all = BTreeMap::new();
        for version in objects.iter().map(|object| object.text("/apiVersion")) {
            if !all.contains_key(version) {
                all.insert(version.to_owned(), discovery::kinds_in(api, version).await);
            }
        }
        Self(all)
    }

    /// Returns `None` if the cluster does not serve the object's kind.
    pub fn place(&self, object: &Value) -> Result<Option<ObjectLocation>, Fault> {
        let served = match self.0.get(object.text("/apiVersion")) {
            Some(Ok(served)) => served,
            Some(Err(fault)) => return Err(fault.clone()),
            None => return Ok(None),
        };
        let kind = served.iter().find(|kind| kind.kind == object.text("/kind"));
        Ok(kind.map(|kind| {
            let namespace = kind.namespaced.then(|| object.text("/metadata/namespace"));
            let collection = kind.path(namespace);
            let name = object.text("/metadata/name");

            ObjectLocation {
                path: format!("{collection}/{}", api::escape(name)),
                name: name_of(object, kind.namespaced),
                collection,
            }
        }))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_manifest_is_read_as_helm_reads_it() {
        let manifest = "---\n# Source: empty.yaml\n---\nkind: A\nmetadata: {name: a}\nmode: 0644\n\
                        twice: 1\ntwice: 2\ntext: |\n  --- x\n---\nkind: List\nitems:\n\
                        - {kind: B, metadata: {name: b}}\n";
        let first = json!({"kind": "A", "metadata": {"name": "a"}, "mode": 420, "twice": 2,
            "text": "--- x\n"});
        let second = json!({"kind": "B", "metadata": {"name": "b"}});
        assert_eq!(objects(&documents(manifest)), Ok(vec![first, second]));
    }
}
