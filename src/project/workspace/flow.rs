//! Follows values back to the resources that they are read from.
//!
//! This is more precise than the dependency graph: `depends_on` carries no value, and
//! `local.clusters.blue` reads only that member of the local.

use std::collections::{BTreeSet, HashSet};

use super::reference::{self, Referent, body_names};
use super::syntax::{Block, Body, Expression, Step};
use super::trace::{Follow, KeyPattern, Traced};
use super::tree::{ScopeId, Tree};
use crate::model::address::{Mode, ResourceAddress, ResourceName};

/// Members that are nested deeper than this are treated as one value, which keeps the search small.
const MAX_PATH: usize = 4;

/// Instance keys are tracked through this many levels of modules, and no deeper.
const MAX_KEYED_DEPTH: usize = 6;

/// A key is followed through at most this many locals and module inputs.
const MAX_KEY_HOPS: usize = 8;

/// How far a flow follows values.
#[derive(Clone, Copy, PartialEq)]
pub enum FlowKind {
    /// Finds the nearest resources behind the members that are read.
    Members,
    /// Like `Members`, but continues through data sources and local files.
    Sources,
    /// Finds the nearest resources behind the whole of each local, input and output that is read.
    /// It also follows the `count` or `for_each` of each resource and module that is read.
    Whole,
    /// Like `Members`, but it keeps the keys with which resources and modules are read.
    Instances(Follow),
}

/// The members that are read of a value, outermost first. None stands for any.
pub type MemberPath<'a> = Vec<Option<&'a str>>;

/// The module and the block instance in which an expression is evaluated.
#[derive(Clone, Copy)]
pub struct Site<'a> {
    pub scope: ScopeId,
    /// The collection that `each` comes from.
    for_each: Option<&'a Expression>,
    keys: Keys<'a>,
}

/// The keys of the instance in which an expression is evaluated, as far as they are known.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
struct Keys<'a> {
    /// The key of each module call around it, outermost first.
    calls: [Option<&'a str>; MAX_KEYED_DEPTH],
    /// `each.key` or `count.index`.
    each: Option<&'a str>,
}

impl Keys<'_> {
    /// The key pattern of a resource that is `depth` modules deep.
    fn pattern(&self, depth: usize) -> KeyPattern {
        let of_calls = (0..depth).map(|level| self.calls.get(level).copied().flatten());
        let all = of_calls.chain([self.each]);
        all.map(|key| key.map(str::to_owned)).collect()
    }
}

impl<'a> Site<'a> {
    pub fn of(scope: ScopeId) -> Self {
        Self {
            scope,
            for_each: None,
            keys: Keys::default(),
        }
    }

    /// The site of the arguments of the resource instance that has these keys.
    pub fn of_instance(scope: ScopeId, keys: &'a [Option<String>]) -> Self {
        let mut site = Self::of(scope);
        if let Some((own, of_calls)) = keys.split_last() {
            site.keys.each = own.as_deref();
            for (slot, key) in site.keys.calls.iter_mut().zip(of_calls) {
                *slot = key.as_deref();
            }
        }
        site
    }

    /// The same site, inside a block that has this `for_each`.
    pub fn repeating(self, for_each: Option<&'a Expression>) -> Self {
        Self { for_each, ..self }
    }

    /// The same site, in the instance of its block that has this key.
    pub fn with_key(mut self, key: &'a str) -> Self {
        self.keys.each = Some(key);
        self
    }

    /// The site in the same module instance, but outside any block.
    fn in_module(mut self) -> Self {
        self.keys.each = None;
        self.repeating(None)
    }
}

/// A search from some expressions back to the resources that they read.
pub struct Flow<'a> {
    tree: &'a Tree,
    kind: FlowKind,
    pending: Vec<(Site<'a>, &'a Expression, MemberPath<'a>)>,
    seen: HashSet<(ScopeId, Keys<'a>, *const Expression, MemberPath<'a>)>,
    /// The resources found so far, each with the site of its own arguments.
    found: Vec<(Site<'a>, ResourceName)>,
    /// The functions that the expressions seen so far call.
    functions: BTreeSet<&'a str>,
}

/// The one output that these steps read of a module call, if they read only one.
pub fn output_read(keyed: bool, steps: &[Step]) -> Option<&str> {
    steps.get(usize::from(keyed))?.key()
}

impl<'a> Flow<'a> {
    pub fn new(tree: &'a Tree, kind: FlowKind) -> Self {
        Self {
            tree,
            kind,
            pending: Vec::new(),
            seen: HashSet::new(),
            found: Vec::new(),
            functions: BTreeSet::new(),
        }
    }

    pub fn add(&mut self, site: Site<'a>, expression: &'a Expression, mut path: MemberPath<'a>) {
        if self.kind == FlowKind::Whole {
            path.clear();
        } else {
            path.truncate(MAX_PATH);
        }
        let key = (
            site.scope,
            site.keys,
            std::ptr::from_ref(expression),
            path.clone(),
        );
        if self.seen.insert(key) {
            self.pending.push((site, expression, path));
        }
    }

    /// Adds all arguments and nested blocks, except those of the names in `skip`.
    pub fn add_body(&mut self, site: Site<'a>, body: &'a Body, skip: &[&str]) {
        body_names(body, skip, &mut |root, steps| {
            self.name(site, root, steps, &[]);
        });
    }

    pub fn resources(mut self) -> BTreeSet<ResourceAddress> {
        let tree = self.tree;
        let mut resources = BTreeSet::new();
        while let Some((Site { scope, .. }, name)) = self.next_resource() {
            let Some(block) = tree.scopes[scope].module.resources.get(&name) else {
                continue;
            };
            self.add_repetition(scope, &block.body);
            let passes_on = name.mode != Mode::Managed
                || matches!(name.r#type.as_str(), "local_file" | "local_sensitive_file");
            let is_new = resources.insert(tree.scopes[scope].address(&name));
            if is_new && passes_on && self.kind == FlowKind::Sources {
                let skip = ["depends_on", "provider", "lifecycle", "count"];
                self.add_body(Site::of(scope), &block.body, &skip);
            }
        }
        resources
    }

    /// The functions that are called on the way to the nearest resources.
    pub fn functions(mut self) -> BTreeSet<&'a str> {
        while self.next_resource().is_some() {}
        self.functions
    }

    /// Runs a search that was made with `FlowKind::Instances`. It does not continue past a block
    /// for which `stops_at` is true.
    pub fn instances(mut self, stops_at: &dyn Fn(&ResourceAddress) -> bool) -> Traced {
        let mut traced = Traced::default();
        while let Some((site, name)) = self.next_resource() {
            let block = self.tree.scopes[site.scope].address(&name);
            let goes_on = self.kind != FlowKind::Instances(Follow::Nothing) && !stops_at(&block);
            let pattern = site.keys.pattern(block.module.0.len());
            let patterns = traced.0.entry(block).or_default();
            if let Err(position) = patterns.binary_search(&pattern) {
                patterns.insert(position, pattern);
                if goes_on {
                    self.add_resource(site, &name, &[]);
                }
            }
        }
        traced
    }

    /// Adds the arguments of a resource's instance, except those of the names in `skip`.
    pub fn add_resource(&mut self, site: Site<'a>, name: &ResourceName, skip: &[&str]) {
        let tree = self.tree;
        let Some(block) = tree.scopes[site.scope].module.resources.get(name) else {
            return;
        };
        let meta = ["depends_on", "provider", "lifecycle", "count", "for_each"];
        let site = site.repeating(block.body.get("for_each"));
        self.add_body(site, &block.body, &[&meta, skip].concat());
        if self.kind != FlowKind::Instances(Follow::Dependencies) {
            return;
        }
        // A resource also depends on all that the module calls around it depend on.
        let mut around = Some((site, block));
        while let Some((site, block)) = around {
            if let Some(repetition) = block.body.repetition() {
                self.add(site.in_module(), repetition, vec![site.keys.each]);
            }
            if let Some(list) = block.body.get("depends_on") {
                self.add(site, list, Vec::new());
            }
            around = self.call_around(site);
        }
    }

    fn next_resource(&mut self) -> Option<(Site<'a>, ResourceName)> {
        while let Some((site, expression, path)) = self.pending.pop() {
            self.visit(site, expression, &path);
        }
        self.found.pop()
    }

    /// The `module` block that calls the site's module, and the site of that block's arguments.
    fn call_around(&self, site: Site<'a>) -> Option<(Site<'a>, &'a Block)> {
        let (scope, call) = self.tree.call(site.scope)?;
        let mut keys = site.keys;
        let own = keys.calls.get_mut(self.tree.scopes[scope].path.0.len());
        keys.each = own.and_then(Option::take);
        let for_each = call.body.get("for_each");
        Some((
            Site {
                scope,
                for_each,
                keys,
            },
            call,
        ))
    }

    /// The instance key that a path starts with. Only `FlowKind::Instances` tracks keys.
    fn first_key(&self, path: &[Option<&'a str>]) -> Option<&'a str> {
        match self.kind {
            FlowKind::Instances(_) => *path.first()?,
            _ => None,
        }
    }

    /// The members that `steps` read, followed by those in `then`. A splat changes the shape of a
    /// value, so the path ends there.
    fn member_path(
        &self,
        site: Site<'a>,
        steps: &'a [Step],
        then: &[Option<&'a str>],
    ) -> MemberPath<'a> {
        let mut path = MemberPath::new();
        for step in steps {
            match (step, self.kind) {
                (Step::Splat | Step::AttributeSplat, _) => return path,
                (Step::Index(index), FlowKind::Instances(_)) => {
                    path.push(self.computed_key(site, index, MAX_KEY_HOPS));
                }
                _ => path.push(step.key()),
            }
        }
        path.extend(then);
        path
    }

    /// The value of an index that is written at the site itself or, if `scope` lies further out, in
    /// that module's call around the site.
    pub fn key_around(
        &self,
        mut site: Site<'a>,
        scope: ScopeId,
        index: &'a Expression,
    ) -> Option<&'a str> {
        while site.scope != scope {
            (site, _) = self.call_around(site)?;
        }
        self.computed_key(site, index, MAX_KEY_HOPS)
    }

    /// The value of an index, if it is the same whatever the root variables are.
    fn computed_key(&self, site: Site<'a>, index: &'a Expression, hops: usize) -> Option<&'a str> {
        let Expression::Name(root, steps) = index else {
            return index.key();
        };
        let hops = hops.checked_sub(1)?;
        match reference::resolve(root, steps)? {
            (Referent::Context("each", "key") | Referent::Context("count", "index"), []) => {
                site.keys.each
            }
            (Referent::Context("each", "value"), []) => match site.for_each? {
                Expression::Call { function, .. } if function == "toset" => site.keys.each,
                _ => None,
            },
            (Referent::Local(name), []) => {
                let local = self.tree.scopes[site.scope].module.locals.get(name)?;
                self.computed_key(site.in_module(), &local.value, hops)
            }
            (Referent::Variable(name), []) => {
                let (outer, call) = self.call_around(site)?;
                self.computed_key(outer, call.body.get(name)?, hops)
            }
            _ => None,
        }
    }

    fn add_repetition(&mut self, scope: ScopeId, block: &'a Body) {
        if let (FlowKind::Whole, Some(repetition)) = (self.kind, block.repetition()) {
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
                if let Expression::Call { function, .. } = expression {
                    self.functions.insert(function);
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
        let path = self.member_path(site, rest, then);
        match referent {
            Referent::Resource(name) => {
                let block = scope.module.resources.get(&name);
                let mut own = site.in_module();
                if block.is_some_and(|block| block.body.repetition().is_some()) {
                    own.keys.each = self.first_key(&path);
                }
                self.found.push((own, name));
            }
            Referent::Local(name) => {
                if let Some(local) = scope.module.locals.get(name) {
                    self.add(site.in_module(), &local.value, path);
                }
            }
            Referent::Variable(name) => {
                if let Some((outer, call)) = self.call_around(site)
                    && let Some(argument) = call.body.get(name)
                {
                    self.add(outer, argument, path);
                }
            }
            Referent::Context("each", "value") => {
                if let Some(collection) = site.for_each {
                    let path = [vec![site.keys.each], path].concat();
                    self.add(site.in_module(), collection, path);
                }
            }
            Referent::Context(..) => {}
            Referent::Module(name) => {
                if let Some(child) = scope.children.get(name) {
                    self.outputs(site, *child, rest, path);
                }
                if let Some(call) = scope.module.calls.get(name) {
                    self.add_repetition(site.scope, &call.body);
                }
            }
        }
    }

    fn outputs(&mut self, from: Site<'a>, scope: ScopeId, steps: &'a [Step], path: MemberPath<'a>) {
        let tree = self.tree;
        let keyed = tree.is_keyed(scope);
        let mut inside = Site {
            scope,
            ..from.in_module()
        };
        let depth = tree.scopes[from.scope].path.0.len();
        if keyed && let Some(slot) = inside.keys.calls.get_mut(depth) {
            *slot = self.first_key(&path);
        }
        let mut path = path.into_iter().skip(usize::from(keyed));
        let wanted = path.next().flatten().or(output_read(keyed, steps));
        let path: MemberPath<'a> = path.collect();
        for (name, output) in &tree.scopes[scope].module.outputs {
            if wanted.is_none_or(|wanted| wanted == name)
                && let Some(value) = output.body.get("value")
            {
                self.add(inside, value, path.clone());
            }
        }
        if wanted.is_none() && self.kind == FlowKind::Instances(Follow::Dependencies) {
            self.add_module(inside);
        }
    }

    /// Adds all resources of a module instance, and of the modules that it calls.
    fn add_module(&mut self, site: Site<'a>) {
        let scope = &self.tree.scopes[site.scope];
        for name in scope.module.resources.keys() {
            self.found.push((site, name.clone()));
        }
        for &scope in scope.children.values() {
            self.add_module(Site { scope, ..site });
        }
    }
}
