//! Reads the states inside a saved plan.
//!
//! A plan is a zip archive that holds the state from before its refresh and from after it. Reading
//! those spares a `show -json`, which starts every provider.

use std::fs::File;
use std::io::{self, BufReader, Read};
use std::path::Path;

use serde::Deserialize;
use zip::ZipArchive;

use crate::model::address::ResourceAddress;
use crate::model::state::{State, Version};
use crate::terraform::state::file;

pub fn with_entry<T>(
    plan: &Path,
    name: &str,
    read: impl FnOnce(&mut dyn Read) -> io::Result<T>,
) -> io::Result<T> {
    read(&mut ZipArchive::new(File::open(plan)?)?.by_name(name)?)
}

/// The version of the state that the plan is based on. It is None for an encrypted plan.
pub fn state_version(plan: &Path) -> Option<Version> {
    #[derive(Deserialize)]
    struct Head {
        lineage: String,
        serial: u64,
    }
    let Head { lineage, serial } = with_entry(plan, "tfstate", |entry| {
        Ok(serde_json::from_reader(BufReader::new(entry))?)
    })
    .ok()?;
    Some(Version { lineage, serial })
}

pub fn refreshed(plan: &Path, keep_whole: &dyn Fn(&ResourceAddress) -> bool) -> io::Result<State> {
    with_entry(plan, "tfstate", |entry| file::parse(entry, keep_whole))
}

/// The text of the state from before the plan's refresh.
pub fn state_before(plan: &Path) -> io::Result<String> {
    with_entry(plan, "tfstate-prev", |entry| io::read_to_string(entry))
}
