//! Finds what the addresses in `stages.toml` stand for. Terraform itself accepts a target that
//! matches nothing, and does nothing.

use crate::model::address::{Mode, ResourceAddress, ResourceName, Target};
use crate::model::problem::{Problem, Snippet};
use crate::project::config::{CatalogAdditions, Written};
use crate::project::workspace::Workspace;

/// Below this likeness, from 0 to 1, a suggestion would only mislead.
const LEAST_LIKENESS: f64 = 0.5;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("`{target}` matches nothing in the workspace")]
pub struct SplitError {
    target: String,
    at: Snippet,
    nearest: Option<String>,
}

impl From<SplitError> for Problem {
    fn from(error: SplitError) -> Self {
        let hint = match &error.nearest {
            Some(nearest) => format!("did you mean `{nearest}`?"),
            None => "write the address of a module or a resource, from the root module".to_owned(),
        };
        Self::usage(error.to_string()).at(error.at).hint(hint)
    }
}

/// An entry of `clusters` may name what only the state still has, so it is not checked here.
pub fn check_additions(
    workspace: &Workspace,
    additions: &CatalogAdditions,
) -> Result<(), SplitError> {
    let mut targets = additions.controllers.iter();
    targets.try_for_each(|target| matches(workspace, target).map(drop))
}

/// The entries of `[catalog] clusters` that name nothing in the code, not even in a `removed` block.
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

/// The blocks that the target names, keys aside. Empty only for a module without resources.
pub fn matches<'a>(
    workspace: &'a Workspace,
    target: &Written<Target>,
) -> Result<Vec<&'a ResourceAddress>, SplitError> {
    // The blocks of a module, nested ones included, are neighbours in the order of addresses.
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
    let suffix = format!(".{written}");
    // Every module's address starts alike, which says nothing about a likeness.
    let bare = |address: &str| address.replace("module.", "");
    modules
        .chain(resources)
        .map(|address| {
            // A common slip is to leave out the modules around the right name.
            let likeness = if address.ends_with(&suffix) {
                1.0
            } else {
                strsim::normalized_damerau_levenshtein(&bare(&written), &bare(&address))
            };
            (likeness, address)
        })
        .filter(|(likeness, _)| *likeness >= LEAST_LIKENESS)
        .min_by(|(one, _), (other, _)| other.total_cmp(one))
        .map(|(_, address)| address)
}
