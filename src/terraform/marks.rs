//! Finds the values that a state, or a plan's JSON, marks as sensitive. Either is read one
//! resource at a time, so that a large one takes little memory.

use std::collections::BTreeMap;
use std::fmt::{self, Formatter};
use std::io::{self, BufReader, Read};

use serde::Deserialize;
use serde::de::{DeserializeSeed, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::Value;
use serde_json::value::RawValue;

use crate::model::secrets::Secrets;

/// Values stay text until a mark calls for them.
type Unparsed = Option<Box<RawValue>>;

/// An entry of a state's `resources`, of a module's in a plan, or of `resource_changes`.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Resource {
    instances: Vec<StoredInstance>,
    values: Unparsed,
    sensitive_values: Value,
    change: Change,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct StoredInstance {
    attributes: Unparsed,
    sensitive_attributes: Option<Vec<Vec<PathStep>>>,
}

/// A name, or an index with its type.
#[derive(Deserialize)]
struct PathStep {
    value: Value,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Change {
    before: Unparsed,
    before_sensitive: Value,
    after: Unparsed,
    after_sensitive: Value,
}

/// An output, a variable's value or a variable's declaration.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Named {
    value: Unparsed,
    sensitive: bool,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Configuration {
    root_module: RootModule,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct RootModule {
    variables: BTreeMap<String, Named>,
}

pub fn learn(state_or_plan: impl Read, secrets: &Secrets) -> io::Result<()> {
    let mut json = serde_json::Deserializer::from_reader(BufReader::new(state_or_plan));
    // Serde's own message can quote a value.
    Document(secrets).deserialize(&mut json).map_err(|error| {
        let line = error.line();
        io::Error::other(format!("it is not in a known form at line {line}"))
    })
}

/// A state, a plan, or the modules inside a plan.
#[derive(Clone, Copy)]
struct Document<'a>(&'a Secrets);

struct Resources<'a>(&'a Secrets);

impl<'de> DeserializeSeed<'de> for Document<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, document: D) -> Result<(), D::Error> {
        document.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Document<'_> {
    type Value = ();

    fn expecting(&self, formatter: &mut Formatter<'_>) -> fmt::Result {
        formatter.write_str("a state or a plan")
    }

    fn visit_unit<E>(self) -> Result<(), E> {
        Ok(())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut modules: A) -> Result<(), A::Error> {
        while modules.next_element_seed(self)?.is_some() {}
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut members: A) -> Result<(), A::Error> {
        let secrets = self.0;
        let mut variables = BTreeMap::<String, Named>::new();
        let mut configuration = Configuration::default();
        while let Some(name) = members.next_key::<String>()? {
            match name.as_str() {
                "prior_state" | "values" | "root_module" | "child_modules" => {
                    members.next_value_seed(self)?;
                }
                "resources" | "resource_changes" => members.next_value_seed(Resources(secrets))?,
                "outputs" => {
                    let outputs: BTreeMap<String, Named> = members.next_value()?;
                    for output in outputs.values().filter(|output| output.sensitive) {
                        secrets.add_marked(&parse(&output.value));
                    }
                }
                "output_changes" => {
                    let changes: BTreeMap<String, Change> = members.next_value()?;
                    for change in changes.values() {
                        change.learn(secrets);
                    }
                }
                "variables" => variables = members.next_value()?,
                "configuration" => configuration = members.next_value()?,
                _ => drop(members.next_value::<IgnoredAny>()?),
            }
        }
        for (name, declaration) in &configuration.root_module.variables {
            if let Some(variable) = variables.get(name).filter(|_| declaration.sensitive) {
                secrets.add_variable(&parse(&variable.value));
            }
        }
        Ok(())
    }
}

impl<'de> DeserializeSeed<'de> for Resources<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, resources: D) -> Result<(), D::Error> {
        resources.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Resources<'_> {
    type Value = ();

    fn expecting(&self, formatter: &mut Formatter<'_>) -> fmt::Result {
        formatter.write_str("a list of resources")
    }

    fn visit_unit<E>(self) -> Result<(), E> {
        Ok(())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut resources: A) -> Result<(), A::Error> {
        while let Some(resource) = resources.next_element::<Resource>()? {
            for instance in &resource.instances {
                instance.learn(self.0);
            }
            learn_marked(&resource.values, &resource.sensitive_values, self.0);
            resource.change.learn(self.0);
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
        let mut attributes = parse(&self.attributes);
        remove_types(&mut attributes);
        for path in paths {
            secrets.add_marked(follow(&attributes, path));
        }
    }
}

impl Change {
    fn learn(&self, secrets: &Secrets) {
        learn_marked(&self.before, &self.before_sensitive, secrets);
        learn_marked(&self.after, &self.after_sensitive, secrets);
    }
}

fn parse(value: &Unparsed) -> Value {
    let text = value.as_deref().map_or("null", RawValue::get);
    serde_json::from_str(text).unwrap_or_default()
}

/// A state stores an attribute that can have any type as `{"value": …, "type": …}`, and its paths
/// pass over that.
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

/// A path that goes on beyond a string or a number stops there: a block of just `type` and `value`
/// looks like a typed value, and has lost that level.
fn follow<'v>(attributes: &'v Value, path: &[PathStep]) -> &'v Value {
    let mut value = attributes;
    for step in path {
        let key = step.value.get("value").unwrap_or(&step.value);
        value = match (value, key.as_str(), key.as_u64()) {
            (Value::Object(_), Some(name), _) => &value[name],
            (Value::Array(_), _, Some(index)) => &value[index as usize],
            _ => break,
        };
    }
    value
}

fn learn_marked(value: &Unparsed, marks: &Value, secrets: &Secrets) {
    if has_mark(marks) {
        add_marked_parts(&parse(value), marks, secrets);
    }
}

/// `marks` has the shape of a value, with `true` for each sensitive part.
pub fn has_mark(marks: &Value) -> bool {
    match marks {
        Value::Array(items) => items.iter().any(has_mark),
        Value::Object(members) => members.values().any(has_mark),
        other => other == true,
    }
}

fn add_marked_parts(value: &Value, marks: &Value, secrets: &Secrets) {
    match marks {
        Value::Bool(true) => secrets.add_marked(value),
        Value::Array(items) => {
            for (index, marks) in items.iter().enumerate() {
                add_marked_parts(&value[index], marks, secrets);
            }
        }
        Value::Object(members) => {
            for (name, marks) in members {
                add_marked_parts(&value[name], marks, secrets);
            }
        }
        _ => {}
    }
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
    fn a_state_s_paths_lead_through_typed_values() {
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
    fn a_plan_has_old_values_new_values_data_sources_and_variables() {
        let source = json!({"values": {"a": "hidden-read"}, "sensitive_values": {"a": true}});
        assert_learns(&json!({
            "variables": {"a": {"value": "hidden-variable"}, "b": {"value": "open"}},
            "resource_changes": [{"change": {
                "before": {"a": ["open", "hidden-old"]}, "before_sensitive": {"a": [false, true]},
                "after": {"a": "hidden-new", "b": "open"}, "after_sensitive": {"a": true},
            }}],
            "output_changes": {"a": {"after": "hidden-output", "after_sensitive": true}},
            "prior_state": {"values": {"root_module": {"child_modules": [{"resources": [source]}]}}},
            "configuration": {"root_module": {"variables": {"a": {"sensitive": true}, "b": {}}}},
        }));
    }
}
