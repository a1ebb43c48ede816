//! Writes the instances of resources and modules as values.

use std::collections::BTreeMap;

use serde_json::Value;

use super::code::{Code, quote};
use crate::model::address::Key;
use crate::model::planned::has_gap;
use crate::project::workspace::syntax::Body;

/// A variable without a value, which `console` takes for unknown.
pub const NEVER_SET: &str = "stagectl_never_set";

/// Arranges instances as `count` or `for_each` in `body` does. None if the keys do not fit.
pub fn collection(body: &Body, instances: BTreeMap<Option<Key>, Code>) -> Option<Code> {
    if body.get("for_each").is_some() {
        let members = instances.into_iter().map(|(key, code)| match key {
            Some(Key::Name(name)) => Some((name, code)),
            _ => None,
        });
        return members.collect::<Option<_>>().map(Code::object);
    }
    // Terraform moves between no key and the key 0 by itself when `count` comes or goes.
    let items = (0..).zip(instances).map(|(index, (key, code))| {
        (key.unwrap_or(Key::Index(0)) == Key::Index(index)).then_some(code)
    });
    let items: Vec<Code> = items.collect::<Option<_>>()?;
    match body.get("count") {
        Some(_) => Some(Code::tuple(items)),
        None => items.into_iter().next(),
    }
}

/// Filters a [`collection`] down to the instances that `repetition` still includes. If `repetition`
/// fails to evaluate, all instances are kept.
pub fn remaining(body: &Body, repetition: &str, stored: Code) -> Code {
    let part = match body.get("for_each") {
        Some(_) => format!(
            "[for keys in [{}] : {{for k, v in all : k => v if lookup(keys, k, false)}}][0]",
            keys(repetition)
        ),
        None => format!("[for k, v in all : v if k < {repetition}]"),
    };
    stored.map(|all| format!("[for all in [{all}] : try({part}, all)][0]"))
}

/// The code for one instance. If `repetition` no longer includes its key, the code fails, as an
/// index does in Terraform.
pub fn if_remaining(key: &Key, repetition: &str, instance: Code) -> Code {
    let remains = match key {
        Key::Index(index) => format!("{index} < {repetition}"),
        Key::Name(name) => format!("lookup({}, {}, false)", keys(repetition), quote(name)),
    };
    without_gaps(instance).map(|one| format!("[for v in [{one}] : v if try({remains}, true)][0]"))
}

/// Replaces an instance that has gaps with a value that `console` treats as unknown. A gap would
/// spread to all that reads the instance, even if the instance turns out not to exist.
pub fn without_gaps(instance: Code) -> Code {
    Code::known(instance.whole().unwrap_or(format!("var.{NEVER_SET}")))
}

fn keys(for_each: &str) -> String {
    format!("{{for k, v in {for_each} : k => true}}")
}

pub fn object(attributes: &Value) -> Code {
    let mut attributes = attributes.clone();
    for attribute in attributes
        .as_object_mut()
        .into_iter()
        .flat_map(|members| members.values_mut())
    {
        // The state stores a dynamically typed attribute, such as `outputs`, as its value and its
        // type.
        if let Value::Object(pair) = attribute
            && pair.len() == 2
            && pair.get("type").is_some_and(is_type)
            && let Some(value) = pair.remove("value")
        {
            *attribute = value;
        }
    }
    json_as_code(&attributes)
}

/// Writes a JSON value as HCL. A part that the plan does not know yet becomes unknown to `console`
/// too, so that `try()` does not mistake it for a missing value.
fn json_as_code(value: &Value) -> Code {
    match value {
        _ if !has_gap(value) => Code::known(format!("jsondecode({})", quote(&value.to_string()))),
        Value::Array(items) => Code::tuple(items.iter().map(json_as_code).collect()),
        Value::Object(all) => {
            let members = all
                .iter()
                .map(|(name, member)| (name.clone(), json_as_code(member)));
            Code::object(members.collect())
        }
        _ => Code::known(format!("var.{NEVER_SET}")),
    }
}

fn is_type(value: &Value) -> bool {
    matches!(value.as_str(), Some("string" | "number" | "bool"))
        || matches!(
            value[0].as_str(),
            Some("list" | "set" | "map" | "object" | "tuple")
        )
}
