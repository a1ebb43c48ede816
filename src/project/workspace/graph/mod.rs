//! The dependency graph, with the edges that Terraform's own has.
//!
//! Variables, locals, outputs, providers and both ends of each module call are nodes too:
//! collapsing a module into one node would make false cycles.

mod edges;

use std::collections::{BTreeSet, HashMap};
use std::rc::Rc;

use petgraph::Direction::Incoming;
use petgraph::algo::{kosaraju_scc, toposort};
use petgraph::graph::{DiGraph, NodeIndex};

use super::WorkspaceError;
use super::syntax::Place;
use super::tree::{ROOT, ScopeId, Tree};
use crate::model::address::{ProviderAddress, ResourceAddress, ResourceName};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Node<'a> {
    Resource(ResourceName),
    Variable(&'a str),
    Local(&'a str),
    Output(&'a str),
    Provider(ProviderAddress),
    /// The `count`, `for_each` or `enabled` of a resource.
    Repetition(ResourceName),
    /// The actions that a resource triggers, and their conditions.
    Triggers(ResourceName),
    /// The `count`, `for_each` or `enabled` of the module's call.
    Expansion,
    /// Every member of the module depends on this node.
    Start,
    /// This node depends on every member of the module.
    End,
}

struct Vertex<'a> {
    scope: ScopeId,
    node: Node<'a>,
    place: Option<&'a Place>,
}

/// An edge leads from a node to what it depends on.
pub struct Graph<'a> {
    tree: &'a Tree,
    edges: DiGraph<Vertex<'a>, ()>,
    indexes: HashMap<(ScopeId, Node<'a>), NodeIndex>,
    /// For each node, the sorted list of the resources that it reaches without passing through
    /// another resource.
    nearest: Vec<Rc<Vec<NodeIndex>>>,
}

impl<'a> Graph<'a> {
    pub fn build(tree: &'a Tree) -> Result<Self, WorkspaceError> {
        let mut graph = Self {
            tree,
            edges: DiGraph::new(),
            indexes: HashMap::new(),
            nearest: Vec::new(),
        };
        for scope in 0..tree.scopes.len() {
            graph.declare(scope);
        }
        for scope in 0..tree.scopes.len() {
            graph.connect(scope);
        }
        graph.find_nearest()?;
        if graph.fold_triggers() {
            graph.find_nearest()?;
        }
        Ok(graph)
    }

    /// The nearest resources that a node depends on.
    pub fn parents(&self, scope: ScopeId, node: Node<'a>) -> BTreeSet<ResourceAddress> {
        let nearest = self.find(scope, node).map(|at| &self.nearest[at.index()]);
        let vertices = nearest.into_iter().flat_map(|nearest| nearest.iter());
        vertices
            .filter_map(|index| match &self.edges[*index] {
                Vertex {
                    scope,
                    node: Node::Resource(name),
                    ..
                } => Some(self.tree.scopes[*scope].address(name)),
                _ => None,
            })
            .collect()
    }

    /// The nearest resources that depend on a module as a whole.
    pub fn dependents_of_module(&self, scope: ScopeId) -> BTreeSet<ResourceAddress> {
        let mut dependents = BTreeSet::new();
        let mut seen = BTreeSet::new();
        let mut open = Vec::from_iter(self.find(scope, Node::End));
        while let Some(index) = open.pop() {
            let Vertex { scope, node, .. } = &self.edges[index];
            if let Node::Resource(name) = node {
                dependents.insert(self.tree.scopes[*scope].address(name));
            } else if seen.insert(index) {
                open.extend(self.edges.neighbors_directed(index, Incoming));
            }
        }
        dependents
    }

    fn find(&self, scope: ScopeId, node: Node<'a>) -> Option<NodeIndex> {
        self.indexes.get(&(scope, node)).copied()
    }

    fn add(&mut self, scope: ScopeId, node: Node<'a>, place: Option<&'a Place>) -> NodeIndex {
        let entry = self.indexes.entry((scope, node.clone()));
        *entry.or_insert_with(|| self.edges.add_node(Vertex { scope, node, place }))
    }

    /// The index of a node, which is added if it is missing. So this is only for nodes that have
    /// been declared, and for internal ones that no expression can name.
    fn at(&mut self, scope: ScopeId, node: Node<'a>) -> NodeIndex {
        self.add(scope, node, None)
    }

    fn link(&mut self, from: NodeIndex, to: impl Into<Option<NodeIndex>>) {
        if let Some(to) = to.into().filter(|to| *to != from) {
            self.edges.add_edge(from, to, ());
        }
    }

    fn find_nearest(&mut self) -> Result<(), WorkspaceError> {
        let order = toposort(&self.edges, None).map_err(|cycle| self.cycle(cycle.node_id()))?;
        self.nearest = vec![Rc::default(); order.len()];
        for index in order.into_iter().rev() {
            let mut resources = Vec::new();
            let mut inherited = Vec::new();
            for next in self.edges.neighbors(index) {
                let nearest = &self.nearest[next.index()];
                if matches!(self.edges[next].node, Node::Resource(_)) {
                    resources.push(next);
                } else if !nearest.is_empty() {
                    inherited.push(nearest);
                }
            }
            inherited.sort_by_key(|nearest| Rc::as_ptr(nearest));
            inherited.dedup_by_key(|nearest| Rc::as_ptr(nearest));
            // Most nodes have the same resources as one other node, and share that node's list.
            self.nearest[index.index()] = match inherited[..] {
                [only] if resources.is_empty() => Rc::clone(only),
                _ => {
                    resources.extend(inherited.iter().flat_map(|nearest| nearest.iter()));
                    resources.sort_unstable();
                    resources.dedup();
                    self.drop_implied(index, &mut resources);
                    Rc::new(resources)
                }
            };
        }
        Ok(())
    }

    /// Drops from a module's output or end the resources that the module's start depends on. The
    /// module's own resources imply them, and listing them again would make a chain of modules with
    /// `depends_on` quadratic.
    fn drop_implied(&self, index: NodeIndex, resources: &mut Vec<NodeIndex>) {
        let Vertex { scope, node, .. } = &self.edges[index];
        let path = |scope: ScopeId| &self.tree.scopes[scope].path;
        let is_inside = |other: &NodeIndex| path(*scope).contains(path(self.edges[*other].scope));
        if matches!(node, Node::End | Node::Output(_))
            && resources.iter().any(is_inside)
            && let Some(start) = self.find(*scope, Node::Start)
        {
            let implied = &self.nearest[start.index()];
            resources.retain(|resource| implied.binary_search(resource).is_err());
        }
    }

    fn cycle(&self, near: NodeIndex) -> WorkspaceError {
        const SHOWN: usize = 12;
        let mut components = kosaraju_scc(&self.edges).into_iter();
        let mut members = components
            .find(|component| component.len() > 1)
            .unwrap_or(vec![near]);
        members.sort_unstable();
        let vertices = || members.iter().map(|index| &self.edges[*index]);
        let mut names: Vec<String> = vertices().map(|vertex| self.name(vertex)).collect();
        names.sort();
        names.dedup();
        if names.len() > SHOWN {
            let more = format!("and {} more", names.len() - SHOWN);
            names.splice(SHOWN.., [more]);
        }
        WorkspaceError::Cycle {
            members: names,
            snippet: vertices()
                .find_map(|vertex| vertex.place)
                .map(Place::snippet),
        }
    }

    fn name(&self, vertex: &Vertex<'_>) -> String {
        let path = &self.tree.scopes[vertex.scope].path;
        let name = match &vertex.node {
            Node::Resource(name) | Node::Repetition(name) | Node::Triggers(name) => {
                name.to_string()
            }
            Node::Variable(name) => format!("var.{name}"),
            Node::Local(name) => format!("local.{name}"),
            Node::Output(name) => format!("output.{name}"),
            Node::Provider(address) => return format!("provider {address}"),
            Node::Expansion | Node::Start | Node::End => return path.to_string(),
        };
        match vertex.scope {
            ROOT => name,
            _ => format!("{path}.{name}"),
        }
    }
}
