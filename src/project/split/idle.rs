//! Puts off the blocks that build nothing. Public modules have hundreds, and in an early step each
//! would need a target of its own, and the keys of the modules around it.

use std::collections::{BTreeMap, BTreeSet};

use super::graph::{Graph, Node, Selection};
use super::targets::enclosing;
use crate::model::address::Mode;

/// The root module's data sources are few, and stay where their author looks for them.
fn is_idle(node: &Node) -> bool {
    let is_root_data = node.address.resource.mode == Mode::Data && node.address.module.0.is_empty();
    node.disabled || !(node.is_active() || is_root_data)
}

/// Leaves idle blocks to a later stage, unless they come along with a whole module or as ancestors.
pub fn left_out(graph: &Graph, candidates: &[bool]) -> Selection {
    let others: Selection = candidates.iter().map(|candidate| !candidate).collect();
    let mixed: BTreeSet<&[String]> = graph
        .members(&others)
        .flat_map(|node| enclosing(&node.address.module))
        .collect();
    let whole: BTreeSet<&[String]> = graph
        .members(candidates)
        .filter(|node| !is_idle(node))
        .filter_map(|node| enclosing(&node.address.module).find(|module| !mixed.contains(module)))
        .collect();
    let is_in_whole =
        |node: &Node| enclosing(&node.address.module).any(|module| whole.contains(module));
    let kept = graph
        .nodes
        .iter()
        .zip(candidates)
        .map(|(node, candidate)| *candidate && (!is_idle(node) || is_in_whole(node)));
    graph.with_ancestors(kept.collect())
}

/// Moves each idle member of a stage to the step that completes its module, or to the first that
/// needs it if that is sooner. `steps` has a number for every node.
pub fn delay(graph: &Graph, members: &[bool], steps: &mut [usize]) {
    let stays = |node: usize| members[node] && !is_idle(&graph.nodes[node]);
    // With the root module, whose path is empty.
    let around = |node: usize| {
        let path = graph.nodes[node].address.module.0.as_slice();
        (0..=path.len()).rev().map(move |depth| &path[..depth])
    };
    let mut completed: BTreeMap<&[String], usize> = BTreeMap::new();
    for node in (0..steps.len()).filter(|&node| stays(node)) {
        for module in around(node) {
            let last = completed.entry(module).or_default();
            *last = steps[node].max(*last);
        }
    }

    let mut needed_in = vec![usize::MAX; steps.len()];
    for group in graph.groups.iter().rev() {
        let latest = |node: usize| {
            if stays(node) {
                steps[node]
            } else if members[node] {
                let completion = around(node).find_map(|module| completed.get(module));
                needed_in[node].min(steps[node].max(completion.copied().unwrap_or_default()))
            } else {
                needed_in[node]
            }
        };
        let step = group
            .iter()
            .copied()
            .map(latest)
            .fold(usize::MAX, usize::min);
        for &node in group {
            steps[node] = step;
        }
        for parent in graph.parents_of(group) {
            needed_in[parent] = step.min(needed_in[parent]);
        }
    }
}
