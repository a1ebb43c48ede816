//! The values with which the engine finds out what a Helm release's change does. Most have no `Debug`,
//! since they hold a release's secrets.

use std::collections::BTreeSet;
use std::path::PathBuf;

use serde_json::Value;

use super::cloud::CloudProvider;

/// A release that a plan installs or upgrades.
#[derive(Clone, Default)]
pub struct PlannedRelease {
    /// Its arguments, with the sensitive ones in the clear. This is null for a new release.
    pub before: Value,
    /// Its planned arguments, with `UNKNOWN` for those that only the apply will give.
    pub after: Value,
    /// Whether any of the chart's values is sensitive, or was.
    pub has_secrets: bool,
    /// The plain values in its planned `values`, `set` and `set_list`.
    pub leaves: BTreeSet<String>,
}

/// What a cluster tells a chart through `.Capabilities`.
#[derive(Clone, Default)]
pub struct Capabilities {
    /// Such as `v1.34.3`.
    pub version: String,
    /// Such as `apps/v1` and `apps/v1/Deployment`.
    pub api_versions: BTreeSet<String>,
    /// The kinds whose objects are in no namespace.
    pub cluster_kinds: BTreeSet<String>,
}

/// The revision from which an upgrade starts.
#[derive(Clone, Default)]
pub struct InstalledRelease {
    /// This is None where Helm keeps its records outside the cluster, or they may not be read.
    /// `objects` then has only the release's volume claims and StatefulSets.
    pub revision: Option<u64>,
    pub objects: Vec<Value>,
    pub hooks: Vec<Value>,
    /// Whether its values or the chart's own templates mention `lookup`. Helm keeps no subcharts.
    pub uses_lookup: bool,
    /// The values that the release was given.
    pub values: Value,
    /// The chart's own values.
    pub defaults: Value,
}

pub struct ChartRequest {
    /// The Helm provider's configuration, without its cluster.
    pub provider: CloudProvider,
    /// Arguments of `helm_template`, for one chart. It is rendered once with each.
    pub variants: Vec<Value>,
}

#[derive(Clone, Default)]
pub struct Rendering {
    /// The objects of each variant as Helm installs them, hooks included.
    pub variants: Vec<Vec<Value>>,
    /// The objects in the chart's `crds/`.
    pub definitions: Vec<Value>,
    /// This is None if the chart's files cannot be found.
    pub traits: Option<ChartTraits>,
    /// The resolved path of a chart that is a folder or an archive on this machine. Such a chart is
    /// rendered as it is now, whatever version was asked for.
    pub local_path: Option<PathBuf>,
}

/// What a chart's templates use that `helm_template` answers differently from a real upgrade.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ChartTraits {
    pub uses_lookup: bool,
    /// One of them is a volume claim, though the values may switch it off.
    pub has_claim: bool,
    /// They read `.Release.IsUpgrade`, `.Release.IsInstall` or `.Release.Revision`.
    pub reads_revision: bool,
    /// The kinds of the objects for which one of those decides whether they are rendered at all.
    pub conditional_kinds: BTreeSet<String>,
    /// The kinds of the namespaces, claims and other objects with storage for which one of those
    /// decides that, or `.Capabilities` does. Without a cluster, a rendering may lack them.
    pub conditional_storage: BTreeSet<String>,
}
