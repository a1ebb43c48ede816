//! Positions of blocks among the split's steps, and the edges that constrain them.

use std::collections::{BTreeMap, BTreeSet};

use crate::model::address::{Blocks, ResourceAddress};
use crate::model::state::Instance;

/// The number of each block's step.
pub type Positions = BTreeMap<ResourceAddress, usize>;

/// From a block to the blocks that must not have a lower position than it.
pub type Edges = BTreeMap<ResourceAddress, Blocks>;

pub fn link(edges: &mut Edges, from: &ResourceAddress, to: &ResourceAddress) {
    edges.entry(from.clone()).or_default().insert(to.clone());
}

pub fn reversed(edges: &Edges) -> Edges {
    let mut turned = Edges::new();
    for (from, all) in edges {
        for to in all {
            link(&mut turned, to, from);
        }
    }
    turned
}

/// From each block to those that depended on it when these instances were last applied.
pub fn stored_dependents<'s>(instances: impl Iterator<Item = &'s Instance>) -> Edges {
    let pairs: BTreeSet<_> = instances
        .map(|instance| (instance.address.block(), &instance.dependencies))
        .collect();
    let mut edges = Edges::new();
    for (block, dependencies) in pairs {
        for dependency in dependencies {
            link(&mut edges, dependency, &block);
        }
    }
    edges
}

/// Moves blocks to later steps until all edges hold, and no further. The members of a cycle end up
/// in the same step.
pub fn raise(positions: &mut Positions, edges: &[&Edges]) {
    let mut open: Vec<ResourceAddress> = positions.keys().cloned().collect();
    while let Some(block) = open.pop() {
        let position = positions[&block];
        for next in edges.iter().filter_map(|edges| edges.get(&block)).flatten() {
            if let Some(lower) = positions.get_mut(next).filter(|other| **other < position) {
                *lower = position;
                open.push(next.clone());
            }
        }
    }
}

/// The given blocks and all that the edges lead to from them.
pub fn transitive_closure(
    blocks: impl IntoIterator<Item = ResourceAddress>,
    edges: &[&Edges],
) -> Blocks {
    let mut found: Blocks = blocks.into_iter().collect();
    let mut open: Vec<_> = found.iter().cloned().collect();
    while let Some(block) = open.pop() {
        for next in edges.iter().filter_map(|edges| edges.get(&block)).flatten() {
            if found.insert(next.clone()) {
                open.push(next.clone());
            }
        }
    }
    found
}
