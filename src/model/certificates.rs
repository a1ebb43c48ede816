//! Finds certificates in a resource's attributes.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use base64::prelude::{BASE64_STANDARD, Engine};
use regex::Regex;
use serde_json::Value;

/// All certificates within a value, as DER. Clouds give them as PEM, as Base64 of that, or in a
/// kubeconfig, which may be in Base64 itself.
pub fn certificates(value: &Value) -> BTreeSet<Vec<u8>> {
    static ENCODED: LazyLock<Regex> =
        LazyLock::new(|| Regex::new("[A-Za-z0-9+/]{100,}=*").expect("the pattern is valid"));
    match value {
        Value::Array(items) => items.iter().flat_map(certificates).collect(),
        Value::Object(members) => members.values().flat_map(certificates).collect(),
        Value::String(text) => {
            let mut found = BTreeSet::new();
            for block in pem::parse_many(text).unwrap_or_default() {
                if block.tag() == "CERTIFICATE" {
                    found.insert(block.into_contents());
                }
            }
            for encoded in ENCODED.find_iter(text) {
                if let Ok(bytes) = BASE64_STANDARD.decode(encoded.as_str())
                    && let Ok(decoded) = String::from_utf8(bytes)
                {
                    found.extend(certificates(&decoded.into()));
                }
            }
            found
        }
        _ => BTreeSet::new(),
    }
}
