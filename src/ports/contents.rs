//! The values that describe drift inside a Helm release, and workloads that are not ready.

use std::collections::BTreeSet;
use std::rc::Rc;

use jiff::Timestamp;
use serde_json::Value;

use super::cluster::Fault;
use crate::model::drift::Field;
use crate::model::fields::{Difference, DriftRules};

/// An object of a release that differs from its manifest, or that could not be compared with it.
#[derive(Clone, Debug, PartialEq)]
pub struct Compared {
    /// Such as `ConfigMap default/web`.
    pub object: String,
    pub finding: Finding,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Finding {
    /// `fields` is empty if the object has been deleted. `remedy` is its repair,
    /// or the reason why stagectl only reports it.
    Drifted {
        fields: Vec<Field>,
        remedy: Result<ObjectRepair, String>,
    },
    /// The cluster does not serve its kind in that version.
    NotServed,
    /// The comparison failed. The server's message may quote the object.
    Failed(Fault),
}

/// What it takes to put one object back.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ObjectRepair {
    pub manifest: Value,
    /// The only differences that may be undone. If there are none, the object is to be created.
    pub shown: Vec<Difference>,
    /// Tells these differences from those of any later edit. A deleted object has none.
    pub fingerprint: Option<String>,
    pub rules: Rc<DriftRules>,
}

impl ObjectRepair {
    pub fn of_deleted(manifest: &Value) -> Self {
        Self {
            manifest: manifest.clone(),
            ..Self::default()
        }
    }

    /// What went along with the deleted object, and does not come back with it.
    pub fn lost_data(&self) -> Option<&'static str> {
        match self.manifest["kind"].as_str()? {
            _ if !self.shown.is_empty() => None,
            "CustomResourceDefinition" => Some("the objects of its kind"),
            "Namespace" => Some("the objects in it"),
            "PersistentVolume" => Some("the files on it"),
            _ => None,
        }
    }
}

/// The releases, or the workloads of one kind, that an apply may be waiting for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Awaited {
    /// A kind such as `Deployment`, or `None` for Helm releases.
    pub kind: Option<&'static str>,
    /// `namespace` and `names` are `None` if they are not known, and then any will match.
    pub namespace: Option<String>,
    pub names: Option<BTreeSet<String>>,
    /// The time at which the apply started, if it is still running. Only objects that have been
    /// written since then count.
    pub since: Option<Timestamp>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Unready {
    /// Such as `Deployment default/web of release app`.
    pub object: String,
    /// Why the object is not ready, in one line.
    pub cause: String,
}
