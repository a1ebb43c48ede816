//! Tells which blocks are one and the same text, in a module that is called more than once.

use std::path::PathBuf;

use super::Workspace;
use super::tree::ROOT;
use crate::model::address::{Blocks, ResourceAddress, ResourceName};

/// A `resource` block as it is written. Each call of its module gives it another address.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Declaration {
    real_folder: PathBuf,
    resource: ResourceName,
}

impl Workspace {
    /// It is None for a block that is not in the code.
    pub fn declaration_of(&self, block: &ResourceAddress) -> Option<Declaration> {
        let scope = self.tree.descend(ROOT, &block.module)?;
        let scope = self.tree.scopes.get(scope)?;
        let is_declared = scope.module.resources.contains_key(&block.resource);
        is_declared.then(|| Declaration {
            real_folder: scope.real_folder.clone(),
            resource: block.resource.clone(),
        })
    }

    pub fn blocks_of(&self, declaration: &Declaration) -> Blocks {
        let scopes = self.tree.scopes.iter();
        let calls = scopes.filter(|scope| scope.real_folder == declaration.real_folder);
        calls
            .map(|scope| scope.address(&declaration.resource))
            .collect()
    }
}
