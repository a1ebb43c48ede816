//! Finds a missing exec plugin before the run changes anything.

use serde_json::Value;

use super::Access;
use crate::model::address::{ProviderAddress, Providers};
use crate::model::problem::{Problem, Result};
use crate::project::workspace::Wanted;

/// Fails if a provider's exec plugin is not on PATH. A plugin that is given by its path is not
/// checked, since an earlier stage may write it.
pub async fn check(access: &Access<'_>, providers: &Providers) -> Result<()> {
    let workspace = &access.project().workspace;
    let uses_exec = |provider: &&ProviderAddress| {
        let mut names = workspace
            .provider(provider)
            .into_iter()
            .flat_map(|block| &block.arguments);
        names.any(|name| name.split('.').any(|part| part == "exec"))
    };
    let providers = Vec::from_iter(providers.iter().filter(uses_exec));
    let wanted = Vec::from_iter(providers.iter().copied().cloned().map(Wanted::Provider));
    let evaluated = access.evaluate(&wanted, access.state()).await;
    for (provider, arguments) in providers.into_iter().zip(evaluated.unwrap_or_default()) {
        let values = Value::Object(arguments.values);
        let is_missing = |name: &&str| !name.contains('/') && !access.ports().host.is_on_path(name);
        if let Some(missing) = commands(&values, false).into_iter().find(is_missing) {
            let block = workspace.provider(provider).into_iter();
            let places = block.flat_map(|block| &block.location);
            return Err(
                Problem::usage(format!("the exec plugin `{missing}` is not on PATH"))
                    .notes(places.map(|at| format!("provider {provider} runs it, at {at}")))
                    .hint("install it, or give its full path as `command`"),
            );
        }
    }
    Ok(())
}

/// Finds every `exec.command` in a provider's arguments, however deep the provider nests it.
fn commands(value: &Value, is_exec: bool) -> Vec<&str> {
    match value {
        Value::Array(items) => items
            .iter()
            .flat_map(|item| commands(item, is_exec))
            .collect(),
        Value::Object(_) if is_exec => Vec::from_iter(value["command"].as_str()),
        Value::Object(members) => members
            .iter()
            .flat_map(|(name, member)| commands(member, name == "exec"))
            .collect(),
        _ => Vec::new(),
    }
}
