//! Decides which values of an object or its manifest may be printed. Nothing marks a password as
//! sensitive that a person has typed or a chart has made up, so a value is hidden unless its field
//! cannot hold one.

use serde_json::Value;

use crate::model::fields::Difference;

/// The names of fields that hold a count, a quantity, an image or one of a few fixed words.
const PLAIN_FIELDS: [&str; 17] = [
    "containerPort",
    "cpu",
    "effect",
    "image",
    "maxReplicas",
    "maxSurge",
    "maxUnavailable",
    "memory",
    "minAvailable",
    "minReplicas",
    "nodePort",
    "port",
    "protocol",
    "replicas",
    "sideEffects",
    "targetPort",
    "type",
];
const PLAIN_ENDINGS: [&str; 4] = ["Limit", "Policy", "Seconds", "Threshold"];
/// People choose the keys of these maps, so a key's name says nothing of its value.
const FREE_MAPS: [&str; 4] = ["data", "binaryData", "*.annotations", "*.labels"];

pub fn may_be_shown(difference: &Difference) -> bool {
    let Difference {
        path,
        found,
        wanted,
        ..
    } = difference;
    let name = path.name().unwrap_or_default();
    let has_plain_name =
        PLAIN_FIELDS.contains(&name) || PLAIN_ENDINGS.iter().any(|ending| name.ends_with(ending));
    let is_plain = has_plain_name && !FREE_MAPS.iter().any(|map| path.is_within(map));
    let is_harmless = |value: &Value| match value {
        Value::Bool(_) | Value::Null => true,
        Value::String(text) => is_plain || text.is_empty(),
        Value::Number(_) => is_plain,
        Value::Array(_) | Value::Object(_) => false,
    };
    wanted.as_ref().is_some_and(is_harmless) && found.as_ref().is_none_or(is_harmless)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::model::fields::FieldPath;

    #[test]
    fn a_value_is_shown_only_where_no_one_can_have_typed_a_secret() {
        for (names, found, wanted, expected) in [
            ("spec replicas", json!(3), json!(2), true),
            ("spec image", json!("web:2"), json!("web:1"), true),
            ("spec periodSeconds", json!(3), json!(2), true),
            ("spec paused", json!(true), json!(false), true),
            ("spec args", json!(["b"]), json!(["a", "b"]), false),
            ("spec args", json!(["a", "--token=x"]), json!(["a"]), false),
            ("spec env value", json!("x"), json!("changeme"), false),
            ("spec pin", json!(1234), json!(0), false),
            ("spec image", json!({"password": "x"}), json!("a"), false),
            ("spec env value", json!(""), json!("typed"), false),
            ("spec env value", json!(true), json!("typed"), false),
            ("spec env", Value::Null, json!({"value": "typed"}), false),
            ("data password", Value::Null, json!("typed"), false),
            ("metadata labels blank", Value::Null, json!(""), true),
            ("spec replicas", Value::Null, json!(2), true),
            ("data type", json!("x"), json!("a"), false),
            ("metadata annotations image", json!("x"), json!("a"), false),
        ] {
            let steps = names.split(' ');
            let difference = Difference {
                path: steps.fold(FieldPath::default(), |path, name| path.member(name)),
                found: (!found.is_null()).then_some(found),
                wanted: Some(wanted),
                managers: Vec::new(),
            };
            assert_eq!(may_be_shown(&difference), expected, "{difference:?}");
        }
    }
}
