//! Reads a Terraform configuration into its providers and a dependency graph.

mod arguments;
mod attachments;
mod backend_settings;
mod before_init;
mod condition_checks;
mod conditions;
mod constant;
mod declarations;
mod error;
mod filesets;
mod flow;
mod folder;
mod fresh_values;
mod graph;
mod literals;
mod locks;
mod lookups;
mod manifest;
mod module;
mod moved;
mod origins;
mod projection;
mod providers;
mod provisioners;
mod reference;
mod requirements;
mod side_effects;
mod summary;
mod syntax;
#[cfg(test)]
mod tests;
mod tokens;
mod trace;
mod tree;
mod variables;
mod written;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

pub use self::backend_settings::{
    BackendCode, BackendSettings, Setting, VariableSource, given_values,
};
pub use self::before_init::{local_folders, nonsensitive_outputs};
pub use self::condition_checks::ConditionCheck;
pub use self::conditions::Condition;
pub use self::declarations::Declaration;
pub use self::error::WorkspaceError;
pub use self::folder::{OVERRIDE_FILE, files as code_files};
pub use self::fresh_values::{CallSite, FreshValue, ImpureFunction, Pins};
pub use self::locks::{LOCK_FILE, LockedProvider, locked_providers};
pub use self::manifest::{Manifest, ModuleRecord};
pub use self::origins::{Origin, OriginTracer, Sought, is_ci_variable};
pub use self::projection::{Evaluated, Projection, ProjectionContext, Wanted};
pub use self::provisioners::Provisioners;
use self::requirements::Requirements;
pub use self::trace::{Follow, Start, Traced};
use self::tree::Tree;
pub use self::tree::relative_path;
pub use self::variables::secret_variables;
use crate::model::address::{ModulePath, ProviderAddress, ResourceAddress, Target};
use crate::model::problem::Location;

#[derive(Clone, Debug)]
pub struct LoadOptions {
    /// `.terraform`, or what `TF_DATA_DIR` says. Relative to the root module, unless absolute.
    pub data_dir: PathBuf,
    /// Read `.tofu` files, each in place of the `.tf` file of the same name.
    pub opentofu: bool,
}

/// Reads the root module in `dir` and all the modules that it calls.
pub fn load(dir: &Path, options: &LoadOptions) -> Result<Workspace, WorkspaceError> {
    summary::summarize(Arc::new(Tree::load(dir, options)?), options.opentofu)
}

/// Reads only the root module, so it works before `init`.
pub fn backend(dir: &Path, opentofu: bool) -> Result<Option<Backend>, WorkspaceError> {
    Ok(tree::root_module(dir, opentofu)?.backend)
}

/// Loads a configuration that is given as paths and texts.
#[cfg(test)]
pub fn from_files(files: &[(&str, &str)]) -> Workspace {
    tests::try_load(files, false).unwrap()
}

/// A root module with all the modules that it calls.
#[derive(Clone, Debug, Default)]
pub struct Workspace {
    /// Every `resource`, `data` and `ephemeral` block.
    pub resources: BTreeMap<ResourceAddress, Resource>,
    /// Every provider configuration that is written or implied.
    pub providers: BTreeMap<ProviderAddress, Provider>,
    /// Every module call.
    pub modules: BTreeMap<ModulePath, ModuleCall>,
    /// The root module's variables.
    pub variables: BTreeMap<String, Variable>,
    /// The root module's outputs, each with the nearest resources behind it.
    pub outputs: BTreeMap<String, BTreeSet<ResourceAddress>>,
    /// The addresses in `moved` and `removed` start at the root module.
    pub moved: Vec<Moved>,
    pub removed: Vec<Removed>,
    pub backend: Option<Backend>,
    /// OpenTofu's `encryption` block encrypts the state.
    pub encrypts_state: bool,
    /// The SHA-256, in hex, of all configuration files. It is the same on every machine.
    pub digest: String,
    pub requirements: Requirements,
    /// The parsed modules. The field is public only so that other modules can write
    /// `..Default::default()`.
    pub tree: Arc<Tree>,
}

#[derive(Clone, Debug)]
pub struct Resource {
    pub provider: ProviderAddress,
    pub location: Location,
    /// The nearest resources that this one depends on in any way, including through its provider.
    pub parents: BTreeSet<ResourceAddress>,
    /// The block itself has `count` or `for_each`.
    pub keyed: bool,
    /// The nearest resources behind its `count` or `for_each`, and those of the calls around it.
    pub expansion_parents: BTreeSet<ResourceAddress>,
    pub replace_triggered_by: BTreeSet<ResourceAddress>,
    /// The arguments that the block sets, and that `ignore_changes` covers in whole or in part.
    pub ignored_arguments: BTreeSet<String>,
    /// The arguments and nested blocks that `ignore_changes` lists, whether the block has them or not.
    pub ignore_changes: BTreeSet<String>,
    pub create_before_destroy: bool,
    pub prevent_destroy: bool,
    /// The block's `prevent_destroy` is an expression that only a plan can evaluate.
    pub may_prevent_destroy: bool,
    /// The block has OpenTofu's `lifecycle { destroy = ... }` with a value that may be false, so
    /// the object may outlive a destroy.
    pub may_survive: bool,
    /// The block, or a module call around it, has no instance whatever the variables are.
    pub disabled: bool,
}

#[derive(Clone, Debug, Default)]
pub struct Provider {
    /// The location is None if no `provider` block configures the provider.
    pub location: Option<Location>,
    /// Names of the arguments that are set, nested ones as `kubernetes.host`.
    pub arguments: BTreeSet<String>,
    /// The nearest resources that its block depends on in any way.
    pub parents: BTreeSet<ResourceAddress>,
    /// The resources whose values its arguments read. `depends_on` does not count.
    pub inputs: BTreeSet<ResourceAddress>,
    /// The resources that its address (`host`, or else the kubeconfig and context) is computed
    /// from. Values are followed through data sources and local files, and no further than any
    /// other managed resource. `depends_on` does not count.
    pub address_sources: BTreeSet<ResourceAddress>,
}

#[derive(Clone, Debug)]
pub struct ModuleCall {
    pub location: Location,
    /// The call has `count` or `for_each`, so a target inside the module needs an instance key.
    pub keyed: bool,
}

#[derive(Clone, Debug)]
pub struct Variable {
    pub ephemeral: bool,
}

#[derive(Clone, Debug)]
pub struct Moved {
    pub from: Target,
    pub to: Target,
}

#[derive(Clone, Debug)]
pub struct Removed {
    pub from: Target,
    pub destroy: bool,
    pub has_provisioner: bool,
    pub location: Location,
}

#[derive(Clone, Debug)]
pub struct Backend {
    /// The backend's type, or `cloud` for a `cloud` block.
    pub kind: String,
    /// The arguments that are set, each with its value if that is a plain string.
    pub arguments: BTreeMap<String, Option<String>>,
}

impl Workspace {
    /// The folders of all modules, when the root module is in `dir`.
    pub fn folders(&self, dir: &Path) -> BTreeSet<PathBuf> {
        let scopes = self.tree.scopes.iter();
        scopes.map(|scope| dir.join(&scope.folder)).collect()
    }

    /// Whether the root module declares this output and does not mark it as sensitive.
    pub fn has_nonsensitive_output(&self, name: &str) -> bool {
        let output = self.tree.scopes[tree::ROOT].module.outputs.get(name);
        output.is_some_and(|output| output.body.flag("sensitive") != Some(true))
    }

    /// For each of these blocks, the nearest resources that depend on its module as a whole, as with
    /// `depends_on = [module.name]`. The block need not be in the code.
    pub fn dependents_of_modules(
        &self,
        mut blocks: BTreeSet<ResourceAddress>,
    ) -> BTreeMap<ResourceAddress, BTreeSet<ResourceAddress>> {
        let mut found = BTreeMap::new();
        blocks.retain(|block| self.modules.contains_key(&block.module));
        if blocks.is_empty() {
            return found;
        }
        let graph = graph::Graph::build(&self.tree).expect("the graph was built when loading");
        for block in blocks {
            if let Some(scope) = self.tree.descend(tree::ROOT, &block.module) {
                found.insert(block, graph.dependents_of_module(scope));
            }
        }
        found
    }

    /// The given resources and all that they depend on.
    pub fn with_ancestors<'a>(
        &self,
        resources: impl IntoIterator<Item = &'a ResourceAddress>,
    ) -> BTreeSet<ResourceAddress> {
        let mut found = BTreeSet::new();
        let mut pending: Vec<ResourceAddress> = resources.into_iter().cloned().collect();
        while let Some(address) = pending.pop() {
            let resource = self.resources.get(&address);
            if found.insert(address) {
                let parents = resource.into_iter().flat_map(|resource| &resource.parents);
                pending.extend(parents.filter(|parent| !found.contains(*parent)).cloned());
            }
        }
        found
    }
}
