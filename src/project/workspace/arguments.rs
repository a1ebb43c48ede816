//! The arguments of a provider block, and where their values come from.

use std::collections::BTreeSet;

use super::Provider;
use super::flow::{Flow, FlowKind, MemberPath, Site, output_read};
use super::providers::META_ARGUMENTS;
use super::reference::{self, Referent};
use super::syntax::{Block, Body, Expression, MAX_NESTING};
use super::tree::{ScopeId, Tree};
use crate::model::address::{Key, ResourceAddress};

/// The arguments that say where a provider connects if it has no `host`.
const KUBECONFIG: [&str; 8] = [
    "config_content",
    "config_path",
    "config_paths",
    "config_context",
    "config_context_cluster",
    "kubeconfig_path",
    "kubeconfig_raw",
    "context",
];

struct Argument<'a> {
    /// A nested name has dots, as in `kubernetes.host`.
    name: String,
    /// A nested block has no value.
    value: Option<&'a Expression>,
    /// The `for_each` of each `dynamic` block around the argument.
    collections: Vec<&'a Expression>,
}

pub struct Arguments<'a> {
    tree: &'a Tree,
    site: Site<'a>,
    block: &'a Block,
    arguments: Vec<Argument<'a>>,
}

impl<'a> Arguments<'a> {
    pub fn of(tree: &'a Tree, scope: ScopeId, block: &'a Block) -> Self {
        let for_each = block.body.get("for_each");
        let mut this = Self {
            tree,
            site: Site::of(scope).repeating(for_each),
            block,
            arguments: Vec::new(),
        };
        this.collect("", &block.body, &[]);
        this
    }

    /// Narrows the arguments to those of one instance of a block with `for_each`.
    pub fn of_instance(mut self, key: Option<&'a Key>) -> Self {
        if let Some(Key::Name(key)) = key {
            self.site = self.site.with_key(key);
        }
        self
    }

    pub fn describe(&self, parents: BTreeSet<ResourceAddress>) -> Provider {
        let mut inputs = Flow::new(self.tree, FlowKind::Members);
        self.follow_all(&mut inputs);
        let mut address_sources = Flow::new(self.tree, FlowKind::Sources);
        self.follow_address(&mut address_sources);
        Provider {
            location: Some(self.block.place.location()),
            arguments: self.names(),
            parents,
            inputs: inputs.resources(),
            address_sources: address_sources.resources(),
        }
    }

    /// Follows the arguments that say where the provider connects. They may be at the top of the
    /// block or inside `kubernetes`.
    pub fn follow_address(&self, flow: &mut Flow<'a>) {
        let written = self.names();
        let has_host = written.contains("host") || written.contains("kubernetes.host");
        // If a function builds the `kubernetes` object, its `host` is not among the names. The
        // object is then followed as a whole, which covers the host too.
        let names: &[&str] = if has_host { &["host"] } else { &KUBECONFIG };
        for argument in &self.arguments {
            let name = argument.name.as_str();
            for &wanted in names {
                if name.strip_prefix("kubernetes.").unwrap_or(name) == wanted {
                    self.follow(argument, flow, Vec::new());
                } else if name == "kubernetes" && argument.value.is_some() {
                    let path = match argument.value {
                        Some(Expression::Tuple(_)) => vec![None, Some(wanted)],
                        _ => vec![Some(wanted)],
                    };
                    self.follow(argument, flow, path);
                }
            }
        }
    }

    /// The nearest resources that one argument reads. `name` is a dotted name that `describe`
    /// lists.
    pub fn read_by(&self, name: &'a str) -> BTreeSet<ResourceAddress> {
        let mut flow = Flow::new(self.tree, FlowKind::Members);
        for argument in &self.arguments {
            let rest = name.strip_prefix(&argument.name);
            if let Some(rest) = rest.filter(|rest| rest.is_empty() || rest.starts_with('.')) {
                let mut path: MemberPath<'a> = rest.split('.').skip(1).map(Some).collect();
                if matches!(argument.value, Some(Expression::Tuple(_))) {
                    path.insert(0, None);
                }
                self.follow(argument, &mut flow, path);
            }
        }
        flow.resources()
    }

    pub fn follow_all(&self, flow: &mut Flow<'a>) {
        for argument in &self.arguments {
            self.follow(argument, flow, Vec::new());
        }
    }

    fn follow(&self, argument: &Argument<'a>, flow: &mut Flow<'a>, path: MemberPath<'a>) {
        if let Some(value) = argument.value {
            flow.add(self.site, value, path);
        }
        for collection in &argument.collections {
            flow.add(self.site, collection, Vec::new());
        }
    }

    fn collect(&mut self, prefix: &str, body: &'a Body, collections: &[&'a Expression]) {
        for attribute in &body.attributes {
            let name = format!("{prefix}{}", attribute.name);
            if !META_ARGUMENTS.contains(&name.as_str()) && attribute.value != Expression::Null {
                self.arguments.push(Argument {
                    name,
                    value: Some(&attribute.value),
                    collections: collections.to_vec(),
                });
            }
        }
        for block in &body.blocks {
            let name = format!("{prefix}{}", block.effective_kind());
            let mut collections = collections.to_vec();
            let mut content = Some(block);
            if block.kind == "dynamic" {
                if let Some(collection) = block.body.get("for_each") {
                    collections.push(collection);
                }
                content = block.body.blocks("content").next();
            }
            if let Some(content) = content {
                self.collect(&format!("{name}."), &content.body, &collections);
            }
            self.arguments.push(Argument {
                name,
                value: None,
                collections,
            });
        }
    }

    fn names(&self) -> BTreeSet<String> {
        let mut names = BTreeSet::new();
        for Argument { name, value, .. } in &self.arguments {
            names.insert(name.clone());
            if let Some(value) = value {
                self.member_names(name, self.site.scope, value, &mut names);
            }
        }
        names
    }

    fn member_names(
        &self,
        outer: &str,
        scope: ScopeId,
        value: &'a Expression,
        names: &mut BTreeSet<String>,
    ) {
        // `kubernetes.exec.env.NAME` is as deep as any provider goes.
        if outer.matches('.').count() >= 3 {
            return;
        }
        let chain = std::iter::successors(Some((scope, value)), |&(scope, value)| {
            definition(self.tree, scope, value)
        });
        if let Some((scope, Expression::Object(members))) = chain.take(MAX_NESTING).last() {
            for (key, value) in members {
                if let Some(key) = key.key()
                    && *value != Expression::Null
                {
                    let name = format!("{outer}.{key}");
                    self.member_names(&name, scope, value, names);
                    names.insert(name);
                }
            }
        }
    }
}

/// If `value` is a plain reference to a local, a module input or a module output, this returns the
/// expression that defines it.
pub fn definition<'a>(
    tree: &'a Tree,
    scope: ScopeId,
    value: &'a Expression,
) -> Option<(ScopeId, &'a Expression)> {
    let scopes = &tree.scopes;
    let (root, steps) = match value {
        Expression::Name(root, steps) => (root, steps),
        // JSON may write a nested block as a list of one object.
        Expression::Tuple(items) if items.len() == 1 => return Some((scope, &items[0])),
        _ => return None,
    };
    match reference::resolve(root, steps)? {
        (Referent::Local(name), []) => Some((scope, &scopes[scope].module.locals.get(name)?.value)),
        (Referent::Variable(name), []) => {
            let (parent, call) = tree.call(scope)?;
            Some((parent, call.body.get(name)?))
        }
        (Referent::Module(name), rest @ [_]) => {
            let child = *scopes[scope].children.get(name)?;
            let output = output_read(tree.is_keyed(child), rest)?;
            let output = scopes[child].module.outputs.get(output)?;
            Some((child, output.body.get("value")?))
        }
        _ => None,
    }
}
