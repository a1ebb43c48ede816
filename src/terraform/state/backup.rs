//! Saves the state before stagectl edits it, since Terraform makes no backup of a remote state.
//!
//! `state pull` prints plain text. If OpenTofu encrypts the state, the backup must not be plain
//! text, so it is encrypted just as the state is.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use super::local;
use crate::model::problem::{Problem, Result};
use crate::model::stop::Stop;
use crate::process::private_folder::create_private;
use crate::terraform::call::arguments;
use crate::terraform::call::disk::file_problem;
use crate::terraform::{Driver, Settings};

impl Driver<'_> {
    /// `pulled` holds the current state as plain text. Returns the path of the backup.
    pub(in crate::terraform) async fn back_up(&self, pulled: &Path) -> Result<PathBuf> {
        let source = if !self.may_encrypt_state() {
            pulled.to_owned()
        } else if let Some(file) = local::path(&self.settings) {
            file
        } else {
            let encrypted = self.encrypt(pulled).await;
            encrypted.map_err(|problem| {
                problem.note("this happened while stagectl encrypted a backup of the state")
            })?
        };
        let backups = self.settings.directory.join(".terraform/stagectl/backups");
        let time = jiff::Timestamp::now().strftime("%Y%m%dT%H%M%S%.3fZ");
        let backup = backups.join(format!("{time}.tfstate"));
        copy_durably(&source, &backup).map_err(|error| {
            let place = backups.display();
            Problem::failed(format!("cannot back up the state in {place}: {error}"))
                .hint("make that a folder that you can write to, and run this command again")
        })?;
        Ok(backup)
    }

    pub(in crate::terraform) fn may_encrypt_state(&self) -> bool {
        let from_environment = self.settings.environment.get("TF_ENCRYPTION");
        let is_configured =
            self.code_encrypts || from_environment.is_some_and(|text| text.contains("state"));
        self.settings.binary.opentofu && is_configured
    }

    /// OpenTofu has no command that encrypts a file, so this pushes the state to a temporary local
    /// backend. It runs in the root module, so the keys and variables are those of the real
    /// backend.
    async fn encrypt(&self, pulled: &Path) -> Result<PathBuf> {
        let workspace = self.settings.workspace_name();
        let local_backend = Settings {
            data_directory: self.folder.fresh("data"),
            workspace: Some(workspace.clone()),
            ..self.settings.clone()
        };
        copy_with_local_backend(&self.settings.data_directory, &local_backend.data_directory)
            .map_err(file_problem)?;
        let mut command = self.prepare(&arguments::push(&local_backend, pulled));
        command.env("TF_DATA_DIR", &local_backend.data_directory);
        command.env("TF_WORKSPACE", workspace);
        let pushed = self.run_command(command, &Stop::default()).await;
        if pushed.is_err() {
            self.learn_sensitive_values().await;
        }
        pushed?;
        let written = local::path(&local_backend).filter(|file| file.exists());
        written.ok_or_else(|| Problem::failed("`tofu state push` has written no file"))
    }
}

/// Makes a data directory whose backend keeps the states in that directory.
///
/// If a later OpenTofu ignored the record, no harm would follow: it would either refuse the push, or
/// the real backend would get the state that it already has.
fn copy_with_local_backend(original: &Path, copy: &Path) -> io::Result<()> {
    fs::create_dir(copy)?;
    for name in ["modules", "providers"] {
        if original.join(name).exists() {
            symlink(original.join(name), copy.join(name))?;
        }
    }
    if !local::copy_record_as_local(original, copy, &copy.join("states"))? {
        return Err(io::Error::other("`init` has recorded no backend"));
    }
    fs::create_dir(copy.join("states"))
}

fn copy_durably(from: &Path, to: &Path) -> io::Result<()> {
    if let Some(folder) = to.parent() {
        fs::create_dir_all(folder)?;
    }
    let mut source = File::open(from)?;
    let mut copy = create_private(to)?;
    io::copy(&mut source, &mut copy)?;
    copy.sync_all()
}
