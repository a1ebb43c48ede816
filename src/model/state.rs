//! What stagectl needs to know of Terraform's state.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde_json::Value;

use super::address::{InstanceAddress, ProviderAddress, ResourceAddress};
use super::change::{Action, Change};

#[derive(Clone, Debug, Default)]
pub struct State {
    pub version: Version,
    pub instances: Instances,
    pub outputs: BTreeMap<String, Output>,
}

/// The instances, sorted by address so that a lookup can use a binary search.
#[derive(Clone, Debug, Default)]
pub struct Instances(Vec<Instance>);

/// Tells one written state from another.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Version {
    /// Empty while no state has been written.
    pub lineage: String,
    pub serial: u64,
}

#[derive(Clone, Debug)]
pub struct Instance {
    pub address: InstanceAddress,
    pub provider: ProviderAddress,
    /// All ancestors, as they were when the object was last applied.
    pub dependencies: Vec<Arc<ResourceAddress>>,
    pub tainted: bool,
    /// The old object of an unfinished `create_before_destroy`.
    pub deposed: bool,
    pub create_before_destroy: bool,
    /// All attributes, if the state's reader was asked for this resource. Otherwise only those that
    /// the catalogue's `attributes_to_keep` names.
    pub attributes: Value,
}

#[derive(Clone, Debug)]
pub struct Output {
    pub value: Value,
    pub sensitive: bool,
}

impl State {
    pub fn managed(&self) -> impl Iterator<Item = &Instance> {
        self.instances
            .iter()
            .filter(|instance| instance.address.is_managed())
    }

    pub fn find(&self, address: &InstanceAddress) -> Option<&Instance> {
        let first = self
            .instances
            .partition_point(|instance| instance.address < *address);
        self.instances
            .get(first)
            .filter(|instance| instance.address == *address && !instance.deposed)
    }

    /// The object that a change is about. When a resource gains or loses `count`, Terraform moves it
    /// without a `moved` block, so the state still has it under its old address.
    pub fn stored_for(&self, change: &Change) -> Option<&Instance> {
        self.find(&change.address)
            .or_else(|| self.find(change.moved_from.as_ref()?))
    }

    pub fn in_blocks<'s, 'b>(
        &'s self,
        blocks: &'b BTreeSet<ResourceAddress>,
    ) -> impl Iterator<Item = &'s Instance> + use<'s, 'b> {
        self.managed()
            .filter(|instance| blocks.contains(&instance.address.block()))
    }

    pub fn tainted(&self) -> Vec<&InstanceAddress> {
        let tainted = self.managed().filter(|instance| instance.tainted);
        tainted.map(|instance| &instance.address).collect()
    }

    /// Whether the change replaces a tainted resource, which is one whose creation failed.
    pub fn is_retried_by(&self, change: &Change) -> bool {
        change.action == Action::Replace && self.stored_for(change).is_some_and(|old| old.tainted)
    }

    /// The blocks that have a managed instance.
    pub fn blocks(&self) -> BTreeSet<ResourceAddress> {
        self.managed()
            .map(|instance| instance.address.block())
            .collect()
    }
}

impl FromIterator<Instance> for Instances {
    fn from_iter<I: IntoIterator<Item = Instance>>(instances: I) -> Self {
        let mut all = Vec::from_iter(instances);
        all.sort_by(|one, other| (&one.address, one.deposed).cmp(&(&other.address, other.deposed)));
        Self(all)
    }
}

impl IntoIterator for Instances {
    type Item = Instance;
    type IntoIter = std::vec::IntoIter<Instance>;

    fn into_iter(self) -> Self::IntoIter {
        self.0.into_iter()
    }
}

impl std::ops::Deref for Instances {
    type Target = [Instance];

    fn deref(&self) -> &[Instance] {
        &self.0
    }
}

impl Instance {
    /// The certificates anywhere in its attributes, as DER.
    pub fn certificates(&self) -> BTreeSet<Vec<u8>> {
        super::certificates::certificates(&self.attributes)
    }

    /// A top-level attribute that is a string and not empty.
    pub fn text(&self, attribute: &str) -> Option<&str> {
        self.attributes[attribute]
            .as_str()
            .filter(|text| !text.is_empty())
    }
}
