//! A workspace with its configuration and split, and what they say of its clusters.

use std::collections::{BTreeMap, BTreeSet};

use super::{gate, some_of, waits};
use crate::catalog::Catalog;
use crate::config::{Config, DeclaredStage};
use crate::model::address::{ProviderAddress, ResourceAddress};
use crate::model::problem::Problem;
use crate::model::state::Instance;
use crate::split::{self, Split};
use crate::workspace::{Wanted, Workspace};

/// What the user has written, read and split.
pub struct Project {
    pub config: Config,
    pub workspace: Workspace,
    pub catalog: Catalog,
    pub split: Split,
}

impl Project {
    /// The resources whose attributes a run reads in full.
    pub fn read_whole(&self) -> impl Fn(&ResourceAddress) -> bool + use<'_> {
        let providers = self.cluster_providers().cloned().map(Wanted::Provider);
        let waits = self.config.stages.iter().flat_map(|stage| &stage.waits);
        let outputs = waits.flat_map(waits::outputs_in).map(Wanted::Output);
        let behind = self
            .workspace
            .behind(&providers.chain(outputs).collect::<Vec<_>>());
        move |block| {
            behind.contains(block) || self.catalog.is_cluster(block) || gate::is_local_file(block)
        }
    }

    pub(super) fn cluster_providers(&self) -> impl Iterator<Item = &ProviderAddress> {
        self.workspace
            .providers
            .keys()
            .filter(|provider| self.catalog.is_cluster_provider(provider))
    }

    /// The provider of a block that is in-cluster and not disabled.
    pub(super) fn cluster_provider(&self, block: &ResourceAddress) -> Option<&ProviderAddress> {
        let resource = self
            .workspace
            .resources
            .get(block)
            .filter(|resource| !resource.disabled)?;
        self.catalog
            .is_in_cluster(&block.resource, &resource.provider)
            .then_some(&resource.provider)
    }

    /// Whether one of these blocks is in-cluster, or depends on one that is.
    pub(super) fn rests_on_objects<'b>(
        &self,
        blocks: impl IntoIterator<Item = &'b ResourceAddress>,
    ) -> bool {
        let lineage = self.workspace.with_ancestors(blocks);
        lineage
            .iter()
            .any(|block| self.cluster_provider(block).is_some())
    }

    /// The provider that Terraform will use for it: the configuration's, if it is still there.
    pub(super) fn provider_of<'s>(&'s self, instance: &'s Instance) -> &'s ProviderAddress {
        let resource = self.workspace.resources.get(&instance.address.block());
        resource.map_or(&instance.provider, |resource| &resource.provider)
    }

    pub(super) fn is_in_cluster(&self, instance: &Instance) -> bool {
        self.catalog
            .is_in_cluster(&instance.address.resource, &instance.provider)
    }

    pub(super) fn owners(&self, provider: &ProviderAddress) -> BTreeSet<ResourceAddress> {
        split::owner(&self.workspace, &self.catalog, provider)
    }

    /// The blocks whose values a provider's arguments read.
    pub(super) fn inputs(
        &self,
        provider: &ProviderAddress,
    ) -> impl Iterator<Item = &ResourceAddress> + use<'_> {
        self.workspace
            .providers
            .get(provider)
            .into_iter()
            .flat_map(|provider| &provider.inputs)
    }

    pub(super) fn declared(&self, stage: usize) -> Option<&DeclaredStage> {
        self.config
            .stages
            .iter()
            .find(|declared| declared.name == self.split.stages[stage].name)
    }

    /// The provider with this name or, without one, any that reaches the only cluster.
    pub(super) fn choose_provider(
        &self,
        name: Option<&str>,
        option: &str,
    ) -> Result<ProviderAddress, Problem> {
        let is_written =
            |provider: &&ProviderAddress| self.workspace.providers[*provider].location.is_some();
        let mut candidates: Vec<_> = self.cluster_providers().collect();
        if name.is_none() && candidates.iter().any(is_written) {
            candidates.retain(is_written);
        }
        candidates.sort_by_key(|provider| provider.r#type() != "kubernetes");
        let chosen = match name {
            Some(name) => candidates
                .iter()
                .find(|provider| provider.to_string() == name),
            None => candidates
                .first()
                .filter(|_| self.count_clusters(candidates.iter().copied()) == 1),
        };
        chosen.map(|provider| (*provider).clone()).ok_or_else(|| {
            match (name, candidates.is_empty()) {
                (_, true) => Problem::usage("this workspace has no Kubernetes or Helm provider"),
                (Some(name), _) => Problem::usage(format!("there is no cluster provider `{name}`")),
                (None, _) => Problem::usage("this workspace may reach several clusters"),
            }
            .hint(match candidates.is_empty() {
                true => "add a `provider \"kubernetes\"` block, whose credentials stagectl can use"
                    .to_owned(),
                false => format!("name a provider with {option}: {}", some_of(&candidates)),
            })
        })
    }

    /// Providers count as one cluster when they have the same owners and no two are of one type.
    pub(super) fn count_clusters<'p>(
        &self,
        providers: impl IntoIterator<Item = &'p ProviderAddress>,
    ) -> usize {
        let mut per_type = BTreeMap::<_, usize>::new();
        let mut owners = BTreeSet::new();
        for provider in providers {
            *per_type.entry(provider.r#type()).or_default() += 1;
            owners.insert(self.owners(provider));
        }
        owners
            .len()
            .max(per_type.into_values().max().unwrap_or_default())
    }
}
