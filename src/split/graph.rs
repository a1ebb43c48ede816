//! The workspace's resources as a numbered graph, each with what the catalogue knows of it.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use petgraph::algo::kosaraju_scc;
use petgraph::graph::{DiGraph, NodeIndex};

use crate::catalog::Catalog;
use crate::model::address::{ProviderAddress, ResourceAddress};
use crate::workspace::Workspace;

/// For each node, whether it is in the set.
pub type Selection = Vec<bool>;

pub struct Graph<'a> {
    /// In the order of their addresses.
    pub nodes: Vec<Node<'a>>,
    /// All nodes, parents first. A group is one node, or the nodes of a cycle: whether a cycle is
    /// real is for Terraform to say, so it is only kept together.
    pub groups: Vec<Vec<usize>>,
    pub provider_parents: BTreeMap<&'a ProviderAddress, Vec<usize>>,
    pub catalog: &'a Catalog,
}

pub struct Node<'a> {
    pub address: &'a ResourceAddress,
    pub provider: &'a ProviderAddress,
    pub parents: Vec<usize>,
    pub disabled: bool,
    /// It is managed and not disabled, so applying it can change something.
    pub builds: bool,
    /// It is not disabled, and calls a cluster's API.
    pub in_cluster: bool,
    pub is_cluster: bool,
}

impl Node<'_> {
    /// Whether it is worth a step.
    pub fn is_active(&self) -> bool {
        self.builds || self.in_cluster
    }
}

impl<'a> Graph<'a> {
    pub fn new(workspace: &'a Workspace, catalog: &'a Catalog) -> Self {
        let numbers: HashMap<&ResourceAddress, usize> =
            workspace.resources.keys().zip(0..).collect();
        let numbered = |addresses: &BTreeSet<ResourceAddress>| -> Vec<usize> {
            let found = addresses.iter().filter_map(|address| numbers.get(address));
            found.copied().collect()
        };
        let nodes: Vec<Node> = (workspace.resources.iter())
            .map(|(address, resource)| Node {
                address,
                provider: &resource.provider,
                parents: numbered(&resource.parents),
                disabled: resource.disabled,
                builds: !resource.disabled && address.is_managed(),
                in_cluster: !resource.disabled
                    && catalog.is_in_cluster(&address.resource, &resource.provider),
                is_cluster: !resource.disabled && catalog.is_cluster(address),
            })
            .collect();
        Self {
            groups: parents_first(&nodes),
            nodes,
            provider_parents: (workspace.providers.iter())
                .map(|(address, provider)| (address, numbered(&provider.parents)))
                .collect(),
            catalog,
        }
    }

    pub fn select(&self, test: impl Fn(&Node) -> bool) -> Selection {
        self.nodes.iter().map(test).collect()
    }

    pub fn members(&self, selection: &[bool]) -> impl Iterator<Item = &Node<'a>> {
        let nodes = self.nodes.iter().zip(selection);
        nodes.filter_map(|(node, selected)| selected.then_some(node))
    }

    pub fn with_ancestors(&self, mut selection: Selection) -> Selection {
        for group in self.groups.iter().rev() {
            if group.iter().any(|&node| selection[node]) {
                // In a cycle, every node is the parent of another.
                for parent in self.parents_of(group) {
                    selection[parent] = true;
                }
            }
        }
        selection
    }

    pub fn with_descendants(&self, mut selection: Selection) -> Selection {
        for group in &self.groups {
            if self.parents_of(group).any(|parent| selection[parent]) {
                for &node in group {
                    selection[node] = true;
                }
            }
        }
        selection
    }

    pub fn parents_of(&self, group: &[usize]) -> impl Iterator<Item = usize> {
        let parents = group.iter().flat_map(|&node| &self.nodes[node].parents);
        parents.copied()
    }
}

fn parents_first(nodes: &[Node]) -> Vec<Vec<usize>> {
    let mut graph = DiGraph::<(), ()>::new();
    let indices: Vec<NodeIndex> = nodes.iter().map(|_| graph.add_node(())).collect();
    for (node, &index) in nodes.iter().zip(&indices) {
        for &parent in &node.parents {
            graph.add_edge(index, indices[parent], ());
        }
    }
    // Unlike petgraph's Tarjan, this one does not recurse, so a long chain is safe.
    kosaraju_scc(&graph)
        .into_iter()
        .map(|group| group.into_iter().map(NodeIndex::index).collect())
        .collect()
}
