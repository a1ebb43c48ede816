//! Explains what may surprise the reader of a split: a declared stage with nothing to build, and a
//! cluster in the last stage.

use std::collections::BTreeSet;

use super::declared::matches;
use super::graph::{Graph, NodeSet};
use super::stages::UncutStage;
use crate::model::address::Target;
use crate::model::some_of;
use crate::project::config::{DeclaredStage, IMPLICIT_STAGE, Written};
use crate::project::workspace::Workspace;

pub struct Assignment<'a> {
    pub workspace: &'a Workspace,
    pub graph: &'a Graph<'a>,
    /// If there are any, they have the same positions as in `stages`.
    pub declared: &'a [DeclaredStage],
    pub stages: &'a [UncutStage],
}

impl Assignment<'_> {
    /// Whole sentences about the stage at this position.
    pub fn notes(&self, index: usize) -> Vec<String> {
        let is_empty = !self.stages[index].members.contains(&true);
        let is_last_of_several = index > 0 && index + 1 == self.stages.len();
        match self.declared.get(index) {
            Some(stage) if is_empty => self.why_empty(stage, index),
            _ if is_last_of_several => self.clusters_in_last(index),
            _ => Vec::new(),
        }
    }

    fn covered_by(&self, target: &Written<Target>) -> NodeSet {
        let blocks = BTreeSet::from_iter(matches(self.workspace, target).unwrap_or_default());
        self.graph.select(|node| blocks.contains(node.address))
    }

    fn why_empty(&self, stage: &DeclaredStage, index: usize) -> Vec<String> {
        if stage.targets.is_empty() {
            let note = "It has no targets, and no block is left over from earlier stages.";
            return vec![note.to_owned()];
        }
        let mut notes = Vec::new();
        for target in &stage.targets {
            let wanted = self.covered_by(target);
            if !wanted.contains(&true) {
                notes.push(format!("{} has no resources.", target.value));
            }
            for earlier in 0..index {
                notes.extend(self.why_taken(&target.value, &wanted, earlier));
            }
        }
        notes
    }

    /// Says why the stage at `earlier` has some of the `wanted` blocks, if it has any.
    fn why_taken(&self, target: &Target, wanted: &[bool], earlier: usize) -> Option<String> {
        let stage = &self.stages[earlier];
        let mut taken = Vec::from_iter(self.graph.numbers(wanted));
        let count = taken.len();
        taken.retain(|&node| stage.members[node]);
        let first = *taken.first()?;
        let part = if taken.len() < count { "Part of " } else { "" };
        let place = format!("{part}{target} is in the earlier stage {}", stage.name);
        let targets = &self.declared[earlier].targets;
        if let Some(other) = targets.iter().find(|other| self.covered_by(other)[first]) {
            return Some(format!("{place}, whose target {} covers it.", other.value));
        }
        let other = targets
            .iter()
            .find(|other| self.graph.with_ancestors(self.covered_by(other))[first])?;
        Some(format!(
            "{place}, whose target {} depends on it.",
            other.value
        ))
    }

    fn clusters_in_last(&self, index: usize) -> Vec<String> {
        let graph = self.graph;
        let stage = &self.stages[index];
        let mut clusters = Vec::from_iter(graph.numbers(&stage.members));
        clusters.retain(|&node| graph.nodes[node].is_cluster);
        let mut notes = Vec::new();
        if self.declared.is_empty() {
            for cluster in clusters {
                let ancestors = graph.ancestors(cluster);
                if let Some(object) = graph.members(&ancestors).find(|node| node.in_cluster) {
                    notes.push(format!(
                        "The cluster {} is in the last stage, since it depends on the in-cluster \
                         block {}.",
                        graph.nodes[cluster].address, object.address
                    ));
                }
            }
            return notes;
        }
        let takes_the_rest = self
            .declared
            .get(index)
            .is_none_or(|declared| declared.targets.is_empty());
        // A last stage that the user has named, and that has no objects, is meant for the cluster.
        let has_objects = graph.members(&stage.members).any(|node| node.in_cluster);
        let is_meant_for_others = has_objects || stage.name == IMPLICIT_STAGE;
        if takes_the_rest && is_meant_for_others && !clusters.is_empty() {
            notes.push(format!(
                "The cluster {} has fallen into the last stage, since no earlier stage's targets \
                 cover it or depend on it. To build it earlier, add it to a stage's targets.",
                some_of(clusters.iter().map(|&node| graph.nodes[node].address))
            ));
        }
        notes
    }
}
