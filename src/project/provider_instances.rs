//! Tells apart the instances of a provider block with OpenTofu's `for_each`.
//!
//! The split and the dependency graph know only blocks. All that concerns a server, such as a gate,
//! a cluster's identity or a drain, concerns one instance, since each may lead to another server. A
//! block without `for_each` is its own only instance.

use std::collections::BTreeMap;

use super::Project;
use super::workspace::{Follow, Start};
use crate::model::address::{InstanceAddress, Key, ProviderAddress, Providers};
use crate::model::state::{Instance, State};

/// The instances of each gated provider block that has `for_each`.
pub type ProviderInstances = BTreeMap<ProviderAddress, BlockInstances>;

#[derive(Clone, Debug)]
pub struct BlockInstances {
    known: Vec<ProviderAddress>,
    /// False if `for_each` could not be evaluated, so that there may be more.
    is_complete: bool,
}

impl Project {
    /// The gated provider blocks that have `for_each`.
    pub fn repeated_providers(&self) -> Vec<&ProviderAddress> {
        let mut blocks = Vec::from_iter(self.workspace.providers.keys());
        blocks.retain(|block| self.has_gate(block) && self.workspace.has_for_each(block));
        blocks
    }

    pub fn knows_provider_keys(&self) -> bool {
        self.provider_instances.get().is_some()
    }

    /// Records the keys of the `repeated_providers`. A block that `keys` lacks gets those that the
    /// state has for it. If there are none, the block stands for all its instances.
    pub fn learn_provider_keys(&self, keys: &BTreeMap<&ProviderAddress, Vec<Key>>, state: &State) {
        let instances = |block: &ProviderAddress| {
            if let Some(keys) = keys.get(block) {
                let with_key = |key: &Key| ProviderAddress {
                    key: Some(key.clone()),
                    ..block.clone()
                };
                return keys.iter().map(with_key).collect();
            }
            let all = state.instances.iter();
            let mut stored = Providers::from_iter(all.map(|instance| instance.provider.clone()));
            stored.retain(|provider| provider.key.is_some() && provider.block() == *block);
            if stored.is_empty() {
                stored.insert(block.clone());
            }
            Vec::from_iter(stored)
        };
        self.provider_instances.get_or_init(|| {
            let blocks = self.repeated_providers().into_iter();
            blocks
                .map(|block| {
                    let found = BlockInstances {
                        known: instances(block),
                        is_complete: keys.contains_key(block),
                    };
                    (block.clone(), found)
                })
                .collect()
        });
    }

    /// The instances of a gated provider's block. Any other address stands for itself.
    pub fn instances_of<'s>(&'s self, provider: &'s ProviderAddress) -> &'s [ProviderAddress] {
        let known = self.provider_instances.get();
        match known.and_then(|known| known.get(provider)) {
            Some(instances) => &instances.known,
            None => std::slice::from_ref(provider),
        }
    }

    /// The instances of a provider that a resource may use. OpenTofu wants a provider's `for_each`
    /// to outlive its resources, so it often has keys without a server, and those are left out.
    pub fn usable_instances<'s>(
        &'s self,
        state: &State,
        provider: &'s ProviderAddress,
    ) -> Vec<&'s ProviderAddress> {
        let mut instances = Vec::from_iter(self.instances_of(provider));
        instances.retain(|instance| instance.key.is_none() || self.has_server(state, instance));
        instances
    }

    /// Whether the provider's server may exist. This is false only if the workspace builds the
    /// server, and the state has neither the server nor any resource of this provider.
    pub fn has_server(&self, state: &State, provider: &ProviderAddress) -> bool {
        let hosts = self.hosts(provider);
        let mut built = Vec::from_iter(state.in_blocks(&hosts));
        if provider.key.is_some() {
            let read = self.trace_to_clusters(Start::Provider(provider), Follow::Values);
            built.retain(|host| !read.rules_out(&host.address));
        }
        hosts.is_empty()
            || !built.is_empty()
            || state
                .managed()
                .any(|instance| self.provider_of(instance) == provider)
    }

    /// The provider that Terraform will use for this instance. That is the one in the
    /// configuration, or the one in the state if the block has been removed.
    ///
    /// The key is the stored one, through which the object was made and will be deleted. The code's
    /// key counts only if the stored one no longer exists, as after a rename.
    pub fn provider_of<'s>(&'s self, instance: &'s Instance) -> &'s ProviderAddress {
        let stored = &instance.provider;
        let Some(resource) = self.workspace.resources.get(&instance.address.block()) else {
            return stored;
        };
        let block = &resource.provider;
        if self.instances_of(block).contains(stored) {
            return stored;
        }
        if let Some(written) = self.written_instance(&instance.address) {
            return written;
        }
        if stored.block() == *block && self.workspace.has_for_each(block) {
            return stored;
        }
        block
    }

    /// The gated providers through which the object at this address is found and deleted.
    pub fn present_providers<'s>(
        &'s self,
        state: &'s State,
        address: &InstanceAddress,
    ) -> Vec<&'s ProviderAddress> {
        let Some(provider) = self.gated_provider_of_change(state, address) else {
            return Vec::new();
        };
        let mut found = Vec::from_iter(state.find(address).map(|stored| self.provider_of(stored)));
        found.extend(self.written_instance(address));
        if found.iter().all(|provider| provider.key.is_none()) {
            found.extend(self.usable_instances(state, provider));
        }
        found.sort();
        found.dedup();
        found
    }

    /// All the gated providers that a create or an update of this address may go through. A key that
    /// only a plan can tell may have changed since the object was made.
    pub fn possible_providers<'s>(
        &'s self,
        state: &'s State,
        address: &InstanceAddress,
    ) -> Vec<&'s ProviderAddress> {
        let mut found = self.present_providers(state, address);
        if let Some(block) = self.gated_provider(&address.block())
            && self.written_instance(address).is_none()
        {
            found.extend(self.usable_instances(state, block));
            // The block stands for the instances that are not known. Its gate is unverified.
            if self.may_have_more_instances(block) {
                found.push(block);
            }
        }
        found.sort();
        found.dedup();
        found
    }

    /// The provider of an in-cluster resource, if it is certain which instance that is.
    pub fn certain_cluster_provider<'s>(
        &'s self,
        state: &'s State,
        address: &InstanceAddress,
    ) -> Option<&'s ProviderAddress> {
        let block = self.cluster_provider(&address.block())?;
        if let [only] = self.instances_of(block)
            && (only.key.is_none() || !self.may_have_more_instances(block))
        {
            return Some(only);
        }
        let written = self.written_instance(address)?;
        let stored = state.find(address).map(|stored| self.provider_of(stored));
        stored
            .is_none_or(|stored| stored == written)
            .then_some(written)
    }

    fn may_have_more_instances(&self, block: &ProviderAddress) -> bool {
        let all = self.provider_instances.get();
        all.and_then(|all| all.get(block))
            .is_some_and(|instances| !instances.is_complete)
    }

    /// The provider instance that the code gives a resource, if its key can be told without a plan.
    fn written_instance(&self, address: &InstanceAddress) -> Option<&ProviderAddress> {
        let resource = self.workspace.resources.get(&address.block())?;
        let instances = self.provider_instances.get()?.get(&resource.provider)?;
        let key = Some(self.workspace.provider_key(address)?);
        instances.known.iter().find(|instance| instance.key == key)
    }

    /// Whether the user's name stands for this provider. A block's name does if the block has no
    /// other instance.
    pub fn is_named(&self, provider: &ProviderAddress, name: &str) -> bool {
        let block = provider.block();
        let is_alone = self.instances_of(&block) == std::slice::from_ref(provider);
        provider.to_string() == name || (is_alone && block.to_string() == name)
    }
}
