//! Gives a downloaded module the same `path.module` under `--env` as under plain Terraform.
//!
//! `path.module` is the folder that the data directory's `modules.json` names. `init` downloads an
//! environment's modules into its own data directory, where no other environment can change them.
//! Before a run plans, it copies them to `.terraform/modules`, unless they are there already. It
//! then plans in a second data directory, whose `modules.json` names those copies.
//!
//! All environments share that folder, so a run holds a shared lock on it until it ends. Runs with
//! the same modules go side by side. A run with other modules waits until it has the folder alone.

mod shared_folder;

use std::cell::{Cell, RefCell};
use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::time::Duration;

use self::shared_folder::SharedFolder;
use super::call::disk::file_problem;
use super::plan::edits;
use super::{Driver, Settings};
use crate::model::edits::{ENVIRONMENTS_FOLDER, ModulePathEdits};
use crate::model::event::Event;
use crate::model::problem::{Problem, Result};
use crate::ports::terraform::Plan;
use crate::process::file_lock::{FileLock, Sharing};

const POLL_INTERVAL: Duration = Duration::from_millis(500);
const WAITING: &str = "waiting for another run in this checkout, which uses other modules";

/// What a command does while another run uses the shared folder for other modules.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum IfModulesBusy {
    #[default]
    Wait,
    /// For a command that does not compare the code with the state. Its `path.module` is then in
    /// the environment's data directory.
    UseOwnCopy,
}

#[derive(Default)]
pub struct Modules {
    pub if_busy: IfModulesBusy,
    shared: RefCell<Option<SharedModules>>,
    /// Whether the state names an environment's data directory, as release 0.2.0 left it.
    is_old_path_stored: Cell<bool>,
}

/// While this exists, the shared folder holds the environment's modules.
pub struct SharedModules {
    /// The data directory whose `modules.json` names the shared folder.
    pub data_directory: PathBuf,
    _lock: FileLock,
}

impl Settings {
    /// The file of a lock that all environments in this checkout share.
    pub(super) fn checkout_lock_file(&self, name: &str) -> PathBuf {
        let plain = self.plain_data_directory.as_ref();
        let folder = self.directory.join(plain.unwrap_or(&self.data_directory));
        folder.join("stagectl/locks").join(name)
    }

    fn modules_lock_file(&self) -> PathBuf {
        self.checkout_lock_file("modules")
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
            if self.modules.if_busy == IfModulesBusy::UseOwnCopy {
                return Ok(());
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
        let in_use = self.settings.modules_lock_file();
        let differing = folder.differing_packages();
        if !differing.is_empty() {
            let Some(_alone) = FileLock::try_acquire(&in_use, Sharing::Exclusive)? else {
                return Ok(None);
            };
            folder.replace(&differing).map_err(failed)?;
        }
        let Some(lock) = FileLock::try_acquire(&in_use, Sharing::Shared)? else {
            return Ok(None);
        };
        lock.pass_to_children().map_err(failed)?;
        Ok(Some(SharedModules {
            data_directory: folder.make_data_directory().map_err(failed)?,
            _lock: lock,
        }))
    }

    fn note_wait_for_modules(&self) {
        let message = WAITING.to_owned();
        self.events.emit(Event::Noted { message });
    }

    /// Without an environment, `init` installs into the shared folder itself. So it waits for the
    /// environments' runs that use it.
    pub(super) async fn lock_modules_for_init(&self) -> Result<Option<FileLock>> {
        let file = self.settings.modules_lock_file();
        if self.settings.plain_data_directory.is_some() || !file.exists() {
            return Ok(None);
        }
        let on_wait = || self.note_wait_for_modules();
        let lock = FileLock::acquire(&file, Sharing::Exclusive, self.stop, on_wait).await?;
        Ok(Some(lock))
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

    /// Looks through the state's text, so that no plan has to be rendered for a state that has no
    /// old path.
    pub(super) fn look_for_old_module_paths(&self, state: &Path) {
        if self.modules.shared.borrow().is_none() {
            return;
        }
        let Ok(file) = File::open(state) else {
            return;
        };
        let mut pieces = BufReader::new(file).split(b'"').map_while(io::Result::ok);
        let is_stored =
            pieces.any(|piece| String::from_utf8_lossy(&piece).contains(ENVIRONMENTS_FOLDER));
        self.modules.is_old_path_stored.set(is_stored);
    }

    pub(super) async fn read_module_path_edits(
        &self,
        plan: &Plan,
    ) -> Result<Option<ModulePathEdits>> {
        let Some(plain) = &self.settings.plain_data_directory else {
            return Ok(None);
        };
        if !self.modules.is_old_path_stored.get() {
            return Ok(None);
        }
        let json = self.plan_as_json(&plan.file).await?;
        let folder = plain.join("modules");
        Ok(Some(ModulePathEdits {
            absolute_folder: format!("{}/", self.settings.directory.join(&folder).display()),
            folder: format!("{}/", folder.display()),
            edits: edits::read_verbatim(&json).map_err(file_problem)?,
        }))
    }
}
