//! Describes a repair in the form of a plan's JSON, which is what `check_plan` hooks read.

use serde_json::{Value, json};

use super::Repair;

/// The type is not `helm_release`, since a policy for that type would look for a release's
/// arguments.
const TYPE: &str = "stagectl_repair";

impl Repair {
    pub fn as_plan(&self) -> Value {
        let mut changes = Vec::new();
        for (drifted, repair) in &self.objects {
            let fields = Vec::from_iter(drifted.fields.iter().map(|field| &field.path));
            changes.push(json!({
                "address": self.release.to_string(),
                "mode": "managed",
                "type": TYPE,
                "name": self.release.resource.name,
                "change": {
                    "actions": [drifted.remedy()],
                    "before": null,
                    "after": {"object": drifted.object, "fields": fields, "manifest": repair.manifest},
                },
            }));
        }
        json!({"format_version": "1.2", "resource_changes": changes})
    }
}
