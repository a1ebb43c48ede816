//! Decides whether the server that a provider leads to is the one that the state has its objects in.

use std::collections::BTreeMap;

use serde_json::Value;
use url::{Host, Url};

use super::{Blocks, Project, guard, inputs};
use crate::model::address::ProviderAddress;
use crate::model::problem::{Problem, Result};
use crate::model::some_of;
use crate::model::state::{Instance, State};
use crate::ports::cluster::ProviderArguments;

/// The arguments that say where a cluster provider connects.
const ADDRESS_ARGUMENTS: [&str; 5] = [
    "host",
    "config_path",
    "config_paths",
    "kubeconfig_path",
    "kubeconfig_raw",
];

/// What is known of where a provider leads.
#[derive(Clone, Default)]
pub struct Sighting {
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
}

pub type Sightings = BTreeMap<ProviderAddress, Sighting>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Identity {
    Same,
    Other,
    Unknown,
}

/// One provider of a project, with the state that it is held against.
#[derive(Clone, Copy)]
pub struct Claim<'a> {
    pub project: &'a Project,
    pub state: &'a State,
    pub provider: &'a ProviderAddress,
}

impl<'a> Claim<'a> {
    pub fn of(project: &'a Project, state: &'a State, provider: &'a ProviderAddress) -> Self {
        Self {
            project,
            state,
            provider,
        }
    }

    pub fn objects(self) -> impl Iterator<Item = &'a Instance> {
        (self.state.managed()).filter(move |it| self.project.provider_of(it) == self.provider)
    }

    /// The clusters that its address comes from or, failing that, that its objects depend on.
    fn expected(self) -> Vec<&'a Instance> {
        let mut blocks = self.project.owners(self.provider);
        if blocks.is_empty() {
            let stored = self.objects().flat_map(|object| &object.dependencies);
            blocks.extend(stored.map(|block| (**block).clone()));
        }
        let mut clusters = guard::clusters(self.project, self.state);
        clusters.retain(|cluster| blocks.contains(&cluster.address.block()));
        clusters
    }

    pub fn identity(self, seen: &Sighting) -> Identity {
        let (project, state, provider) = (self.project, self.state, self.provider);
        let expected = self.expected();
        let clusters = match expected.is_empty() {
            true => guard::clusters(project, state),
            false => expected.clone(),
        };
        // What the provider was configured from at the last apply, and the kubeconfigs it wrote.
        let read: Blocks = project.inputs(provider).cloned().collect();
        let mut records = (state.instances.iter())
            .filter(|it| read.contains(&it.address.block()) || inputs::kubeconfig_in(it).is_some());
        let is_it =
            |it: &&Instance| has_authority(it, seen) || self.is_at(it, seen) && !is_loopback(seen);
        if seen.holds == Some(true)
            || clusters.iter().any(is_it)
            || records.any(|it| has_authority(it, seen))
        {
            return Identity::Same;
        }
        // Objects can depend on one cluster and live in another, so that alone proves nothing.
        let is_claimed = !project.owners(provider).is_empty() || seen.holds == Some(false);
        let is_comparable = expected.iter().any(|it| !it.certificates().is_empty());
        let is_proven = seen.is_verified && !seen.has_proxy && !seen.authorities.is_empty();
        match is_claimed && is_comparable && is_proven {
            true => Identity::Other,
            false => Identity::Unknown,
        }
    }

    /// The state's clusters that the provider is known to lead to. Only those may be drained.
    pub fn clusters(self, seen: &Sighting) -> Vec<&'a Instance> {
        let is_same = self.identity(seen) == Identity::Same;
        let owners = self.project.owners(self.provider);
        let mut all = guard::clusters(self.project, self.state);
        // Clusters can share a CA, and then the address decides.
        if all.iter().any(|cluster| self.is_at(cluster, seen)) {
            all.retain(|cluster| is_same && self.is_at(cluster, seen));
            return all;
        }
        // An address that reads a cluster can still choose another, so the cluster must mention it.
        let is_source = |cluster: &Instance| {
            let text = cluster.attributes.to_string().to_lowercase();
            let is_mentioned =
                server(seen.endpoint.as_deref()).is_some_and(|(host, port)| match port {
                    443 => text.contains(&host.to_string()),
                    _ => text.contains(&format!("{host}:{port}")),
                });
            let has_none = self.project.catalog.endpoints(cluster).is_empty();
            owners.contains(&cluster.address.block()) && (has_none || is_mentioned)
        };
        all.retain(|cluster| is_same && (has_authority(cluster, seen) || is_source(cluster)));
        all
    }

    /// Stops a run that could change or drop the provider's objects in the wrong place.
    pub fn check(self, seen: &Sighting) -> Result<()> {
        let provider = self.provider;
        let (title, way_out) = match self.identity(seen) {
            Identity::Same => return Ok(()),
            _ if self.has_lost_block() => (
                format!("provider {provider} has lost its block, but still has objects"),
                "put the block back until they are gone; an empty one stands for the environment's",
            ),
            _ if self.has_lost_address(seen) => (
                format!("provider {provider} still has objects, but its address has become empty"),
                "keep the cluster and its address until they are gone, and remove it in a later run",
            ),
            Identity::Other => (
                format!(
                    "provider {provider} leads to another cluster than {}",
                    some_of(self.expected().iter().map(|cluster| &cluster.address))
                ),
                "point its kubeconfig, context or KUBE_* variables at the state's cluster",
            ),
            Identity::Unknown => return Ok(()),
        };
        let objects = Vec::from_iter(self.objects().map(|object| &object.address));
        let mut problem = Problem::failed(title).hint(way_out);
        problem.notes.push(match &seen.endpoint {
            Some(endpoint) => format!("nothing was changed at {endpoint}, where it now leads"),
            None => "it leads nowhere now, or to whichever cluster is at hand".to_owned(),
        });
        if !objects.is_empty() {
            problem = problem
                .note(format!("the state holds {}", some_of(objects)))
                .hint("objects that are gone for good leave the state by `state rm`");
        }
        Err(problem)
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
    fn has_lost_address(self, seen: &Sighting) -> bool {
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

    fn is_at(self, cluster: &Instance, seen: &Sighting) -> bool {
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
fn is_loopback(seen: &Sighting) -> bool {
    server(seen.endpoint.as_deref()).is_some_and(|(host, _)| match host {
        Host::Domain(name) => name == "localhost",
        Host::Ipv4(address) => address.is_loopback() || address.is_unspecified(),
        Host::Ipv6(address) => address.is_loopback(),
    })
}

fn has_authority(instance: &Instance, seen: &Sighting) -> bool {
    let stored = instance.certificates();
    seen.authorities.iter().any(|it| stored.contains(it))
}
