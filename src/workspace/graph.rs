//! The dependency graph, with the edges that Terraform's own has.
//!
//! Variables, locals, outputs, providers and both ends of each module call are nodes too:
//! collapsing a module into one node would make false cycles.

use std::collections::{BTreeSet, HashMap};
use std::rc::Rc;

use petgraph::algo::{kosaraju_scc, toposort};
use petgraph::graph::{DiGraph, NodeIndex};

use super::WorkspaceError;
use super::reference::{self, Referent, body_names, instance_key};
use super::syntax::{Block, Body, Expression, Place, Step};
use super::tree::{ROOT, ScopeId, Tree};
use crate::model::address::{ProviderAddress, ResourceAddress, ResourceName, Target};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Node<'a> {
    Resource(ResourceName),
    Variable(&'a str),
    Local(&'a str),
    Output(&'a str),
    Provider(ProviderAddress),
    /// What decides how many instances a resource has.
    Repetition(ResourceName),
    /// What decides how many instances the module has.
    Expansion,
    /// Before all of the module's members.
    Start,
    /// After all of them.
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
    /// By node, the resources that it reaches without passing another.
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
        (0..tree.scopes.len()).for_each(|scope| graph.declare(scope));
        (0..tree.scopes.len()).for_each(|scope| graph.connect(scope));
        graph.find_nearest()?;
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

    fn find(&self, scope: ScopeId, node: Node<'a>) -> Option<NodeIndex> {
        self.indexes.get(&(scope, node)).copied()
    }

    fn add(&mut self, scope: ScopeId, node: Node<'a>, place: Option<&'a Place>) -> NodeIndex {
        let entry = self.indexes.entry((scope, node.clone()));
        *entry.or_insert_with(|| self.edges.add_node(Vertex { scope, node, place }))
    }

    /// The index of a node that has been declared, or that nothing can name.
    fn at(&mut self, scope: ScopeId, node: Node<'a>) -> NodeIndex {
        self.add(scope, node, None)
    }

    fn link(&mut self, from: NodeIndex, to: impl Into<Option<NodeIndex>>) {
        if let Some(to) = to.into().filter(|to| *to != from) {
            self.edges.add_edge(from, to, ());
        }
    }

    fn declare(&mut self, scope: ScopeId) {
        let tree = self.tree;
        let module = &tree.scopes[scope].module;
        let call = tree.call(scope).map(|(_, call)| &call.place);
        let start = self.add(scope, Node::Start, call);
        let end = self.add(scope, Node::End, call);
        self.link(end, start);

        let mut member = |node, place| {
            let index = self.add(scope, node, Some(place));
            self.link(index, start);
            self.link(end, index);
        };
        for (name, block) in &module.resources {
            member(Node::Resource(name.clone()), &block.place);
        }
        for (name, block) in &module.variables {
            member(Node::Variable(name), &block.place);
        }
        for (name, block) in &module.outputs {
            member(Node::Output(name), &block.place);
        }
        for (name, local) in &module.locals {
            member(Node::Local(name), &local.place);
        }
        for (name, block) in &module.providers {
            let node = Node::Provider(tree.provider_address(scope, name));
            self.add(ROOT, node, Some(&block.place));
        }
    }

    fn connect(&mut self, scope: ScopeId) {
        let tree = self.tree;
        let module = &tree.scopes[scope].module;
        let call = tree.call(scope);
        if let Some((parent, call)) = call {
            self.connect_call(scope, parent, &call.body);
        }
        for (name, block) in &module.resources {
            self.connect_resource(scope, name, block);
        }
        for (name, block) in &module.variables {
            let from = self.at(scope, Node::Variable(name));
            for validation in block.body.blocks("validation") {
                self.read_body(from, scope, &validation.body, &[]);
            }
            if let Some((parent, call)) = call {
                self.read(from, parent, call.body.get(name));
            }
        }
        for (name, block) in &module.outputs {
            let from = self.at(scope, Node::Output(name));
            self.read_body(from, scope, &block.body, &["depends_on", "type"]);
            self.read_addresses(from, scope, block.body.get("depends_on"));
        }
        for (name, local) in &module.locals {
            let from = self.at(scope, Node::Local(name));
            self.read(from, scope, Some(&local.value));
        }
        for (name, block) in &module.providers {
            let from = self.at(ROOT, Node::Provider(tree.provider_address(scope, name)));
            self.read_body(from, scope, &block.body, &[]);
        }
        let end = self.at(scope, Node::End);
        for check in &module.checks {
            self.read_body(end, scope, &check.body, &[]);
        }
        for import in &module.imports {
            self.connect_import(scope, &import.body);
        }
    }

    fn connect_call(&mut self, scope: ScopeId, parent: ScopeId, call: &Body) {
        let [start, end, expansion] =
            [Node::Start, Node::End, Node::Expansion].map(|node| self.at(scope, node));
        let [outer_start, outer_end, outer_expansion] =
            [Node::Start, Node::End, Node::Expansion].map(|node| self.at(parent, node));
        self.link(start, outer_start);
        self.link(outer_end, end);
        self.link(start, expansion);
        self.link(expansion, outer_expansion);
        self.read(expansion, parent, call.repetition().or(call.enabled()));
        self.read_addresses(start, parent, call.get("depends_on"));
        if let Some(Expression::Object(pairs)) = call.get("providers") {
            for (_, provider) in pairs {
                self.read_keys(start, parent, Some(provider));
            }
        }
    }

    fn connect_resource(&mut self, scope: ScopeId, name: &ResourceName, block: &Block) {
        let body = &block.body;
        let from = self.at(scope, Node::Resource(name.clone()));
        let special = ["provider", "depends_on", "lifecycle", "provisioner"];
        self.read_body(from, scope, body, &special);
        self.read_addresses(from, scope, body.get("depends_on"));
        self.read_keys(from, scope, body.get("provider"));
        let provider = Node::Provider(self.tree.provider_of(scope, block));
        self.link(from, self.find(ROOT, provider));

        if let Some(lifecycle) = body.lifecycle() {
            let special = ["ignore_changes", "replace_triggered_by", "action_trigger"];
            self.read_body(from, scope, lifecycle, &special);
            self.read_addresses(from, scope, lifecycle.get("replace_triggered_by"));
        }
        for provisioner in body.blocks("provisioner") {
            let when = provisioner.body.get("when").and_then(Expression::words);
            if when.is_none_or(|when| when != ["destroy"]) {
                self.read_body(from, scope, &provisioner.body, &[]);
            }
        }

        let repetition = self.at(scope, Node::Repetition(name.clone()));
        self.link(repetition, self.find(scope, Node::Expansion));
        self.read(repetition, scope, body.repetition().or(body.enabled()));
    }

    fn connect_import(&mut self, scope: ScopeId, import: &Body) {
        if let Some(Target::Resource(to)) = import.get("to").and_then(reference::target)
            && let Some(holder) = self.tree.descend(scope, &to.module.path())
            && let Some(from) = self.find(holder, Node::Resource(to.resource))
        {
            self.read_body(from, scope, import, &["to", "provider"]);
            self.read_keys(from, scope, import.get("to"));
        }
    }

    fn read_body(&mut self, from: NodeIndex, scope: ScopeId, body: &Body, skip: &[&str]) {
        body_names(body, skip, &mut |root, steps| {
            self.link(from, self.referent(scope, root, steps));
        });
    }

    fn read(&mut self, from: NodeIndex, scope: ScopeId, expression: Option<&Expression>) {
        if let Some(expression) = expression {
            expression.names(&mut |root, steps| self.link(from, self.referent(scope, root, steps)));
        }
    }

    fn read_addresses(&mut self, from: NodeIndex, scope: ScopeId, list: Option<&Expression>) {
        self.read(from, scope, list.map(Expression::unquoted).as_ref());
    }

    /// Reads only the keys in an address.
    fn read_keys(&mut self, from: NodeIndex, scope: ScopeId, address: Option<&Expression>) {
        if let Some(address) = address.map(Expression::unquoted) {
            for key in address.children() {
                self.read(from, scope, Some(key));
            }
        }
    }

    /// A name that refers to nothing is left for Terraform to report.
    fn referent(&self, scope: ScopeId, root: &str, steps: &[Step]) -> Option<NodeIndex> {
        let (referent, rest) = reference::resolve(root, steps)?;
        let key = match referent {
            Referent::Variable(name) => (scope, Node::Variable(name)),
            Referent::Local(name) => (scope, Node::Local(name)),
            Referent::Resource(name) => (scope, Node::Resource(name)),
            Referent::Context(..) => return None,
            Referent::Module(name) => {
                let child = *self.tree.scopes[scope].children.get(name)?;
                let keys = usize::from(rest.first().and_then(instance_key).is_some());
                match rest.get(keys) {
                    Some(Step::Attribute(output)) => (child, Node::Output(output)),
                    _ => (child, Node::End),
                }
            }
        };
        self.indexes.get(&key).copied()
    }

    fn find_nearest(&mut self) -> Result<(), WorkspaceError> {
        let order = toposort(&self.edges, None).map_err(|cycle| self.cycle(cycle.node_id()))?;
        self.nearest = vec![Rc::default(); order.len()];
        for index in order.into_iter().rev() {
            let mut resources = Vec::new();
            let mut inherited = Vec::new();
            for next in self.edges.neighbors(index) {
                match &self.nearest[next.index()] {
                    _ if matches!(self.edges[next].node, Node::Resource(_)) => resources.push(next),
                    nearest if nearest.is_empty() => {}
                    nearest => inherited.push(nearest),
                }
            }
            inherited.sort_by_key(|nearest| Rc::as_ptr(nearest));
            inherited.dedup_by_key(|nearest| Rc::as_ptr(nearest));
            // Most nodes only pass on what one other has, and share its list.
            self.nearest[index.index()] = match inherited[..] {
                [only] if resources.is_empty() => Rc::clone(only),
                _ => {
                    resources.extend(inherited.iter().flat_map(|nearest| nearest.iter()));
                    resources.sort_unstable();
                    resources.dedup();
                    Rc::new(resources)
                }
            };
        }
        Ok(())
    }

    fn cycle(&self, near: NodeIndex) -> WorkspaceError {
        const SHOWN: usize = 12;
        let mut components = kosaraju_scc(&self.edges).into_iter();
        let mut members = components.find(|c| c.len() > 1).unwrap_or(vec![near]);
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
            snippet: vertices().find_map(|v| v.place).map(Place::snippet),
        }
    }

    fn name(&self, vertex: &Vertex<'_>) -> String {
        let path = &self.tree.scopes[vertex.scope].path;
        let name = match &vertex.node {
            Node::Resource(name) | Node::Repetition(name) => name.to_string(),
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
