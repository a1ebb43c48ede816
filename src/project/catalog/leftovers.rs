//! What controllers make in a cloud, and how it is known. `leftovers.toml` explains each field.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use serde::Deserialize;

use super::embedded;
use crate::model::quoted;
use crate::model::state::Instance;

static KNOWN: LazyLock<Known> = LazyLock::new(|| embedded(include_str!("leftovers.toml")));

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Known {
    controllers: BTreeMap<String, Controller>,
    kinds: Vec<Kind>,
    commands: BTreeMap<String, Vec<String>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Controller {
    pub cluster_tag: Option<String>,
    #[serde(default)]
    pub tag_may_be_shared: bool,
    pub marks: Vec<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Kind {
    pub r#type: String,
    pub plural: String,
    pub tagged: String,
    #[serde(default)]
    pub id_is_arn: bool,
    made_by: Vec<String>,
    pub list: Option<List>,
    pub read: Option<Read>,
    #[serde(default)]
    pub comes_and_goes: bool,
    /// Arguments that are true when it is deleted.
    #[serde(default)]
    pub switches: Vec<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct List {
    pub data_source: String,
    pub filter: Option<(String, String)>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Read {
    pub data_source: String,
    pub argument: String,
    /// The place of its network's ID, or of a subnet's. None for a kind that has no network.
    pub network: Option<String>,
}

pub fn kinds() -> &'static [Kind] {
    &KNOWN.kinds
}

impl Kind {
    pub fn controllers(&self) -> impl Iterator<Item = &'static Controller> {
        self.made_by.iter().map(|name| &KNOWN.controllers[name])
    }
}

/// The cloud's own commands that show what this cluster or network may have left.
pub fn commands(instance: &Instance) -> Vec<String> {
    let fill = |part: &str| match part.split_once('}') {
        Some((place, rest)) => match instance
            .attributes
            .pointer(place)
            .and_then(|it| it.as_str())
        {
            Some(value) => quoted(value) + rest,
            None => place.trim_start_matches('/').to_uppercase() + rest,
        },
        None => part.to_owned(),
    };
    let all = KNOWN.commands.get(&instance.address.resource.r#type);
    let all = all.into_iter().flatten();
    all.map(|it| it.split('{').map(fill).collect()).collect()
}
