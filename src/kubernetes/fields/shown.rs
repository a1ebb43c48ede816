//! Decides which live values may be printed. Nothing marks a password that a person has typed into
//! an object as sensitive, so a value is hidden unless its field cannot hold one.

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
    match (found, wanted) {
        (_, None) => false,
        (None | Some(Value::Bool(_)), _) => true,
        // A list that has only lost items, or changed their order, holds nothing new.
        (Some(Value::Array(found)), Some(Value::Array(wanted))) => {
            found.iter().all(|item| wanted.contains(item))
        }
        (Some(Value::String(_) | Value::Number(_)), Some(Value::String(_) | Value::Number(_))) => {
            let name = path.name().unwrap_or_default();
            let is_plain = PLAIN_FIELDS.contains(&name)
                || PLAIN_ENDINGS.iter().any(|ending| name.ends_with(ending));
            is_plain && !FREE_MAPS.iter().any(|map| path.is_within(map))
        }
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::model::fields::FieldPath;

    #[test]
    fn a_live_value_is_shown_only_where_no_one_can_have_typed_a_secret() {
        for (names, found, wanted, expected) in [
            ("spec replicas", json!(3), json!(2), true),
            ("spec image", json!("web:2"), json!("web:1"), true),
            ("spec periodSeconds", json!(3), json!(2), true),
            ("spec paused", json!(true), json!(false), true),
            ("spec args", json!(["b"]), json!(["a", "b"]), true),
            ("spec args", json!(["a", "--token=x"]), json!(["a"]), false),
            ("spec env value", json!("x"), json!("changeme"), false),
            ("spec pin", json!(1234), json!(0), false),
            ("spec image", json!({"password": "x"}), json!("a"), false),
            ("data type", json!("x"), json!("a"), false),
            ("metadata annotations image", json!("x"), json!("a"), false),
        ] {
            let steps = names.split(' ');
            let difference = Difference {
                path: steps.fold(FieldPath::default(), |path, name| path.member(name)),
                found: Some(found),
                wanted: Some(wanted),
                managers: Vec::new(),
            };
            assert_eq!(may_be_shown(&difference), expected, "{difference:?}");
        }
    }
}
