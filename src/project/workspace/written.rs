//! Answers questions about the code of a single block: which literal values it has, and which
//! resources its arguments read.

use std::collections::BTreeSet;

use serde_json::Value;

use super::Workspace;
use super::arguments::{Arguments, definition};
use super::flow::{Flow, FlowKind, Site};
use super::syntax::{Block, Body, Expression, MAX_NESTING};
use super::tree::{ROOT, ScopeId};
use crate::model::address::{ProviderAddress, ResourceAddress};

/// This replaces each computed part of a text.
const COMPUTED: &str = "\u{2026}";

/// These arguments and blocks say when and how a resource is applied. They do not affect its value.
const META_ARGUMENTS: [&str; 6] = [
    "connection",
    "count",
    "depends_on",
    "lifecycle",
    "provider",
    "provisioner",
];

impl Workspace {
    /// The nearest resources that an argument of a provider reads. A nested argument has a dotted
    /// name, such as `kubernetes.host`.
    pub fn read_by_argument(
        &self,
        provider: &ProviderAddress,
        argument: &str,
    ) -> BTreeSet<ResourceAddress> {
        let tree = &*self.tree;
        let found = tree.descend(ROOT, &provider.module).and_then(|scope| {
            let block = tree.provider_block(scope, provider)?;
            Some(Arguments::of(tree, scope, block).read_by(argument))
        });
        found.unwrap_or_default()
    }

    /// The nearest resources whose values the block's arguments read.
    pub fn read_by(&self, address: &ResourceAddress) -> BTreeSet<ResourceAddress> {
        let mut flow = Flow::new(&self.tree, FlowKind::Members);
        if let Some((scope, block)) = self.resource_block(address) {
            flow.add_body(Site::of(scope), &block.body, &META_ARGUMENTS);
        }
        flow.resources()
    }

    /// The nearest resources that the block's provisioners read. Returns None if it has no
    /// provisioner that runs when it is created.
    pub fn read_by_provisioners(
        &self,
        address: &ResourceAddress,
    ) -> Option<BTreeSet<ResourceAddress>> {
        let (scope, block) = self.resource_block(address)?;
        let mut flow = None;
        for provisioner in block.body.blocks("provisioner") {
            let when = provisioner
                .body
                .get("when")
                .and_then(Expression::leading_names);
            if when.is_none_or(|names| names != ["destroy"]) {
                let flow = flow.get_or_insert_with(|| Flow::new(&self.tree, FlowKind::Members));
                flow.add_body(Site::of(scope), &provisioner.body, &["when", "on_failure"]);
            }
        }
        flow.map(Flow::resources)
    }

    /// Whether this `resource` block has a provisioner. For a plan's change, ask `Provisioners`,
    /// which knows the `removed` blocks too.
    pub fn has_provisioner(&self, address: &ResourceAddress) -> bool {
        let written = self.resource_block(address);
        written.is_some_and(|(_, block)| block.body.blocks("provisioner").next().is_some())
    }

    /// The text at this path in a block, as far as it is known without the root module's variables.
    /// The path may lead through nested blocks, objects and YAML. Each computed part of the text is
    /// replaced with an ellipsis.
    pub fn text_at(&self, address: &ResourceAddress, path: &[&str]) -> Option<String> {
        let (scope, block) = self.resource_block(address)?;
        self.text_in_body(scope, &block.body, path)
    }

    /// The names in an argument such as `set_wo = [{ name = "a" }]`, as far as the code spells them out.
    pub fn names_in(&self, address: &ResourceAddress, argument: &str) -> Vec<String> {
        let Some((scope, block)) = self.resource_block(address) else {
            return Vec::new();
        };
        let written = block.body.get(argument).map(|value| (scope, value));
        let chain = std::iter::successors(written, |&(scope, value)| {
            definition(&self.tree, scope, value)
        });
        let list = chain
            .take(MAX_NESTING)
            .find(|(_, value)| matches!(value, Expression::Tuple(_)));
        let Some((scope, Expression::Tuple(items))) = list else {
            return Vec::new();
        };
        let names = items
            .iter()
            .filter_map(|item| self.text_in(scope, item, &["name"]));
        names.filter(|name| !name.contains(COMPUTED)).collect()
    }

    pub fn resource_block(&self, address: &ResourceAddress) -> Option<(ScopeId, &Block)> {
        let scope = self.tree.descend(ROOT, &address.module)?;
        let resources = &self.tree.scopes.get(scope)?.module.resources;
        Some((scope, resources.get(&address.resource)?))
    }

    fn text_in_body(&self, scope: ScopeId, body: &Body, path: &[&str]) -> Option<String> {
        let (name, rest) = path.split_first()?;
        match body.get(name) {
            Some(value) => self.text_in(scope, value, rest),
            None => self.text_in_body(scope, &body.blocks(name).next()?.body, rest),
        }
    }

    fn text_in(&self, scope: ScopeId, value: &Expression, path: &[&str]) -> Option<String> {
        let chain = std::iter::successors(Some((scope, value)), |&(scope, value)| match value {
            Expression::Call {
                function,
                arguments,
                ..
            } if matches!(function.as_str(), "yamldecode" | "yamlencode") => {
                Some((scope, arguments.first()?))
            }
            _ => definition(&self.tree, scope, value),
        });
        let (scope, value) = chain.take(MAX_NESTING).last()?;
        let text = match value {
            Expression::Object(members) => {
                let (name, rest) = path.split_first()?;
                let (_, member) = members.iter().rfind(|(key, _)| key.key() == Some(name))?;
                return self.text_in(scope, member, rest);
            }
            Expression::String(text) => text.clone(),
            Expression::Template(parts) => parts
                .iter()
                .map(|part| part.text().unwrap_or(COMPUTED))
                .collect(),
            _ => return None,
        };
        if path.is_empty() {
            return Some(text);
        }
        let document: Value = serde_saphyr::from_str(&text).ok()?;
        let found = path.iter().fold(&document, |value, name| &value[name]);
        found.as_str().map(str::to_owned)
    }
}
