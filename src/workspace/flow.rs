//! Follows values back to the resources that they are read from.
//!
//! This is finer than the graph: `depends_on` carries no value, and `local.clusters.blue` reads
//! only that member.

use std::collections::{BTreeSet, HashSet};

use super::reference::{self, Referent, body_names};
use super::syntax::{Body, Expression, Step};
use super::tree::{ScopeId, Tree};
use crate::model::address::{Mode, ResourceAddress, ResourceName};

/// Members that lie deeper are not told apart, which keeps the search small.
const MAX_PATH: usize = 4;

#[derive(Clone, Copy, PartialEq)]
pub enum Reach {
    /// The nearest resources behind the members that are read.
    Members,
    /// The same, and on through data sources and local files.
    Sources,
    /// The nearest resources behind the whole of each local, input and output that is read,
    /// and behind the `count` or `for_each` of each resource and module that is.
    Whole,
}

/// The members that are read of a value, outermost first. None stands for any.
pub type MemberPath<'a> = Vec<Option<&'a str>>;

/// Where an expression stands.
#[derive(Clone, Copy)]
pub struct Site<'a> {
    pub scope: ScopeId,
    /// The collection that `each` comes from.
    pub for_each: Option<&'a Expression>,
}

impl Site<'_> {
    pub fn of(scope: ScopeId) -> Self {
        let for_each = None;
        Self { scope, for_each }
    }
}

pub struct Flow<'a> {
    tree: &'a Tree,
    reach: Reach,
    open: Vec<(Site<'a>, &'a Expression, MemberPath<'a>)>,
    seen: HashSet<(ScopeId, *const Expression, MemberPath<'a>)>,
    found: Vec<(ScopeId, ResourceName)>,
}

/// The one output that these steps read of a module call, if they read only one.
pub fn output_read(keyed: bool, steps: &[Step]) -> Option<&str> {
    steps.get(usize::from(keyed))?.key()
}

impl<'a> Flow<'a> {
    pub fn new(tree: &'a Tree, reach: Reach) -> Self {
        Self {
            tree,
            reach,
            open: Vec::new(),
            seen: HashSet::new(),
            found: Vec::new(),
        }
    }

    pub fn add(&mut self, site: Site<'a>, expression: &'a Expression, mut path: MemberPath<'a>) {
        path.truncate(match self.reach {
            Reach::Whole => 0,
            _ => MAX_PATH,
        });
        let key = (site.scope, std::ptr::from_ref(expression), path.clone());
        if self.seen.insert(key) {
            self.open.push((site, expression, path));
        }
    }

    /// Adds all arguments and nested blocks, except those of the names in `skip`.
    pub fn add_body(&mut self, site: Site<'a>, body: &'a Body, skip: &[&str]) {
        body_names(body, skip, &mut |root, steps| {
            self.name(site, root, steps, &[])
        });
    }

    pub fn resources(mut self) -> BTreeSet<ResourceAddress> {
        let tree = self.tree;
        let mut resources = BTreeSet::new();
        loop {
            while let Some((site, expression, path)) = self.open.pop() {
                self.visit(site, expression, &path);
            }
            let Some((scope, name)) = self.found.pop() else {
                return resources;
            };
            let Some(block) = tree.scopes[scope].module.resources.get(&name) else {
                continue;
            };
            self.add_repetition(scope, &block.body);
            let passes_on = name.mode != Mode::Managed
                || matches!(name.r#type.as_str(), "local_file" | "local_sensitive_file");
            if resources.insert(tree.scopes[scope].address(&name))
                && self.reach == Reach::Sources
                && passes_on
            {
                let skip = ["depends_on", "provider", "lifecycle", "count"];
                self.add_body(Site::of(scope), &block.body, &skip);
            }
        }
    }

    fn add_repetition(&mut self, scope: ScopeId, block: &'a Body) {
        if let (Reach::Whole, Some(repetition)) = (self.reach, block.repetition()) {
            self.add(Site::of(scope), repetition, Vec::new());
        }
    }

    fn visit(&mut self, site: Site<'a>, expression: &'a Expression, path: &[Option<&'a str>]) {
        match (expression, path) {
            (Expression::Object(members), [wanted, rest @ ..]) => {
                for (key, value) in members {
                    if wanted.is_none() || key.key().is_none() || key.key() == *wanted {
                        self.add(site, key, Vec::new());
                        self.add(site, value, rest.to_vec());
                    }
                }
            }
            (Expression::Tuple(items), [wanted, rest @ ..]) => {
                let wanted = wanted.and_then(|index| index.parse::<usize>().ok());
                for (index, item) in items.iter().enumerate() {
                    if wanted.is_none_or(|wanted| wanted == index) {
                        self.add(site, item, rest.to_vec());
                    }
                }
            }
            (Expression::Conditional(parts), _) => {
                let [condition, yes, no] = &**parts;
                self.add(site, condition, Vec::new());
                self.add(site, yes, path.to_vec());
                self.add(site, no, path.to_vec());
            }
            _ => {
                if let Expression::Name(root, steps) = expression {
                    self.name(site, root, steps, path);
                }
                for child in expression.children() {
                    self.add(site, child, Vec::new());
                }
            }
        }
    }

    fn name(&mut self, site: Site<'a>, root: &'a str, steps: &'a [Step], then: &[Option<&'a str>]) {
        let Some((referent, rest)) = reference::resolve(root, steps) else {
            return;
        };
        let tree = self.tree;
        let scope = &tree.scopes[site.scope];
        match referent {
            Referent::Resource(name) => self.found.push((site.scope, name)),
            Referent::Local(name) => {
                if let Some(local) = scope.module.locals.get(name) {
                    self.add(Site::of(site.scope), &local.value, member_path(rest, then));
                }
            }
            Referent::Variable(name) => {
                if let Some((scope, call)) = tree.call(site.scope)
                    && let Some(argument) = call.body.get(name)
                {
                    let for_each = call.body.get("for_each");
                    self.add(Site { scope, for_each }, argument, member_path(rest, then));
                }
            }
            Referent::Context("each", "value") => {
                if let Some(collection) = site.for_each {
                    let path = [vec![None], member_path(rest, then)].concat();
                    self.add(Site::of(site.scope), collection, path);
                }
            }
            Referent::Context(..) => {}
            Referent::Module(name) => {
                if let Some(child) = scope.children.get(name) {
                    self.outputs(*child, rest, then);
                }
                if let Some(call) = scope.module.calls.get(name) {
                    self.add_repetition(site.scope, &call.body);
                }
            }
        }
    }

    fn outputs(&mut self, scope: ScopeId, steps: &'a [Step], then: &[Option<&'a str>]) {
        let keyed = self.tree.is_keyed(scope);
        let path = member_path(steps, then);
        let mut path = path.into_iter().skip(usize::from(keyed));
        let wanted = path.next().flatten().or(output_read(keyed, steps));
        let path: MemberPath<'a> = path.collect();
        for (name, output) in &self.tree.scopes[scope].module.outputs {
            if wanted.is_none_or(|wanted| wanted == name)
                && let Some(value) = output.body.get("value")
            {
                self.add(Site::of(scope), value, path.clone());
            }
        }
    }
}

/// A splat changes the shape of a value, so the path ends there.
fn member_path<'a>(steps: &'a [Step], then: &[Option<&'a str>]) -> MemberPath<'a> {
    let plain = |step: &&Step| !matches!(step, Step::Splat | Step::AttributeSplat);
    let mut path: MemberPath<'a> = steps.iter().take_while(plain).map(Step::key).collect();
    if path.len() == steps.len() {
        path.extend(then);
    }
    path
}
