//! Finds what would go wrong later, while nothing has changed yet.

use std::collections::BTreeSet;

use serde_json::Value;

use super::Run;
use crate::model::address::ProviderAddress;
use crate::model::problem::Problem;
use crate::workspace::Wanted;

/// Every `exec.command` in a provider's arguments, however the provider nests it.
fn exec_commands(value: &Value, in_exec: bool, found: &mut Vec<String>) {
    match value {
        Value::Array(items) => items
            .iter()
            .for_each(|item| exec_commands(item, in_exec, found)),
        Value::Object(members) if in_exec => {
            found.extend(
                members
                    .get("command")
                    .and_then(Value::as_str)
                    .map(str::to_owned),
            );
        }
        Value::Object(members) => {
            members
                .iter()
                .for_each(|(name, member)| exec_commands(member, name == "exec", found));
        }
        _ => {}
    }
}

impl Run<'_> {
    /// A plugin that is named by its path may be written by an earlier stage, and is not checked.
    pub(super) async fn check_exec_plugins(
        &self,
        providers: &BTreeSet<ProviderAddress>,
    ) -> Result<(), Problem> {
        let blocks = &self.project.workspace.providers;
        let uses_exec = |provider: &&ProviderAddress| {
            blocks.get(*provider).is_some_and(|block| {
                block
                    .arguments
                    .iter()
                    .any(|name| name.split('.').any(|part| part == "exec"))
            })
        };
        let providers: Vec<_> = providers.iter().filter(uses_exec).collect();
        let wanted: Vec<_> = providers
            .iter()
            .map(|provider| Wanted::Provider((*provider).clone()))
            .collect();
        let evaluated = self
            .evaluate(&wanted, &self.state())
            .await
            .unwrap_or_default();
        for (provider, arguments) in providers.into_iter().zip(evaluated) {
            let mut commands = Vec::new();
            exec_commands(&Value::Object(arguments.values), false, &mut commands);
            if let Some(missing) = commands
                .iter()
                .find(|name| !name.contains('/') && !self.ports.host.is_on_path(name))
            {
                return Err(
                    Problem::usage(format!("the exec plugin `{missing}` is not on PATH"))
                        .notes(
                            blocks[provider]
                                .location
                                .iter()
                                .map(|at| format!("provider {provider} runs it, at {at}")),
                        )
                        .hint("install it, or give its full path as `command`"),
                );
            }
        }
        Ok(())
    }
}
