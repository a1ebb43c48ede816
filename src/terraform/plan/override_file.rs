//! Writes the override files that freeze blocks and pin values for one plan.
//!
//! Terraform reads such a file only from the module's own folder, where other runs would see it too.
//! So every plan holds a shared lock on the folders of its modules, and a plan with an override
//! file holds an exclusive one. The saved plan has a copy of the file, and applies without it.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind, Write};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use crate::model::address::{ModulePath, ResourceName};
use crate::model::event::Event;
use crate::model::problem::Problem;
use crate::model::some_of;
use crate::ports::terraform::PlanRequest;
use crate::process::private_folder::create_private;
use crate::project::workspace::{Manifest, OVERRIDE_FILE};
use crate::terraform::Driver;

const POLL_INTERVAL: Duration = Duration::from_millis(100);
/// A shorter wait is not worth a message.
const QUIET_WAIT: Duration = Duration::from_secs(1);

const HEADER: &str = "# stagectl keeps this file only during one plan. It is safe to delete.\n";

/// Removes the files once its input ends, which happens even if stagectl is killed. Some CI runners
/// signal every process, so it ignores those signals.
const REMOVER: &str = r#"trap '' HUP INT QUIT TERM; read -r line; command -p rm -f -- "$@""#;

/// The text of the blocks for each folder.
type Overrides = BTreeMap<PathBuf, BTreeSet<String>>;

struct ModuleFolders {
    /// By the key of `modules.json`, which is empty for the root module.
    by_call: BTreeMap<String, PathBuf>,
    /// The root module's folder, which also stands for the downloaded modules, and then each local
    /// module's, since other root modules may call that too.
    to_lock: Vec<PathBuf>,
}

/// The locks and the files of one plan. Dropping this removes the files, and then frees the locks.
pub struct OverrideFiles {
    files: Vec<PathBuf>,
    remover: Option<Child>,
    locks: Vec<File>,
}

impl Driver<'_> {
    /// Call this before every plan, even one that freezes nothing, and keep the result until its end.
    pub(super) async fn write_overrides(
        &self,
        request: &PlanRequest,
    ) -> Result<OverrideFiles, Problem> {
        let folders = self.module_folders();
        let frozen = request
            .frozen
            .iter()
            .map(|block| (&block.module, freezing(&block.resource)));
        let pinned = request
            .pinned
            .iter()
            .map(|(module, text)| (module, text.clone()));
        let mut overrides = Overrides::new();
        for (module, text) in frozen.chain(pinned) {
            let Some(folder) = folders.by_call.get(&module.0.join(".")) else {
                let error = io::Error::other("`init` has not recorded its module's folder");
                return Err(unwritable(request, &error));
            };
            overrides.entry(folder.clone()).or_default().insert(text);
        }
        let mut waited = Duration::ZERO;
        let locks = loop {
            match try_locks(&folders.to_lock, &overrides) {
                Ok(locks) => break locks,
                Err(TryLockError::Error(error)) => return Err(unwritable(request, &error)),
                Err(TryLockError::WouldBlock) => {}
            }
            if waited == QUIET_WAIT {
                let message = "waiting for another run's plan in this checkout".to_owned();
                self.events.emit(Event::Noted { message });
            }
            self.stop.sleep(POLL_INTERVAL).await?;
            waited += POLL_INTERVAL;
        };
        for folder in folders.by_call.values() {
            remove_stale(&folder.join(OVERRIDE_FILE))?;
        }
        let mut written = OverrideFiles {
            files: Vec::new(),
            remover: None,
            locks,
        };
        if !overrides.is_empty() {
            written
                .write(&overrides)
                .map_err(|error| unwritable(request, &error))?;
        }
        Ok(written)
    }

    /// Finds the folders as the plan will. Under `--env`, it reads copies of the downloaded modules.
    fn module_folders(&self) -> ModuleFolders {
        let real = |path: PathBuf| path.canonicalize().unwrap_or(path);
        let root = real(self.settings.directory.clone());
        let own = real(root.join(&self.settings.data_directory));
        let plain = self.settings.plain_data_directory.as_ref();
        let plain = plain.map_or(own.clone(), |plain| real(root.join(plain)));
        let planning = self.planning_data_directory().unwrap_or(own.clone());

        let mut by_call = BTreeMap::from([(String::new(), root.clone())]);
        for record in Manifest::read(&planning).into_records() {
            by_call.insert(record.key, real(root.join(record.dir)));
        }
        let mut local = BTreeSet::from_iter(by_call.values().cloned());
        local.retain(|folder| {
            *folder != root && !folder.starts_with(&own) && !folder.starts_with(&plain)
        });
        let to_lock = [root].into_iter().chain(local).collect();
        ModuleFolders { by_call, to_lock }
    }
}

/// Takes all the locks or none, so two runs cannot wait for each other.
fn try_locks(folders: &[PathBuf], overrides: &Overrides) -> Result<Vec<File>, TryLockError> {
    let mut locks = Vec::new();
    for (index, folder) in folders.iter().enumerate() {
        let is_exclusive = overrides.contains_key(folder) || (index == 0 && !overrides.is_empty());
        match try_lock(folder, is_exclusive) {
            Ok(lock) => locks.push(lock),
            // Where the file system has no locks, no run writes an override file.
            Err(TryLockError::Error(_)) if !is_exclusive => {}
            Err(error) => return Err(error),
        }
    }
    Ok(locks)
}

fn try_lock(folder: &Path, is_exclusive: bool) -> Result<File, TryLockError> {
    let lock = File::open(folder).map_err(TryLockError::Error)?;
    if is_exclusive {
        lock.try_lock()?;
    } else {
        lock.try_lock_shared()?;
    }
    Ok(lock)
}

/// Under the lock, a file can only be from a run that was killed together with its remover.
fn remove_stale(file: &Path) -> Result<(), Problem> {
    if file.symlink_metadata().is_err() {
        return Ok(());
    }
    match fs::remove_file(file) {
        Err(error) if error.kind() != ErrorKind::NotFound => Err(Problem::failed(format!(
            "cannot remove {}: {error}",
            file.display()
        ))
        .note("a killed run has left it, and it would hide changes from the plan")
        .hint("delete it, and run this command again")),
        _ => Ok(()),
    }
}

fn unwritable(request: &PlanRequest, error: &io::Error) -> Problem {
    if request.frozen.is_empty() {
        let name = |module: &ModulePath| {
            if module.0.is_empty() {
                "the root module".to_owned()
            } else {
                module.to_string()
            }
        };
        let names = some_of(request.pinned.keys().map(name));
        return Problem::failed(format!("cannot write {OVERRIDE_FILE} in {names}: {error}"))
.note("without that file, each step would get another result from `timestamp()` or `uuid()`")
.hint("make that module's folder writable, or keep the value in a `terraform_data`");
    }
    let names = some_of(&request.frozen);
    Problem::failed(format!("cannot write {OVERRIDE_FILE} beside {names}: {error}"))
.note("without that file, the next plan would repeat a change that this run has made")
.hint("make that module's folder writable, or put the block into the same stage as what depends on it")
}

fn freezing(ResourceName { r#type, name, .. }: &ResourceName) -> String {
    format!(
        "resource \"{type}\" \"{name}\" {{\n  lifecycle {{\n    ignore_changes = all\n  }}\n}}\n"
    )
}

impl OverrideFiles {
    fn write(&mut self, overrides: &Overrides) -> io::Result<()> {
        // The remover shares the root module's lock, so no other run starts before it has finished.
        let lock = match self.locks.first() {
            Some(lock) => Stdio::from(lock.try_clone()?),
            None => Stdio::null(),
        };
        let remover = Command::new("/bin/sh")
            .args(["-c", REMOVER, "sh"])
            .args(overrides.keys().map(|folder| folder.join(OVERRIDE_FILE)))
            .env_clear()
            .stdin(Stdio::piped())
            .stdout(lock)
            .stderr(Stdio::null())
            .process_group(0)
            .spawn()?;
        self.remover = Some(remover);
        for (folder, blocks) in overrides {
            let path = folder.join(OVERRIDE_FILE);
            // A pinned UUID may be a password.
            let mut file = create_private(&path)?;
            self.files.push(path);
            let text = String::from_iter(blocks.iter().map(String::as_str));
            file.write_all(format!("{HEADER}{text}").as_bytes())?;
        }
        Ok(())
    }
}

impl Drop for OverrideFiles {
    fn drop(&mut self) {
        // If a file stays, the next plan tries again and reports it.
        for file in &self.files {
            let _ = fs::remove_file(file);
        }
        if let Some(remover) = &mut self.remover {
            let _ = remover.kill();
            let _ = remover.wait();
        }
    }
}
