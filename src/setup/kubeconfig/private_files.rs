//! Places and writes the files in which a context keeps its secrets.

use std::fs::DirBuilder;
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use sha2::{Digest, Sha256};

use crate::model::hex;
use crate::process::whole_file::{self, Readers};
use crate::setup::Invocation;

/// The path of a file that is named after `key`, in a folder below the user's home. Secrets stay
/// out of the checkout, because CI may archive that.
pub fn file_in_home(invocation: &Invocation, folder: &str, key: &str) -> Option<PathBuf> {
    let home = invocation
        .environment
        .get("HOME")
        .filter(|home| !home.is_empty())?;
    Some(Path::new(home).join(folder).join(hex(&Sha256::digest(key))))
}

/// Writes a file that only its owner can read, in a folder that is closed to others if it is new.
pub fn write_private(file: &Path, text: &str) -> io::Result<()> {
    let folder = file.parent().unwrap_or(file);
    DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(folder)?;
    whole_file::write(file, text.as_bytes(), Readers::Owner)
}
