//! Ephemeral resources that make up a value, such as `random_password`. Each apply opens them anew,
//! so only the changes of one apply get the same value.

use std::collections::BTreeMap;

use crate::model::address::{Blocks, InstanceAddress, ResourceAddress};
use crate::project::Project;
use crate::project::order::transitive_closure;
use crate::project::workspace::Sought;

/// Each ephemeral block that makes up a value, with the managed blocks that read it.
pub fn readers(project: &Project) -> BTreeMap<ResourceAddress, Blocks> {
    let workspace = &project.workspace;
    let mut all = BTreeMap::new();
    for (source, resource) in &workspace.resources {
        if resource.disabled || !project.catalog.makes_up_value(&source.resource) {
            continue;
        }
        let mut dependents = transitive_closure([source.clone()], &[&project.children]);
        dependents.retain(|block| block.is_managed() && !workspace.resources[block].disabled);
        let sought = Sought {
            blocks: [source.clone()].into(),
            ..Sought::default()
        };
        let mut readers = workspace.users_of(sought, dependents.clone());
        // A provider that logs in with the value needs the one that its server was given.
        for block in dependents {
            let provider = &workspace.resources[&block].provider;
            if project.inputs(provider).any(|input| input == source) {
                readers.insert(block);
            }
        }
        all.insert(source.clone(), readers);
    }
    all
}

/// Whether two readers of `source` may read the same instance of it.
pub fn may_share_value(
    project: &Project,
    source: &ResourceAddress,
    one: &InstanceAddress,
    other: &InstanceAddress,
) -> bool {
    let depth = source.module.0.len();
    let is_inside = |reader: &InstanceAddress| source.module.contains(&reader.module.path());
    let are_in_other_module_instances =
        is_inside(one) && is_inside(other) && one.module.0[..depth] != other.module.0[..depth];
    let have_an_instance_each =
        one.block() == other.block() && project.workspace.is_repeated(source);
    one != other && !are_in_other_module_instances && !have_an_instance_each
}
