//! What a cluster tells of the objects inside a Helm release, and of workloads that are not ready.

use std::collections::BTreeSet;

use jiff::Timestamp;
use serde_json::Value;

use super::cluster::Fault;
use crate::model::drift::Field;

/// An object of a release that is not known to be as its manifest has it.
#[derive(Clone, Debug, PartialEq)]
pub struct Compared {
    /// Such as `ConfigMap default/web`.
    pub object: String,
    pub finding: Finding,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Finding {
    /// It has no fields if it has been deleted. The remedy is its manifest, or why it is only named.
    Drifted {
        fields: Vec<Field>,
        remedy: Result<Value, String>,
    },
    /// The cluster does not serve its kind in that version.
    NotServed,
    /// The server's words can quote the object.
    Failed(Fault),
}

/// The releases, or the workloads of one kind, that an apply may be waiting for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Awaited {
    /// Such as `Deployment`. None for Helm releases.
    pub kind: Option<&'static str>,
    /// Each of these two is None where it is not known.
    pub namespace: Option<String>,
    pub names: Option<BTreeSet<String>>,
    /// While the apply runs, its start: only what has been written since then counts.
    pub since: Option<Timestamp>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Unready {
    /// Such as `Deployment default/web of release app`.
    pub object: String,
    /// One line.
    pub cause: String,
}
