//! Chooses the objects of the state whose presence in a server tells which cluster it is.

use super::{ClusterEvidence, ExpectedCluster};
use crate::engine::facts::plans;
use crate::engine::safety::{guard, ownership};
use crate::model::state::Instance;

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
