//! Keeps two runs in one checkout from overwriting each other's kubeconfig.
//!
//! A provider may read its kubeconfig from a path that several environments share. Each run holds a
//! shared lock for that path until it ends, and needs the exclusive lock to write the file.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::fs::{self, File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};

use sha2::{Digest, Sha256};

use crate::model::hex;
use crate::model::problem::Problem;
use crate::ports::host::Afterwards;
use crate::process::whole_file::{self, Readers};

pub struct KubeconfigLocks {
    /// The folder of the lock files. The kubeconfigs themselves cannot carry the locks, because
    /// Terraform deletes and replaces them.
    folder: PathBuf,
    held: RefCell<BTreeMap<PathBuf, LockedFile>>,
}

struct LockedFile {
    lock: File,
    /// This is set once the run has written the file.
    original: Option<Original>,
}

/// A kubeconfig as the run found it.
struct Original {
    /// `None` if the file was missing or could not be read.
    content: Option<Vec<u8>>,
    afterwards: Afterwards,
}

impl KubeconfigLocks {
    pub fn new(root_module: &Path) -> Self {
        Self {
            folder: root_module.join(".terraform/stagectl/locks"),
            held: RefCell::default(),
        }
    }

    /// Locks the kubeconfig at `path` until the run ends, and writes `content` there if it is
    /// given.
    pub fn lock(
        &self,
        path: &Path,
        content: Option<&str>,
        afterwards: Afterwards,
    ) -> Result<(), Problem> {
        let name = path.display();
        match self.try_lock(path, content, afterwards) {
            Ok(()) => Ok(()),
            Err(TryLockError::WouldBlock) => Err(Problem::failed(format!(
                "another run in this checkout is using {name} for another cluster"
            ))
            .hint("wait until it has ended, or give each environment's kubeconfig its own path")),
            // If the file is not written, a provider would connect to whichever cluster it names
            // now.
            Err(TryLockError::Error(error)) if content.is_some() => Err(Problem::failed(format!(
                "cannot write the state's kubeconfig to {name}: {error}"
            ))
            .hint("make that place writable, or put the kubeconfig there yourself")),
            // The file already has the right content, so the run can go on without a lock.
            Err(TryLockError::Error(_)) => Ok(()),
        }
    }

    fn try_lock(
        &self,
        path: &Path,
        content: Option<&str>,
        afterwards: Afterwards,
    ) -> Result<(), TryLockError> {
        let mut held = self.held.borrow_mut();
        let file = match held.entry(path.to_owned()) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => {
                let lock = self.open_lock_file(path).map_err(TryLockError::Error)?;
                entry.insert(LockedFile {
                    lock,
                    original: None,
                })
            }
        };
        if let Some(content) = content {
            file.lock.try_lock()?;
            if file.original.is_none() {
                file.original = Some(Original {
                    content: fs::read(path).ok(),
                    afterwards,
                });
            }
            write(path, content.as_bytes()).map_err(TryLockError::Error)?;
        }
        file.lock.try_lock_shared()
    }

    fn open_lock_file(&self, kubeconfig: &Path) -> io::Result<File> {
        let normalized = PathBuf::from_iter(kubeconfig.components());
        let name = hex(&Sha256::digest(normalized.as_os_str().as_encoded_bytes()));
        fs::create_dir_all(&self.folder)?;
        File::create(self.folder.join(name))
    }
}

impl Drop for KubeconfigLocks {
    fn drop(&mut self) {
        for (path, file) in self.held.take() {
            let Some(original) = file.original else {
                continue;
            };
            // A run that has started in the meantime may rely on the file as it is now.
            if file.lock.try_lock().is_err() {
                continue;
            }

            let _ = match (original.content, original.afterwards) {
                (Some(old), Afterwards::PutBack | Afterwards::Undo) => write(&path, &old),
                (None, Afterwards::Undo) => fs::remove_file(path),
                _ => Ok(()),
            };
        }
    }
}

fn write(path: &Path, content: &[u8]) -> io::Result<()> {
    let path = path.canonicalize().unwrap_or_else(|_| path.to_owned());
    whole_file::write(&path, content, Readers::Owner)
}
