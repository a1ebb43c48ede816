//! Tells which of the root module's variables are secrets.

use std::collections::BTreeSet;
use std::path::Path;

use super::module::Module;
use super::{Workspace, WorkspaceError, tree};

impl Workspace {
    /// The root module's sensitive and ephemeral variables.
    pub fn secret_variables(&self) -> BTreeSet<String> {
        let root = self.tree.scopes.get(tree::ROOT);
        root.map(|root| secret_in(&root.module)).unwrap_or_default()
    }
}

/// Like `Workspace::secret_variables`, but it works before `init`.
pub fn secret_variables(dir: &Path, opentofu: bool) -> Result<BTreeSet<String>, WorkspaceError> {
    Ok(secret_in(&tree::root_module(dir, opentofu)?))
}

fn secret_in(module: &Module) -> BTreeSet<String> {
    let mut names = BTreeSet::new();
    for (name, block) in &module.variables {
        let is_set = |flag| block.body.flag(flag) == Some(true);
        if is_set("sensitive") || is_set("ephemeral") {
            names.insert(name.clone());
        }
    }
    names
}
