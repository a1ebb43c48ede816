//! Adds the dependency of EKS add-ons on the `aws-auth` ConfigMap.
//!
//! Self-managed nodes can join only once `aws-auth` exists, and an add-on waits for nodes.
//! Terraform does not know of this dependency. A plain apply works because it starts both at once,
//! but a split that put the add-on into an earlier step would hang.

use super::graph::Graph;
use crate::project::workspace::Workspace;

/// Pairs of an add-on and an `aws-auth` block that it must not come before.
pub fn dependencies(workspace: &Workspace, graph: &Graph) -> Vec<(usize, usize)> {
    let catalog = graph.catalog;
    let writers =
        graph.select(|node| node.builds && catalog.writes_aws_auth(workspace, node.address));
    if !writers.contains(&true) {
        return Vec::new();
    }
    // A single machine that does not depend on a cluster is not a node. It may be a bastion.
    let after_cluster = graph.with_descendants(graph.select(|node| node.is_cluster));
    let machines: Vec<bool> = graph
        .nodes
        .iter()
        .zip(after_cluster)
        .map(|(node, after_cluster)| {
            let resource = &node.address.resource;
            node.builds
                && catalog.is_machine(resource)
                && (after_cluster || catalog.is_machine_group(resource))
        })
        .collect();
    if !machines.contains(&true) {
        return Vec::new();
    }

    let before_writers = graph.with_ancestors(writers.clone());
    let before_machines = graph.with_ancestors(machines);
    let clusters = |node: usize| -> Vec<usize> {
        let ancestors = graph.ancestors(node);
        graph
            .numbers(&ancestors)
            .filter(|&ancestor| graph.nodes[ancestor].is_cluster)
            .collect()
    };
    let add_ons =
        graph.select(|node| node.builds && catalog.waits_for_nodes(workspace, node.address));
    let mut pairs = Vec::new();
    for add_on in graph.numbers(&add_ons) {
        if before_writers[add_on] || before_machines[add_on] {
            continue;
        }
        let own = clusters(add_on);
        for writer in graph.numbers(&writers) {
            let theirs = clusters(writer);
            let is_cluster_unknown = own.is_empty() || theirs.is_empty();
            let shares_cluster = own.iter().any(|cluster| theirs.contains(cluster));
            if is_cluster_unknown || shares_cluster {
                pairs.push((add_on, writer));
            }
        }
    }
    pairs
}
