//! Finds the file of a state that the local backend stores.

use std::path::{Path, PathBuf};
use std::{fs, io};

use serde_json::{Value, json};

use crate::terraform::{Driver, Settings};

pub const DEFAULT_FILE: &str = "terraform.tfstate";
pub const DEFAULT_WORKSPACES_FOLDER: &str = "terraform.tfstate.d";

/// Returns None for any backend but the local one. The result is only valid after `init`, which
/// records the backend.
pub fn path(settings: &Settings) -> Option<PathBuf> {
    match settings.workspace_name().as_str() {
        "default" => recorded_path(settings, "path", DEFAULT_FILE),
        name => Some(
            workspaces_folder(settings)?
                .join(name)
                .join("terraform.tfstate"),
        ),
    }
}

/// The folder that holds a subfolder for each workspace but the default one.
pub fn workspaces_folder(settings: &Settings) -> Option<PathBuf> {
    recorded_path(settings, "workspace_dir", DEFAULT_WORKSPACES_FOLDER)
}

fn recorded_path(settings: &Settings, setting: &str, default: &str) -> Option<PathBuf> {
    let record: Value = match fs::read(settings.data_directory.join("terraform.tfstate")) {
        Ok(bytes) => serde_json::from_slice(&bytes).ok()?,
        Err(_) => Value::Null,
    };
    let backend = &record["backend"];
    let has_no_backend = backend.is_null() && record["state_store"].is_null();
    let is_local = has_no_backend || backend["type"] == "local";
    let path = backend["config"][setting].as_str().unwrap_or(default);
    is_local.then(|| settings.directory.join(path))
}

/// Where a local backend without settings keeps a workspace's state, if Terraform runs in `folder`.
pub fn default_path(folder: &Path, workspace: &str) -> PathBuf {
    match workspace {
        "default" => folder.join(DEFAULT_FILE),
        name => folder
            .join(DEFAULT_WORKSPACES_FOLDER)
            .join(name)
            .join(DEFAULT_FILE),
    }
}

/// Copies a data directory's record of its backend, changed so that the states are local files at
/// their default paths in `folder`. Returns false if `init` has recorded no backend.
///
/// Terraform uses the recorded backend, as long as the record's hash matches the backend block. If
/// it does not match, Terraform asks for an `init`.
pub fn copy_record_as_local(original: &Path, copy: &Path, folder: &Path) -> io::Result<bool> {
    const RECORD: &str = "terraform.tfstate";
    let mut record: Value = match fs::read(original.join(RECORD)) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(false),
        read => serde_json::from_slice(&read?)?,
    };
    let Some(backend) = record.get_mut("backend").and_then(Value::as_object_mut) else {
        return Ok(false);
    };
    let settings = json!({
        "path": default_path(folder, "default").to_string_lossy(),
        "workspace_dir": folder.join(DEFAULT_WORKSPACES_FOLDER).to_string_lossy(),
    });
    backend.insert("type".to_owned(), "local".into());
    backend.insert("config".to_owned(), settings);
    serde_json::to_writer(fs::File::create_new(copy.join(RECORD))?, &record)?;
    Ok(true)
}

impl Driver<'_> {
    pub fn workspace_name(&self) -> String {
        self.settings.workspace_name()
    }

    /// Returns None if the state is remote, or does not exist.
    pub fn local_state_file(&self) -> Option<PathBuf> {
        if self.is_absent {
            return None;
        }
        path(&self.settings)
    }
}
