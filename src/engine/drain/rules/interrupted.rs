//! Decides what `up` undoes of a drain whose cluster was not deleted after all.

use serde_json::Value;

use crate::engine::approval::Item;
use crate::model::address::{InstanceAddress, ProviderAddress};
use crate::model::change::Action;
use crate::ports::cluster::Object;
use crate::ports::drain::{NotedObject, NotedStatus, name_in};

/// What an interrupted drain has left in one cluster.
#[derive(Clone, Debug, PartialEq)]
pub struct InterruptedDrain {
    pub cluster: InstanceAddress,
    pub provider: ProviderAddress,
    pub objects: Vec<(NotedObject, Remedy)>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Remedy {
    NotNeeded,
    Resume,
    /// The object is created again from this manifest of a Helm release.
    Create(Value),
    /// stagectl has no manifest to create the object from, so it only reports it.
    Unavailable,
}

/// `manifests` are the objects of the state's Helm releases in that cluster.
pub fn remedy(noted: &NotedObject, manifests: &[Value]) -> Remedy {
    match noted.status {
        NotedStatus::Settled => Remedy::NotNeeded,
        NotedStatus::Paused => Remedy::Resume,
        // An empty volume in place of a deleted one would hide that the data is gone.
        _ if noted.object.kind == "PersistentVolumeClaim" => Remedy::Unavailable,
        NotedStatus::Terminating | NotedStatus::Missing => {
            let manifest = manifests
                .iter()
                .find(|manifest| describes(manifest, &noted.object));
            manifest
                .cloned()
                .map_or(Remedy::Unavailable, Remedy::Create)
        }
    }
}

fn describes(manifest: &Value, object: &Object) -> bool {
    let name = name_in(manifest);
    // Each of a release's manifests names a namespace, even if its kind has none.
    let is_in_namespace = object
        .namespace
        .as_ref()
        .is_none_or(|own| *own == name.namespace);
    name.kind == object.kind && name.name == object.name && is_in_namespace
}

impl InterruptedDrain {
    /// Returns the item that needs consent, or None if the remedy writes nothing.
    pub fn item(&self, object: &Object, remedy: &Remedy) -> Option<Item> {
        let action = match remedy {
            Remedy::Resume => Action::Update,
            Remedy::Create(_) => Action::Create,
            Remedy::NotNeeded | Remedy::Unavailable => return None,
        };
        Some(Item::new(&format!("{object} in {}", self.cluster), action))
    }

    pub fn items(&self) -> Vec<Item> {
        let objects = self.objects.iter();
        objects
            .filter_map(|(noted, remedy)| self.item(&noted.object, remedy))
            .collect()
    }

    /// A title, and a line for each object that is not as it was before the drain.
    pub fn list(&self) -> (String, Vec<String>) {
        let mut lines = Vec::new();
        for (NotedObject { object, .. }, remedy) in &self.objects {
            lines.push(match remedy {
                Remedy::NotNeeded => continue,
                Remedy::Resume => format!("resume {object}"),
                Remedy::Create(_) if object.terminating => {
                    format!("create {object} from its release, once the old one is gone")
                }
                Remedy::Create(_) => format!("create {object} from its release"),
                Remedy::Unavailable => {
                    format!("{object} was deleted, and is left to Terraform, its controller or you")
                }
            });
        }
        (
            format!("an earlier run began to drain {}", self.cluster),
            lines,
        )
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::engine::tests::decisions::load_balancer;

    #[test]
    fn a_drained_object_is_recreated_only_from_its_own_manifest_and_a_volume_claim_never() {
        for (kind, namespace, status, is_created) in [
            ("Service", Some("shop"), NotedStatus::Missing, true),
            ("Service", Some("shop"), NotedStatus::Terminating, true),
            ("Service", Some("shop"), NotedStatus::Settled, false),
            ("Service", Some("other"), NotedStatus::Missing, false),
            ("NodePool", None, NotedStatus::Missing, true),
            (
                "PersistentVolumeClaim",
                Some("shop"),
                NotedStatus::Missing,
                false,
            ),
        ] {
            let noted = NotedObject {
                object: Object {
                    kind: kind.to_owned(),
                    namespace: namespace.map(str::to_owned),
                    ..load_balancer("web")
                },
                status,
                before_pause: Value::Null,
            };
            let manifest = json!({"kind": kind, "metadata": {"namespace": "shop", "name": "web"}});
            let found = remedy(&noted, &[manifest]);
            assert_eq!(matches!(found, Remedy::Create(_)), is_created, "{noted:?}");
        }
    }
}
