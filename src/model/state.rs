//! What stagectl needs to know of Terraform's state.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde_json::Value;

use super::address::{InstanceAddress, ProviderAddress, ResourceAddress};
use super::change::{Action, Change};

#[derive(Clone, Debug, Default)]
pub struct State {
    pub version: Version,
    pub instances: Vec<Instance>,
    pub outputs: BTreeMap<String, Output>,
}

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
    /// Whole for the resources that the reader was asked for; otherwise only those that the
    /// catalogue's `consulted_places` names.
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
        self.instances
            .iter()
            .find(|instance| instance.address == *address && !instance.deposed)
    }

    /// Whether the change replaces a tainted resource, which is one whose creation failed.
    pub fn is_retried_by(&self, change: &Change) -> bool {
        change.action == Action::Replace
            && self.find(&change.address).is_some_and(|old| old.tainted)
    }

    /// The blocks that have a managed instance.
    pub fn blocks(&self) -> BTreeSet<ResourceAddress> {
        self.managed()
            .map(|instance| instance.address.block())
            .collect()
    }
}

impl Instance {
    /// A top-level attribute that is a string and not empty.
    pub fn text(&self, attribute: &str) -> Option<&str> {
        self.attributes[attribute]
            .as_str()
            .filter(|text| !text.is_empty())
    }
}
