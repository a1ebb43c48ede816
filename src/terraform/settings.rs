//! The settings with which the driver runs Terraform.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::binary::Binary;
use crate::model::Environment;

/// Everything that stays the same from one Terraform call to the next.
#[derive(Clone, Debug)]
pub struct Settings {
    pub binary: Binary,
    /// The root module.
    pub directory: PathBuf,
    pub data_directory: PathBuf,
    /// Under an environment, the data directory that plain Terraform would use. It is spelled as in
    /// `path.module`: relative to the root module, unless `TF_DATA_DIR` is absolute.
    pub plain_data_directory: Option<PathBuf>,
    /// Terraform's whole environment.
    pub environment: Environment,
    /// If several of these set one variable, the last one wins.
    pub variables: Vec<Variables>,
    /// Each `-backend-config`: either `key=value` or the path of a file. A relative path starts at
    /// the root module.
    pub backend_config: Vec<String>,
    /// A Terraform workspace to select, and to create if need be.
    pub workspace: Option<String>,
    /// How long to wait for the state's lock. With None, Terraform runs without locking.
    pub lock_timeout: Option<Duration>,
    pub parallelism: Option<u32>,
    /// Whether to use the relay. Without it, Terraform starts every provider itself.
    pub relay: bool,
}

impl Settings {
    /// Spells a data directory for `TF_DATA_DIR`: relative to the root module, if it lies inside.
    ///
    /// A Terraform that a data source or a provisioner starts in another folder inherits the path.
    /// If that were absolute, its `init` would offer to copy this state into its own backend.
    pub(super) fn relative_if_inside(&self, data_directory: &Path) -> PathBuf {
        match data_directory.strip_prefix(&self.directory) {
            Ok(inside) if !inside.as_os_str().is_empty() => inside.to_owned(),
            _ => data_directory.to_owned(),
        }
    }

    /// The Terraform workspace in use: the one in these settings, else the one in `TF_WORKSPACE`,
    /// else the one that is selected in the data directory.
    pub(super) fn workspace_name(&self) -> String {
        if let Some(name) = self.requested_workspace() {
            return name.trim().to_owned();
        }
        match fs::read_to_string(self.data_directory.join("environment")) {
            Ok(selected) => selected.trim().to_owned(),
            Err(_) => "default".to_owned(),
        }
    }

    /// The workspace that these settings or `TF_WORKSPACE` ask for.
    pub(super) fn requested_workspace(&self) -> Option<&String> {
        let inherited = self.environment.get("TF_WORKSPACE");
        let inherited = inherited.filter(|name| !name.is_empty());
        self.workspace.as_ref().or(inherited)
    }
}

/// One `-var` or `-var-file`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Variables {
    /// `NAME=VALUE`
    Pair(String),
    File(PathBuf),
}

/// The name in `NAME=VALUE`.
pub fn variable_name(pair: &str) -> &str {
    pair.split_once('=').map_or(pair, |(name, _)| name)
}
