//! Writes the override files that freeze blocks for one plan.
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

use crate::model::address::{Blocks, ResourceName};
use crate::model::event::Event;
use crate::model::problem::Problem;
use crate::model::some_of;
use crate::project::workspace::{Manifest, OVERRIDE_FILE};
use crate::terraform::Driver;

const POLL_INTERVAL: Duration = Duration::from_millis(100);
/// A shorter wait is not worth a message.
const QUIET_WAIT: Duration = Duration::from_secs(1);

const HEADER: &str = "# stagectl keeps this file only during one plan. It is safe to delete.\n";

/// Removes the files once its input ends, which happens even if stagectl is killed. Some CI runners
/// signal every process, so it ignores those signals.
const REMOVER: &str = r#"trap '' HUP INT QUIT TERM; read -r line; command -p rm -f -- "$@""#;

/// The blocks to freeze in each folder.
type Overrides<'b> = BTreeMap<PathBuf, BTreeSet<&'b ResourceName>>;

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
    pub(super) async fn freeze(&self, blocks: &Blocks) -> Result<OverrideFiles, Problem> {
        let folders = self.module_folders();
        let mut frozen = Overrides::new();
        for block in blocks {
            let Some(folder) = folders.by_call.get(&block.module.0.join(".")) else {
                let error = io::Error::other("`init` has not recorded its module's folder");
                return Err(unwritable(blocks, &error));
            };
            let resources = frozen.entry(folder.clone()).or_default();
            resources.insert(&block.resource);
        }
        let mut waited = Duration::ZERO;
        let locks = loop {
            match try_locks(&folders.to_lock, &frozen) {
                Ok(locks) => break locks,
                Err(TryLockError::Error(error)) => return Err(unwritable(blocks, &error)),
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
        if !frozen.is_empty() {
            written
                .write(&frozen)
                .map_err(|error| unwritable(blocks, &error))?;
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
fn try_locks(folders: &[PathBuf], frozen: &Overrides<'_>) -> Result<Vec<File>, TryLockError> {
    let mut locks = Vec::new();
    for (index, folder) in folders.iter().enumerate() {
        let is_exclusive = frozen.contains_key(folder) || (index == 0 && !frozen.is_empty());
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

fn unwritable(blocks: &Blocks, error: &io::Error) -> Problem {
    let names = some_of(blocks);
    Problem::failed(format!("cannot write {OVERRIDE_FILE} beside {names}: {error}"))
        .note("without that file, the next plan would repeat a change that this run has made")
        .hint("make that module's folder writable, or put the block into the same stage as what depends on it")
}

fn text_of(resources: &BTreeSet<&ResourceName>) -> String {
    let mut text = HEADER.to_owned();
    for ResourceName { r#type, name, .. } in resources {
        text += &format!(
            "resource \"{type}\" \"{name}\" {{\n  lifecycle {{\n    ignore_changes = all\n  }}\n}}\n"
        );
    }
    text
}

impl OverrideFiles {
    fn write(&mut self, frozen: &Overrides<'_>) -> io::Result<()> {
        // The remover shares the root module's lock, so no other run starts before it has finished.
        let lock = match self.locks.first() {
            Some(lock) => Stdio::from(lock.try_clone()?),
            None => Stdio::null(),
        };
        let remover = Command::new("/bin/sh")
            .args(["-c", REMOVER, "sh"])
            .args(frozen.keys().map(|folder| folder.join(OVERRIDE_FILE)))
            .env_clear()
            .stdin(Stdio::piped())
            .stdout(lock)
            .stderr(Stdio::null())
            .process_group(0)
            .spawn()?;
        self.remover = Some(remover);
        for (folder, resources) in frozen {
            let path = folder.join(OVERRIDE_FILE);
            let mut file = File::create_new(&path)?;
            self.files.push(path);
            file.write_all(text_of(resources).as_bytes())?;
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
