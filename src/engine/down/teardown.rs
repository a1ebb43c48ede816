//! Decides in which order `down` destroys what the state holds.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use crate::engine::Project;
use crate::engine::order::{Edges, Order, Positions, raise, reach};
use crate::model::address::ResourceAddress;
use crate::model::state::{Instance, State};

type Blocks = BTreeSet<ResourceAddress>;

/// In the order of their destruction. Each wave goes through the stages in reverse.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Wave {
    Objects,
    /// Controllers and what they need: they must see the others' cloud resources released.
    HeldBack,
    /// In-cluster objects that nodes or another cluster depend on, and so take with them.
    Foundations,
    Cloud,
}

impl Wave {
    pub fn purpose(self) -> &'static str {
        match self {
            Self::Objects => "in-cluster objects",
            Self::HeldBack => "held-back controllers",
            Self::Foundations => "in-cluster objects that nodes or clusters rest on",
            Self::Cloud => "cloud resources",
        }
    }
}

/// One destroy plan and its apply.
#[derive(Debug)]
pub struct Phase {
    pub wave: Wave,
    pub stage: usize,
    /// With all that depends on them, since a destroy target takes that too.
    pub blocks: Blocks,
}

#[derive(Debug)]
pub struct Teardown {
    pub phases: Vec<Phase>,
    pub positions: Positions,
    covered: Blocks,
}

impl Teardown {
    /// Covers the stages from `lowest` on.
    pub fn new(project: &Project, order: &Order<'_>, state: &State, lowest: usize) -> Self {
        // The state's dependencies and the configuration's differ after an edit, and both count.
        let mut dependents = order.children.clone();
        for instance in state.managed() {
            let block = instance.address.block();
            for dependency in &instance.dependencies {
                dependents
                    .entry((**dependency).clone())
                    .or_default()
                    .insert(block.clone());
            }
        }
        let mut dependencies = Edges::new();
        for (block, children) in &dependents {
            for child in children {
                dependencies
                    .entry(child.clone())
                    .or_default()
                    .insert(block.clone());
            }
        }
        let mut positions = order.positions(state, &project.catalog);
        raise(&mut positions, &[&dependents]);

        let with_ancestors = |test: &dyn Fn(&Instance) -> bool| {
            reach(
                state
                    .managed()
                    .filter(|instance| test(instance))
                    .map(|instance| instance.address.block()),
                &[&dependencies],
            )
        };
        let catalog = &project.catalog;
        let held_back = with_ancestors(&|instance| catalog.is_held_back(instance));
        let foundations = with_ancestors(&|instance| {
            let block = instance.address.block();
            catalog.is_cluster(&block)
                || catalog.is_slow(&block.resource)
                || catalog.is_grant(&block.resource)
        });
        let mut groups = BTreeMap::<_, Blocks>::new();
        for instance in state.managed() {
            let block = instance.address.block();
            let wave = match project.is_in_cluster(instance) {
                false => Wave::Cloud,
                true if foundations.contains(&block) => Wave::Foundations,
                true if held_back.contains(&block) => Wave::HeldBack,
                true => Wave::Objects,
            };
            let stage = order.stage_of(&positions, &block);
            if stage >= lowest {
                groups
                    .entry((wave, Reverse(stage)))
                    .or_default()
                    .insert(block);
            }
        }

        let (stored, mut covered, mut phases) = (state.blocks(), Blocks::new(), Vec::new());
        for ((wave, Reverse(stage)), blocks) in groups {
            let mut blocks = reach(blocks, &[&dependents]);
            blocks.retain(|block| stored.contains(block) && covered.insert(block.clone()));
            if !blocks.is_empty() {
                phases.push(Phase {
                    wave,
                    stage,
                    blocks,
                });
            }
        }
        Self {
            phases,
            positions,
            covered,
        }
    }

    pub fn covers(&self, block: &ResourceAddress) -> bool {
        self.covered.contains(block)
    }

    /// What it has yet to destroy.
    pub fn instances<'s>(&self, state: &'s State) -> impl Iterator<Item = &'s Instance> {
        state
            .managed()
            .filter(|instance| self.covers(&instance.address.block()))
    }
}
