//! Keeps two runs in one checkout from needing different contents in one kubeconfig.
//!
//! Each run shares a lock on the file while it lasts, and writes the file only if it alone has it.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::fs::{self, File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};

use sha2::{Digest, Sha256};

use crate::model::hex;
use crate::model::problem::Problem;
use crate::ports::host::Afterwards;
use crate::process::whole_file::{self, Readers};

pub struct Claims {
    /// Has the locks, since Terraform deletes and replaces the files themselves.
    folder: PathBuf,
    held: RefCell<BTreeMap<PathBuf, Claim>>,
}

struct Claim {
    lock: File,
    /// What the run found there, if it has written the file, and what is to become of that.
    replaced: Option<(Option<Vec<u8>>, Afterwards)>,
}

impl Claims {
    pub fn new(root_module: &Path) -> Self {
        Self {
            folder: root_module.join(".terraform/stagectl/locks"),
            held: RefCell::default(),
        }
    }

    pub fn take(
        &self,
        path: &Path,
        content: Option<&str>,
        afterwards: Afterwards,
    ) -> Result<(), Problem> {
        let name = path.display();
        match self.try_take(path, content, afterwards) {
            Ok(()) => Ok(()),
            Err(TryLockError::WouldBlock) => Err(Problem::failed(format!(
                "another run in this checkout is using {name} for another cluster"
            ))
            .hint("wait until it has ended, or give each environment's kubeconfig its own path")),
            // Without it a provider could lead to whichever cluster the file names now.
            Err(TryLockError::Error(error)) if content.is_some() => Err(Problem::failed(format!(
                "cannot write the state's kubeconfig to {name}: {error}"
            ))
            .hint("make that place writable, or put the kubeconfig there yourself")),
            // A file that is right can do without a lock.
            Err(TryLockError::Error(_)) => Ok(()),
        }
    }

    fn try_take(
        &self,
        path: &Path,
        content: Option<&str>,
        afterwards: Afterwards,
    ) -> Result<(), TryLockError> {
        let mut held = self.held.borrow_mut();
        if !held.contains_key(path) {
            let normal = PathBuf::from_iter(path.components());
            let name = hex(&Sha256::digest(normal.as_os_str().as_encoded_bytes()));
            let lock = fs::create_dir_all(&self.folder)
                .and_then(|()| File::create(self.folder.join(name)));
            let lock = lock.map_err(TryLockError::Error)?;
            let replaced = None;
            held.insert(path.to_owned(), Claim { lock, replaced });
        }
        let Some(claim) = held.get_mut(path) else {
            return Ok(());
        };
        if let Some(content) = content {
            claim.lock.try_lock()?;
            claim
                .replaced
                .get_or_insert_with(|| (fs::read(path).ok(), afterwards));
            write(path, content.as_bytes()).map_err(TryLockError::Error)?;
        }
        claim.lock.try_lock_shared()
    }
}

impl Drop for Claims {
    fn drop(&mut self) {
        for (path, claim) in self.held.take() {
            // A run that has begun since may rely on the file as it is.
            let _ = match claim.replaced.filter(|_| claim.lock.try_lock().is_ok()) {
                Some((Some(old), Afterwards::PutBack | Afterwards::Undo)) => write(&path, &old),
                Some((None, Afterwards::Undo)) => fs::remove_file(path),
                _ => Ok(()),
            };
        }
    }
}

fn write(path: &Path, content: &[u8]) -> io::Result<()> {
    let path = path.canonicalize().unwrap_or_else(|_| path.to_owned());
    whole_file::write(&path, content, Readers::Owner)
}
