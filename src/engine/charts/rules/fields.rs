//! Describes how two manifests of one object differ, and gives no secret away.

use std::collections::{BTreeMap, BTreeSet};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;

use super::arguments::is_set;
use crate::model::differences::{self, Difference};
use crate::model::some_of;

const MOST_FIELDS: usize = 12;
const LONGEST_VALUE: usize = 80;
/// A shorter value of a Secret, such as `true`, would be found in too many other fields.
const SHORTEST_SECRET: usize = 4;

/// A new version of a chart changes these on all its objects.
const VERSION_LABELS: [&str; 3] = [
    "metadata.labels.app.kubernetes.io/version",
    "metadata.labels.chart",
    "metadata.labels.helm.sh/chart",
];

/// Decides which values may be printed.
pub struct Discretion {
    /// A template can encode, hash or cut a sensitive value, so that no mask would find it. A
    /// release that has one therefore shows no values at all.
    pub hides_all: bool,
    /// The installed manifest may hold secrets of which the plan knows nothing.
    pub hides_old: bool,
    pub secret_values: BTreeSet<String>,
}

impl Discretion {
    fn may_show(&self, object: &Value, difference: &Difference<'_>) -> bool {
        let is_plain = |value: &Value| match value {
            Value::Array(_) | Value::Object(_) => false,
            Value::String(text) => text.len() <= LONGEST_VALUE && !self.holds_secret(text),
            other => !self.holds_secret(&other.to_string()),
        };
        !self.hides_all
            && object["kind"] != "Secret"
            && !difference.is_named_like_a_secret()
            // A short password can be guessed from the checksum of its Secret.
            && !difference.path.contains("checksum")
            && is_plain(difference.old)
            && is_plain(difference.new)
    }

    fn holds_secret(&self, text: &str) -> bool {
        let lower = text.to_lowercase();
        self.secret_values.iter().any(|secret| {
            text == secret
                || (secret.len() >= SHORTEST_SECRET && lower.contains(&secret.to_lowercase()))
                || text.contains(&BASE64_STANDARD.encode(secret))
        })
    }

    /// The lines for an object that changes.
    pub fn describe(&self, name: &str, object: &Value, fields: &[Difference<'_>]) -> Vec<String> {
        if fields
            .iter()
            .all(|field| VERSION_LABELS.contains(&field.path.as_str()))
        {
            return vec![format!("update {name} (only its version labels)")];
        }
        let mut lines = vec![format!("update {name}")];
        for field in fields.iter().take(MOST_FIELDS) {
            let Difference { path, old, new } = field;
            lines.push(
                if !self.may_show(object, field) || (self.hides_old && new.is_null()) {
                    format!("  {path}: {}", field.verb())
                } else if old.is_null() {
                    format!("  {path}: added, {new}")
                } else if self.hides_old {
                    format!("  {path}: changed to {new}")
                } else if new.is_null() {
                    format!("  {path}: removed, was {old}")
                } else {
                    format!("  {path}: {old} -> {new}")
                },
            );
        }
        if fields.len() > MOST_FIELDS {
            lines.push(format!("  and {} more fields", fields.len() - MOST_FIELDS));
        }
        lines
    }
}

/// The line for an object that is new.
pub fn describe_new(name: &str, object: &Value) -> String {
    let data = secret_data(object);
    if data.is_empty() {
        format!("create {name}")
    } else {
        format!("create {name} (keys: {})", some_of(data.keys()))
    }
}

/// A Secret's decoded values by their keys. Any other object has none.
pub fn secret_data(object: &Value) -> BTreeMap<&str, String> {
    let mut data = BTreeMap::new();
    if object["kind"] == "Secret" {
        for (key, value) in object["data"].as_object().into_iter().flatten() {
            let encoded = value.as_str().unwrap_or_default();
            let text = match BASE64_STANDARD.decode(encoded) {
                Ok(bytes) => String::from_utf8_lossy(&bytes).into_owned(),
                Err(_) => encoded.to_owned(),
            };
            data.insert(key.as_str(), text);
        }
    }
    data
}

/// Whether the cluster's CRD has other versions or schemas than the chart's. The server drops
/// members that are empty or false, and adds defaults only outside the versions.
pub fn definition_differs(live: &Value, chart: &Value) -> bool {
    let all = differences::between(&live["spec"]["versions"], &chart["spec"]["versions"]);
    let counts = |value: &Value| is_set(value) && *value != 0;
    all.iter()
        .any(|field| counts(field.old) || counts(field.new))
}
