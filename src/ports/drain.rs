//! The values that describe a cluster's volume claims, and a drain that was begun in it.

use std::fmt::{self, Display, Formatter};

use super::cluster::Object;

pub const DEFINITION: &str = "CustomResourceDefinition";

/// Identifies one object within a cluster.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ObjectName {
    pub kind: String,
    /// Empty for an object that is in no namespace.
    pub namespace: String,
    pub name: String,
}

impl ObjectName {
    pub fn new(kind: &str, namespace: &str, name: &str) -> Self {
        Self {
            kind: kind.to_owned(),
            namespace: namespace.to_owned(),
            name: name.to_owned(),
        }
    }
}

/// Prints as an [`Object`] does.
impl Display for ObjectName {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        if self.namespace.is_empty() {
            write!(f, "{} {}", self.kind, self.name)
        } else {
            write!(f, "{} {}/{}", self.kind, self.namespace, self.name)
        }
    }
}

/// A PersistentVolumeClaim that is bound to a volume and is meant to outlive its pods.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BoundClaim {
    pub name: ObjectName,
    /// As Kubernetes writes it, such as `100Gi`.
    pub size: String,
    /// Its owners, and their owners in turn. Kubernetes deletes an object along with its owner.
    /// The CustomResourceDefinition of an owner is among them, since its objects go along with it.
    pub owners: Vec<ObjectName>,
}

/// An object that a drain has paused or deleted, according to the note that it keeps in the
/// cluster.
#[derive(Clone, Debug, PartialEq)]
pub struct NotedObject {
    pub object: Object,
    pub status: NotedStatus,
    /// For a paused object, the fields that the pause has overwritten.
    pub before_pause: serde_json::Value,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NotedStatus {
    /// There is nothing to undo, for example because a controller has created the object again.
    Settled,
    Paused,
    /// It has been deleted, but a finalizer still holds it.
    Terminating,
    Missing,
}

/// Returns the name of the object that a manifest describes.
pub fn name_in(manifest: &serde_json::Value) -> ObjectName {
    let text = |place| {
        manifest
            .pointer(place)
            .and_then(serde_json::Value::as_str)
            .unwrap_or_default()
    };
    ObjectName::new(
        text("/kind"),
        text("/metadata/namespace"),
        text("/metadata/name"),
    )
}
