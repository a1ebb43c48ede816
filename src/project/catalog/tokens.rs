//! Knows which providers' tokens the relay can renew, and which tokens outlast a Terraform call.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use serde::Deserialize;

use crate::model::address::{Mode, ResourceName};

static TOKENS: LazyLock<Tokens> = LazyLock::new(|| super::embedded(include_str!("tokens.toml")));

/// `tokens.toml`, which explains each field.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Tokens {
    take_plugin: BTreeSet<String>,
    outlast_their_call: BTreeSet<String>,
}

pub fn takes_token_plugin(provider_type: &str) -> bool {
    TOKENS.take_plugin.contains(provider_type)
}

/// Whether credentials from this resource may end with the Terraform call that has read them.
pub fn may_be_leased(resource: &ResourceName) -> bool {
    resource.mode == Mode::Ephemeral && !TOKENS.outlast_their_call.contains(&resource.r#type)
}
