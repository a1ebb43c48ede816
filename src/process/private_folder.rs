//! The folder, closed to other users, that holds a run's plans, logs and credentials.

use std::cell::Cell;
use std::fs::{File, OpenOptions, Permissions};
use std::io;
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use super::abandoned;
use crate::model::problem::Problem;

/// The folder is removed when this is dropped, unless `keep` was called. If the run is killed, a
/// later run removes it.
pub struct PrivateFolder {
    folder: tempfile::TempDir,
    files: Cell<u32>,
    kept: Cell<bool>,
    /// The folder's lock. It is `None` on a file system without locks, where no later run will
    /// remove the folder.
    _in_use: Option<File>,
}

impl PrivateFolder {
    pub fn new() -> Result<Self, Problem> {
        abandoned::remove_all_in(&std::env::temp_dir());
        let folder = tempfile::Builder::new()
            .prefix(abandoned::PREFIX)
            .permissions(Permissions::from_mode(0o700))
            .tempdir()
            .map_err(|error| {
                Problem::usage(format!("cannot make a temporary folder: {error}"))
                    .hint("set TMPDIR to a folder that you can write to")
            })?;
        Ok(Self {
            _in_use: abandoned::mark_in_use(folder.path()).ok(),
            folder,
            files: Cell::new(0),
            kept: Cell::new(false),
        })
    }

    /// Returns a new path in the folder, such as `003-plan`.
    pub fn fresh(&self, name: &str) -> PathBuf {
        self.files.set(self.files.get() + 1);
        self.folder
            .path()
            .join(format!("{:03}-{name}", self.files.get()))
    }

    pub fn path(&self) -> &Path {
        self.folder.path()
    }

    pub fn holds(&self, path: &Path) -> bool {
        path.starts_with(self.folder.path())
    }

    pub fn keep(&self) -> PathBuf {
        self.kept.set(true);
        abandoned::never_remove(self.folder.path());
        self.folder.path().to_owned()
    }
}

impl Drop for PrivateFolder {
    fn drop(&mut self) {
        self.folder.disable_cleanup(self.kept.get());
    }
}

/// Creates the file that a child process writes to. While the child has it open, no later run
/// removes the folder, even if stagectl itself has been killed.
pub fn create_log(path: &Path) -> io::Result<File> {
    let log = create_private(path)?;
    // Where this fails, the folder could not be locked either, and so is never removed.
    let _ = log.lock_shared();
    Ok(log)
}

/// Creates a new file that only its owner can read.
pub fn create_private(path: &Path) -> io::Result<File> {
    OpenOptions::new()
        .append(true)
        .create_new(true)
        .mode(0o600)
        .open(path)
}
