//! Gives a downloaded module the same `path.module` under `--env` as under plain Terraform.
//!
//! `path.module` is the folder that the data directory's `modules.json` names. `init` downloads an
//! environment's modules into its own data directory, where no other environment can change them.
//! Before a run plans, it puts its working copies of them into `.terraform/modules`. It then plans
//! in a second data directory, whose `modules.json` names those copies.
//!
//! All environments share that folder, so a run holds a shared lock on it until it ends. Two
//! environments go side by side if they have the same modules, and those only read their folders.
//! Otherwise the second waits until it has the folder alone.

mod files;
mod in_use;
mod old_paths;
mod owners;
mod path_use;
mod shared_folder;

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::io;
use std::path::PathBuf;
use std::time::Duration;

use self::in_use::InUse;
use self::shared_folder::SharedFolder;
use super::{Driver, Settings};
use crate::model::address::{InstanceAddress, ModulePath};
use crate::model::event::Event;
use crate::model::problem::{Problem, Result};
use crate::process::file_lock::{FileLock, Sharing};

const POLL_INTERVAL: Duration = Duration::from_millis(500);

/// What a command does while another run uses the shared folder for other modules.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum IfModulesBusy {
    #[default]
    Wait,
    /// For a command that does not compare the code with the state. Its `path.module` is then in
    /// the environment's data directory. It still waits if files have been written into a module.
    UseOwnCopy,
}

#[derive(Default)]
pub struct Modules {
    pub if_busy: IfModulesBusy,
    shared: RefCell<Option<SharedModules>>,
    /// Whether the state names an environment's data directory, as release 0.2.0 left it.
    is_old_path_stored: Cell<bool>,
    /// What a plan with that release's paths has destroyed too, and so needs no second such plan.
    destroyed_with_old_path: RefCell<BTreeSet<InstanceAddress>>,
}

/// While this exists, the shared folder holds the environment's modules.
pub struct SharedModules {
    /// The data directory whose `modules.json` names the shared folder.
    pub data_directory: PathBuf,
    passing_path_on: BTreeSet<ModulePath>,
    _lock: InUse,
}

impl Settings {
    /// The file of a lock that all environments in this checkout share.
    pub(super) fn checkout_lock_file(&self, name: &str) -> PathBuf {
        self.checkout_folder().join("locks").join(name)
    }

    /// stagectl's folder in plain Terraform's data directory.
    fn checkout_folder(&self) -> PathBuf {
        let plain = self.plain_data_directory.as_ref();
        let folder = self.directory.join(plain.unwrap_or(&self.data_directory));
        folder.join("stagectl")
    }

    /// Whether a hook or a provisioner of a run that uses the shared folder has started this run.
    fn is_inside_run_with_modules(&self) -> bool {
        let mut above = self.data_directory.ancestors().skip(1);
        above.any(|folder| folder.ends_with("planning") && self.is_of_an_environment(folder))
    }
}

impl Driver<'_> {
    /// Puts the environment's downloaded modules into the shared folder, and keeps them there until
    /// the driver is dropped. It does nothing without an environment, or without such modules.
    pub async fn share_modules(&self) -> Result<()> {
        if self.modules.shared.borrow().is_some() {
            return Ok(());
        }
        let Some(folder) = SharedFolder::of(&self.settings) else {
            return Ok(());
        };
        let mut has_waited = false;
        loop {
            if let Some(shared) = self.try_to_share(&folder).await? {
                self.modules.shared.replace(Some(shared));
                return Ok(());
            }
            if self.modules.if_busy == IfModulesBusy::UseOwnCopy && !folder.has_written_files() {
                return Ok(());
            }
            if self.settings.is_inside_run_with_modules() {
                let title =
                    "the run that started this one needs the downloaded modules' folder for itself";
                return Err(Problem::failed(title)
                    .hint("run this command once that run has ended, or in a second checkout"));
            }
            if !has_waited {
                self.note_wait_for_modules();
                has_waited = true;
            }
            self.stop.sleep(POLL_INTERVAL).await?;
        }
    }

    async fn try_to_share(&self, folder: &SharedFolder) -> Result<Option<SharedModules>> {
        let failed = |error: io::Error| {
            let place = folder.path().display().to_string();
            Problem::failed(format!("cannot copy the modules to {place}: {error}"))
                .hint("make that a folder that you can write to")
        };
        // An exclusive lock cannot become a shared one without a gap, so runs take turns here.
        let turn = self.settings.checkout_lock_file("modules-turn");
        let _turn = FileLock::acquire(&turn, Sharing::Exclusive, self.stop, || {}).await?;

        let differing = folder.differing_packages();
        if !differing.is_empty() {
            let Some(_alone) = self.settings.try_to_have_modules_alone()? else {
                return Ok(None);
            };
            folder.bring_in(&differing).map_err(failed)?;
        }
        let Some(lock) = self.settings.try_to_use_modules()? else {
            return Ok(None);
        };
        folder.confirm_owners().map_err(failed)?;
        Ok(Some(SharedModules {
            data_directory: folder.make_data_directory().map_err(failed)?,
            passing_path_on: folder.modules_passing_path_on(),
            _lock: lock,
        }))
    }

    fn note_wait_for_modules(&self) {
        let message = format!(
            "waiting for another run in this checkout, which uses other modules or may write into \
             them; if there is none, delete {}",
            self.settings.inherited_lock_file().display()
        );
        self.events.emit(Event::Noted { message });
    }

    /// Without an environment, `init` installs into the shared folder itself. So it waits for the
    /// environments' runs that use it.
    pub(super) async fn lock_modules_for_init(&self) -> Result<Option<FileLock>> {
        let file = self.settings.modules_lock_file();
        if self.settings.plain_data_directory.is_some() || !file.exists() {
            return Ok(None);
        }
        let mut has_waited = false;
        loop {
            if let Some(lock) = self.settings.try_to_have_modules_alone()? {
                return Ok(Some(lock));
            }
            if !has_waited {
                self.note_wait_for_modules();
                has_waited = true;
            }
            self.stop.sleep(POLL_INTERVAL).await?;
        }
    }

    /// The folder is free for other runs once the result is dropped.
    pub fn take_shared_modules(&self) -> Option<SharedModules> {
        self.modules.shared.take()
    }

    /// The data directory for all calls but those that set one up. None if it is the usual one.
    pub fn planning_data_directory(&self) -> Option<PathBuf> {
        let shared = self.modules.shared.borrow();
        shared.as_ref().map(|shared| shared.data_directory.clone())
    }
}
