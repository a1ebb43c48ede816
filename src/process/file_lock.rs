//! A lock between the runs in one checkout. The system releases it if its holder is killed.

use std::fs::{self, File, TryLockError};
use std::io;
use std::path::Path;
use std::time::Duration;

use nix::fcntl::{FcntlArg, FdFlag, fcntl};

use crate::model::problem::{Problem, Result};
use crate::model::stop::Stop;

const POLL_INTERVAL: Duration = Duration::from_millis(50);
/// A shorter wait is not worth a message.
const QUIET_WAIT: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Sharing {
    Shared,
    Exclusive,
}

/// The lock is held until this is dropped. Two locks on one path conflict within a process too.
pub struct FileLock(File);

impl FileLock {
    /// Returns None if another holder is in the way. The file and its folder are created if need be.
    pub fn try_acquire(path: &Path, sharing: Sharing) -> Result<Option<Self>> {
        let locked = open(path).map_err(TryLockError::Error).and_then(|file| {
            match sharing {
                Sharing::Shared => file.try_lock_shared()?,
                Sharing::Exclusive => file.try_lock()?,
            }
            Ok(file)
        });
        match locked {
            Ok(file) => Ok(Some(Self(file))),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => {
                let title = format!("cannot lock {}: {error}", path.display());
                Err(Problem::failed(title).hint("make its folder one that you can write to"))
            }
        }
    }

    /// Waits for the lock, until the run is stopped. If that takes a while, `on_wait` is called once.
    pub async fn acquire(
        path: &Path,
        sharing: Sharing,
        stop: &Stop,
        on_wait: impl Fn(),
    ) -> Result<Self> {
        let mut waited = Duration::ZERO;
        loop {
            if let Some(lock) = Self::try_acquire(path, sharing)? {
                return Ok(lock);
            }
            if waited == QUIET_WAIT {
                on_wait();
            }
            stop.sleep(POLL_INTERVAL).await?;
            waited += POLL_INTERVAL;
        }
    }

    /// Lets the programs that stagectl starts inherit the lock. It then lasts while Terraform runs,
    /// even if Terraform replaces stagectl or outlives it. Dropping the lock still releases it.
    pub fn pass_to_children(&self) -> io::Result<()> {
        fcntl(&self.0, FcntlArg::F_SETFD(FdFlag::empty()))?;
        Ok(())
    }
}

impl Drop for FileLock {
    fn drop(&mut self) {
        // Closing the file is not enough while a child has a copy of it.
        let _ = self.0.unlock();
    }
}

fn open(path: &Path) -> io::Result<File> {
    if let Some(folder) = path.parent() {
        fs::create_dir_all(folder)?;
    }
    // On NFS, a shared lock needs a readable file, and an exclusive lock a writable one.
    let mut options = File::options();
    options.read(true).append(true).create(true).open(path)
}
