//! Decides whether the server that a provider leads to is the one that the state has its objects in.

use std::collections::BTreeMap;

use serde_json::Value;
use url::{Host, Url};

use super::guard;
use super::ownership::{self, OwnClusters};
use crate::engine::facts::{inputs, plans};
use crate::model::address::{Blocks, InstanceAddress, ProviderAddress};
use crate::model::problem::{Problem, Result};
use crate::model::some_of;
use crate::model::state::{Instance, State};
use crate::ports::cluster::ProviderArguments;
use crate::project::Project;
use crate::project::workspace::{Follow, Start};

/// The arguments that say where a cluster provider connects.
const ADDRESS_ARGUMENTS: [&str; 5] = [
    "host",
    "config_path",
    "config_paths",
    "kubeconfig_path",
    "kubeconfig_raw",
];

const POINT_IT_BACK: &str =
    "point its kubeconfig, context or KUBE_* variables at the state's cluster";

/// What is known of where a provider leads.
#[derive(Clone, Default)]
pub struct ClusterEvidence {
    pub arguments: ProviderArguments,
    /// None where it leads nowhere, or only Terraform can tell.
    pub endpoint: Option<String>,
    /// The CA certificates that it trusts, as DER.
    pub authorities: Vec<Vec<u8>>,
    pub has_proxy: bool,
    /// The server has passed a TLS handshake under those.
    pub is_verified: bool,
    /// Whether the server has one of the state's objects, by its UID. None if none could be compared.
    pub holds: Option<bool>,
    /// The server knows the caller, and so could be asked for the state's objects.
    pub was_asked: bool,
    /// The provider's objects in whose place the server has another object of the same name.
    pub namesakes: Vec<InstanceAddress>,
    /// An object that the server has, although the state has it in another cluster.
    pub foreign_object: Option<InstanceAddress>,
}

pub type EvidenceByProvider = BTreeMap<ProviderAddress, ClusterEvidence>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Identity {
    Same,
    Other,
    Unknown,
}

/// One provider of a project, with the state that it is held against.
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
            .filter(move |it| self.project.provider_of(it) == self.provider)
    }

    /// The cluster instances that the code and the state give this provider, wherever it leads now.
    pub fn own_clusters(self) -> OwnClusters<'a> {
        ownership::own_clusters(self.project, self.state, self.provider)
    }

    /// Whether the provider's address and CA alone show that it leads to its own cluster. Then the
    /// server need not be asked.
    pub fn is_proved_by_settings(self, seen: &ClusterEvidence) -> bool {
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
        // This is what the provider was configured from at the last apply.
        let is_as_configured = self
            .inputs_with_authority(seen)
            .iter()
            .any(|input| !self.describes_several(input));
        own.has_any(&recognised) || is_as_configured
    }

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
        if seen.foreign_object.is_some() || is_sibling && is_own_certain {
            return Identity::Other;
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
        if is_claimed && is_comparable && is_proven && !own.has_any(&recognised) {
            Identity::Other
        } else {
            Identity::Unknown
        }
    }

    /// The state's cluster that the provider is proved to lead to. Only that may be drained. There
    /// are several instances only where one cluster is made of several resources.
    pub fn clusters(self, seen: &ClusterEvidence) -> Vec<&'a Instance> {
        let identity = self.identity(seen);
        let own = self.own_clusters();
        let mut found = self.recognise(seen);
        if identity == Identity::Other
            || identity == Identity::Unknown && self.is_sibling(&own, &found)
        {
            return Vec::new();
        }
        if self.are_several(&found) {
            found.retain(|cluster| identity == Identity::Same && own.has(cluster));
        }
        // A kubeconfig can be made from one cluster's values and lead to another.
        found.retain(|cluster| {
            self.is_known_by_itself(cluster, seen) || identity == Identity::Same && own.has(cluster)
        });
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

    /// An address that reads a cluster can still choose another. So a cluster whose endpoints are
    /// known must mention the address.
    fn sources_of_address(
        self,
        own: &OwnClusters<'a>,
        seen: &ClusterEvidence,
    ) -> Vec<&'a Instance> {
        let mut sources = own.instances.clone();
        sources.retain(|cluster| {
            let has_no_endpoint = self.project.catalog.endpoints(cluster).is_empty();
            own.is_from_address && (has_no_endpoint || mentions(cluster, seen))
        });
        sources
    }

    /// The state's clusters that have the server's endpoint or CA, whichever provider they belong to.
    fn recognise(self, seen: &ClusterEvidence) -> Vec<&'a Instance> {
        let mut found = guard::clusters(self.project, self.state);
        // Clusters can share a CA, and then the address decides.
        let has_both =
            |cluster: &&Instance| self.is_at(cluster, seen) && has_authority(cluster, seen);
        if found.iter().any(has_both) {
            found.retain(has_both);
            return found;
        }
        found.retain(|cluster| self.is_known_by_itself(cluster, seen));
        if !found.is_empty() {
            return found;
        }
        // A cluster without a CA of its own is known by the kubeconfigs that are made from it.
        for record in self.kubeconfigs_with_authority(seen) {
            if !self.describes_several(record) {
                found.extend(ownership::made_from(self.project, self.state, record));
            }
        }
        found.retain(|cluster| !has_certificates(cluster));
        found.sort_by_key(|cluster| &cluster.address);
        found.dedup_by_key(|cluster| &cluster.address);
        found
    }

    /// Whether the cluster's own attributes have the server's CA or its lasting address.
    fn is_known_by_itself(self, cluster: &Instance, seen: &ClusterEvidence) -> bool {
        has_authority(cluster, seen) || self.is_at(cluster, seen) && !is_loopback(seen)
    }

    /// Whether the server is one of the state's clusters, but not this provider's.
    fn is_sibling(self, own: &OwnClusters<'_>, recognised: &[&Instance]) -> bool {
        let is_another = |cluster: &&Instance| {
            let mut instances = own.instances.iter();
            instances.all(|own| ownership::are_distinct(self.project, own, cluster))
        };
        if own.instances.is_empty() || recognised.is_empty() || !recognised.iter().all(is_another) {
            return false;
        }
        // The address may be one machine's, and the certificates another's.
        let read = self
            .project
            .trace_to_clusters(Start::Provider(self.provider), Follow::Values);
        !recognised.iter().any(|cluster| read.has(&cluster.address))
    }

    /// Evidence that would also fit another cluster. It counts unless the objects speak against it.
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
        if is_own_cluster_gone
            || own
                .instances
                .iter()
                .any(|cluster| has_certificates(cluster))
        {
            return false;
        }
        let is_in_state =
            !recognised.is_empty() || !self.kubeconfigs_with_authority(seen).is_empty();
        let is_only_choice = !self.are_several(&guard::clusters(self.project, self.state));
        is_in_state && (is_only_choice || self.objects().next().is_none())
    }

    /// The instances that the provider's arguments read, and that have the server's CA.
    fn inputs_with_authority(self, seen: &ClusterEvidence) -> Vec<&'a Instance> {
        let read = self
            .project
            .trace_to_clusters(Start::Provider(self.provider), Follow::Nothing);
        let instances = self.state.instances.iter();
        instances
            .filter(|instance| read.has(&instance.address) && has_authority(instance, seen))
            .collect()
    }

    fn kubeconfigs_with_authority(self, seen: &ClusterEvidence) -> Vec<&'a Instance> {
        let files = self.state.managed();
        files
            .filter(|file| inputs::kubeconfig_in(file).is_some() && has_authority(file, seen))
            .collect()
    }

    /// A kubeconfig with a context for each cluster has the CA of whichever one is chosen.
    fn describes_several(self, record: &Instance) -> bool {
        let lists_several = |text: &str| text.matches("certificate-authority-data").count() > 1;
        inputs::kubeconfig_in(record).is_some_and(|text| lists_several(&text))
            || any_text(&record.attributes, &lists_several)
            || self.are_several(&ownership::made_from(self.project, self.state, record))
    }

    fn are_several(self, clusters: &[&Instance]) -> bool {
        ownership::are_several(self.project, clusters)
    }

    fn is_distinct_from_any(self, cluster: &Instance, others: &[&Instance]) -> bool {
        let mut others = others.iter();
        others.any(|other| ownership::are_distinct(self.project, cluster, other))
    }

    /// Whether only one cluster can have this object. A release is known by the second of its first
    /// install, and one apply can install the same release in two clusters within a second.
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
            // Where the code does not tell, two aliases of one provider are taken for two clusters,
            // but only once this alias has not found its own objects.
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

    /// Stops a run that could change or drop the provider's objects in the wrong place.
    pub fn check(self, seen: &ClusterEvidence) -> Result<()> {
        let provider = self.provider;
        let mut problem = match self.identity(seen) {
            Identity::Same => return Ok(()),
            _ if self.has_lost_block() => Problem::failed(format!(
                "provider {provider} has lost its block, but still has objects"
            ))
            .hint("put the block back until they are gone; an empty one stands for the environment's"),
            _ if self.has_lost_address(seen) => Problem::failed(format!(
                "provider {provider} still has objects, but its address has become empty"
            ))
            .hint("keep the cluster and its address until they are gone, and remove it in a later run"),
            Identity::Other => self.leads_elsewhere(seen),
            Identity::Unknown if !seen.namesakes.is_empty() => self.finds_namesakes(seen),
            Identity::Unknown => return Ok(()),
        };
        let place = match &seen.endpoint {
            Some(endpoint) => format!("nothing was changed at {endpoint}, where it now leads"),
            None => "it leads nowhere now, or to whichever cluster is at hand".to_owned(),
        };
        problem.notes.insert(0, place);
        let objects = Vec::from_iter(self.objects().map(|object| &object.address));
        if !objects.is_empty() {
            problem = problem
                .note(format!("the state holds {}", some_of(objects)))
                .hint("objects that are gone for good leave the state by `state rm`");
        }
        Err(problem)
    }

    fn leads_elsewhere(self, seen: &ClusterEvidence) -> Problem {
        let own = self.own_clusters();
        let expected = if own.instances.is_empty() || self.are_several(&own.instances) {
            "the one that has its objects".to_owned()
        } else {
            some_of(own.instances.iter().map(|cluster| &cluster.address))
        };
        let title = format!(
            "provider {} leads to another cluster than {expected}",
            self.provider
        );
        let mut problem = Problem::failed(title).hint(POINT_IT_BACK);
        let recognised = self.recognise(seen);
        if !recognised.is_empty() {
            let names = some_of(recognised.iter().map(|cluster| &cluster.address));
            problem = problem.note(format!("that server is {names}"));
            if !own.is_from_address && seen.foreign_object.is_none() {
                problem = problem.hint(format!(
                    "if its objects do belong there, give one of them a `depends_on` on {names}"
                ));
            }
        }
        if let Some(object) = &seen.foreign_object {
            problem = problem.note(format!("that server holds {object}, of another provider"));
        }
        problem
    }

    /// Terraform finds an object by its name, and would change or delete the namesake.
    fn finds_namesakes(self, seen: &ClusterEvidence) -> Problem {
        let title = format!(
            "provider {} may lead to another cluster than the one that has its objects",
            self.provider
        );
        Problem::failed(title)
            .note(format!(
                "that server has none of them, and has other objects under the names of {}",
                some_of(&seen.namesakes)
            ))
            .hint(POINT_IT_BACK)
            .hint(
                "if it is the right cluster and they were made again by hand, record that with \
                 Terraform's `apply -refresh-only`",
            )
    }

    /// A provider that never had a block has the same objects and dependencies in the code as before.
    fn has_lost_block(self) -> bool {
        let workspace = &self.project.workspace;
        // No block of its own can have read these.
        let own = Blocks::from_iter(self.objects().map(|object| object.address.block()));
        let has_changed = |object: &Instance| {
            let block = object.address.block();
            let lineage = workspace.with_ancestors([&block]);
            let has_moved = |old| {
                let mut moves = workspace.moved.iter().filter(|it| it.from.touches(old));
                moves.any(|moved| lineage.iter().any(|new| moved.to.touches(new)))
            };
            let mut stored = object.dependencies.iter();
            self.project.is_configured(&block)
                && stored.any(|it| !lineage.contains(it) && !own.contains(it) && !has_moved(it))
        };
        match workspace.providers.get(self.provider) {
            Some(block) => block.location.is_none() && self.objects().any(has_changed),
            None => self.objects().next().is_some(),
        }
    }

    /// An address from a variable may always have been empty, and is doubted only on evidence.
    fn has_lost_address(self, seen: &ClusterEvidence) -> bool {
        let Some(block) = self.project.workspace.providers.get(self.provider) else {
            return false;
        };
        let is_address =
            |name: &&String| ADDRESS_ARGUMENTS.contains(&name.trim_start_matches("kubernetes."));
        let values = Value::Object(seen.arguments.values.clone());
        let is_empty = |name: &String| {
            let value = name
                .split('.')
                .fold(&values, |outer, step| &outer.get(0).unwrap_or(outer)[step]);
            let is_unknown = seen.arguments.unknown.iter().any(|it| name.starts_with(it));
            !is_unknown
                && (value.is_null() || value == "" || value.as_array().is_some_and(Vec::is_empty))
        };
        let written = Vec::from_iter(block.arguments.iter().filter(is_address));
        !written.is_empty()
            && written.into_iter().all(is_empty)
            && (!block.address_sources.is_empty() || seen.holds == Some(false))
            && self.objects().next().is_some()
    }

    fn is_at(self, cluster: &Instance, seen: &ClusterEvidence) -> bool {
        let endpoints = self.project.catalog.endpoints(cluster);
        server(seen.endpoint.as_deref()).is_some_and(|reached| {
            endpoints
                .iter()
                .any(|it| server(Some(it)).as_ref() == Some(&reached))
        })
    }
}

/// `https://Host:443/` and `host` are the same server.
pub fn server(endpoint: Option<&str>) -> Option<(Host, u16)> {
    let endpoint = endpoint?;
    let scheme = if endpoint.contains("://") {
        ""
    } else {
        "https://"
    };
    let url = Url::parse(&format!("{scheme}{endpoint}")).ok()?;
    Some((url.host()?.to_owned(), url.port_or_known_default()?))
}

/// Whatever listens on a loopback port today may be another server tomorrow.
fn is_loopback(seen: &ClusterEvidence) -> bool {
    server(seen.endpoint.as_deref()).is_some_and(|(host, _)| match host {
        Host::Domain(name) => name == "localhost",
        Host::Ipv4(address) => address.is_loopback() || address.is_unspecified(),
        Host::Ipv6(address) => address.is_loopback(),
    })
}

/// Whether any of the cluster's attributes has the server's address in it.
fn mentions(cluster: &Instance, seen: &ClusterEvidence) -> bool {
    let text = cluster.attributes.to_string().to_lowercase();
    server(seen.endpoint.as_deref()).is_some_and(|(host, port)| match port {
        443 => text.contains(&host.to_string()),
        _ => text.contains(&format!("{host}:{port}")),
    })
}

fn any_text(value: &Value, test: &dyn Fn(&str) -> bool) -> bool {
    match value {
        Value::String(text) => test(text),
        Value::Array(items) => items.iter().any(|item| any_text(item, test)),
        Value::Object(members) => members.values().any(|member| any_text(member, test)),
        _ => false,
    }
}

fn has_certificates(instance: &Instance) -> bool {
    !instance.certificates().is_empty()
}

fn has_authority(instance: &Instance, seen: &ClusterEvidence) -> bool {
    let stored = instance.certificates();
    seen.authorities.iter().any(|it| stored.contains(it))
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
