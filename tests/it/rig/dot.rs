//! Reads the output of `terraform graph -type=plan`. The unit tests of `workspace` use it too.

use std::collections::{BTreeMap, BTreeSet};

/// Pairs of a resource and one of its ancestors. Each resource counts as its own ancestor.
pub type Ancestry = BTreeSet<(String, String)>;

pub fn real_ancestry(dot: &str) -> Ancestry {
    let mut resources = BTreeMap::new();
    let mut edges: BTreeMap<&str, Vec<&str>> = BTreeMap::new();
    for line in dot.lines().map(str::trim) {
        if let Some((from, to)) = line.split_once(" -> ") {
            edges.entry(from).or_default().push(to);
        } else if let Some(line) = line.strip_suffix("\", shape = \"box\"]")
            && let Some((node, resource)) = line.split_once(" [label = \"")
        {
            resources.insert(node, resource);
        }
    }
    // In the graph, an action trigger's node comes after its resource. But a plan that targets the
    // resource includes the trigger, so it counts as an ancestor.
    let nodes: Vec<&str> = edges.keys().copied().collect();
    for (node, resource) in &resources {
        let ending = format!(" triggered by {resource} (plan)\"");
        let triggers = nodes.iter().filter(|node| node.ends_with(&ending));
        edges.entry(node).or_default().extend(triggers);
    }
    let mut ancestry = Ancestry::new();
    for (node, resource) in &resources {
        let mut open = vec![*node];
        let mut seen = BTreeSet::new();
        while let Some(next) = open.pop() {
            if seen.insert(next) {
                open.extend(edges.get(next).into_iter().flatten());
            }
        }
        let ancestors = seen.iter().filter_map(|node| resources.get(node));
        ancestry.extend(ancestors.map(|ancestor| (resource.to_string(), ancestor.to_string())));
    }
    ancestry
}
