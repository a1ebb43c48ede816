//! Finds the parts of an argument or an output that are computed from something which differs from
//! one job or plan to the next, such as the caller's role or the plan's time.
//!
//! Values are followed through locals, module inputs and outputs, `for_each`, data sources, and the
//! arguments of other resources. The members of an object are told apart as long as the code spells
//! them out. Once a value passes through any other expression, such as `jsonencode`, the whole
//! result has the origins of all that went in.

mod sets;
mod sought;
#[cfg(test)]
mod tests;

use std::collections::{BTreeSet, HashMap};

use self::sets::{any_item, keys, member, only, under, whole, without_checkout};
pub use self::sought::Sought;
use super::Workspace;
use super::reference::{self, Referent};
use super::syntax::{Block, Body, Expression, Step};
use super::tree::{ROOT, ScopeId, Tree};
use crate::model::address::{Mode, ResourceAddress, ResourceName};

/// Bounds the recursion. A value at the end of a longer chain of references has no known origin.
const MAX_DEPTH: usize = 300;

/// The arguments and nested blocks that Terraform handles itself. They are not attributes.
const META_ARGUMENTS: [&str; 7] = [
    "connection",
    "count",
    "depends_on",
    "for_each",
    "lifecycle",
    "provider",
    "provisioner",
];

/// Functions whose result has the members of their arguments.
const KEEP_MEMBERS: [&str; 13] = [
    "coalesce",
    "coalescelist",
    "concat",
    "distinct",
    "flatten",
    "merge",
    "nonsensitive",
    "one",
    "sensitive",
    "tolist",
    "tomap",
    "toset",
    "try",
];

/// Each pair is a provider argument, and the attributes of every resource into which the provider
/// merges that argument.
const PROVIDER_DEFAULTS: [(&str, &[&str]); 2] = [
    ("default_tags", &["tags_all"]),
    ("default_labels", &["effective_labels", "terraform_labels"]),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Origin {
    /// A data source that describes the identity which runs Terraform.
    Caller,
    /// A variable that describes the CI job.
    CiVariable,
    /// `plantimestamp()`
    PlanTime,
    /// The absolute path of the checkout or of the home folder.
    Checkout,
    /// An attribute of a managed resource.
    Resource,
    /// What [`Workspace::users_of`] looks for.
    Sought,
}

/// The parts of a value that have one of the origins, each by the names of the members that lead to
/// it. The items of a list all have the list's own path, since a set keeps no order.
pub type Origins = BTreeSet<(Vec<String>, Origin)>;

/// Gives the attributes of a type of data source that describe the caller.
pub type CallerAttributes = fn(&str) -> &'static [String];

/// Whether a variable of the root module describes the CI job, as `ci_job_id` does.
pub fn is_ci_variable(name: &str) -> bool {
    name.to_lowercase().starts_with("ci_")
}

pub struct OriginTracer<'a> {
    workspace: &'a Workspace,
    tree: &'a Tree,
    caller_attributes: CallerAttributes,
    sought: Sought<'a>,
    known: HashMap<(ScopeId, Declaration), Origins>,
    depth: usize,
}

#[derive(Clone, PartialEq, Eq, Hash)]
enum Declaration {
    Local(String),
    Variable(String),
    Output(String),
    Resource(ResourceName),
}

/// The module in which an expression is evaluated, and the iterators that it can read.
#[derive(Clone)]
struct Site {
    scope: ScopeId,
    /// `each` and the iterators of `dynamic` blocks, with the origins of their collections.
    iterators: Vec<(String, Origins)>,
}

impl Site {
    fn of(scope: ScopeId) -> Self {
        let iterators = Vec::new();
        Self { scope, iterators }
    }
}

impl Workspace {
    pub fn origin_tracer(&self, caller_attributes: CallerAttributes) -> OriginTracer<'_> {
        OriginTracer {
            workspace: self,
            tree: &self.tree,
            caller_attributes,
            sought: Sought::default(),
            known: HashMap::new(),
            depth: 0,
        }
    }

    /// The attributes that the block sets itself. Its provider computes all others.
    pub fn written_attributes(&self, block: &ResourceAddress) -> BTreeSet<String> {
        let Some((_, block)) = self.resource_block(block) else {
            return BTreeSet::new();
        };
        let names = argument_names(&block.body);
        names.map(str::to_owned).collect()
    }
}

impl OriginTracer<'_> {
    /// The origins in a resource's arguments, and in the tags that its provider adds to them.
    pub fn of_resource(&mut self, block: &ResourceAddress) -> Origins {
        let Some(scope) = self.tree.descend(ROOT, &block.module) else {
            return Origins::new();
        };
        let mut origins = self.declared(scope, Declaration::Resource(block.resource.clone()));
        origins.extend(self.provider_defaults(block).unwrap_or_default());
        origins
    }

    /// The origins in an output of the root module.
    pub fn of_output(&mut self, name: &str) -> Origins {
        self.declared(ROOT, Declaration::Output(name.to_owned()))
    }

    fn provider_defaults(&mut self, block: &ResourceAddress) -> Option<Origins> {
        let provider = &self.workspace.resources.get(block)?.provider;
        let scope = self.tree.descend(ROOT, &provider.module)?;
        let module = &self.tree.scopes[scope].module;
        let (_, configuration) = module.providers.iter().find(|((name, alias), _)| {
            *alias == provider.alias && module.provider_source(name) == provider.source
        })?;
        let arguments = self.body(&Site::of(scope), &configuration.body);
        let mut origins = Origins::new();
        for (argument, attributes) in PROVIDER_DEFAULTS {
            let defaults = whole(member(&arguments, argument));
            for attribute in attributes {
                origins.extend(under(attribute, defaults.clone()));
            }
        }
        Some(origins)
    }

    fn declared(&mut self, scope: ScopeId, declaration: Declaration) -> Origins {
        let key = (scope, declaration);
        if let Some(known) = self.known.get(&key) {
            return known.clone();
        }
        // The empty entry ends the recursion in a cycle. Terraform reports the cycle itself.
        self.known.insert(key.clone(), Origins::new());
        let origins = self.trace(scope, &key.1).unwrap_or_default();
        self.known.insert(key, origins.clone());
        origins
    }

    fn trace(&mut self, scope: ScopeId, declaration: &Declaration) -> Option<Origins> {
        let tree = self.tree;
        let module = &tree.scopes[scope].module;
        Some(match declaration {
            Declaration::Local(name) => {
                self.expression(&Site::of(scope), &module.locals.get(name)?.value)
            }
            Declaration::Output(name) => {
                let value = module.outputs.get(name)?.body.get("value")?;
                self.expression(&Site::of(scope), value)
            }
            Declaration::Variable(_) if scope == ROOT && self.sought.variables => {
                only(Origin::Sought)
            }
            Declaration::Variable(name) if scope == ROOT => {
                if !is_ci_variable(name) {
                    return None;
                }
                only(Origin::CiVariable)
            }
            Declaration::Variable(name) => {
                let (caller, call) = tree.call(scope)?;
                let site = self.inside(caller, call);
                self.expression(&site, call.body.get(name)?)
            }
            Declaration::Resource(name) => {
                let block = module.resources.get(name)?;
                let site = self.inside(scope, block);
                let mut origins = self.body(&site, &block.body);
                origins.retain(|(path, _)| !META_ARGUMENTS.contains(&path[0].as_str()));
                origins
            }
        })
    }

    /// The site of the arguments of a resource or a module call.
    fn inside(&mut self, scope: ScopeId, block: &Block) -> Site {
        let mut site = Site::of(scope);
        if let Some(collection) = block.body.get("for_each") {
            let origins = self.expression(&site, collection);
            site.iterators.push(("each".to_owned(), origins));
        }
        site
    }

    /// A body counts as an object, whose members are its arguments and nested blocks.
    fn body(&mut self, site: &Site, body: &Body) -> Origins {
        let mut origins = Origins::new();
        for attribute in &body.attributes {
            let value = self.expression(site, &attribute.value);
            origins.extend(under(&attribute.name, value));
        }
        for block in &body.blocks {
            let content = match block.iterator() {
                Some(iterator) => self.dynamic_block(site, block, iterator),
                None => self.body(site, &block.body),
            };
            origins.extend(under(block.effective_kind(), content));
        }
        origins
    }

    fn dynamic_block(&mut self, site: &Site, block: &Block, iterator: String) -> Origins {
        let collection = match block.body.get("for_each") {
            Some(collection) => self.expression(site, collection),
            None => Origins::new(),
        };
        // The collection's keys decide which blocks there are.
        let mut origins = keys(&collection);
        let mut site = site.clone();
        site.iterators.push((iterator, collection));
        for content in block.body.blocks("content") {
            origins.extend(self.body(&site, &content.body));
        }
        origins
    }

    fn expression(&mut self, site: &Site, expression: &Expression) -> Origins {
        if self.depth == MAX_DEPTH {
            return Origins::new();
        }
        self.depth += 1;
        let origins = match expression {
            _ if self.sought.has_call(site.scope, expression) => only(Origin::Sought),
            Expression::Name(root, steps) => self.name(site, root, steps),
            Expression::Traversal(base, steps) => {
                let origins = self.expression(site, base);
                self.follow(site, origins, steps)
            }
            Expression::Object(members) => self.object(site, members),
            Expression::Tuple(items) => self.any_of(site, items),
            Expression::Conditional(parts) => {
                let mut origins = whole(self.expression(site, &parts[0]));
                origins.extend(self.any_of(site, &parts[1..]));
                origins
            }
            Expression::Call {
                function,
                arguments,
                ..
            } => self.call(site, function, arguments),
            other => whole(self.any_of(site, other.children())),
        };
        self.depth -= 1;
        origins
    }

    fn any_of<'e>(
        &mut self,
        site: &Site,
        expressions: impl IntoIterator<Item = &'e Expression>,
    ) -> Origins {
        let mut origins = Origins::new();
        for expression in expressions {
            origins.extend(self.expression(site, expression));
        }
        origins
    }

    fn object(&mut self, site: &Site, members: &[(Expression, Expression)]) -> Origins {
        let mut origins = Origins::new();
        for (key, value) in members {
            match key.key().filter(|name| !is_index(name)) {
                Some(name) => origins.extend(under(name, self.expression(site, value))),
                None => origins.extend(whole(self.any_of(site, [key, value]))),
            }
        }
        origins
    }

    fn call(&mut self, site: &Site, function: &str, arguments: &[Expression]) -> Origins {
        let reads_file = function.starts_with("file") || function == "templatefile";
        match (function, arguments) {
            _ if self.sought.functions.contains(&function) => only(Origin::Sought),
            ("plantimestamp", _) => only(Origin::PlanTime),
            ("abspath" | "pathexpand", _) => {
                let mut origins = whole(self.any_of(site, arguments));
                origins.extend(only(Origin::Checkout));
                origins
            }
            ("lookup", [map, key, default @ ..]) => {
                let map = self.expression(site, map);
                let mut origins = self.follow(site, map, &[Step::Index(key.clone())]);
                origins.extend(self.any_of(site, default));
                origins
            }
            (_, [path, rest @ ..]) if reads_file => {
                let mut origins = without_checkout(self.expression(site, path));
                origins.extend(self.any_of(site, rest));
                if self.sought.files {
                    origins.extend(only(Origin::Sought));
                }
                whole(origins)
            }
            _ if KEEP_MEMBERS.contains(&function) => self.any_of(site, arguments),
            _ => whole(self.any_of(site, arguments)),
        }
    }

    fn name(&mut self, site: &Site, root: &str, steps: &[Step]) -> Origins {
        let iterator = site.iterators.iter().rfind(|(name, _)| name == root);
        if let Some((_, collection)) = iterator {
            return match steps {
                [first, ..] if first.key() == Some("key") => keys(collection),
                [_, rest @ ..] => self.follow(site, any_item(collection), rest),
                [] => whole(collection.clone()),
            };
        }
        let Some((referent, rest)) = reference::resolve(root, steps) else {
            return Origins::new();
        };
        let origins = match referent {
            Referent::Local(name) => self.declared(site.scope, Declaration::Local(name.into())),
            Referent::Variable(name) => {
                self.declared(site.scope, Declaration::Variable(name.into()))
            }
            Referent::Context("path", "cwd") => only(Origin::Checkout),
            Referent::Context(..) => Origins::new(),
            Referent::Module(name) => return self.module(site, name, rest).unwrap_or_default(),
            Referent::Resource(name) => return self.resource(site, name, rest).unwrap_or_default(),
        };
        self.follow(site, origins, rest)
    }

    fn module(&mut self, site: &Site, name: &str, steps: &[Step]) -> Option<Origins> {
        let tree = self.tree;
        let child = *tree.scopes[site.scope].children.get(name)?;
        let (_, call) = tree.call(child)?;
        let within = within_instance(call, steps);
        let wanted = within.and_then(|steps| steps.first()?.key());
        let mut outputs = Origins::new();
        for output in tree.scopes[child].module.outputs.keys() {
            if wanted.is_none_or(|wanted| wanted == output) {
                let value = self.declared(child, Declaration::Output(output.clone()));
                outputs.extend(under(output, value));
            }
        }
        Some(self.read_instance(site, outputs, steps, within))
    }

    fn resource(&mut self, site: &Site, name: ResourceName, steps: &[Step]) -> Option<Origins> {
        let tree = self.tree;
        let block = tree.scopes[site.scope].module.resources.get(&name)?;
        let within = within_instance(block, steps);
        let mut attributes = self.declared(site.scope, Declaration::Resource(name.clone()));
        let address = tree.scopes[site.scope].address(&name);
        let wanted = within.and_then(|steps| steps.first()?.key());
        let reads_argument = argument_names(&block.body).any(|argument| Some(argument) == wanted);
        if name.mode == Mode::Managed {
            attributes.retain(|(_, origin)| *origin != Origin::Sought);
            attributes.extend(only(Origin::Resource));
            if !reads_argument && self.sought.computed_by.contains(&address) {
                attributes.extend(only(Origin::Sought));
            }
        } else {
            if self.sought.blocks.contains(&address) {
                attributes.extend(only(Origin::Sought));
            }
            if !reads_argument {
                // A data source's answer can depend on any of its arguments.
                attributes.extend(whole(without_checkout(attributes.clone())));
            }
            if !reads_argument && let Some(members) = self.sought.members.get(&address) {
                attributes.retain(|(_, origin)| *origin != Origin::Sought);
                attributes.extend(members.iter().map(|path| (path.clone(), Origin::Sought)));
            }
            for attribute in (self.caller_attributes)(&name.r#type) {
                attributes.extend(under(attribute, only(Origin::Caller)));
            }
        }
        Some(self.read_instance(site, attributes, steps, within))
    }

    /// The origins of what `steps` read of a resource or a module call. `instance` holds the
    /// origins of one instance, and `within` the steps after the instance key.
    fn read_instance(
        &mut self,
        site: &Site,
        instance: Origins,
        steps: &[Step],
        within: Option<&[Step]>,
    ) -> Origins {
        let mut origins = match within {
            Some(within) => self.follow(site, instance, within),
            None => whole(instance),
        };
        let instance_key = steps.first().and_then(Step::index);
        origins.extend(whole(self.any_of(site, instance_key)));
        origins
    }

    /// The origins of what these steps read of a value.
    fn follow(&mut self, site: &Site, mut origins: Origins, steps: &[Step]) -> Origins {
        for step in steps {
            match (step.key(), step.index()) {
                (Some(name), _) if !is_index(name) => origins = member(&origins, name),
                (None, Some(computed)) => {
                    origins = any_item(&origins);
                    origins.extend(whole(self.expression(site, computed)));
                }
                _ => {}
            }
        }
        origins
    }
}

fn argument_names(body: &Body) -> impl Iterator<Item = &str> {
    let arguments = body.attributes.iter().map(|argument| &*argument.name);
    arguments.chain(body.blocks.iter().map(Block::effective_kind))
}

/// The steps that follow the instance key. None if they read all instances of a `for_each`.
fn within_instance<'s>(block: &Block, steps: &'s [Step]) -> Option<&'s [Step]> {
    match steps {
        _ if block.body.repetition().is_none() => Some(steps),
        [_key, rest @ ..] => Some(rest),
        [] if block.body.get("count").is_some() => Some(steps),
        [] => None,
    }
}

fn is_index(key: &str) -> bool {
    key.parse::<usize>().is_ok()
}
