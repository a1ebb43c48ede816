//! Lists a workspace's clusters, with a note if one is only presumed or if none was found.

use std::collections::BTreeMap;

use crate::model::address::ResourceAddress;
use crate::project::catalog::{Basis, Catalog};
use crate::project::workspace::Workspace;

pub struct Clusters<'a> {
    /// The clusters, except those whose block is disabled.
    pub found: BTreeMap<&'a ResourceAddress, Basis>,
    /// There are in-cluster objects, but no cluster.
    pub is_missing: bool,
    pub notes: Vec<String>,
}

impl<'a> Clusters<'a> {
    pub fn of(workspace: &'a Workspace, catalog: &Catalog) -> Self {
        let enabled = || {
            workspace
                .resources
                .iter()
                .filter(|(_, resource)| !resource.disabled)
        };
        let found: BTreeMap<_, _> = enabled()
            .filter_map(|(block, _)| Some((block, catalog.basis(block)?)))
            .collect();
        let has_objects = enabled().any(|(block, resource)| {
            block.is_managed() && catalog.is_in_cluster(&block.resource, &resource.provider)
        });
        let presumed: Vec<_> = found
            .iter()
            .filter(|(_, basis)| **basis == Basis::Presumed)
            .map(|(block, _)| format!("\"{block}\""))
            .collect();
        let mut notes = Vec::new();
        if !presumed.is_empty() {
            notes.push(format!(
                "A presumed cluster is not destroyed by `up` without --allow-cluster-destroy, but \
                 `down` does not drain it. To have it drained, write `clusters = [{}]` under \
                 [catalog] \
                 in stages.toml.",
                presumed.join(", ")
            ));
        }
        let is_missing = found.is_empty() && has_objects;
        if is_missing {
            notes.push(
                "There are in-cluster objects, but no cluster was found, so it is taken to be \
                 built elsewhere: no resource is guarded against being replaced, and `down` \
                 drains nothing. If this workspace builds it, name it in `clusters` under \
                 [catalog] in stages.toml."
                    .to_owned(),
            );
        }
        Self {
            found,
            is_missing,
            notes,
        }
    }
}
