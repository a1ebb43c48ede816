//! Finds a missing exec plugin before the run changes anything.

use serde_json::Value;

use super::Access;
use crate::model::address::{ProviderAddress, Providers};
use crate::model::problem::{Problem, Result};
use crate::project::workspace::Wanted;

/// A plugin that is named by its path may be written by an earlier stage, and is not checked.
pub async fn check(access: &Access<'_>, providers: &Providers) -> Result<()> {
    let blocks = &access.project().workspace.providers;
    let uses_exec = |provider: &&ProviderAddress| {
        let mut names = blocks
            .get(*provider)
            .into_iter()
            .flat_map(|it| &it.arguments);
        names.any(|name| name.split('.').any(|part| part == "exec"))
    };
    let providers = Vec::from_iter(providers.iter().filter(uses_exec));
    let wanted = Vec::from_iter(providers.iter().map(|it| Wanted::Provider((*it).clone())));
    let evaluated = access.evaluate(&wanted, access.state()).await;
    for (provider, arguments) in providers.into_iter().zip(evaluated.unwrap_or_default()) {
        let values = Value::Object(arguments.values);
        let is_missing = |name: &&str| !name.contains('/') && !access.ports().host.is_on_path(name);
        if let Some(missing) = commands(&values, false).into_iter().find(is_missing) {
            let places = blocks[provider].location.iter();
            return Err(
                Problem::usage(format!("the exec plugin `{missing}` is not on PATH"))
                    .notes(places.map(|at| format!("provider {provider} runs it, at {at}")))
                    .hint("install it, or give its full path as `command`"),
            );
        }
    }
    Ok(())
}

/// Every `exec.command` in a provider's arguments, however the provider nests it.
fn commands(value: &Value, is_exec: bool) -> Vec<&str> {
    match value {
        Value::Array(items) => Vec::from_iter(items.iter().flat_map(|it| commands(it, is_exec))),
        Value::Object(_) if is_exec => Vec::from_iter(value["command"].as_str()),
        Value::Object(all) => {
            Vec::from_iter(all.iter().flat_map(|(k, it)| commands(it, k == "exec")))
        }
        _ => Vec::new(),
    }
}
