//! The workspace's resources as a numbered graph, each with what the catalogue knows of it.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use petgraph::algo::kosaraju_scc;
use petgraph::graph::{DiGraph, NodeIndex};

use super::{joining, servers};
use crate::model::address::{ProviderAddress, ResourceAddress};
use crate::project::catalog::Catalog;
use crate::project::workspace::{Resource, Workspace};

/// For each node, whether it is in the set.
pub type Selection = Vec<bool>;

pub struct Graph<'a> {
    /// In the order of their addresses.
    pub nodes: Vec<Node<'a>>,
    /// All nodes, parents first. A group is one node, or the nodes of a cycle: whether a cycle is
    /// real is for Terraform to say, so it is only kept together.
    pub groups: Vec<Vec<usize>>,
    pub provider_parents: BTreeMap<&'a ProviderAddress, Vec<usize>>,
    pub servers: BTreeMap<&'a ProviderAddress, servers::Found>,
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
    /// It is neither disabled nor a data source that works offline.
    pub calls_provider: bool,
    /// It calls a server that the workspace builds, and that is no cluster.
    pub in_server: bool,
    pub is_cluster: bool,
    pub is_network: bool,
    pub is_slow: bool,
    /// It exists only in the state, as a random value does.
    pub is_inert: bool,
    pub needs_crd: bool,
    pub installs_crd: bool,
    /// It is an add-on that has been given `aws-auth` as a parent.
    pub awaits_nodes: bool,
}

impl<'a> Node<'a> {
    fn new(
        workspace: &'a Workspace,
        catalog: &Catalog,
        address: &'a ResourceAddress,
        parents: Vec<usize>,
    ) -> Self {
        let Resource {
            provider, disabled, ..
        } = &workspace.resources[address];
        let name = &address.resource;
        let builds = !disabled && address.is_managed();
        let may_be_custom = builds && !catalog.is_plain_manifest(workspace, address);
        Self {
            address,
            provider,
            parents,
            disabled: *disabled,
            builds,
            in_cluster: !disabled && catalog.is_in_cluster(name, provider),
            calls_provider: !disabled && !catalog.is_offline(name),
            in_server: false,
            is_cluster: builds && catalog.is_cluster(address),
            is_network: builds && catalog.is_network_block(address),
            is_slow: builds && catalog.is_slow_block(address),
            is_inert: catalog.is_inert(provider) && !workspace.has_provisioner(address),
            needs_crd: may_be_custom && catalog.needs_crd(name),
            installs_crd: may_be_custom && catalog.can_install_crd(name),
            awaits_nodes: false,
        }
    }

    pub fn is_gated(&self) -> bool {
        self.in_cluster || self.in_server
    }

    /// Whether it changes something, or reads behind a gate.
    pub fn is_active(&self) -> bool {
        self.builds || self.is_gated()
    }

    pub fn earns_step(&self) -> bool {
        self.is_active() && !self.is_inert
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
        let nodes: Vec<Node> = workspace
            .resources
            .iter()
            .map(|(address, resource)| {
                Node::new(workspace, catalog, address, numbered(&resource.parents))
            })
            .collect();
        let mut graph = Self {
            groups: parents_first(&nodes),
            nodes,
            provider_parents: workspace
                .providers
                .iter()
                .map(|(address, provider)| (address, numbered(&provider.parents)))
                .collect(),
            servers: BTreeMap::new(),
            catalog,
        };
        graph.servers = servers::find(workspace, &graph);
        for node in &mut graph.nodes {
            node.in_server = node.calls_provider && graph.servers.contains_key(node.provider);
        }
        let unwritten = joining::dependencies(workspace, &graph);
        for &(add_on, aws_auth) in &unwritten {
            graph.nodes[add_on].parents.push(aws_auth);
            graph.nodes[add_on].awaits_nodes = true;
        }
        if !unwritten.is_empty() {
            graph.groups = parents_first(&graph.nodes);
        }
        graph
    }

    pub fn selection(&self, nodes: impl IntoIterator<Item = usize>) -> Selection {
        let mut selection = vec![false; self.nodes.len()];
        nodes.into_iter().for_each(|node| selection[node] = true);
        selection
    }

    pub fn numbers(&self, selection: &[bool]) -> impl Iterator<Item = usize> {
        (0..self.nodes.len()).filter(|&node| selection[node])
    }

    /// Without the node itself.
    pub fn ancestors(&self, node: usize) -> Selection {
        self.with_ancestors(self.selection(self.parents_of(&[node])))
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
