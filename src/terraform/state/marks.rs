//! Finds the values that a state marks as sensitive. The state is read one resource at a time, so
//! that a large one takes little memory.

use std::collections::BTreeMap;
use std::fmt::{self, Formatter};
use std::io::{self, BufReader, Read};

use serde::Deserialize;
use serde::de::{Deserializer, IgnoredAny, MapAccess, Visitor};
use serde_json::Value;

use super::json_stream::{EachItem, Unparsed, without_values};
use crate::model::secrets::Secrets;

/// A very deep value loses its shape when it is parsed. So a longer path is followed only this far,
/// and all below that is masked.
const MOST_STEPS: usize = 100;

#[derive(Default, Deserialize)]
#[serde(default)]
struct StoredResource {
    instances: Vec<StoredInstance>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct StoredInstance {
    attributes: Unparsed,
    sensitive_attributes: Option<Vec<Vec<PathStep>>>,
}

/// One step on the path to a sensitive attribute: a name, or an index with its type.
#[derive(Deserialize)]
struct PathStep {
    value: Value,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct StoredOutput {
    value: Unparsed,
    sensitive: bool,
}

/// Adds the state's sensitive values to `secrets`.
pub fn learn(state: impl Read, secrets: &Secrets) -> io::Result<()> {
    let mut json = serde_json::Deserializer::from_reader(BufReader::new(state));
    json.deserialize_map(StateVisitor { secrets })
        .map_err(without_values)
}

struct StateVisitor<'a> {
    secrets: &'a Secrets,
}

impl<'de> Visitor<'de> for StateVisitor<'_> {
    type Value = ();

    fn expecting(&self, formatter: &mut Formatter<'_>) -> fmt::Result {
        formatter.write_str("a state")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut members: A) -> Result<(), A::Error> {
        while let Some(name) = members.next_key::<String>()? {
            match name.as_str() {
                "resources" => {
                    members.next_value_seed(EachItem::new(|resource: StoredResource| {
                        for instance in &resource.instances {
                            instance.learn(self.secrets);
                        }
                        Ok(())
                    }))?;
                }
                "outputs" => {
                    let outputs: BTreeMap<String, StoredOutput> = members.next_value()?;
                    for output in outputs.values().filter(|output| output.sensitive) {
                        self.secrets.add_marked(&output.value.parse_leniently());
                    }
                }
                _ => drop(members.next_value::<IgnoredAny>()?),
            }
        }
        Ok(())
    }
}

impl StoredInstance {
    fn learn(&self, secrets: &Secrets) {
        let paths = self.sensitive_attributes.as_deref().unwrap_or_default();
        if paths.is_empty() {
            return;
        }
        let mut attributes = self.attributes.parse_leniently();
        remove_types(&mut attributes);
        for path in paths {
            secrets.add_marked(follow(&attributes, path));
        }
    }
}

/// A state wraps an attribute that can have any type in `{"value": …, "type": …}`. The paths of
/// sensitive attributes leave that level out, so this removes it.
fn remove_types(value: &mut Value) {
    match value {
        Value::Object(members) => {
            let is_typed = members.len() == 2 && members.get("type").is_some_and(is_type);
            if is_typed && let Some(inner) = members.remove("value") {
                *value = inner;
                return;
            }
            for member in members.values_mut() {
                remove_types(member);
            }
        }
        Value::Array(items) => {
            for item in items {
                remove_types(item);
            }
        }
        _ => {}
    }
}

fn is_type(value: &Value) -> bool {
    let is_primitive = matches!(value.as_str(), Some("string" | "number" | "bool"));
    let is_collection = matches!(
        value[0].as_str(),
        Some("list" | "map" | "object" | "set" | "tuple")
    );
    is_primitive || is_collection
}

/// Returns the value at `path`, or the string or number at which the path can go no further. That
/// happens for a block with only `type` and `value`, which `remove_types` takes for a wrapper.
fn follow<'v>(attributes: &'v Value, path: &[PathStep]) -> &'v Value {
    let mut value = attributes;
    for step in path.iter().take(MOST_STEPS) {
        let key = step.value.get("value").unwrap_or(&step.value);
        value = match (value, key.as_str(), key.as_u64()) {
            (Value::Object(_), Some(name), _) => &value[name],
            (Value::Array(_), _, Some(index)) => &value[index as usize],
            _ => break,
        };
    }
    value
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// Every text that starts with `hidden` must be masked, and no other.
    #[track_caller]
    fn assert_learns(document: &Value) {
        let secrets = Secrets::default();
        let text = document.to_string();
        learn(text.as_bytes(), &secrets).unwrap();
        for word in text.split('"') {
            let is_hidden = word.starts_with("hidden");
            assert_eq!(secrets.is_secret(word), is_hidden, "{word}");
        }
    }

    #[test]
    fn sensitive_paths_in_a_state_lead_through_typed_values() {
        let name = |name| json!({"type": "get_attr", "value": name});
        let index = |key: Value| json!({"type": "index", "value": {"value": key, "type": "any"}});
        let instance = json!({
            "attributes": {
                "id": "open-id",
                "data": {"a": "hidden-in-map", "b": "open-in-map"},
                "input": {"value": ["open", "hidden-in-list"], "type": ["list", "string"]},
                "whole": {"value": {"a": "hidden-whole"}, "type": ["map", "string"]},
                "block": [{"type": "string", "value": "hidden-in-block"}],
            },
            "sensitive_attributes": [
                [name("data"), index("a".into())],
                [name("input"), index(1.into())],
                [name("whole")],
                [name("block"), index(0.into()), name("value")],
                [name("missing"), index(3.into())],
            ],
        });
        assert_learns(&json!({
            "outputs": {"a": {"value": "hidden-output", "sensitive": true}, "b": {"value": "open"}},
            "resources": [{"instances": [instance, {"attributes": {"id": "open"}}]}],
        }));
    }

    #[test]
    fn a_huge_number_or_a_deep_value_does_not_hide_a_secret() {
        let deep = format!(r#"{}"hidden-\"deep"{}"#, "[".repeat(400), "]".repeat(400));
        let step = r#",{"value": {"value": 0}}"#.repeat(400);
        let state = format!(
            r#"{{"outputs": {{"a": {{"value": [1e400, "hidden-output"], "sensitive": true}}}},
                "resources": [{{"instances": [{{
                  "attributes": {{"a": 1e400, "b": "hidden-beside", "c": {deep}, "id": "open-id"}},
                  "sensitive_attributes": [[{{"value": "b"}}], [{{"value": "c"}}{step}]]
                }}]}}]}}"#
        );
        let secrets = Secrets::default();
        learn(state.as_bytes(), &secrets).unwrap();
        assert_eq!(
            secrets.mask("hidden-output hidden-beside hidden-\"deep open-id"),
            "(masked) (masked) (masked) open-id"
        );
    }
}
