//! The `-target` addresses of a step's plan.

use std::collections::BTreeSet;

use super::step::Step;
use crate::model::address::{Blocks, InstanceAddress, ModulePath, Target};
use crate::model::state::State;
use crate::project::Project;
use crate::project::split::{self, Targets};

/// What a command line is sure to hold beside the rest of a call, on Linux and on macOS.
const MOST_BYTES: usize = 96 << 10;

/// `planned` are addresses from plans, which show the keys of modules that are not in the state yet.
pub fn to_build(
    project: &Project,
    state: &State,
    step: &Step,
    planned: &BTreeSet<InstanceAddress>,
) -> Targets {
    let mut known = planned.clone();
    known.extend(state.managed().map(|instance| instance.address.clone()));
    let is_allowed = |block: &_| step.allowed.contains(block);
    split::targets(&project.workspace, &step.blocks, &is_allowed, &known)
}

pub fn to_refresh(project: &Project, state: &State, blocks: &Blocks) -> Vec<Target> {
    let known = BTreeSet::from_iter(state.instances.iter().map(|it| it.address.clone()));
    let targets = split::targets(
        &project.workspace,
        blocks,
        &|it| blocks.contains(it),
        &known,
    )
    .list;
    match targets.is_empty() {
        // Their modules have no instances. A target without keys is valid and matches nothing.
        true => Vec::from_iter(blocks.iter().flat_map(|it| it.to_string().parse())),
        false => targets,
    }
}

/// Exact addresses where they fit, since a module's would also have Terraform refresh its in-cluster
/// members. If even modules do not fit, it gives some of them, and the rest is for another plan:
/// a destroy target takes its dependents, so any part may go first.
pub fn to_destroy(state: &State, blocks: &Blocks) -> Vec<Target> {
    let size = |target: &Target| target.to_string().len() + "-target= ".len() + size_of::<usize>();
    let exact = |address: &InstanceAddress| {
        Target::Resource(InstanceAddress {
            key: None,
            ..address.clone()
        })
    };
    let doomed = || state.in_blocks(blocks).map(|instance| &instance.address);
    let mut targets = BTreeSet::from_iter(doomed().map(exact));
    if targets.iter().map(size).sum::<usize>() > MOST_BYTES {
        let top = |path: ModulePath| path.0.into_iter().next();
        let kept = (&state.blocks() - blocks).into_iter();
        let mixed = BTreeSet::from_iter(kept.filter_map(|block| top(block.module)));
        let widen = |address: &InstanceAddress| match top(address.module.path()) {
            Some(name) if !mixed.contains(&name) => {
                Target::Module(ModulePath(vec![name]).unkeyed())
            }
            _ => exact(address),
        };
        targets = doomed().map(widen).collect();
    }
    let mut used = 0;
    let fits = |target: &Target| {
        let has_room = used < MOST_BYTES;
        used += size(target);
        has_room
    };
    targets.into_iter().take_while(fits).collect()
}
