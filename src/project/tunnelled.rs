//! Finds the providers that `stages.toml` names, in `[[tunnel]]` tables and under `[gate]`.

use super::config::Config;
use super::workspace::Workspace;
use crate::model::address::{ProviderAddress, Providers};
use crate::model::problem::{Problem, Result, Snippet};
use crate::model::some_of;
use crate::model::spelling::did_you_mean;

/// Returns all providers that have a tunnel. Fails if a tunnel names one that the workspace lacks.
pub fn providers(config: &Config, workspace: &Workspace) -> Result<Providers> {
    let mut found = Providers::new();
    for tunnel in &config.tunnels {
        for name in &tunnel.providers {
            found.insert(find(workspace, name, &tunnel.at)?.clone());
        }
    }
    Ok(found)
}

/// The workspace's provider of this name. `at` is where `stages.toml` gives the name.
pub fn find<'w>(workspace: &'w Workspace, name: &str, at: &Snippet) -> Result<&'w ProviderAddress> {
    let mut all = workspace.providers.keys();
    if let Some(provider) = all.find(|provider| provider.to_string() == name) {
        return Ok(provider);
    }
    let names = Vec::from_iter(workspace.providers.keys().map(ToString::to_string));
    let hint = did_you_mean(
        name,
        names.iter().map(String::as_str),
        format!("its providers are {}", some_of(&names)),
    );
    let problem = Problem::usage(format!("the workspace has no provider `{name}`"));
    Err(problem.at(at.clone()).hint(hint))
}
