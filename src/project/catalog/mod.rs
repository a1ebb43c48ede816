//! Knowledge about clouds, controllers and errors, as embedded data.

mod callers;
pub mod checks;
mod clusters;
mod controllers;
mod errors;
pub mod leftovers;
mod objects;
pub mod servers;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::LazyLock;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::config::CatalogAdditions;
use crate::model::address::{Mode, ProviderAddress, ResourceAddress, ResourceName};
use crate::model::change::Diagnostic;
use crate::model::state::Instance;

pub use self::callers::caller_attributes;
pub use self::clusters::{Basis, Origin};
pub use self::errors::{Class, Known, Lookup};
pub use self::servers::is_address_name;

static TYPES: LazyLock<Types> = LazyLock::new(|| embedded(include_str!("resources.toml")));

/// `resources.toml`, which explains each field.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Types {
    cluster_providers: BTreeSet<String>,
    offline: BTreeSet<String>,
    serverless_providers: BTreeSet<String>,
    inert_providers: BTreeSet<String>,
    cloud_providers: BTreeSet<String>,
    scripts: BTreeSet<String>,
    pass_on: BTreeSet<String>,
    surroundings: BTreeSet<String>,
    of_earlier_cluster: BTreeSet<String>,
    machines: BTreeSet<String>,
    machine_groups: BTreeSet<String>,
    on_machines: BTreeSet<String>,
    network: BTreeSet<String>,
    slow: BTreeSet<String>,
    grants: BTreeSet<String>,
    deploy: BTreeSet<String>,
    need_crd: BTreeSet<String>,
    install_crd: BTreeSet<String>,
    built_in_groups: BTreeSet<String>,
    manifests: BTreeMap<String, String>,
    usual_endpoints: Vec<String>,
    incarnation: Vec<String>,
    clusters: BTreeMap<String, Vec<String>>,
    azapi: Azapi,
    eks: Eks,
    protection: Protection,
    identities: BTreeMap<String, Vec<String>>,
    values: BTreeMap<String, Vec<String>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Azapi {
    endpoints: Vec<String>,
    types: BTreeMap<String, String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Eks {
    add_ons: BTreeSet<String>,
    need_no_nodes: BTreeSet<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Protection {
    attributes: Vec<String>,
    on: BTreeSet<String>,
    lifted_by: BTreeSet<String>,
    templates: BTreeSet<String>,
    forced: BTreeSet<String>,
}

/// The built-in knowledge, with the user's additions.
#[derive(Clone, Debug, Default)]
pub struct Catalog {
    additions: CatalogAdditions,
    /// The blocks of a generic type, each with the catalogued type that it stands for.
    counts_as: BTreeMap<ResourceAddress, &'static str>,
    presumed: BTreeSet<ResourceAddress>,
}

impl Catalog {
    pub fn new(additions: &CatalogAdditions) -> Self {
        Self {
            additions: additions.clone(),
            ..Self::default()
        }
    }

    pub fn is_cluster_provider(&self, provider: &ProviderAddress) -> bool {
        TYPES.cluster_providers.contains(provider.r#type())
            || self.additions.providers.contains(&provider.source)
    }

    pub fn is_serverless(&self, provider: &ProviderAddress) -> bool {
        TYPES.serverless_providers.contains(provider.r#type())
    }

    /// Whether its resources are values that exist only in the state.
    pub fn is_inert(&self, provider: &ProviderAddress) -> bool {
        TYPES.inert_providers.contains(provider.r#type())
    }

    /// Whether it talks to a service that is there before any workspace.
    pub fn is_cloud(&self, provider: &ProviderAddress) -> bool {
        TYPES.cloud_providers.contains(provider.r#type())
    }

    /// Whether it is a data source that never calls its provider's server.
    pub fn is_offline(&self, resource: &ResourceName) -> bool {
        resource.mode == Mode::Data && TYPES.offline.contains(&resource.r#type)
    }

    pub fn is_in_cluster(&self, resource: &ResourceName, provider: &ProviderAddress) -> bool {
        self.is_cluster_provider(provider) && !self.is_offline(resource)
    }

    /// Whether it is a plain machine, or a group of them.
    pub fn is_machine(&self, resource: &ResourceName) -> bool {
        is_one_of(&TYPES.machines, resource) || self.is_machine_group(resource)
    }

    pub fn is_machine_group(&self, resource: &ResourceName) -> bool {
        is_one_of(&TYPES.machine_groups, resource)
    }

    /// An `azapi_resource` counts by its type, here and below.
    pub fn is_network_block(&self, block: &ResourceAddress) -> bool {
        block.is_managed() && TYPES.network.contains(self.type_of(block))
    }

    /// Whether it is a node pool or an add-on.
    pub fn is_slow_block(&self, block: &ResourceAddress) -> bool {
        block.is_managed() && TYPES.slow.contains(self.type_of(block))
    }

    /// Whether it can let an identity into a cluster.
    pub fn is_grant(&self, resource: &ResourceName) -> bool {
        is_one_of(&TYPES.grants, resource)
    }

    /// Whether it puts objects into a cluster, though its provider is no cluster's.
    pub fn deploys(&self, resource: &ResourceName) -> bool {
        is_one_of(&TYPES.deploy, resource)
    }

    /// Whether it cannot even be planned before the CRD of its kind exists.
    pub fn needs_crd(&self, resource: &ResourceName) -> bool {
        is_one_of(&TYPES.need_crd, resource)
    }

    pub fn can_install_crd(&self, resource: &ResourceName) -> bool {
        is_one_of(&TYPES.install_crd, resource)
    }

    /// Differs between an object and its replacement, as far as the state tells them apart.
    /// Not to be shown: some IDs, such as a `random_string`'s, are the value itself.
    pub fn id_of(&self, instance: &Instance) -> String {
        let places = TYPES.incarnation.iter();
        let parts = places.filter_map(|place| match instance.attributes.pointer(place)? {
            Value::String(text) if !text.is_empty() => Some(text.clone()),
            Value::Number(number) => Some(number.to_string()),
            _ => None,
        });
        parts.collect::<Vec<_>>().join(" ")
    }

    /// Whether other in-cluster objects need this one in order to be deleted.
    pub fn is_held_back(&self, instance: &Instance) -> bool {
        let block = instance.address.block();
        let mut added = self.additions.controllers.iter();
        block.is_managed()
            && (controllers::is_built_in(instance)
                || added.any(|target| target.value.touches(&block)))
    }

    /// Whether the providers' own access may end with this in-cluster object.
    pub fn holds_access(&self, instance: &Instance) -> bool {
        controllers::is_aws_auth(instance)
    }

    /// The name of the attribute that would make the cloud refuse to delete this.
    pub fn deletion_protection(&self, instance: &Instance) -> Option<&'static str> {
        let protection = &TYPES.protection;
        if !instance.address.is_managed()
            || protection.lifted_by.contains(instance.provider.r#type())
            || is_one_of(&protection.templates, &instance.address.resource)
            || is_one_of(&protection.forced, &instance.address.resource)
                && instance.attributes["force_destroy"] == true
        {
            return None;
        }
        let mut names = protection.attributes.iter().map(String::as_str);
        names.find(
            |name| match instance.attributes.pointer(&format!("/{name}")) {
                Some(Value::Bool(on)) => *on,
                Some(Value::String(text)) => protection.on.contains(&text.to_lowercase()),
                _ => false,
            },
        )
    }

    /// Whether a delete only takes it out of the state.
    pub fn is_abandoned(&self, instance: &Instance) -> bool {
        let policy = instance.text("deletion_policy");
        policy.is_some_and(|it| it.eq_ignore_ascii_case("abandon"))
            || instance.attributes["skip_destroy"] == true
    }

    /// Whether it is a held-back controller whose uninstall needs pods, and that nodes do without.
    pub fn uninstalls_on_nodes(&self, instance: &Instance) -> bool {
        let block = instance.address.block();
        let mut added = self.additions.controllers.iter();
        controllers::uninstalls_on_nodes(instance) && !added.any(|it| it.value.touches(&block))
    }

    pub fn classify(&self, diagnostic: &Diagnostic) -> Known {
        errors::classify(diagnostic, &self.additions.transient_errors)
    }

    /// The attributes that matter when a resource of this type fails.
    pub fn values_to_show(&self, resource_type: &str) -> &'static [String] {
        TYPES.values.get(resource_type).map_or(&[], Vec::as_slice)
    }
}

/// The JSON pointers to all that a run looks at in a resource of this type, unless it reads the
/// resource whole. The rest is dropped when the state is read.
pub fn consulted_places(r#type: &str) -> Vec<&'static str> {
    static PROTECTION: LazyLock<Vec<String>> = LazyLock::new(|| {
        let names = TYPES.protection.attributes.iter();
        let names = names
            .map(String::as_str)
            .chain(["force_destroy", "skip_destroy"]);
        names.map(|name| format!("/{name}")).collect()
    });
    let identity = TYPES
        .identities
        .iter()
        .filter(|(start, _)| r#type.starts_with(*start))
        .flat_map(|(_, places)| places);
    let places = PROTECTION
        .iter()
        .chain(&TYPES.incarnation)
        .chain(identity)
        .chain(controllers::places(r#type));
    let mut places: Vec<_> = places.map(String::as_str).collect();
    if r#type == clusters::AZAPI {
        places.push("/type");
        places.extend(TYPES.azapi.endpoints.iter().map(String::as_str));
    }
    places
}

fn embedded<T: DeserializeOwned>(text: &str) -> T {
    toml::from_str(text).expect("the embedded catalogue is valid, as its tests show")
}

fn is_one_of(types: &BTreeSet<String>, resource: &ResourceName) -> bool {
    resource.mode == Mode::Managed && types.contains(&resource.r#type)
}

/// The strings at these JSON pointers, or in lists there, but for empty ones.
fn texts_at<'a>(instance: &'a Instance, places: &'a [String]) -> impl Iterator<Item = &'a str> {
    places
        .iter()
        .filter_map(|place| instance.attributes.pointer(place))
        .flat_map(|value| match value {
            Value::Array(items) => items.as_slice(),
            _ => std::slice::from_ref(value),
        })
        .filter_map(Value::as_str)
        .filter(|text| !text.is_empty())
}
