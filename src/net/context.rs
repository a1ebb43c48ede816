//! The environment variables, working directory and secrets with which a connection is made.

use std::path::{Path, PathBuf};

use crate::model::Environment;
use crate::model::secrets::Secrets;

/// What a client, such as a provider, gets from the process that starts it. The code that connects
/// reads this, and never stagectl's own environment or working directory.
#[derive(Clone)]
pub struct ClientContext {
    environment: Environment,
    directory: PathBuf,
    secrets: Secrets,
}

impl ClientContext {
    /// For a provider, `directory` is Terraform's working directory.
    pub fn new(environment: Environment, directory: PathBuf, secrets: Secrets) -> Self {
        Self {
            environment,
            // Paths that start with it are written into kubeconfigs, which other programs read
            // from other directories.
            directory: std::path::absolute(&directory).unwrap_or(directory),
            secrets,
        }
    }

    pub fn environment(&self) -> &Environment {
        &self.environment
    }

    pub fn directory(&self) -> &Path {
        &self.directory
    }

    pub fn secrets(&self) -> &Secrets {
        &self.secrets
    }

    /// Reads a file that a provider's argument names.
    pub fn read(&self, path: &str) -> std::io::Result<String> {
        std::fs::read_to_string(self.directory.join(path))
    }

    /// Returns `None` for an empty variable too, because providers treat it as unset.
    pub fn variable(&self, name: &str) -> Option<&str> {
        let value = self.environment.get(name)?;
        (!value.is_empty()).then_some(value)
    }
}
