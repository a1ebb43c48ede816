//! Fetches the state from its backend.
//!
//! `state pull` starts no provider, yet verifies the checksum of each, which for the AWS provider
//! is most of the call. Terraform skips that for providers that are said to run already. Every call
//! that does start one verifies it as usual.

use std::fs;
use std::path::PathBuf;

use serde_json::{Map, Value, json};

use super::Driver;
use super::arguments::{early_variables, words};
use crate::model::problem::Problem;

impl Driver<'_> {
    /// Returns the private file that holds it.
    pub(super) async fn pull_state(&self) -> Result<PathBuf, Problem> {
        let arguments = [
            words(&["state", "pull"]),
            early_variables(&self.settings, "state"),
        ]
        .concat();
        let mut quick = self.prepare(&arguments);
        quick.env("TF_REATTACH_PROVIDERS", self.as_if_running().to_string());
        match self.capture_command(quick).await {
            Ok(file) => Ok(file),
            // A state may be stored through a provider.
            Err(_) => self.capture(arguments).await,
        }
    }

    /// The locked providers, each at a private socket that does not exist.
    fn as_if_running(&self) -> Value {
        let lock_file = self.settings.directory.join(".terraform.lock.hcl");
        let locks = fs::read_to_string(lock_file).unwrap_or_default();
        let socket = self.folder.fresh("socket").display().to_string();
        let nowhere = json!({
            "Protocol": "grpc",
            "Test": true,
            "Addr": { "Network": "unix", "String": socket },
        });
        let sources = locks
            .lines()
            .filter_map(|line| line.strip_prefix("provider \"")?.split('"').next());
        Map::from_iter(sources.map(|source| (source.to_owned(), nowhere.clone()))).into()
    }
}
