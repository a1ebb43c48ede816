//! Reads what a plan's refresh has found changed, and what the plan would do about it.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::path::Path;

use super::json::{self, Change, Entry, ResourceChange};
use crate::model::address::InstanceAddress;
use crate::model::drift::Refreshed;
use crate::model::edits::Edit;

/// `file` holds the output of `show -json`.
pub fn read(file: &Path) -> io::Result<BTreeMap<InstanceAddress, Refreshed>> {
    let mut refreshed = BTreeMap::new();
    for resource in json::resource_drift(File::open(file)?)? {
        if keeps_its_object(&resource) {
            let changes = Refreshed {
                outside: values_of(&resource.change)?,
                planned: None,
            };
            refreshed.insert(resource.address.parse().map_err(io::Error::other)?, changes);
        }
    }
    json::read(File::open(file)?, |entry| {
        if let Entry::ResourceChange(resource) = entry
            && keeps_its_object(&resource)
            && let Ok(address) = resource.address.parse::<InstanceAddress>()
            && let Some(changes) = refreshed.get_mut(&address)
        {
            changes.planned = Some(values_of(&resource.change)?);
        }
        Ok(())
    })?;
    Ok(refreshed)
}

fn keeps_its_object(resource: &ResourceChange) -> bool {
    resource.deposed.is_none() && !resource.change.after.is_null()
}

fn values_of(change: &Change) -> io::Result<Edit> {
    Ok(Edit {
        before: change.before.parse()?,
        after: change.after.parse()?,
        after_unknown: change.after_unknown.parse()?,
        ..Edit::default()
    })
}
