//! The resource, data source and ephemeral types of `types.toml`, which explains their keys.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use serde::Deserialize;
use serde_json::{Map, Value};

pub static TYPES: LazyLock<Types> =
    LazyLock::new(|| toml::from_str(include_str!("types.toml")).unwrap());

#[derive(Deserialize)]
pub struct Types {
    pub resources: BTreeMap<String, Type>,
    pub data: BTreeMap<String, Type>,
    pub ephemeral: BTreeMap<String, Type>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Type {
    pub role: Option<Role>,
    pub parent: Option<String>,

    pub looks_up: bool,
    pub is_leased: bool,
    pub fixed: BTreeMap<String, String>,
    pub mutable: BTreeMap<String, String>,
    pub defaults: Map<String, Value>,
    pub computed: Map<String, Value>,
    pub sensitive: Vec<String>,
    pub given: BTreeMap<String, Map<String, Value>>,
}

#[derive(Clone, Copy, Deserialize, PartialEq, Eq)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    Network,
    Cluster,
    AccessEntry,
    AccessPolicy,
}

impl Type {
    /// The arguments whose change replaces a resource.
    pub fn fixed_arguments(&self) -> impl Iterator<Item = &str> {
        self.fixed
            .keys()
            .chain(&self.parent)
            .map(String::as_str)
            .chain(["name"])
    }
}
