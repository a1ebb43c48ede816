//! Tells one change by hand from any later one, without giving away what it has set.

use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::kubernetes::json::Fields;
use crate::model::fields::Difference;
use crate::model::hex;

/// A digest of these differences, and of the times at which their managers last wrote the object.
/// The object's own version would not do, since it changes with each write of its status.
///
/// A value may be a password. So the object's random UID is the salt, and without one no value goes
/// in. A Secret is never repaired, and so has no fingerprint.
pub fn of(live: &Value, differences: &[Difference]) -> String {
    let salt = live.text("/metadata/uid");
    let mut parts = vec![json!(salt)];
    for difference in differences {
        parts.push(json!(difference.path.to_string()));
        if salt.is_empty() {
            parts.push(json!(live.text("/metadata/resourceVersion")));
        } else {
            parts.push(json!(difference.found));
        }
        // Scaling to zero may leave no manager, and so no time.
        if difference.managers.is_empty() && difference.path.is_within("spec.replicas") {
            parts.push(live["metadata"]["generation"].clone());
        }
        for entry in live.items("/metadata/managedFields") {
            let mut managers = difference.managers.iter();
            let is_writer = managers.any(|manager| manager == entry.text("/manager"));
            if is_writer && entry.text("/subresource") != "status" {
                parts.push(json!(entry.text("/time")));
            }
        }
    }
    hex(&Sha256::digest(Value::Array(parts).to_string()))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::fields::FieldPath;

    fn fingerprint(uid: &str, field: &str, value: &str, edited: u8, reconciled: u8) -> String {
        let live = json!({"metadata": {"uid": uid, "managedFields": [
            {"manager": "kubectl", "time": edited.to_string()},
            {"manager": "kubectl", "time": reconciled.to_string(), "subresource": "status"},
            {"manager": "controller", "time": reconciled.to_string()},
        ]}});
        let difference = Difference {
            path: FieldPath::default().member(field),
            found: Some(json!(value)),
            wanted: None,
            managers: vec!["kubectl".to_owned()],
        };
        of(&live, &[difference])
    }

    #[test]
    fn only_the_same_edit_of_the_same_object_has_the_same_fingerprint() {
        let shown = fingerprint("u", "a", "x", 1, 1);
        for (case, later, is_same) in [
            ("a controller", fingerprint("u", "a", "x", 1, 2), true),
            ("made again", fingerprint("u", "a", "x", 2, 1), false),
            ("another value", fingerprint("u", "a", "y", 1, 1), false),
            ("another field", fingerprint("u", "b", "x", 1, 1), false),
            ("another object", fingerprint("v", "a", "x", 1, 1), false),
        ] {
            assert_eq!(later == shown, is_same, "{case}");
        }
    }

    #[test]
    fn no_value_goes_in_without_a_salt() {
        let unsalted = |value| fingerprint("", "a", value, 1, 1);
        assert_eq!(unsalted("x"), unsalted("y"));
    }

    #[test]
    fn a_later_scaling_to_zero_has_another_fingerprint() {
        for (field, found, is_same) in [("replicas", Some(json!(0)), false), ("paused", None, true)]
        {
            let differences = [Difference {
                path: FieldPath::default().member("spec").member(field),
                found,
                wanted: Some(json!(1)),
                managers: Vec::new(),
            }];
            let at = |generation: u8| {
                let live = json!({"metadata": {"uid": "u", "generation": generation}});
                of(&live, &differences)
            };
            assert_eq!(at(2) == at(4), is_same, "{field}");
        }
    }
}
