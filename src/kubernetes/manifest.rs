//! The objects of a release, from Helm's record of it, and where the cluster keeps each.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;
use serde_saphyr::options::DuplicateKeyPolicy;

use super::api::{self, Api};
use super::discovery::{self, Kind};
use super::json::Fields;
use crate::net::transport::fault;
use crate::ports::cluster::{Fault, Layer};

pub const OWNER: &str = "meta.helm.sh/release-name";
pub const OWNER_NAMESPACE: &str = "meta.helm.sh/release-namespace";

/// Reads YAML as Helm does, to which `0644` is octal and a repeated key no mistake.
pub fn yaml(text: &str) -> Option<Value> {
    let options = serde_saphyr::options! {
        budget: None,
        duplicate_keys: DuplicateKeyPolicy::LastWins,
        legacy_octal_numbers: true,
    };
    serde_saphyr::from_str_with_options(text, options).ok()
}

pub fn documents(manifest: &str) -> Vec<String> {
    let mut all = Vec::new();
    let mut current = String::new();
    for line in manifest.split_inclusive('\n') {
        let rest = line.strip_prefix("---").map(str::trim);
        match rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('#')) {
            true => all.push(std::mem::take(&mut current)),
            false => current += line,
        }
    }
    all.push(current);
    all
}

/// In the order in which Helm installs them.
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

/// Adds what Helm adds to each object, and takes out what only holds a place.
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

/// A template leaves `null` where it has nothing to say, and a blank CA bundle for an injector.
fn drop_blanks(value: &mut Value) {
    match value {
        Value::Object(members) => {
            let is_blank = |value: &Value| value == "" || value == "Cg==";
            members.retain(|name, it| !(it.is_null() || name == "caBundle" && is_blank(it)));
            members.values_mut().for_each(drop_blanks);
        }
        Value::Array(items) => items.iter_mut().for_each(drop_blanks),
        _ => {}
    }
}

/// The kinds in the API versions that some objects have.
pub struct Kinds(BTreeMap<String, Result<Vec<Kind>, Fault>>);

pub struct Place {
    pub collection: String,
    pub path: String,
    /// Such as `ConfigMap default/web`.
    pub name: String,
}

impl Kinds {
    pub async fn of(api: &Api, objects: &[Value]) -> Self {
        let mut all = BTreeMap::new();
        for version in objects.iter().map(|object| object.text("/apiVersion")) {
            if !all.contains_key(version) {
                all.insert(version.to_owned(), discovery::kinds_in(api, version).await);
            }
        }
        Self(all)
    }

    /// None if the cluster does not serve the object's kind.
    pub fn place(&self, object: &Value) -> Result<Option<Place>, Fault> {
        let served = self.0.get(object.text("/apiVersion"));
        let served = served.map_or(Ok(&[][..]), |it| it.as_deref().map_err(Fault::clone))?;
        let kind = served.iter().find(|it| it.kind == object.text("/kind"));
        Ok(kind.map(|kind| {
            let namespace = Some(object.text("/metadata/namespace")).filter(|_| kind.namespaced);
            let collection = kind.path(namespace);
            let name = object.text("/metadata/name");
            let within = String::from_iter(namespace.map(|it| format!("{it}/")));
            Place {
                path: format!("{collection}/{}", api::escape(name)),
                name: format!("{} {within}{name}", kind.kind),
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
