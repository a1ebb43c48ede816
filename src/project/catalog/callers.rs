//! Knows which data sources describe the identity that runs Terraform.

use std::collections::BTreeMap;
use std::sync::LazyLock;

static CALLERS: LazyLock<BTreeMap<String, Vec<String>>> =
    LazyLock::new(|| super::embedded(include_str!("callers.toml")));

/// The attributes of a data source of this type that differ between two roles of one account.
pub fn caller_attributes(data_source_type: &str) -> &'static [String] {
    CALLERS.get(data_source_type).map_or(&[], Vec::as_slice)
}
