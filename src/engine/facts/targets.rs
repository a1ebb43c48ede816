//! The `-target` addresses of a step's plan.

use std::collections::BTreeSet;

use super::step::Step;
use crate::model::address::{Blocks, InstanceAddress, ModulePath, Providers, Target};
use crate::model::state::State;
use crate::project::Project;
use crate::project::split::{self, Targets};
use crate::project::workspace::{Follow, Start};

/// How many bytes of targets are sure to fit on a command line, on Linux and on macOS.
const MOST_BYTES: usize = 96 << 10;

/// `planned` are addresses from plans, which show the keys of modules that are not in the state
/// yet.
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
    let known = BTreeSet::from_iter(
        state
            .instances
            .iter()
            .map(|instance| instance.address.clone()),
    );
    let targets = split::targets(
        &project.workspace,
        blocks,
        &|block| blocks.contains(block),
        &known,
    )
    .list;
    if targets.is_empty() {
        // The blocks' modules have no instances. A target without keys is valid and matches
        // nothing.
        return Vec::from_iter(blocks.iter().flat_map(|block| block.to_string().parse()));
    }
    targets
}

/// The targets that refresh these sources without the instances that none of the providers reads.
/// Returns None if the state has no such instance.
pub fn to_refresh_for(
    project: &Project,
    state: &State,
    providers: &Providers,
    sources: &Blocks,
) -> Option<Vec<Target>> {
    let trace = |provider| project.trace_to_clusters(Start::Provider(provider), Follow::Nothing);
    let traces = Vec::from_iter(providers.iter().map(trace));
    let mut targets = Vec::new();
    let mut whole = Blocks::new();
    for source in sources {
        let stored = state.instances.iter().map(|instance| &instance.address);
        let (read, unread): (Vec<_>, Vec<_>) = stored
            .filter(|address| address.block() == *source)
            .partition(|address| traces.iter().any(|traced| traced.has(address)));
        if read.is_empty() || unread.is_empty() {
            whole.insert(source.clone());
        } else {
            targets.extend(read.into_iter().cloned().map(Target::Resource));
        }
    }
    if targets.is_empty() {
        return None;
    }
    targets.extend(to_refresh(project, state, &whole));
    Some(targets)
}

/// The targets of a destroy plan. They are resource addresses if those fit on a command line,
/// because a module target would also make Terraform refresh the module's in-cluster objects.
///
/// If even module targets do not fit, only some are returned, and the rest is left for another
/// plan. Any part may go first, since Terraform also destroys whatever depends on a target.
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
