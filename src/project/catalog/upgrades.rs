//! What a change of a cluster's version or of a node pool means.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::LazyLock;

use serde::Deserialize;

use super::embedded;

pub static UPGRADES: LazyLock<Upgrades> = LazyLock::new(|| embedded(include_str!("upgrades.toml")));

/// `upgrades.toml`, which explains each field.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Upgrades {
    pub leave_nodes: BTreeSet<String>,
    pub sizes: BTreeSet<String>,
    pub pools: BTreeMap<String, String>,
    pub clusters: BTreeMap<String, VersionRules>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct VersionRules {
    pub version: String,
    pub running: Option<String>,
    #[serde(default)]
    pub nodes: Vec<String>,
    pub skip: Option<String>,
    pub downgrade: Option<String>,
    #[serde(default)]
    pub even_until: u32,
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::project::catalog::TYPES;

    #[test]
    fn each_type_is_a_catalogued_cluster_or_node_pool() {
        for r#type in UPGRADES.clusters.keys() {
            assert!(TYPES.clusters.contains_key(r#type), "{type}");
        }
        for r#type in UPGRADES.pools.keys() {
            assert!(TYPES.slow.contains(r#type), "{type}");
        }
    }
}
