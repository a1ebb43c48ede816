//! Spares a data directory's first `init` a migration of local workspaces onto themselves.
//!
//! A first `init` takes every local state for one from before the backend block, and asks whether
//! to migrate it. It does so even for `backend "local" {}`, which keeps them where they are. Without
//! a terminal it then fails. If the backend is recorded already, it asks nothing.

use std::fs;

use serde_json::json;

use super::backend::real_path;
use super::local::{DEFAULT_FILE, DEFAULT_WORKSPACES_FOLDER};
use crate::process::whole_file::{self, Readers};
use crate::project::workspace::{BackendCode, Setting};
use crate::terraform::Settings;

impl Settings {
    /// Records the `local` backend, if that leaves every existing state where it is. In any other
    /// case, `init` decides.
    pub fn record_local_backend(&self) {
        let has_workspaces = self.directory.join(DEFAULT_WORKSPACES_FOLDER).is_dir();
        if !has_workspaces || self.record_file().exists() {
            return;
        }
        let Ok(code) = BackendCode::read(&self.directory, self.binary.opentofu) else {
            return;
        };
        if code.kind() != Some("local") {
            return;
        }
        let given = self.backend_settings(&code);
        let known = |name: &str| match given.get(name) {
            Setting::Unset => Some(None),
            Setting::Text(text) => Some(Some(text)),
            Setting::Unknown => None,
        };
        let (Some(path), Some(workspace_dir)) = (known("path"), known("workspace_dir")) else {
            return;
        };
        let resolve = |path: &str| real_path(&self.directory.join(path));
        let is_default = |given: Option<&str>, default: &str| {
            given.is_none_or(|given| resolve(given) == resolve(default))
        };
        let has_default_state =
            fs::metadata(resolve(DEFAULT_FILE)).is_ok_and(|file| file.len() > 0);
        let moves_default_state = has_default_state && !is_default(path, DEFAULT_FILE);
        let moves_workspaces = !is_default(workspace_dir, DEFAULT_WORKSPACES_FOLDER);
        if moves_default_state || moves_workspaces {
            return;
        }
        // `init` finds that the hash is wrong, compares the settings, and stores the right one.
        let record = json!({"version": 3, "backend": {
            "type": "local", "config": {"path": path, "workspace_dir": workspace_dir}, "hash": 0,
        }});
        let text = record.to_string();
        let _ = whole_file::write(&self.record_file(), text.as_bytes(), Readers::AsBefore);
    }
}
