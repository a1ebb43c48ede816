//! Finds the calls of `timestamp()`, `uuid()` and the like whose one result several blocks can read,
//! and writes the override blocks that pin such a result.

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use sha2::{Digest, Sha256};

use super::folder::{OVERRIDE_FILE, is_override};
use super::module::Module;
use super::projection::{Code, Names, quote, translate};
use super::syntax::{Attribute, Block, Body, Expression, Place, Step};
use super::tree::{Scope, ScopeId};
use super::{Sought, Workspace};
use crate::model::address::{Blocks, Mode, ModulePath};
use crate::model::hex;

/// A function that gives another result in each plan or apply.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum ImpureFunction {
    Bcrypt,
    PlanTimestamp,
    Timestamp,
    Uuid,
}

impl ImpureFunction {
    const ALL: [(&'static str, Self); 4] = [
        ("bcrypt", Self::Bcrypt),
        ("plantimestamp", Self::PlanTimestamp),
        ("timestamp", Self::Timestamp),
        ("uuid", Self::Uuid),
    ];

    pub const NAMES: [&'static str; Self::ALL.len()] = {
        let mut names = [""; Self::ALL.len()];
        let mut index = 0;
        while index < names.len() {
            names[index] = Self::ALL[index].0;
            index += 1;
        }
        names
    };

    fn named(name: &str) -> Option<Self> {
        let name = name.strip_prefix("core::").unwrap_or(name);
        let found = Self::ALL.into_iter().find(|(own, _)| *own == name);
        found.map(|(_, function)| function)
    }
}

/// A value that one apply makes up once for all its readers.
#[derive(Clone, Debug)]
pub struct FreshValue {
    /// For example, "`uuid()` in main.tf:3".
    pub name: String,
    pub function: ImpureFunction,
    /// Each instance of this module has a value of its own.
    pub module: ModulePath,
    /// Only `plantimestamp()` has several, since all its calls give the same time.
    pub sites: BTreeSet<CallSite>,
    pub can_be_pinned: bool,
    pub readers: Blocks,
    pub is_in_output: bool,
}

/// The calls of one function in one argument, as they are written.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct CallSite {
    real_folder: PathBuf,
    header: String,
    argument: String,
    function: ImpureFunction,
}

/// The calls that a run has pinned, and what it gives them.
pub struct Pins {
    pub sites: BTreeSet<CallSite>,
    /// It has the format of `timestamp()`.
    pub time: String,
    /// The UUIDs are derived from this random text.
    pub seed: String,
}

/// The least that an override file can replace: an argument, or all nested blocks of one kind.
pub(super) struct Argument<'a> {
    /// The start of the top-level block, up to the argument.
    header: String,
    name: &'a str,
    attribute: Option<&'a Attribute>,
    blocks: Vec<&'a Block>,
    pub place: &'a Place,
    /// The top-level block. It is None for a local.
    owner: Option<&'a Block>,
}

/// One call of a function.
pub(super) struct Call<'a> {
    pub expression: &'a Expression,
    impure: Option<ImpureFunction>,
    is_in_loop: bool,
}

impl Workspace {
    pub fn fresh_values(&self) -> &[FreshValue] {
        self.tree.fresh_values.get_or_init(|| {
            let mut all: Vec<FreshValue> = Vec::new();
            for (scope, Scope { module, .. }) in self.tree.scopes.iter().enumerate() {
                for argument in arguments_of(module) {
                    for value in self.fresh_values_in(scope, &argument) {
                        add(&mut all, value);
                    }
                }
            }
            all
        })
    }

    fn fresh_values_in(&self, scope: ScopeId, argument: &Argument<'_>) -> Vec<FreshValue> {
        let calls = argument.calls();
        let mut functions = BTreeSet::from_iter(calls.iter().filter_map(|call| call.impure));
        // Other blocks read a resource's arguments from the state, where they stay as they are.
        if argument.owner.is_some_and(|owner| owner.kind == "resource") {
            functions.retain(|function| *function == ImpureFunction::PlanTimestamp);
        }
        let mut values = Vec::new();
        for function in functions {
            let calls = Vec::from_iter(calls.iter().filter(|call| call.impure == Some(function)));
            let sought = Sought {
                calls: calls.iter().map(|call| (scope, call.expression)).collect(),
                ..Sought::default()
            };
            let has_one_result = match function {
                // The hash depends on an argument that only Terraform knows.
                ImpureFunction::Bcrypt => false,
                ImpureFunction::PlanTimestamp | ImpureFunction::Timestamp => true,
                // Each evaluation must give another UUID.
                ImpureFunction::Uuid => {
                    let owner = argument.owner;
                    !calls.iter().any(|call| call.is_in_loop)
                        && owner.is_none_or(|owner| owner.body.repetition().is_none())
                        && self.is_evaluated_once(scope)
                }
            };
            let mut candidates = Blocks::new();
            for (block, resource) in &self.resources {
                if block.is_managed() && !resource.disabled {
                    candidates.insert(block.clone());
                }
            }
            let called = format!("{function:?}").to_lowercase();
            let scope = &self.tree.scopes[scope];
            values.push(FreshValue {
                name: format!("`{called}()` in {}", argument.place.location()),
                function,
                module: scope.path.clone(),
                sites: [argument.site(scope, function)].into(),
                can_be_pinned: has_one_result && argument.can_be_overridden(),
                is_in_output: self.is_in_output(sought.clone()),
                readers: self.users_of(sought, candidates),
            });
        }
        values.retain(|value| value.is_in_output || !value.readers.is_empty());
        values
    }

    /// Whether the module's folder is called once, and without `count` or `for_each`.
    fn is_evaluated_once(&self, scope: ScopeId) -> bool {
        let scopes = &self.tree.scopes;
        let folder = &scopes[scope].real_folder;
        let calls = scopes.iter().filter(|other| other.real_folder == *folder);
        let mut lineage = std::iter::successors(Some(scope), |scope| scopes[*scope].parent);
        calls.count() == 1 && !lineage.any(|scope| self.tree.is_keyed(scope))
    }

    /// The override blocks that pin these calls, by a module whose folder needs them.
    pub fn pinning_overrides(&self, pins: &Pins) -> BTreeMap<ModulePath, String> {
        let mut overrides = BTreeMap::<ModulePath, String>::new();
        let mut folders = BTreeSet::from_iter(pins.sites.iter().map(|site| &site.real_folder));
        for scope in &self.tree.scopes {
            if !folders.remove(&scope.real_folder) {
                continue;
            }
            for argument in arguments_of(&scope.module) {
                let mut sites = BTreeSet::new();
                for function in argument.calls().iter().filter_map(|call| call.impure) {
                    sites.insert(argument.site(scope, function));
                }
                sites.retain(|site| pins.sites.contains(site));
                if !sites.is_empty() {
                    let uuids = Cell::new(0);
                    let text = argument.write(&mut Pinning { pins, sites, uuids });
                    *overrides.entry(scope.path.clone()).or_default() += &text;
                }
            }
        }
        overrides
    }
}

fn add(all: &mut Vec<FreshValue>, value: FreshValue) {
    let is_plan_time = |value: &FreshValue| value.function == ImpureFunction::PlanTimestamp;
    if is_plan_time(&value)
        && let Some(first) = all.iter_mut().find(|other| is_plan_time(other))
    {
        first.module = ModulePath::default();
        first.sites.extend(value.sites);
        first.can_be_pinned &= value.can_be_pinned;
        first.readers.extend(value.readers);
        first.is_in_output |= value.is_in_output;
    } else {
        all.push(value);
    }
}

/// The arguments whose value can reach a resource. An ephemeral resource's are left out, since the
/// catalogue says whether its answers differ in a way that matters.
pub(super) fn arguments_of(module: &Module) -> Vec<Argument<'_>> {
    let mut arguments = Vec::new();
    for local in module.locals.values() {
        arguments.push(Argument::of("locals {\n", None, local));
    }
    let resources = module.resources.iter();
    let stored = resources.filter(|(name, _)| name.mode != Mode::Ephemeral);
    let owners = stored.map(|(_, block)| block).chain(module.calls.values());
    let owners = owners.chain(module.outputs.values());
    for owner in owners.chain(module.providers.values()) {
        let mut header = opening(owner);
        if owner.kind == "provider"
            && let Some(alias) = owner.body.get("alias").and_then(Expression::text)
        {
            header += &format!("alias = {}\n", quote(alias));
        }
        for attribute in &owner.body.attributes {
            arguments.push(Argument::of(&header, Some(owner), attribute));
        }
        let mut kinds = BTreeMap::<&str, Vec<&Block>>::new();
        for block in &owner.body.blocks {
            kinds.entry(block.effective_kind()).or_default().push(block);
        }
        kinds.remove("lifecycle");
        for (name, blocks) in kinds {
            let first: &Block = blocks[0];
            arguments.push(Argument {
                header: header.clone(),
                name,
                attribute: None,
                place: &first.place,
                blocks,
                owner: Some(owner),
            });
        }
    }
    arguments
}

impl<'a> Argument<'a> {
    fn of(header: &str, owner: Option<&'a Block>, attribute: &'a Attribute) -> Self {
        Self {
            header: header.to_owned(),
            name: &attribute.name,
            attribute: Some(attribute),
            blocks: Vec::new(),
            place: &attribute.place,
            owner,
        }
    }

    fn site(&self, scope: &Scope, function: ImpureFunction) -> CallSite {
        CallSite {
            real_folder: scope.real_folder.clone(),
            header: self.header.clone(),
            argument: self.name.to_owned(),
            function,
        }
    }

    pub fn calls(&self) -> Vec<Call<'a>> {
        let mut calls = Vec::new();
        if let Some(attribute) = self.attribute {
            find_calls(&attribute.value, false, &mut calls);
        }
        for block in &self.blocks {
            find_calls_in_block(block, false, &mut calls);
        }
        calls
    }

    fn can_be_overridden(&self) -> bool {
        let path = self.place.location().file;
        let file = path.file_name().unwrap_or_default().to_string_lossy();
        // Terraform merges override files in the order of their names.
        let stem = file.split(".tf").next().unwrap_or_default();
        let is_merged_later = is_override(stem.trim_end_matches(".tofu")) && *file > *OVERRIDE_FILE;
        // In JSON, only a provider's schema tells a nested block from an argument.
        let has_schema = |owner: &Block| !matches!(owner.kind.as_str(), "module" | "output");
        let may_be_block = file.ends_with(".json") && self.owner.is_some_and(has_schema);
        !is_merged_later && !may_be_block
    }

    fn write(&self, pinning: &mut Pinning<'_>) -> String {
        let mut text = self.header.clone();
        if let Some(attribute) = self.attribute {
            text += &pinning.attribute(attribute);
        }
        for block in &self.blocks {
            text += &pinning.block(block);
        }
        text + "}\n"
    }
}

fn find_calls<'a>(expression: &'a Expression, is_in_loop: bool, calls: &mut Vec<Call<'a>>) {
    if let Expression::Call { function, .. } = expression {
        calls.push(Call {
            expression,
            impure: ImpureFunction::named(function),
            is_in_loop,
        });
    }
    let is_loop = matches!(expression, Expression::For(_));
    for child in expression.children() {
        find_calls(child, is_in_loop || is_loop, calls);
    }
}

fn find_calls_in_block<'a>(block: &'a Block, is_in_loop: bool, calls: &mut Vec<Call<'a>>) {
    let is_in_loop = is_in_loop || block.kind == "dynamic";
    let Body { attributes, blocks } = &block.body;
    for attribute in attributes {
        find_calls(&attribute.value, is_in_loop, calls);
    }
    for nested in blocks {
        find_calls_in_block(nested, is_in_loop, calls);
    }
}

fn opening(block: &Block) -> String {
    let mut text = block.kind.clone();
    for label in &block.labels {
        text += &format!(" {}", quote(label));
    }
    text + " {\n"
}

/// Writes an argument as it is, but for its pinned calls.
struct Pinning<'a> {
    pins: &'a Pins,
    sites: BTreeSet<CallSite>,
    /// How many calls of `uuid()` have been written.
    uuids: Cell<usize>,
}

impl Pinning<'_> {
    fn attribute(&mut self, attribute: &Attribute) -> String {
        let value = translate(self, &attribute.value);
        format!("{} = {}\n", attribute.name, value.text)
    }

    fn block(&mut self, block: &Block) -> String {
        let mut text = opening(block);
        for attribute in &block.body.attributes {
            text += &self.attribute(attribute);
        }
        for nested in &block.body.blocks {
            text += &self.block(nested);
        }
        text + "}\n"
    }

    fn next_uuid(&self, site: &CallSite) -> String {
        let index = self.uuids.replace(self.uuids.get() + 1);
        let digits = hex(&Sha256::digest(format!(
            "{} {site:?} {index}",
            self.pins.seed
        )));
        let groups = [0..8, 8..12, 12..16, 16..20, 20..32];
        groups.map(|group| &digits[group]).join("-")
    }
}

impl Names for Pinning<'_> {
    fn name<'e>(&mut self, root: &'e str, steps: &'e [Step]) -> (Code, &'e [Step]) {
        (Code::known(root), steps)
    }

    fn root_folder(&self) -> String {
        ".".to_owned()
    }

    fn call(&self, function: &str, arguments: &str) -> Option<String> {
        let call = format!("{function}({arguments})");
        let called = ImpureFunction::named(function);
        let Some(site) = self.sites.iter().find(|site| Some(site.function) == called) else {
            return Some(call);
        };
        let value = match site.function {
            ImpureFunction::Uuid => quote(&self.next_uuid(site)),
            _ => quote(&self.pins.time),
        };
        // The condition keeps the result unknown until the apply, so the plan has the same changes.
        Some(format!("({call} == \"\" ? {value} : {value})"))
    }
}
