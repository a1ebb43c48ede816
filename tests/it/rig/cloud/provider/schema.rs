//! The provider's schema, derived from the table of types.

use std::collections::{BTreeMap, HashMap};

use serde_json::{Value, json};

use super::protocol::{Attribute, Block, Schema, SchemaResponse};
use crate::rig::cloud::types::{TYPES, Type};

pub fn of_provider() -> SchemaResponse {
    let settings = ["region", "project", "token"].map(|name| argument(name, "string"));
    SchemaResponse {
        provider: Some(schema(settings.into())),
        resources: of_types(&TYPES.resources, true),
        data_sources: of_types(&TYPES.data, false),
        ephemeral_resources: of_types(&TYPES.ephemeral, false),
    }
}

fn of_types(types: &BTreeMap<String, Type>, managed: bool) -> HashMap<String, Schema> {
    types
        .iter()
        .map(|(name, kind)| (name.clone(), of_type(kind, managed)))
        .collect()
}

fn of_type(kind: &Type, managed: bool) -> Schema {
    let mut attributes = vec![
        Attribute {
            required: managed,
            optional: !managed,
            ..argument("name", "string")
        },
        argument("tags", "map"),
        computed("id", &json!("")),
    ];
    attributes.extend(kind.parent.iter().map(|name| argument(name, "string")));
    let arguments = kind.fixed.iter().chain(&kind.mutable);
    attributes.extend(arguments.map(|(name, type_name)| argument(name, type_name)));
    for (name, default) in &kind.defaults {
        attributes.push(Attribute {
            optional: true,
            ..computed(name, default)
        });
    }
    for (name, template) in &kind.computed {
        let sensitive = kind.sensitive.contains(name);
        attributes.push(Attribute {
            sensitive,
            ..computed(name, template)
        });
    }
    schema(attributes)
}

pub fn schema(attributes: Vec<Attribute>) -> Schema {
    Schema {
        block: Some(Block { attributes }),
    }
}

fn argument(name: &str, type_name: &str) -> Attribute {
    let full_type = match type_name {
        "list" | "map" => json!([type_name, "string"]),
        primitive => json!(primitive),
    };
    Attribute {
        name: name.into(),
        type_json: full_type.to_string(),
        optional: true,
        ..Attribute::default()
    }
}

pub fn computed(name: &str, example: &Value) -> Attribute {
    Attribute {
        name: name.into(),
        type_json: type_of(example).to_string(),
        computed: true,
        ..Attribute::default()
    }
}

fn type_of(example: &Value) -> Value {
    match example {
        Value::Null | Value::String(_) => json!("string"),
        Value::Bool(_) => json!("bool"),
        Value::Number(_) => json!("number"),
        Value::Array(items) => json!(["list", type_of(&items[0])]),
        Value::Object(members) => {
            let types = members.iter().map(|(name, member)| (name, type_of(member)));
            json!(["object", Value::from_iter(types)])
        }
    }
}
