//! Keeps a stage's promise of order where ordering constraints have postponed some of its changes.
//!
//! A postponed change must not run beside the changes of the stage that it has landed in: a release
//! would be upgraded while its nodes are replaced. So it goes first, in a step that holds only what
//! Terraform must order together with it.

use std::collections::BTreeSet;

use super::ordering_constraints::ExpectedChanges;
use crate::engine::facts::Facts;
use crate::model::address::{Blocks, ResourceAddress};
use crate::project::config::Hook;
use crate::project::order::{self, Edges, Positions};

pub struct StageOrder<'a> {
    pub facts: Facts<'a>,
    pub expected: &'a ExpectedChanges<'a>,
    /// Where each block belongs.
    pub homes: &'a Positions,
    /// Where each block is after postponing.
    pub positions: &'a Positions,
    /// From each block to the blocks that must not come after it.
    pub needs: &'a Edges,
}

impl StageOrder<'_> {
    /// Cuts the `blocks` at a position into steps, which may take in blocks from later positions.
    /// The `taken` blocks have had their steps.
    pub fn cut(&self, position: usize, blocks: Blocks, taken: &Blocks) -> Vec<Blocks> {
        let joint = self.joint(position, &blocks, taken);
        if joint.is_empty() && blocks.iter().all(|block| self.homes[block] >= position) {
            return vec![blocks];
        }
        let mut pieces: Vec<Blocks> = Vec::new();
        let mut left = &blocks | &joint;
        let [before_nodes, with_nodes] = self.around_nodes(position, &joint, taken);
        for wanted in [&before_nodes, &with_nodes, &joint] {
            let piece = wanted & &left;
            if self.has_changes(&piece) {
                left = &left - &piece;
                pieces.push(piece);
            }
        }
        // Blocks without changes need no plan of their own, unless a hook may give them some.
        let needs_own_step = self.has_changes(&left) || self.is_followed_by_hook(position, &joint);
        match pieces.last_mut() {
            Some(last) if !needs_own_step => last.extend(left),
            _ => pieces.push(left),
        }
        let pieces = pieces.into_iter();
        pieces
            .flat_map(|piece| self.expected.split_again(piece))
            .collect()
    }

    /// The stage of a step at this position, which follows a step of the stage `previous`.
    ///
    /// Blocks may have been postponed behind a change that an earlier step has then taken in. If the
    /// step holds nothing else, it stays in their own stage, where a new survey would put it too.
    pub fn stage_of_step(&self, position: usize, blocks: &Blocks, previous: usize) -> usize {
        let stage = self.facts.project.step_stages[position];
        let latest = blocks.iter().map(|block| self.stage_of(block)).max();
        latest
            .filter(|latest| (previous..stage).contains(latest) && self.has_changes(blocks))
            .unwrap_or(stage)
    }

    /// The changes that should have been made before this position, with all that they need.
    fn joint(&self, position: usize, blocks: &Blocks, taken: &Blocks) -> Blocks {
        let is_owed = |block: &&ResourceAddress| self.is_owed(position, block);
        let pending = self.homes.keys().filter(|block| !taken.contains(block));
        let joint = self.with_needs(pending.filter(is_owed), taken);
        if self.can_go_now(position, &joint, taken) {
            return joint;
        }
        // Only the changes that were postponed to this very position go now.
        &self.with_needs(blocks.iter().filter(is_owed), taken) & blocks
    }

    /// Whether a block's change belongs to an earlier stage, or before this position's gates.
    fn is_owed(&self, position: usize, block: &ResourceAddress) -> bool {
        let project = self.facts.project;
        // A block that has left the code belongs to no stage.
        if !project.is_configured(block) || !self.expected.may_change(block) {
            return false;
        }
        let is_of_earlier_stage = self.stage_of(block) < project.step_stages[position];
        let precedes_gate = self.homes[block] < position && self.expected.affects_gates(block);
        is_of_earlier_stage || precedes_gate
    }

    /// Whether the changes among these blocks can be made at this position, ahead of all others.
    fn can_go_now(&self, position: usize, joint: &Blocks, taken: &Blocks) -> bool {
        let project = self.facts.project;
        let expected = self.expected;
        let stage = project.step_stages[position];
        let changing = Vec::from_iter(joint.iter().filter(|block| expected.may_change(block)));
        let is_in_run =
            |block: &&ResourceAddress| self.facts.request.covers_stage(self.stage_of(block));
        if !changing.iter().all(is_in_run) {
            return false;
        }
        if !changing.iter().any(|block| expected.is_behind_gate(block)) {
            return true;
        }
        // An object in a server moves up only within its stage, and only with its whole step.
        let places = BTreeSet::from_iter(changing.iter().map(|block| self.positions[*block]));
        let stays_in_stage = places.iter().all(|at| project.step_stages[*at] == stage);
        let may_open_gate = |block: &ResourceAddress| {
            let is_overtaken = !taken.contains(block) && !joint.contains(block);
            is_overtaken
                && self.stage_of(block) == stage
                && expected.may_change(block)
                && (expected.affects_gates(block) || !project.depends_on_in_cluster_block([block]))
        };
        places.len() == 1 && stays_in_stage && !self.homes.keys().any(may_open_gate)
    }

    /// Two parts of a joint step that go before its rest, so that no object is changed beside a
    /// node pool, a cluster or a grant unless Terraform orders the two. The second part is all that
    /// those need. The first part is the objects in it that can be changed before them.
    fn around_nodes(&self, position: usize, joint: &Blocks, taken: &Blocks) -> [Blocks; 2] {
        let project = self.facts.project;
        let expected = self.expected;
        let mut disruptive = joint.clone();
        disruptive.retain(|block| self.is_owed(position, block) && expected.affects_gates(block));
        let with_nodes = &self.with_needs(&disruptive, taken) & joint;
        let mut before_nodes = Blocks::new();
        for block in &with_nodes {
            if !expected.may_change(block) || !expected.is_behind_gate(block) {
                continue;
            }
            let needed = self.with_needs([block], taken);
            // The plan of a block that has left the code takes in what its provider depends on,
            // which these edges do not show.
            let are_in_code = needed.iter().all(|other| project.is_configured(other));
            if are_in_code && needed.is_disjoint(&disruptive) {
                before_nodes.extend(needed);
            }
        }
        [before_nodes, with_nodes]
    }

    fn is_followed_by_hook(&self, position: usize, joint: &Blocks) -> bool {
        let project = self.facts.project;
        let Some(first) = joint.iter().map(|block| self.stage_of(block)).min() else {
            return false;
        };
        (first..project.step_stages[position])
            .any(|stage| !project.commands(stage, Hook::AfterUp).is_empty())
    }

    fn with_needs<'b>(
        &self,
        blocks: impl IntoIterator<Item = &'b ResourceAddress>,
        taken: &Blocks,
    ) -> Blocks {
        let mut all = order::transitive_closure(blocks.into_iter().cloned(), &[self.needs]);
        all.retain(|block| self.homes.contains_key(block) && !taken.contains(block));
        all
    }

    fn has_changes(&self, blocks: &Blocks) -> bool {
        blocks.iter().any(|block| self.expected.may_change(block))
    }

    fn stage_of(&self, block: &ResourceAddress) -> usize {
        self.facts.project.stage_of(self.homes, block)
    }
}
