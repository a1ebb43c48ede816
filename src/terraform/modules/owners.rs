//! Records which environment's working copy each package in the shared folder is.

use std::fs;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use crate::process::whole_file::{self, Readers};

/// Tells a folder from a later one of the same name. It survives a rename.
type Identity = (u64, Option<SystemTime>);

#[derive(PartialEq, Eq, Deserialize, Serialize)]
struct Record {
    environment: String,
    /// Plain Terraform's `init` makes the folder anew when it downloads.
    package: Identity,
    /// If this has changed too, the whole checkout was copied, as from a CI cache.
    records: Identity,
}

pub struct Owners(PathBuf);

impl Owners {
    pub fn of(plain_data_directory: &Path) -> Self {
        Self(plain_data_directory.join("stagectl/module-owners"))
    }

    /// None if `folder` is missing, or is plain Terraform's own download.
    pub fn find(&self, package: &Path, folder: &Path) -> Option<String> {
        let record = self.read(package)?;
        let is_same_folder = record.package == identity(folder).ok()?;
        let is_checkout_copied = record.records != identity(&self.0).ok()?;
        (is_same_folder || is_checkout_copied).then_some(record.environment)
    }

    pub fn record(&self, package: &Path, folder: &Path, environment: &str) -> io::Result<()> {
        fs::create_dir_all(&self.0)?;
        let record = Record {
            environment: environment.to_owned(),
            package: identity(folder)?,
            records: identity(&self.0)?,
        };
        if self.read(package).as_ref() == Some(&record) {
            return Ok(());
        }
        let text = serde_json::to_vec(&record)?;
        whole_file::write(&self.0.join(package), &text, Readers::AsBefore)
    }

    fn read(&self, package: &Path) -> Option<Record> {
        serde_json::from_slice(&fs::read(self.0.join(package)).ok()?).ok()
    }
}

fn identity(folder: &Path) -> io::Result<Identity> {
    let found = folder.symlink_metadata()?;
    Ok((found.ino(), found.created().ok()))
}
