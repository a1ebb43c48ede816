//! Numbers the steps of a split, and places blocks among them, those only in the state too.

use std::collections::{BTreeMap, BTreeSet};

use crate::catalog::Catalog;
use crate::model::address::ResourceAddress;
use crate::model::state::State;
use crate::split::{Split, Step};
use crate::workspace::Workspace;

/// The number of each block's step.
pub type Positions = BTreeMap<ResourceAddress, usize>;

/// From a block to the blocks that must not have a lower position than it.
pub type Edges = BTreeMap<ResourceAddress, BTreeSet<ResourceAddress>>;

pub struct Order<'a> {
    /// Each with the index of its stage.
    pub steps: Vec<(usize, &'a Step)>,
    configured: Positions,
    /// From each block to those that depend on it in the configuration.
    pub children: Edges,
}

impl<'a> Order<'a> {
    pub fn new(workspace: &Workspace, split: &'a Split) -> Self {
        let steps: Vec<_> = split.steps().collect();
        let mut configured = Positions::new();
        for (position, (_, step)) in steps.iter().enumerate() {
            configured.extend(step.resources.iter().map(|block| (block.clone(), position)));
        }
        let mut children = Edges::new();
        for (block, resource) in &workspace.resources {
            for parent in &resource.parents {
                children
                    .entry(parent.clone())
                    .or_default()
                    .insert(block.clone());
            }
        }
        Self {
            steps,
            configured,
            children,
        }
    }

    pub fn last(&self) -> usize {
        self.steps.len().saturating_sub(1)
    }

    pub fn stage(&self, position: usize) -> usize {
        self.steps.get(position).map_or(0, |(stage, _)| *stage)
    }

    /// A block that is only in the state goes with the last of its stored dependencies, and an
    /// in-cluster one no earlier than its provider's first gate.
    pub fn positions(&self, state: &State, catalog: &Catalog) -> Positions {
        let mut positions = self.configured.clone();
        let mut dependents = Edges::new();
        for instance in state.managed() {
            let block = instance.address.block();
            if self.configured.contains_key(&block) {
                continue;
            }
            let gated = || {
                self.steps
                    .iter()
                    .position(|(_, step)| step.gates.contains(&instance.provider))
            };
            let earliest = match catalog.is_in_cluster(&block.resource, &instance.provider) {
                true => gated().unwrap_or(self.last()),
                false => 0,
            };
            for dependency in &instance.dependencies {
                dependents
                    .entry((**dependency).clone())
                    .or_default()
                    .insert(block.clone());
            }
            positions.insert(block, earliest);
        }
        raise(&mut positions, &[&dependents]);
        positions
    }

    /// The stage of a block, or the last one for a block without a position.
    pub fn stage_of(&self, positions: &Positions, block: &ResourceAddress) -> usize {
        self.stage(positions.get(block).copied().unwrap_or(self.last()))
    }
}

/// Raises positions as little as the edges demand. Cycles are fine: their members end up level.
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
pub fn reach(
    blocks: impl IntoIterator<Item = ResourceAddress>,
    edges: &[&Edges],
) -> BTreeSet<ResourceAddress> {
    let mut found: BTreeSet<_> = blocks.into_iter().collect();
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
