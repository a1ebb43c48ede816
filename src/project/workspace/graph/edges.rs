//! The nodes and edges that each kind of block adds to the graph.

use std::rc::Rc;

use petgraph::algo::has_path_connecting;
use petgraph::graph::NodeIndex;

use super::{Graph, Node, Vertex};
use crate::model::address::{ResourceName, Target};
use crate::project::workspace::reference::{self, Referent, body_names, instance_key};
use crate::project::workspace::syntax::{Block, Body, Expression, Step};
use crate::project::workspace::tree::{ROOT, ScopeId};

impl Graph<'_> {
    pub fn declare(&mut self, scope: ScopeId) {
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

    pub fn connect(&mut self, scope: ScopeId) {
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
        let start = self.at(scope, Node::Start);
        let end = self.at(scope, Node::End);
        let expansion = self.at(scope, Node::Expansion);
        let outer_start = self.at(parent, Node::Start);
        let outer_end = self.at(parent, Node::End);
        let outer_expansion = self.at(parent, Node::Expansion);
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
            for trigger in lifecycle.blocks("action_trigger") {
                let from = self.at(scope, Node::Triggers(name.clone()));
                self.connect_trigger(from, scope, &trigger.body);
            }
        }
        for provisioner in body.blocks("provisioner") {
            let when = provisioner
                .body
                .get("when")
                .and_then(Expression::leading_names);
            if when.is_none_or(|when| when != ["destroy"]) {
                self.read_body(from, scope, &provisioner.body, &[]);
            }
        }

        let repetition = self.at(scope, Node::Repetition(name.clone()));
        self.link(repetition, self.find(scope, Node::Expansion));
        self.read(repetition, scope, body.repetition().or(body.enabled()));
    }

    fn connect_trigger(&mut self, from: NodeIndex, scope: ScopeId, trigger: &Body) {
        self.read(from, scope, trigger.get("condition"));
        let tree = self.tree;
        let list = trigger.get("actions").map(Expression::unquoted);
        for address in list.iter().flat_map(Expression::children) {
            self.read_keys(from, scope, Some(address));
            if let Some(Ok([_, r#type, name])) =
                address.leading_names().map(<[String; 3]>::try_from)
                && let Some(action) = tree.scopes[scope].module.actions.get(&(r#type, name))
            {
                self.read_body(from, scope, &action.body, &["provider"]);
                let provider = Node::Provider(tree.provider_of(scope, action));
                self.link(from, self.find(ROOT, provider));
            }
        }
    }

    /// Makes the resources that a resource's actions read into parents of that resource, because a
    /// plan that targets the resource includes them. An action may also read the resource itself or
    /// its dependents. That is no cycle for Terraform, so those edges are left out.
    ///
    /// Returns whether there was any trigger.
    pub fn fold_triggers(&mut self) -> bool {
        let triggers = self.edges.node_indices().filter_map(|index| {
            let Vertex { scope, node, .. } = &self.edges[index];
            let Node::Triggers(name) = node else {
                return None;
            };
            Some((index, self.find(*scope, Node::Resource(name.clone()))?))
        });
        let triggers: Vec<_> = triggers.collect();
        for (trigger, resource) in &triggers {
            for read in Rc::clone(&self.nearest[trigger.index()]).iter() {
                if !has_path_connecting(&self.edges, *read, *resource, None) {
                    self.link(*resource, *read);
                }
            }
        }
        !triggers.is_empty()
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

    /// Adds edges only for the instance keys in an address, such as `each.key` in
    /// `aws.by[each.key]`.
    fn read_keys(&mut self, from: NodeIndex, scope: ScopeId, address: Option<&Expression>) {
        if let Some(address) = address.map(Expression::unquoted) {
            for key in address.children() {
                self.read(from, scope, Some(key));
            }
        }
    }

    /// The node that a name refers to. If there is none, Terraform will report the name.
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
}
