//! Finds the providers that the `[[tunnel]]` tables name.

use super::config::Config;
use super::workspace::Workspace;
use crate::model::address::Providers;
use crate::model::problem::{Problem, Result};
use crate::model::some_of;
use crate::model::spelling::did_you_mean;

/// Returns all providers that have a tunnel. Fails if a tunnel names one that the workspace lacks.
pub fn providers(config: &Config, workspace: &Workspace) -> Result<Providers> {
    let names = Vec::from_iter(workspace.providers.keys().map(ToString::to_string));
    let mut found = Providers::new();
    for tunnel in &config.tunnels {
        for name in &tunnel.providers {
            let Some(provider) = workspace
                .providers
                .keys()
                .find(|provider| provider.to_string() == *name)
            else {
                let hint = did_you_mean(
                    name,
                    names.iter().map(String::as_str),
                    format!("its providers are {}", some_of(&names)),
                );
                let problem = Problem::usage(format!("the workspace has no provider `{name}`"));
                return Err(problem.at(tunnel.at.clone()).hint(hint));
            };
            found.insert(provider.clone());
        }
    }
    Ok(found)
}
