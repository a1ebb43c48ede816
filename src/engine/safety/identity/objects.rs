//! Chooses the objects of the state whose presence in a server tells which cluster it is.

use super::{ClusterEvidence, ExpectedCluster};
use crate::engine::facts::plans;
use crate::engine::safety::{guard, ownership};
use crate::model::state::Instance;
use crate::project::catalog::JOB_LIFETIME;

/// The state has no UID for a `kubernetes_manifest`, so finding one proves nothing.
pub fn is_known_by_name_alone(object: &Instance) -> bool {
    object.address.resource.r#type == "kubernetes_manifest"
}

/// Whether the right cluster may lack this object too: its creation has failed, or it is a Job that
/// Kubernetes deletes by itself.
pub fn may_be_missing(object: &Instance) -> bool {
    let lifetime = object.attributes.pointer(JOB_LIFETIME);
    object.tainted || lifetime.is_some_and(|seconds| !seconds.is_null() && seconds != "")
}

impl<'a> ExpectedCluster<'a> {
    /// Whether finding this object identifies a single cluster. A Helm release is identified by the
    /// second of its first install, and one apply can install the same release in two clusters
    /// within a second.
    pub fn is_unique(self, object: &Instance) -> bool {
        let mark = |release: &'_ Instance| {
            let places = [
                "/namespace",
                "/name",
                "/metadata/first_deployed",
                "/metadata/0/first_deployed",
            ];
            places.map(|place| release.attributes.pointer(place).cloned())
        };
        let is_twin = |other: &Instance| {
            plans::is_release(&other.address)
                && self.project.provider_of(other) != self.project.provider_of(object)
                && mark(other) == mark(object)
        };
        !plans::is_release(&object.address) || !self.state.managed().any(is_twin)
    }

    /// Whether another provider has an object in the state that cannot be told from this one.
    pub(super) fn has_twin(self, object: &Instance) -> bool {
        let name = |manifest: &'_ Instance| {
            let places = ["kind", "metadata/namespace", "metadata/name"];
            let stored = &manifest.attributes;
            places.map(|place| stored.pointer(&format!("/object/value/{place}")).cloned())
        };
        let is_twin = |other: &Instance| {
            is_known_by_name_alone(other)
                && self.project.provider_of(other) != self.provider
                && name(other) == name(object)
        };
        if is_known_by_name_alone(object) {
            self.state.managed().any(is_twin)
        } else {
            !self.is_unique(object)
        }
    }

    /// The objects that the state has in other clusters than this provider's.
    pub fn objects_elsewhere(self, seen: &ClusterEvidence) -> Vec<&'a Instance> {
        let project = self.project;
        if !self.are_several(&guard::clusters(project, self.state)) {
            return Vec::new();
        }
        let own = self.own_clusters();
        let mut others = project.providers_of(self.state.managed());
        others.retain(|other| {
            let theirs = ownership::own_clusters(project, self.state, other);
            // If the code does not say, two aliases of one provider are assumed to lead to two
            // clusters, but only after this alias has failed to find its own objects.
            let is_other_alias = other.source == self.provider.source
                && seen.holds == Some(false)
                && !own.is_same_as(project, &theirs);
            other != self.provider && (own.is_apart_from(project, &theirs) || is_other_alias)
        });
        let objects = self.state.managed();
        objects
            .filter(|object| others.contains(project.provider_of(object)))
            .collect()
    }
}
