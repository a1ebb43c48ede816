//! Keeps Argo CD and Flux from putting back what a drain deletes.
//!
//! A drain pauses their objects, but leaves their controllers running. Only the controllers clear
//! the objects' finalizers, and Terraform waits for that when it deletes such an object or its
//! namespace. Argo CD's `skip-reconcile` annotation is not used, because it would also stop the
//! clearing of finalizers.

use serde_json::{Value, json};

use super::json::Fields;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reconciler {
    // Each kind comes before those that it usually owns, since an active owner would undo their
    // pause.
    Kustomization,
    HelmRelease,
    ApplicationSet,
    Application,
}

const KINDS: [(&str, &str, Reconciler); 4] = [
    (
        "kustomize.toolkit.fluxcd.io",
        "Kustomization",
        Reconciler::Kustomization,
    ),
    (
        "helm.toolkit.fluxcd.io",
        "HelmRelease",
        Reconciler::HelmRelease,
    ),
    ("argoproj.io", "ApplicationSet", Reconciler::ApplicationSet),
    ("argoproj.io", "Application", Reconciler::Application),
];

pub fn is_group(group: &str) -> bool {
    KINDS.iter().any(|(own, ..)| *own == group)
}

impl Reconciler {
    pub fn of(group: &str, kind: &str) -> Option<Self> {
        let mut kinds = KINDS.into_iter();
        kinds.find_map(|(own_group, own_kind, reconciler)| {
            (own_group == group && own_kind == kind).then_some(reconciler)
        })
    }

    /// Whether this object's controller would re-create an object that a drain deletes.
    pub fn is_active(self, object: &Value) -> bool {
        let spec = &object["spec"];
        let is_automated = |spec: &Value| {
            let automated = &spec["syncPolicy"]["automated"];
            automated.is_object() && automated["enabled"] != false
        };
        if object.is_terminating() {
            return false;
        }
        match self {
            Self::Kustomization => spec["suspend"] != true,
            Self::HelmRelease => {
                spec["suspend"] != true && spec["driftDetection"]["mode"] == "enabled"
            }
            Self::Application => is_automated(spec),
            // A generator's template or a `templatePatch` can also turn automated sync on.
            Self::ApplicationSet => {
                let overrides = [&spec["generators"], &spec["templatePatch"]];
                let may_be_overridden = overrides
                    .iter()
                    .any(|text| text.to_string().contains("automated"));
                let is_paused = spec["ignoreApplicationDifferences"] == ignored_differences();
                is_automated(&spec["template"]["spec"]) || (may_be_overridden && !is_paused)
            }
        }
    }

    /// Returns the merge patch that pauses an object of this kind.
    pub fn pause(self) -> Value {
        let manual = json!({"syncPolicy": {"automated": null}});
        let spec = match self {
            Self::Kustomization => json!({"suspend": true}),
            // Flux would not uninstall a suspended HelmRelease when that is deleted.
            Self::HelmRelease => json!({"driftDetection": {"mode": "disabled"}}),
            Self::Application => manual,
            Self::ApplicationSet => json!({
                "template": {"spec": manual},
                "ignoreApplicationDifferences": ignored_differences(),
            }),
        };
        json!({"spec": spec})
    }

    /// The merge patch that undoes the pause, given the object as it was before.
    pub fn resume(self, before: &Value) -> Value {
        overwritten(&self.pause(), before)
    }
}

/// The values that a merge patch overwrites in an object, with null for each that it adds.
fn overwritten(patch: &Value, object: &Value) -> Value {
    let (Value::Object(members), Value::Object(_)) = (patch, object) else {
        return object.clone();
    };
    let mut values = serde_json::Map::new();
    for (name, member) in members {
        values.insert(name.clone(), overwritten(member, &object[name]));
    }
    values.into()
}

fn ignored_differences() -> Value {
    json!([{"jsonPointers": ["/spec/syncPolicy"]}])
}

#[cfg(test)]
mod tests {
    use super::Reconciler::*;
    use super::*;

    #[test]
    fn resuming_writes_back_exactly_the_fields_that_the_pause_overwrote() {
        let automated = json!({"syncPolicy": {"automated": {"prune": true}}});
        let drift = |detection| json!({"driftDetection": detection});
        for (reconciler, before, expected) in [
            (
                Kustomization,
                json!({"path": "."}),
                json!({"suspend": null}),
            ),
            (Application, automated.clone(), automated.clone()),
            (
                HelmRelease,
                drift(json!({"mode": "enabled", "ignore": []})),
                drift(json!({"mode": "enabled"})),
            ),
            (
                ApplicationSet,
                json!({"template": {"spec": automated}}),
                json!({"template": {"spec": automated}, "ignoreApplicationDifferences": null}),
            ),
        ] {
            let patch = reconciler.resume(&json!({"spec": before}));
            assert_eq!(patch, json!({"spec": expected}), "{reconciler:?}");
            // The note stores the patch in place of the object.
            assert_eq!(reconciler.resume(&patch), patch);
        }
    }

    #[test]
    fn only_what_would_put_an_object_back_is_active() {
        let sync = |automated| json!({"syncPolicy": {"automated": automated}});
        let patch = "spec: {syncPolicy: {automated: {}}}";
        let ignored = ignored_differences();
        for (reconciler, spec, expected) in [
            (Kustomization, json!({}), true),
            (Kustomization, json!({"suspend": true}), false),
            (HelmRelease, json!({}), false),
            (
                HelmRelease,
                json!({"driftDetection": {"mode": "warn"}}),
                false,
            ),
            (
                HelmRelease,
                json!({"driftDetection": {"mode": "enabled"}}),
                true,
            ),
            (Application, json!({}), false),
            (Application, sync(json!({})), true),
            (Application, sync(json!({"enabled": false})), false),
            (ApplicationSet, json!({"template": {"spec": {}}}), false),
            (
                ApplicationSet,
                json!({"template": {"spec": sync(json!({}))}}),
                true,
            ),
            (ApplicationSet, json!({"templatePatch": patch}), true),
            (
                ApplicationSet,
                json!({"templatePatch": patch, "ignoreApplicationDifferences": ignored}),
                false,
            ),
        ] {
            let object = json!({"spec": spec});
            assert_eq!(
                reconciler.is_active(&object),
                expected,
                "{reconciler:?} {object}"
            );
        }
    }
}
