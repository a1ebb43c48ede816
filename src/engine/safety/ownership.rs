//! Decides which cluster instance is a provider's own, from the code and the state alone.
//!
//! One block can make several clusters, so every answer here is an instance and never a block.

use super::guard;
use crate::model::address::{Blocks, InstanceAddress, ProviderAddress};
use crate::model::state::{Instance, State};
use crate::project::workspace::{Follow, Start, Traced};
use crate::project::{self, Project};

/// The state's clusters that a provider is meant for. There are none if nothing ties it to one,
/// and several if the code leaves the choice to a variable.
pub struct OwnClusters<'a> {
    pub instances: Vec<&'a Instance>,
    /// The provider's address is computed from them. Otherwise its objects only depend on them.
    pub is_from_address: bool,
}

impl OwnClusters<'_> {
    pub fn has(&self, cluster: &Instance) -> bool {
        let mut instances = self.instances.iter();
        instances.any(|own| own.address == cluster.address)
    }

    pub fn has_any(&self, clusters: &[&Instance]) -> bool {
        clusters.iter().any(|cluster| self.has(cluster))
    }

    /// Whether both are known to be one and the same cluster.
    pub fn is_same_as(&self, project: &Project, other: &OwnClusters<'_>) -> bool {
        let both = [&self.instances[..], &other.instances[..]].concat();
        !self.instances.is_empty() && !other.instances.is_empty() && !are_several(project, &both)
    }

    /// Whether both are known, and have no cluster in common.
    pub fn is_apart_from(&self, project: &Project, other: &OwnClusters<'_>) -> bool {
        let is_apart = |own: &&Instance| {
            let mut theirs = other.instances.iter();
            theirs.all(|cluster| are_distinct(project, own, cluster))
        };
        !self.instances.is_empty()
            && !other.instances.is_empty()
            && self.instances.iter().all(is_apart)
    }
}

/// The clusters that the provider's address comes from or, failing that, that its objects depend
/// on.
pub fn own_clusters<'a>(
    project: &Project,
    state: &'a State,
    provider: &ProviderAddress,
) -> OwnClusters<'a> {
    let mut blocks = project.owners(provider);
    let is_from_address = !blocks.is_empty();
    let mut objects = Vec::new();
    if !is_from_address {
        for (block, resource) in &project.workspace.resources {
            if resource.provider == provider.block() && !resource.disabled {
                objects.push(block);
            }
        }
        blocks = project.workspace.with_ancestors(objects.iter().copied());
        for object in state.managed() {
            if project.provider_of(object) == provider {
                blocks.extend(object.dependencies.iter().map(|block| (**block).clone()));
            }
        }
    }
    let mut instances = clusters_in(project, state, &blocks);
    if is_from_address {
        narrow(project, Start::ProviderAddress(provider), &mut instances);
    } else {
        narrow(project, Start::Blocks(&objects), &mut instances);
    }
    OwnClusters {
        instances,
        is_from_address,
    }
}

/// The clusters from whose values a resource, such as a kubeconfig file, is made.
pub fn made_from<'a>(project: &Project, state: &'a State, record: &Instance) -> Vec<&'a Instance> {
    let mut clusters = guard::clusters(project, state);
    if project.is_configured(&record.address.block()) {
        let traced = project.trace_to_clusters(Start::Instance(&record.address), Follow::Values);
        clusters.retain(|cluster| traced.has(&cluster.address));
    } else {
        clusters.retain(|cluster| depends_on(record, cluster));
    }
    clusters
}

/// The clusters that an instance depends on, or the instance itself if it is one.
pub fn clusters_behind<'a>(
    project: &Project,
    state: &'a State,
    instance: &'a Instance,
) -> Vec<&'a Instance> {
    if project.catalog.is_cluster_instance(instance) {
        return vec![instance];
    }
    let mut blocks = project
        .workspace
        .with_ancestors([&instance.address.block()]);
    blocks.extend(instance.dependencies.iter().map(|block| (**block).clone()));
    let mut clusters = clusters_in(project, state, &blocks);
    narrow(project, Start::Instance(&instance.address), &mut clusters);
    clusters
}

/// Whether two instances may be two clusters. They are one where they are its parts, such as a
/// declared module's server and its address, or Talos and the machine under it.
pub fn are_distinct(project: &Project, one: &Instance, other: &Instance) -> bool {
    if one.address == other.address {
        return false;
    }
    if one.address.resource.r#type == other.address.resource.r#type {
        return true;
    }
    let catalog = &project.catalog;
    if catalog.share_declared_module(&one.address, &other.address) {
        return !keys_agree(&one.address, &other.address);
    }
    let is_whole_cluster = |cluster: &Instance| catalog.brings_machines(&cluster.address.block());
    let is_built_on_other = depends_on(one, other) || depends_on(other, one);
    is_whole_cluster(one) || is_whole_cluster(other) || !is_built_on_other
}

/// Whether these instances may be more than one cluster.
pub fn are_several(project: &Project, clusters: &[&Instance]) -> bool {
    // A file is never a cluster beside the others, even where its module is declared as one.
    let servers = || {
        let all = clusters.iter();
        all.filter(|cluster| !project::is_local_file(&cluster.address.block()))
    };
    servers().any(|one| servers().any(|other| are_distinct(project, one, other)))
}

fn clusters_in<'a>(project: &Project, state: &'a State, blocks: &Blocks) -> Vec<&'a Instance> {
    let mut clusters = guard::clusters(project, state);
    clusters.retain(|cluster| blocks.contains(&cluster.address.block()));
    clusters
}

/// Drops the cluster instances that the keys in the code rule out. A reference to a cluster's value
/// takes precedence over a mere dependency.
fn narrow(project: &Project, start: Start<'_>, clusters: &mut Vec<&Instance>) {
    if !clusters.iter().any(|cluster| has_key(&cluster.address)) {
        return;
    }
    let by_value = match start {
        // An object that reads one cluster's name may well be in another that it depends on.
        Start::Blocks(_) => Traced::default(),
        _ => project.trace_to_clusters(start, Follow::Values),
    };
    let by_dependency = project.trace_to_clusters(start, Follow::Dependencies);
    clusters.retain(|cluster| {
        if by_value.has_block(&cluster.address.block()) {
            by_value.has(&cluster.address)
        } else {
            !by_dependency.rules_out(&cluster.address)
        }
    });
}

fn has_key(address: &InstanceAddress) -> bool {
    address.key.is_some() || address.module.0.iter().any(|(_, key)| key.is_some())
}

/// The state records dependencies between blocks and not instances, so the keys must agree too.
fn depends_on(dependent: &Instance, cluster: &Instance) -> bool {
    let block = cluster.address.block();
    let is_stored = dependent
        .dependencies
        .iter()
        .any(|stored| **stored == block);
    is_stored && keys_agree(&dependent.address, &cluster.address)
}

/// False if the addresses are in different instances of one module, or have different keys.
fn keys_agree(one: &InstanceAddress, other: &InstanceAddress) -> bool {
    let calls = one.module.0.iter().zip(&other.module.0);
    let mut shared = calls.take_while(|((one, _), (other, _))| one == other);
    let have_own_keys = one.key.is_some() && other.key.is_some();
    shared.all(|((_, one), (_, other))| one == other) && (!have_own_keys || one.key == other.key)
}
