//! Finds the values that a plan's JSON marks as sensitive.

use std::io::{self, Read};

use serde_json::Value;

use super::json::{self, Change, Entry};
use crate::model::secrets::Secrets;
use crate::terraform::state::json_stream::Unparsed;

/// Adds the plan's sensitive values to `secrets`.
pub fn learn(plan: impl Read, secrets: &Secrets) -> io::Result<()> {
    json::read(plan, |entry| {
        match entry {
            Entry::PriorResource(resource) => {
                learn_marked(&resource.values, &resource.sensitive_values, secrets);
            }
            Entry::PriorOutput(output) if output.sensitive => {
                secrets.add_marked(&output.value.parse_leniently());
            }
            Entry::ResourceChange(resource) => learn_change(&resource.change, secrets),
            Entry::OutputChange { change, .. } => learn_change(&change, secrets),
            Entry::SensitiveVariable(value) => {
                secrets.add_variable(&value.parse_leniently());
            }
            Entry::PriorOutput(_) | Entry::Timestamp(_) => {}
        }
        Ok(())
    })
}

fn learn_change(change: &Change, secrets: &Secrets) {
    learn_marked(&change.before, &change.before_sensitive, secrets);
    learn_marked(&change.after, &change.after_sensitive, secrets);
}

fn learn_marked(value: &Unparsed, marks: &Value, secrets: &Secrets) {
    if has_mark(marks) {
        add_marked_parts(&value.parse_leniently(), marks, secrets);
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
    fn secrets_are_learnt_from_old_values_new_values_data_sources_and_variables() {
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

    #[test]
    fn a_huge_number_or_a_deep_value_does_not_hide_a_secret() {
        let deep = format!(r#"{}"hidden-deep"{}"#, "[".repeat(400), "]".repeat(400));
        let plan = r#"{
            "variables": {"a": {"value": [1e400, "hidden-variable"]}},
            "configuration": {"root_module": {"variables": {"a": {"sensitive": true}}}},
            "resource_changes": [{"change": {
                "after": {"a": 1e400, "b": "hidden-beside", "c": DEEP, "id": "open-value"},
                "after_sensitive": {"b": true, "c": true}
            }}]
        }"#;
        let secrets = Secrets::default();
        learn(plan.replace("DEEP", &deep).as_bytes(), &secrets).unwrap();
        assert_eq!(
            secrets.mask("hidden-variable hidden-beside hidden-deep open-value"),
            "(masked) (masked) (masked) open-value"
        );
    }
}
