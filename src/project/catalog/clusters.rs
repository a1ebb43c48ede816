//! Finds a workspace's clusters, and the resources that a provider's address comes from.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use super::{Catalog, TYPES, texts_at};
use crate::model::address::{InstanceAddress, ProviderAddress, ResourceAddress, Target};
use crate::model::state::Instance;
use crate::project::workspace::{Provider, Workspace};

/// The generic type for any Azure resource. Its argument `type` says which one it is.
pub const AZAPI: &str = "azapi_resource";
const AZAPI_TYPE: &str = "type";

/// The catalogued cluster types whose CA certificate other clusters may have too.
const MAY_SHARE_CA: [&str; 3] = ["rancher2_cluster", "rancher2_cluster_v2", "rke_cluster"];

type Blocks = BTreeSet<ResourceAddress>;

/// How a block is known to be a cluster.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Basis {
    /// The catalogue lists its type.
    Catalogued,
    /// `[catalog] clusters` names it.
    Declared,
    /// A Kubernetes provider's address comes from it, and no other cluster is behind that provider.
    Presumed,
}

/// Where a value comes from.
#[derive(Debug, Default)]
pub struct Origin {
    /// The managed resources that produce the value.
    pub hosts: Blocks,
    /// The blocks that only pass the value on, such as a data source or a DNS record.
    pub through: Blocks,
}

impl Catalog {
    /// Adds what only the workspace's code shows: the types of `azapi_resource`s, and presumed
    /// clusters.
    pub fn presuming(mut self, workspace: &Workspace) -> Self {
        self.counts_as = counted_as(workspace);
        let providers = workspace.providers.keys();
        self.presumed = providers
            .filter(|provider| self.is_cluster_provider(provider))
            .flat_map(|provider| self.presumed_behind(workspace, provider))
            .collect();
        self
    }

    /// Returns how the block is known to be a cluster, or `None` if it is not one. A data source
    /// never counts, since the workspace does not own the cluster that it looks up.
    pub fn basis(&self, block: &ResourceAddress) -> Option<Basis> {
        let mut added = self.additions.clusters.iter();
        if !block.is_managed() {
            None
        } else if TYPES.clusters.contains_key(self.type_of(block)) {
            Some(Basis::Catalogued)
        } else if added.any(|target| target.value.touches(block)) {
            Some(Basis::Declared)
        } else {
            self.presumed.contains(block).then_some(Basis::Presumed)
        }
    }

    pub fn is_cluster(&self, block: &ResourceAddress) -> bool {
        self.basis(block).is_some()
    }

    /// Whether both addresses lie in the same instance of a module that `[catalog] clusters` names.
    pub fn share_declared_module(&self, one: &InstanceAddress, other: &InstanceAddress) -> bool {
        self.additions.clusters.iter().any(|entry| {
            let Target::Module(module) = &entry.value else {
                return false;
            };
            let depth = module.0.len();
            entry.value.touches(&one.block())
                && one.module.0.get(..depth) == other.module.0.get(..depth)
        })
    }

    /// Like `is_cluster`, but this also recognises an `azapi_resource` by its `type` in the state.
    pub fn is_cluster_instance(&self, instance: &Instance) -> bool {
        let is_azapi = instance.address.is_managed() && instance.address.resource.r#type == AZAPI;
        match instance.text(AZAPI_TYPE).and_then(azure_equivalent) {
            Some(r#type) if is_azapi && TYPES.clusters.contains_key(r#type) => true,
            _ => self.is_cluster(&instance.address.block()),
        }
    }

    /// Whether the resource or data source describes a cluster for which its cloud has made a CA
    /// that no other cluster has.
    pub fn has_unique_ca(&self, instance: &Instance) -> bool {
        let block = instance.address.block();
        let r#type = self.type_of(&block);
        TYPES.clusters.contains_key(r#type) && !MAY_SHARE_CA.contains(&r#type)
    }

    /// Whether the block is a cluster that provides its own machines, as EKS does and Talos does
    /// not.
    pub fn brings_machines(&self, block: &ResourceAddress) -> bool {
        self.basis(block) == Some(Basis::Catalogued)
            && !TYPES.on_machines.contains(self.type_of(block))
    }

    /// Returns a cluster's API addresses as the state has them. Some lack a scheme or a port.
    pub fn endpoints(&self, instance: &Instance) -> Vec<String> {
        if !self.is_cluster_instance(instance) {
            return Vec::new();
        }
        let places = match instance.address.resource.r#type.as_str() {
            AZAPI => &TYPES.azapi.endpoints,
            other => TYPES.clusters.get(other).unwrap_or(&TYPES.usual_endpoints),
        };
        let distinct: BTreeSet<&str> = texts_at(instance, places).collect();
        distinct.into_iter().map(str::to_owned).collect()
    }

    /// Whether the block builds no server itself, and at most passes on the address of one.
    pub fn passes_on(&self, workspace: &Workspace, block: &ResourceAddress) -> bool {
        let Some(resource) = workspace.resources.get(block) else {
            return false;
        };
        if self.is_cluster(block) {
            return false;
        }
        let r#type = &block.resource.r#type;
        let runs_script = TYPES.scripts.contains(r#type) && workspace.has_provisioner(block);
        let is_plain_value = self.is_serverless(&resource.provider) && !runs_script;
        let is_listed = TYPES.pass_on.contains(r#type) || TYPES.surroundings.contains(r#type);
        !block.is_managed() || is_plain_value || is_listed
    }

    /// Follows the values of these blocks back to the resources that make them.
    pub fn origin<'a>(
        &self,
        workspace: &Workspace,
        blocks: impl IntoIterator<Item = &'a ResourceAddress>,
    ) -> Origin {
        let mut origin = Origin::default();
        let mut open: Vec<_> = blocks.into_iter().cloned().collect();
        while let Some(block) = open.pop() {
            let resource = workspace.resources.get(&block);
            let Some(resource) = resource.filter(|resource| !resource.disabled) else {
                continue;
            };
            if !self.passes_on(workspace, &block) {
                origin.hosts.insert(block);
            } else if origin.through.insert(block.clone())
                && !TYPES.surroundings.contains(&block.resource.r#type)
            {
                open.extend(workspace.read_by(&block));
                if TYPES.of_earlier_cluster.contains(&block.resource.r#type) {
                    let earlier = workspace.with_ancestors(&resource.parents).into_iter();
                    open.extend(earlier.filter(|earlier| {
                        self.is_cluster(earlier)
                            && workspace.resources[earlier].provider == resource.provider
                    }));
                }
            }
        }
        origin
    }

    /// The clusters that the provider's address is computed from.
    pub fn clusters_of(&self, workspace: &Workspace, provider: &Provider) -> Blocks {
        let clusters = |blocks: Blocks| -> Blocks {
            blocks
                .into_iter()
                .filter(|block| self.is_cluster(block))
                .collect()
        };
        let Origin { mut hosts, through } = self.origin(workspace, &provider.address_sources);
        // `origin` skips disabled blocks, but a disabled cluster may still be in the state.
        hosts.extend(provider.address_sources.iter().cloned());
        let mut found = clusters(hosts);
        if found.is_empty() {
            found = self.scripts_before(workspace, through);
            found.retain(|script| {
                matches!(self.basis(script), Some(Basis::Presumed | Basis::Declared))
            });
        }
        if found.is_empty() {
            // With Talos, the address names only a machine. The certificates identify the cluster.
            let inputs = provider.inputs.iter();
            let logins =
                inputs.filter(|input| TYPES.of_earlier_cluster.contains(&input.resource.r#type));
            found = clusters(self.origin(workspace, logins).hosts);
        }
        found
    }

    /// Returns the type under which the catalogue lists this block. For an `azapi_resource`, that
    /// is the equivalent `azurerm` type, if there is one.
    pub fn type_of<'a>(&self, block: &'a ResourceAddress) -> &'a str {
        let counted = self.counts_as.get(block).copied();
        counted.unwrap_or(&block.resource.r#type)
    }

    fn presumed_behind(&self, workspace: &Workspace, provider: &ProviderAddress) -> Blocks {
        let provider = &workspace.providers[provider];
        let is_known = |block: &ResourceAddress| {
            self.is_cluster(block) && !workspace.resources[block].disabled
        };
        if workspace
            .with_ancestors(&provider.parents)
            .iter()
            .any(is_known)
        {
            return Blocks::new();
        }
        let could_be_one = |block: &ResourceAddress| {
            let resource = &workspace.resources[block];
            !resource.disabled
                && !self.is_network_block(block)
                && !self.is_cluster_provider(&resource.provider)
        };
        let Origin { mut hosts, through } = self.origin(workspace, &provider.address_sources);
        hosts.retain(could_be_one);
        if hosts.is_empty() {
            hosts = self.scripts_before(workspace, through);
            hosts.retain(could_be_one);
        }
        hosts
    }

    /// Returns the resources with a provisioner that these blocks depend on. A script passes on no
    /// value: it writes a file, which another block reads after a `depends_on`.
    fn scripts_before(&self, workspace: &Workspace, mut seen: Blocks) -> Blocks {
        let mut scripts = Blocks::new();
        let mut open = Vec::from_iter(seen.iter().cloned());
        while let Some(block) = open.pop() {
            for parent in &workspace.resources[&block].parents {
                if !self.passes_on(workspace, parent) {
                    if workspace.has_provisioner(parent) {
                        scripts.insert(parent.clone());
                    }
                } else if !TYPES.surroundings.contains(&parent.resource.r#type)
                    && seen.insert(parent.clone())
                {
                    open.push(parent.clone());
                }
            }
        }
        scripts
    }
}

fn counted_as(workspace: &Workspace) -> BTreeMap<ResourceAddress, &'static str> {
    let blocks = workspace.resources.keys();
    blocks
        .filter(|block| block.resource.r#type == AZAPI)
        .filter_map(|block| {
            let written = workspace.text_at(block, &[AZAPI_TYPE])?;
            Some((block.clone(), azure_equivalent(&written)?))
        })
        .collect()
}

/// Returns the catalogued type for the `type` of an `azapi_resource`. Azure ignores case in it, and
/// the API's version follows an `@`.
fn azure_equivalent(written: &str) -> Option<&'static str> {
    let (name, _version) = written.split_once('@')?;
    let found = TYPES.azapi.types.get(&name.to_lowercase());
    found.map(String::as_str)
}
