//! Finds the file of a state that the local backend stores.

use std::fs;
use std::path::PathBuf;

use serde_json::Value;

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
