//! What to ask a cloud before a resource is created. `checks.toml` explains each field.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use regex::Regex;
use serde::de::Error;
use serde::{Deserialize, Deserializer};
use serde_json::{Map, Value};

use super::embedded;
use crate::model::address::{Mode, ResourceName};

pub static CHECKS: LazyLock<Checks> = LazyLock::new(|| embedded(include_str!("checks.toml")));

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Checks {
    pub subnets: BTreeMap<String, Subnets>,
    pub lookups: BTreeMap<String, Lookup>,
    #[serde(rename = "check")]
    pub rules: Vec<Rule>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Subnets {
    pub types: Vec<String>,
    pub zone: String,
    pub lookup: String,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Lookup {
    pub source: String,
    pub arguments: Map<String, Value>,
    pub listed: Vec<String>,
    pub zones: Option<String>,
    pub with: Option<String>,
    pub absent: Option<String>,
    pub id: Option<String>,
    #[serde(default)]
    pub made_by: BTreeMap<String, Vec<String>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Rule {
    pub types: Vec<String>,
    pub what: String,
    pub value: String,
    #[serde(default)]
    pub only_warns: bool,
    #[serde(default, deserialize_with = "pattern")]
    pub unlisted: Option<Regex>,
    pub unless: Option<String>,
    pub test: Test,
}

/// Those with a text name their lookup.
#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Test {
    Sold(Sold),
    Exists(String),
    Free(String),
    Version(String),
    AnyOf(Vec<String>),
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Sold {
    pub lookup: String,
    /// Their kind, and the place of their IDs.
    pub subnets: Option<(String, String)>,
    pub zones: Vec<String>,
    #[serde(deserialize_with = "pattern")]
    pub zone_like: Option<Regex>,
    pub falls_back: bool,
    pub sizes: Vec<String>,
}

fn pattern<'de, D: Deserializer<'de>>(text: D) -> Result<Option<Regex>, D::Error> {
    let pattern = Regex::new(&String::deserialize(text)?);
    pattern.map(Some).map_err(D::Error::custom)
}

pub fn rules_for(resource: &ResourceName) -> impl Iterator<Item = &'static Rule> {
    let all = CHECKS.rules.iter();
    all.filter(|rule| resource.mode == Mode::Managed && rule.types.contains(&resource.r#type))
}

/// What stands between the braces of an argument that is to be filled in.
pub fn blank(argument: &Value) -> Option<&str> {
    argument.as_str()?.strip_prefix('{')?.strip_suffix('}')
}

impl Rule {
    pub fn lookup(&self) -> Option<&'static Lookup> {
        match &self.test {
            Test::Sold(Sold { lookup, .. })
            | Test::Exists(lookup)
            | Test::Free(lookup)
            | Test::Version(lookup) => Some(&CHECKS.lookups[lookup]),
            Test::AnyOf(_) => None,
        }
    }

    /// All that it reads of a resource.
    pub fn places(&self) -> Vec<&str> {
        let mut places = Vec::from_iter(self.unless.iter().chain([&self.value]));
        match &self.test {
            Test::Sold(sold) => {
                let subnets = sold.subnets.iter().map(|(_, place)| place);
                places.extend(subnets.chain(&sold.zones).chain(&sold.sizes));
            }
            Test::AnyOf(all) => places.extend(all),
            Test::Exists(_) | Test::Free(_) | Test::Version(_) => {}
        }
        let arguments = self.lookup().into_iter().flat_map(|it| &it.arguments);
        let blanks = arguments.filter_map(|(_, argument)| blank(argument));
        let places = places.into_iter().map(String::as_str);
        Vec::from_iter(places.chain(blanks.filter(|it| it.starts_with('/'))))
    }
}
