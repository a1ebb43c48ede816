//! Removes the private folders of runs that were killed, whose saved plans hold credentials.
//!
//! A run locks its folder, and each child that it starts inherits a lock on its own log. The system
//! drops a lock when its last holder ends, so a folder with no lock in it is in nobody's use.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

pub const PREFIX: &str = "stagectl-";

/// Only a folder that holds this file is ever removed. A run deletes it to keep the folder.
const MARKER: &str = "remove-if-abandoned";

/// Terraform says this when it can save its state neither in the backend nor as `errored.tfstate`.
/// It then prints the state, so that log is the only copy.
const STATE_IN_LOG: &[u8] = b"Failed to create local state file";

/// The folder is in use for as long as the returned file is open.
pub fn mark_in_use(folder: &Path) -> io::Result<File> {
    let lock = File::open(folder)?;
    lock.lock_shared()?;
    File::create(folder.join(MARKER))?;
    Ok(lock)
}

pub fn never_remove(folder: &Path) {
    // The marker is missing where the file system has no locks.
    let _ = fs::remove_file(folder.join(MARKER));
}

/// Removes each abandoned folder. One that cannot be read or removed stays for a later run.
pub fn remove_all_in(temporary_folder: &Path) {
    let Ok(entries) = fs::read_dir(temporary_folder) else {
        return;
    };
    for entry in entries.flatten() {
        let has_prefix = entry.file_name().to_string_lossy().starts_with(PREFIX);
        if has_prefix && let Err(error) = remove_if_abandoned(&entry.path()) {
            tracing::debug!(folder = ?entry.path(), %error, "not removed");
        }
    }
}

fn remove_if_abandoned(folder: &Path) -> io::Result<()> {
    let metadata = folder.symlink_metadata()?;
    let is_own_folder = metadata.is_dir() && metadata.uid() == nix::unistd::geteuid().as_raw();
    if !is_own_folder || !folder.join(MARKER).exists() {
        return Ok(());
    }
    let lock = File::open(folder)?;
    lock.try_lock()?;

    let mut logs_to_keep = Vec::new();
    let entries = fs::read_dir(folder)?.collect::<io::Result<Vec<_>>>()?;
    for entry in &entries {
        if !entry.file_type()?.is_file() {
            continue;
        }
        let file = File::open(entry.path())?;
        file.try_lock()?;
        let is_log = entry.file_name().to_string_lossy().ends_with("log");
        if is_log && holds_unsaved_state(file)? {
            logs_to_keep.push(entry.path());
        }
    }

    // The marker goes last, so that a later run finishes what this one could not.
    for entry in &entries {
        if entry.file_type()?.is_dir() {
            fs::remove_dir_all(entry.path())?;
        } else if entry.file_name() != MARKER && !logs_to_keep.contains(&entry.path()) {
            fs::remove_file(entry.path())?;
        }
    }
    never_remove(folder);
    if logs_to_keep.is_empty() {
        fs::remove_dir(folder)?;
    }
    Ok(())
}

fn holds_unsaved_state(log: File) -> io::Result<bool> {
    for line in BufReader::new(log).split(b'\n') {
        if line?
            .windows(STATE_IN_LOG.len())
            .any(|words| words == STATE_IN_LOG)
        {
            return Ok(true);
        }
    }
    Ok(false)
}

#[cfg(test)]
mod tests {
    use std::path::PathBuf;
    use std::time::Duration;

    use super::*;
    use crate::process::private_folder::create_log;

    /// A folder with a saved plan, and the lock of the run that made it.
    fn folder_of_a_run(parent: &Path, name: &str) -> (PathBuf, File) {
        let folder = parent.join(name);
        fs::create_dir_all(folder.join("002-scratch")).unwrap();
        fs::write(folder.join("001-plan"), "credentials").unwrap();
        let lock = mark_in_use(&folder).unwrap();
        (folder, lock)
    }

    /// Retries, because a child that another test is starting holds all open files and their locks
    /// for a moment.
    fn remove_until_gone(parent: &Path, path: &Path) {
        for _ in 0..500 {
            remove_all_in(parent);
            if !path.exists() {
                return;
            }
            std::thread::sleep(Duration::from_millis(10));
        }
        panic!("{path:?} stays");
    }

    #[test]
    fn a_folder_stays_until_both_the_run_and_its_child_have_ended() {
        let parent = tempfile::tempdir().unwrap();
        let (folder, run) = folder_of_a_run(parent.path(), "stagectl-a");
        remove_all_in(parent.path());
        assert!(folder.join("001-plan").exists());

        let child = create_log(&folder.join("003-log")).unwrap();
        drop(run);
        remove_all_in(parent.path());
        assert!(folder.join("001-plan").exists());

        drop(child);
        remove_until_gone(parent.path(), &folder);
    }

    #[test]
    fn a_kept_folder_a_link_and_a_folder_of_another_name_stay() {
        let parent = tempfile::tempdir().unwrap();
        let (kept, _) = folder_of_a_run(parent.path(), "stagectl-kept");
        never_remove(&kept);
        let (other, _) = folder_of_a_run(parent.path(), "other");
        std::os::unix::fs::symlink(&other, parent.path().join("stagectl-link")).unwrap();
        let (abandoned, _) = folder_of_a_run(parent.path(), "stagectl-abandoned");

        remove_until_gone(parent.path(), &abandoned);
        assert!(kept.join("001-plan").exists());
        assert!(other.join("001-plan").exists());
    }

    #[test]
    fn a_log_that_holds_the_only_copy_of_a_state_stays_without_the_plans() {
        let parent = tempfile::tempdir().unwrap();
        let (folder, _) = folder_of_a_run(parent.path(), "stagectl-a");
        let log = r#"{"@message":"Error: Failed to create local state file"}"#;
        fs::write(folder.join("003-log"), log).unwrap();

        remove_until_gone(parent.path(), &folder.join("001-plan"));
        remove_all_in(parent.path());
        assert_eq!(fs::read_to_string(folder.join("003-log")).unwrap(), log);
    }
}
