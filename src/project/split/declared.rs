//! Finds the blocks that the addresses in `stages.toml` name.
//!
//! An address that matches nothing is an error here, because Terraform would accept it as a target
//! and silently do nothing.

use crate::model::address::{Mode, ResourceAddress, ResourceName, Target};
use crate::model::problem::{Problem, Snippet};
use crate::model::spelling::{closest_address, suggest};
use crate::project::config::{CatalogAdditions, Written};
use crate::project::workspace::Workspace;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("`{target}` matches nothing in the workspace")]
pub struct SplitError {
    target: String,
    at: Snippet,
    nearest: Option<String>,
}

impl From<SplitError> for Problem {
    fn from(error: SplitError) -> Self {
        let hint = suggest(
            error.nearest.as_deref(),
            "write the address of a module or a resource, from the root module",
        );
        Self::usage(error.to_string()).at(error.at).hint(hint)
    }
}

/// Checks that each entry of `controllers` and `answers_may_differ` names something. An entry of
/// `clusters` may name a resource that is only in the state, so those entries are not checked here.
pub fn check_additions(
    workspace: &Workspace,
    additions: &CatalogAdditions,
) -> Result<(), SplitError> {
    for target in additions
        .controllers
        .iter()
        .chain(&additions.answers_may_differ)
    {
        matches(workspace, target)?;
    }
    Ok(())
}

/// The entries of `[catalog] clusters` that match nothing in the code, not even a `removed` block.
pub fn unmatched_clusters<'a>(
    workspace: &Workspace,
    additions: &'a CatalogAdditions,
) -> Vec<(&'a Target, SplitError)> {
    let mut unmatched = Vec::new();
    for entry in &additions.clusters {
        let is_removed = workspace.removed.iter().any(|removed| match &entry.value {
            Target::Resource(instance) => removed.from.touches(&instance.block()),
            Target::Module(module) => {
                matches!(&removed.from, Target::Module(outer) if outer.path().contains(&module.path()))
            }
        });
        if !is_removed && let Err(error) = matches(workspace, entry) {
            unmatched.push((&entry.value, error));
        }
    }
    unmatched
}

/// The blocks that the target names, ignoring instance keys. The list is empty only if the target
/// is a module without resources.
pub fn matches<'a>(
    workspace: &'a Workspace,
    target: &Written<Target>,
) -> Result<Vec<&'a ResourceAddress>, SplitError> {
    // In address order, the blocks of a module and of its nested modules are adjacent. So the
    // search starts at the lowest address that the target could match.
    let first = match &target.value {
        Target::Resource(instance) => instance.block(),
        Target::Module(module) => ResourceAddress {
            module: module.path(),
            resource: ResourceName {
                mode: Mode::Managed,
                r#type: String::new(),
                name: String::new(),
            },
        },
    };
    let found: Vec<_> = workspace
        .resources
        .range(&first..)
        .map(|(address, _)| address)
        .take_while(|address| target.value.touches(address))
        .collect();
    let is_module =
        matches!(target.value, Target::Module(_)) && workspace.modules.contains_key(&first.module);
    if found.is_empty() && !is_module {
        return Err(SplitError {
            target: target.value.to_string(),
            at: target.at.clone(),
            nearest: nearest(workspace, &target.value),
        });
    }
    Ok(found)
}

fn nearest(workspace: &Workspace, target: &Target) -> Option<String> {
    let written = match target {
        Target::Module(module) => module.path().to_string(),
        Target::Resource(instance) => instance.block().to_string(),
    };
    let modules = workspace.modules.keys().map(ToString::to_string);
    let resources = workspace.resources.keys().map(ToString::to_string);
    let addresses: Vec<String> = modules.chain(resources).collect();
    closest_address(&written, &addresses)
}
