//! Generates a local for each local, module input, module output and resource that is read.

use std::collections::{BTreeMap, HashMap, HashSet};

use super::ProjectionContext;
use super::code::{Code, Gaps, quote};
use super::conversion::variable_value;
use super::instances::{collection, object, remaining};
use super::resolver::Resolver;
use super::translate::{literal, translate};
use crate::model::address::{Key, Mode, ModuleInstance, ResourceName};
use crate::model::state::State;
use crate::project::workspace::syntax::{Body, Expression};
use crate::project::workspace::tree::{ROOT, ScopeId, Tree};

/// Nested modules with `count` or `for_each` can multiply without bound. Any definition beyond this
/// number is unknown.
const MAX_DEFINITIONS: usize = 50_000;

/// Where an expression is evaluated.
#[derive(Clone, Default)]
pub struct Position<'a> {
    pub scope: ScopeId,
    pub instance: ModuleInstance,
    /// In the arguments of a block with `count` or `for_each`, this holds the instance's key and
    /// the block's `for_each`.
    pub each: Option<(Key, Option<&'a Expression>)>,
    /// The names that `dynamic` blocks bind.
    pub iterators: Vec<String>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Subject {
    Local(String),
    Input(String),
    Output(String),
    Resource(ResourceName),
}

/// Which instances a block with `count` or `for_each` has.
#[derive(Clone, Copy, PartialEq)]
pub enum View {
    /// The instances in the state.
    Stored,
    /// The instances in the state, without those that `count` or `for_each` no longer includes.
    Remaining,
    /// The instances that a plan will leave. Their values may be partly unknown.
    Planned,
    /// Like `Planned`, but the plan has left blocks out. Nothing is known of a block that it lacks.
    PartlyPlanned,
}

type Definition = (ScopeId, ModuleInstance, Subject);

pub struct Definitions<'a> {
    pub tree: &'a Tree,
    pub state: &'a State,
    pub context: &'a ProjectionContext,
    pub view: View,
    /// Whether a block with `count` or `for_each` was read. Only then can the views differ.
    pub has_read_repetition: bool,
    /// The code that reads each definition.
    defined: HashMap<Definition, Code>,
    /// What the last translation needed and did not find.
    missing: Vec<Definition>,
    locals: String,
}

/// The name that stands for a `dynamic` block's iterator.
pub fn iterator(name: &str) -> String {
    format!("dynamic_{name}")
}

impl<'a> Definitions<'a> {
    pub fn new(
        tree: &'a Tree,
        state: &'a State,
        context: &'a ProjectionContext,
        view: View,
    ) -> Self {
        Self {
            tree,
            state,
            context,
            view,
            has_read_repetition: false,
            defined: HashMap::new(),
            missing: Vec::new(),
            locals: String::new(),
        }
    }

    /// The position in a module, without instance keys. That is enough for a provider block, which
    /// Terraform does not allow below a call with `count` or `for_each`.
    pub fn unkeyed(&self, scope: ScopeId) -> Position<'a> {
        let instance = self.tree.scopes[scope].path.unkeyed();
        Position {
            scope,
            instance,
            ..Position::default()
        }
    }

    /// Translates an expression, and defines all that it reads.
    pub fn code(&mut self, position: &Position<'a>, expression: &Expression) -> Code {
        self.translate(position, expression);
        self.define_missing();
        let code = self.translate(position, expression);
        self.missing.clear();
        code
    }

    pub fn locals(&self) -> &str {
        &self.locals
    }

    /// Declares every variable of the root module, even those that are not read, because `console`
    /// refuses a value for an undeclared variable.
    pub fn root_variables(&self) -> String {
        let root = self.tree.scopes.get(ROOT).into_iter();
        let variables = root.flat_map(|root| &root.module.variables);
        let blocks = variables.map(|(name, block)| {
            let body = &block.body;
            // An ephemeral variable is declared as sensitive instead, because `console` cannot
            // print what is computed from an ephemeral value.
            let secret =
                body.flag("sensitive") == Some(true) || body.flag("ephemeral") == Some(true);
            let mut lines = String::new();
            if let Some(written) = body.get("type")
                && let Some(r#type) = literal(&written.unquoted())
            {
                lines += &format!("  type = {type}\n");
            }
            if let Some(default) = body.get("default").and_then(literal) {
                lines += &format!("  default = {default}\n");
            }
            if let Some(nullable) = body.flag("nullable") {
                lines += &format!("  nullable = {nullable}\n");
            }
            lines += &format!("  sensitive = {secret}\n");
            format!("variable {} {{\n{lines}}}\n", quote(name))
        });
        blocks.collect()
    }

    /// Defines all that is missing. This uses a stack and no recursion, because a chain of
    /// definitions can be as long as the configuration.
    fn define_missing(&mut self) {
        let mut pending = std::mem::take(&mut self.missing);
        let mut begun = HashSet::new();
        while let Some(definition) = pending.pop() {
            if self.defined.contains_key(&definition) || self.defined.len() >= MAX_DEFINITIONS {
                continue;
            }
            let code = self.definition(&definition).unwrap_or_else(Code::unknown);
            let missing = std::mem::take(&mut self.missing);
            if !missing.is_empty() && begun.insert(definition.clone()) {
                pending.push(definition);
                pending.extend(missing.into_iter().filter(|other| !begun.contains(other)));
                continue;
            }
            // A definition that fails becomes an empty tuple, so only the expressions that read it
            // fail.
            let name = match self.view {
                View::Stored | View::Planned | View::PartlyPlanned => {
                    format!("s{}", self.defined.len())
                }
                View::Remaining => format!("r{}", self.defined.len()),
            };
            let reader = code.map(|text| {
                self.locals += &match self.view {
                    // `try` makes all of a value unknown if a part of it is.
                    View::Planned | View::PartlyPlanned => format!("  {name} = [{text}]\n"),
                    _ => format!("  {name} = try([{text}], [])\n"),
                };
                format!("local.{name}[0]")
            });
            self.defined.insert(definition, reader);
        }
    }

    /// Translates an expression once. A name that is not defined yet counts as unknown, and is
    /// recorded in `missing`.
    pub fn translate(&mut self, position: &Position<'a>, expression: &Expression) -> Code {
        let definitions = self;
        let mut resolver = Resolver {
            definitions,
            position,
        };
        translate(&mut resolver, expression)
    }

    /// The code for the block's `count` or `for_each`. Returns None if the view ignores it or if
    /// its value is unknown.
    pub fn repetition(&mut self, position: &Position<'a>, block: &Body) -> Option<String> {
        let expression = block.repetition()?;
        self.has_read_repetition = true;
        if self.view == View::Stored {
            return None;
        }
        // Only the keys of a `for_each` matter, so its values may have gaps.
        let code = self.translate(position, expression);
        (!matches!(code.gaps, Gaps::All)).then_some(code.text)
    }

    pub fn read(&mut self, scope: ScopeId, instance: &ModuleInstance, subject: Subject) -> Code {
        let definition = (scope, instance.clone(), subject);
        self.defined.get(&definition).cloned().unwrap_or_else(|| {
            self.missing.push(definition);
            Code::unknown()
        })
    }

    fn definition(&mut self, (scope, instance, subject): &Definition) -> Option<Code> {
        let module = &self.tree.scopes[*scope].module;
        let mut position = Position {
            scope: *scope,
            instance: instance.clone(),
            ..Position::default()
        };
        Some(match subject {
            Subject::Local(name) => self.translate(&position, &module.locals.get(name)?.value),
            Subject::Output(name) => {
                self.translate(&position, module.outputs.get(name)?.body.get("value")?)
            }
            Subject::Input(name) => {
                let (parent, call) = self.tree.call(*scope)?;
                let (_, key) = position.instance.0.pop()?;
                position.scope = parent;
                position.each = key.map(|key| (key, call.body.get("for_each")));
                let argument = call.body.get(name);
                let argument = argument.map(|argument| self.translate(&position, argument));
                let declared = &module.variables.get(name)?.body;
                variable_value(declared, argument, self.view == View::Planned)
            }
            Subject::Resource(name) if name.mode == Mode::Ephemeral => return None,
            Subject::Resource(name) => {
                let instances = self.state.instances.iter().filter(|found| {
                    found.address.resource == *name
                        && found.address.module == *instance
                        && !found.deposed
                });
                let values =
                    instances.map(|found| (found.address.key.clone(), object(&found.attributes)));
                let block = &module.resources.get(name)?.body;
                let values = BTreeMap::from_iter(values);
                if self.view == View::PartlyPlanned && values.is_empty() {
                    return None;
                }
                let stored = collection(block, values)?;
                if matches!(self.view, View::Planned | View::PartlyPlanned) {
                    return Some(stored);
                }
                match self.repetition(&position, block) {
                    Some(repetition) => remaining(block, &repetition, stored),
                    None => stored,
                }
            }
        })
    }
}
