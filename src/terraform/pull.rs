//! Fetches the state from its backend.
//!
//! `state pull` starts no provider, yet verifies the checksum of each, which for the AWS provider
//! is most of the call. Terraform skips that for providers that are said to run already. Every call
//! that does start one verifies it as usual.

use std::path::PathBuf;

use serde_json::{Map, Value};

use super::arguments::{early_variables, words};
use super::{Driver, relay};
use crate::model::problem::Problem;
use crate::project::workspace::locked_providers;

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
        let nowhere = relay::attachment(&self.folder.fresh("socket"), 5);
        let locked = locked_providers(&self.settings.directory).into_iter();
        Map::from_iter(locked.map(|it| (it.source, nowhere.clone()))).into()
    }
}
