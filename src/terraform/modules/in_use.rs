//! The locks that keep the shared folder as it is while a run, or its Terraform, uses it.
//!
//! Terraform can replace stagectl or outlive it, so it inherits a second lock. So does a process
//! that a provisioner leaves running, and that one must not hold up later runs.

use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};

use sysinfo::{ProcessRefreshKind, ProcessesToUpdate, System, UpdateKind};

use crate::model::problem::Result;
use crate::process::file_lock::{FileLock, Sharing};
use crate::terraform::call::disk::file_problem;
use crate::terraform::{Settings, passthrough};

pub struct InUse {
    _own: FileLock,
    _inherited: FileLock,
}

impl Settings {
    pub(super) fn modules_lock_file(&self) -> PathBuf {
        self.checkout_lock_file("modules")
    }

    pub(super) fn inherited_lock_file(&self) -> PathBuf {
        self.checkout_lock_file("modules-inherited")
    }

    /// Returns None while another run changes the folder.
    pub(super) fn try_to_use_modules(&self) -> Result<Option<InUse>> {
        let Some(own) = FileLock::try_acquire(&self.modules_lock_file(), Sharing::Shared)? else {
            return Ok(None);
        };
        let file = self.inherited_lock_file();
        let Some(inherited) = FileLock::try_acquire(&file, Sharing::Shared)? else {
            return Ok(None);
        };
        inherited.pass_to_children().map_err(file_problem)?;
        Ok(Some(InUse {
            _own: own,
            _inherited: inherited,
        }))
    }

    /// Returns None while the folder is in use.
    pub(super) fn try_to_have_modules_alone(&self) -> Result<Option<FileLock>> {
        let Some(alone) = FileLock::try_acquire(&self.modules_lock_file(), Sharing::Exclusive)?
        else {
            return Ok(None);
        };
        let file = self.inherited_lock_file();
        if FileLock::try_acquire(&file, Sharing::Exclusive)?.is_none() {
            if !is_only_left_behind(&self.commands_of_environments()) {
                return Ok(None);
            }
            // Those processes keep their lock, on a file that no longer has a name.
            fs::remove_file(&file).map_err(file_problem)?;
        }
        Ok(Some(alone))
    }

    /// The command line of each process that has a data directory of one of this checkout's
    /// environments.
    fn commands_of_environments(&self) -> Vec<Vec<OsString>> {
        let wanted = ProcessRefreshKind::nothing()
            .without_tasks()
            .with_cmd(UpdateKind::Always)
            .with_environ(UpdateKind::Always);
        let Ok(mut system) = System::new() else {
            return Vec::new();
        };
        system.refresh_processes_specifics(ProcessesToUpdate::All, false, wanted);
        let is_of_checkout = |variable: &OsString| {
            let text = variable.to_string_lossy();
            let folder = text.strip_prefix("TF_DATA_DIR=");
            folder.is_some_and(|folder| self.is_of_an_environment(&self.directory.join(folder)))
        };
        let mut commands = Vec::new();
        for process in system.processes().values() {
            if process.environ().iter().any(is_of_checkout) {
                commands.push(process.cmd().to_vec());
            }
        }
        commands
    }

    /// Whether this folder is in the data directory of one of this checkout's environments.
    pub(super) fn is_of_an_environment(&self, folder: &Path) -> bool {
        let all = self.checkout_folder().join("env").canonicalize();
        let paths = folder.canonicalize().ok().zip(all.ok());
        paths.is_some_and(|(folder, all)| folder.starts_with(all))
    }
}

/// Whether there are such processes, and none is Terraform at work. If none can be seen, the lock's
/// holder may be a Terraform in another container.
fn is_only_left_behind(commands: &[Vec<OsString>]) -> bool {
    // The program, or the interpreter and the script of a wrapper, come before the subcommand.
    let may_be_terraform = |words: &Vec<OsString>| {
        (0..words.len().min(4)).any(|start| passthrough::evaluates(&words[start..]))
    };
    !commands.is_empty() && !commands.iter().any(may_be_terraform)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lock_is_left_behind_only_if_its_holders_are_seen_and_are_not_terraform() {
        for (commands, expected) in [
            (&["kubectl port-forward svc/a 80", "sleep 9"][..], true),
            (&["sleep 9", "terraform apply plan"], false),
            (&["sh /bin/tofu destroy"], false),
            (&[], false),
        ] {
            let words = |command: &&str| Vec::from_iter(command.split(' ').map(OsString::from));
            let commands = Vec::from_iter(commands.iter().map(words));
            assert_eq!(is_only_left_behind(&commands), expected, "{commands:?}");
        }
    }
}
