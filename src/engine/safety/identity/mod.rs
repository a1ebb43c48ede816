//! Decides whether the server that a provider leads to is the one that the state has its objects
//! in.

mod addresses;
mod evidence;
mod objects;
mod recognition;
mod refusal;

use self::evidence::{has_authority, has_certificates, mentions};
use super::guard;
use super::ownership::{self, OwnClusters};
use crate::model::address::{InstanceAddress, ProviderAddress};
use crate::model::state::{Instance, State};
use crate::project::Project;

pub use self::evidence::{ClusterEvidence, EvidenceByProvider, server};
pub use self::objects::{is_known_by_name_alone, may_be_missing};
pub use self::refusal::check_changes;

/// Whether the server is the cluster that the state has the provider's objects in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Identity {
    Same,
    Other,
    Unknown,
}

/// One provider of a project, and the state that says which cluster it should lead to.
#[derive(Clone, Copy)]
pub struct ExpectedCluster<'a> {
    pub project: &'a Project,
    pub state: &'a State,
    pub provider: &'a ProviderAddress,
}

impl<'a> ExpectedCluster<'a> {
    pub fn of(project: &'a Project, state: &'a State, provider: &'a ProviderAddress) -> Self {
        Self {
            project,
            state,
            provider,
        }
    }

    pub fn objects(self) -> impl Iterator<Item = &'a Instance> {
        self.state
            .managed()
            .filter(move |object| self.project.provider_of(object) == self.provider)
    }

    /// The cluster instances that the code and the state give this provider, wherever it leads now.
    pub fn own_clusters(self) -> OwnClusters<'a> {
        ownership::own_clusters(self.project, self.state, self.provider)
    }

    /// Whether the provider's address and CA alone show that it leads to its own cluster. Then the
    /// server need not be asked.
    pub fn is_proved_by_settings(self, seen: &ClusterEvidence) -> bool {
        self.fits_settings(seen) && self.rules_out_shared_ca(&self.own_clusters(), seen)
    }

    /// Whether the provider's address or CA is that of its own cluster, and of no other in the
    /// state.
    fn fits_settings(self, seen: &ClusterEvidence) -> bool {
        let own = self.own_clusters();
        let recognised = self.recognise(seen);
        if self.are_several(&own.instances) || self.is_sibling(&own, &recognised) {
            return false;
        }
        if self.are_several(&guard::clusters(self.project, self.state)) {
            // A file or a data source can have been made from the wrong cluster's kubeconfig.
            let is_own =
                |cluster: &&Instance| own.has(cluster) && self.is_known_by_itself(cluster, seen);
            return recognised.iter().any(is_own) && !self.are_several(&recognised);
        }
        // The state's copy of these inputs is what configured the provider at the last apply.
        let is_as_configured = self
            .inputs_with_authority(seen)
            .iter()
            .any(|input| !self.describes_several(input));
        own.has_any(&recognised) || is_as_configured
    }

    /// Decides whether the provider leads to its own cluster, to another one, or nobody can tell.
    pub fn identity(self, seen: &ClusterEvidence) -> Identity {
        if seen.holds == Some(true) || self.is_proved_by_settings(seen) {
            return Identity::Same;
        }
        let own = self.own_clusters();
        let recognised = self.recognise(seen);
        let lacks_objects = seen.holds == Some(false);
        // Objects can depend on one cluster and live in another, so a dependency counts only once
        // the server has been asked for them.
        let is_own_certain = if own.is_from_address {
            seen.is_verified
        } else {
            seen.was_asked
        };
        let is_sibling = self.is_sibling(&own, &recognised);
        if seen.foreign_object.is_some() || (is_sibling && is_own_certain) {
            return Identity::Other;
        }
        if self.fits_settings(seen) {
            // Another cluster may share the CA, so a namesake outranks it. A cluster that the run
            // has just built has namesakes of its own, such as its default service accounts.
            return if seen.namesakes.is_empty() || seen.may_be_new {
                Identity::Same
            } else {
                Identity::Unknown
            };
        }
        if !is_sibling && !lacks_objects && self.is_plausible(&own, &recognised, seen) {
            return Identity::Same;
        }
        let is_claimed = own.is_from_address || lacks_objects;
        let is_comparable = own
            .instances
            .iter()
            .any(|cluster| has_certificates(cluster));
        let is_proven = seen.is_verified && !seen.has_proxy && !seen.authorities.is_empty();
        let has_own_ca = own
            .instances
            .iter()
            .any(|cluster| has_authority(cluster, seen));
        if is_claimed && is_comparable && is_proven && !has_own_ca && !own.has_any(&recognised) {
            Identity::Other
        } else {
            Identity::Unknown
        }
    }

    /// The state's cluster that the provider is proved to lead to. Only that cluster may be
    /// drained. The result has several instances only if one cluster is made of several resources.
    pub fn clusters(self, seen: &ClusterEvidence) -> Vec<&'a Instance> {
        let identity = self.identity(seen);
        let own = self.own_clusters();
        let mut found = self.recognise(seen);
        let may_be_sibling = identity == Identity::Unknown && self.is_sibling(&own, &found);
        let has_namesakes = identity == Identity::Unknown && !seen.namesakes.is_empty();
        if identity == Identity::Other || may_be_sibling || has_namesakes {
            return Vec::new();
        }
        let is_proved_own = |cluster: &Instance| identity == Identity::Same && own.has(cluster);
        if self.are_several(&found) {
            found.retain(|cluster| is_proved_own(cluster));
        }
        // A kubeconfig can be made from one cluster's values and lead to another.
        found.retain(|cluster| self.is_known_by_itself(cluster, seen) || is_proved_own(cluster));
        if identity == Identity::Same {
            let sources = self.sources_of_address(&own, seen);
            if found.is_empty() {
                found = guard::clusters(self.project, self.state);
                found.retain(|cluster| self.is_at(cluster, seen));
            }
            let recognised = found.clone();
            found.extend(sources.into_iter().filter(|source| {
                let is_new = |cluster: &&Instance| cluster.address != source.address;
                recognised.iter().all(is_new) && !self.is_distinct_from_any(source, &recognised)
            }));
        }
        if self.are_several(&found) {
            found.clear();
        }
        found
    }

    /// The clusters that the provider's address is computed from. An expression can read one
    /// cluster and still yield another's address, so a cluster with known endpoints counts only if
    /// its attributes mention the address.
    fn sources_of_address(
        self,
        own: &OwnClusters<'a>,
        seen: &ClusterEvidence,
    ) -> Vec<&'a Instance> {
        if !own.is_from_address {
            return Vec::new();
        }
        let mut sources = own.instances.clone();
        sources.retain(|cluster| {
            let has_no_endpoint = self.project.catalog.endpoints(cluster).is_empty();
            has_no_endpoint || mentions(cluster, seen)
        });
        sources
    }

    /// Whether weak evidence, which could also fit another cluster, points at the provider's own.
    /// The caller accepts it unless the server lacks the state's objects.
    fn is_plausible(
        self,
        own: &OwnClusters<'_>,
        recognised: &[&Instance],
        seen: &ClusterEvidence,
    ) -> bool {
        if own.has_any(recognised) || !self.inputs_with_authority(seen).is_empty() {
            return true;
        }
        let is_own_cluster_gone = own.is_from_address && own.instances.is_empty();
        let has_ca_to_compare = own
            .instances
            .iter()
            .any(|cluster| has_certificates(cluster));
        if is_own_cluster_gone || has_ca_to_compare {
            return false;
        }
        let is_in_state =
            !recognised.is_empty() || !self.kubeconfigs_with_authority(seen).is_empty();
        let is_only_choice = !self.are_several(&guard::clusters(self.project, self.state));
        is_in_state && (is_only_choice || self.objects().next().is_none())
    }

    fn are_several(self, clusters: &[&Instance]) -> bool {
        ownership::are_several(self.project, clusters)
    }

    fn is_distinct_from_any(self, cluster: &Instance, others: &[&Instance]) -> bool {
        let mut others = others.iter();
        others.any(|other| ownership::are_distinct(self.project, cluster, other))
    }
}

/// The state's clusters that a provider is proved to lead to.
pub fn reached_clusters<'s>(
    project: &'s Project,
    state: &'s State,
    provider: &'s ProviderAddress,
    seen: &ClusterEvidence,
) -> Vec<InstanceAddress> {
    let reached = ExpectedCluster::of(project, state, provider).clusters(seen);
    reached
        .iter()
        .map(|cluster| cluster.address.clone())
        .collect()
}
