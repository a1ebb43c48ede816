//! Evaluates provider arguments and outputs in a scratch configuration.
//!
//! `console` in the real workspace starts providers, takes the lock under OpenTofu, and sees
//! neither child modules nor a plan's fresh values. A projection is a flat configuration of
//! variables and locals, with the values of resources written into it, that has none of these
//! faults.
//!
//! If a block with `count` or `for_each` is read, everything is evaluated twice: once with the
//! instances in the state, and once with only those that the code still has. HCL cannot test
//! whether a value is unknown, so the choice between the two is made from the answers.

mod answers;
mod code;
mod conversion;
mod definitions;
mod instances;
mod resolver;
mod shape;
mod translate;

pub(super) use self::code::{Code, quote};
pub(super) use self::translate::{Names, translate};

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::PathBuf;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Map, Value};

use self::definitions::{Definitions, View};
use self::shape::{Shape, Shaper};
use super::arguments::Arguments;
use super::flow::{Flow, FlowKind, Site};
use super::syntax::{Block, Expression, Step};
use super::tree::{ROOT, ScopeId};
use super::{ConditionCheck, Workspace};
use crate::model::address::{
    InstanceAddress, ModuleInstance, ProviderAddress, ResourceAddress, Target,
};
use crate::model::state::State;

/// Each answer starts with this, which sets it apart from warnings and other output of `console`.
const MARK: &str = "stagectl:";

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Wanted {
    /// A provider's block, or one instance of a block with `for_each`.
    Provider(ProviderAddress),
    /// The keys of a provider's `for_each`. Their list is under the key `value`.
    ProviderKeys(ProviderAddress),
    /// An output of the root module. Its value is under the key `value`.
    Output(String),
    /// A variable of the root module. Its value is under the key `value`.
    Variable(String),
    /// An argument of a resource instance. Its value is under the key `value`, and is null if the
    /// block does not set it. The state must come from a plan, and hold the values that the apply
    /// will leave.
    Argument(InstanceAddress, String),
    /// Under the key `value` this gives a list of keys for `ConditionCheck::for_keys`, or else
    /// whether the condition holds. The state may lack any block.
    Condition(ConditionCheck),
    /// Those of these arguments and nested blocks that a resource instance sets. The state may
    /// lack any block.
    Arguments(InstanceAddress, &'static [&'static str]),
    /// The keys that `count` or `for_each` gives a module call or a resource. Their list is under
    /// the key `value`. The state may lack any block.
    InstanceKeys(Target),
}

#[derive(Clone, Debug, Default)]
pub struct ProjectionContext {
    /// The absolute path of the root module's folder.
    pub root: PathBuf,
    pub workspace_name: String,
}

/// A scratch configuration for `console`. It has no `Debug`, because it holds values from the
/// state.
pub struct Projection {
    /// The text of each file, by its name. The files must be written to a private folder.
    pub files: BTreeMap<String, String>,
    /// One line, for the standard input of `console`.
    pub expression: String,
    stored: Vec<Shape>,
    /// The shapes for `View::Remaining`. There are none if nothing with `count` or `for_each` is
    /// read.
    remaining: Vec<Shape>,
}

/// The result for one `Wanted`. It has no `Debug`, because it holds credentials.
#[derive(Clone, Default, PartialEq)]
pub struct Evaluated {
    /// A nested block is a list of objects. Relative paths are relative to the root module.
    pub values: Map<String, Value>,
    /// The arguments that are set but cannot be evaluated. A nested name has dots, as in
    /// `kubernetes.token`.
    pub unknown: BTreeSet<String>,
}

impl Workspace {
    pub fn project(
        &self,
        wanted: &[Wanted],
        state: &State,
        context: &ProjectionContext,
    ) -> Projection {
        let mut members = Vec::new();
        let wants_argument = wanted
            .iter()
            .any(|wanted| matches!(wanted, Wanted::Argument(..)));
        let may_lack_blocks = wanted.iter().any(|wanted| {
            matches!(
                wanted,
                Wanted::Condition(_) | Wanted::Arguments(..) | Wanted::InstanceKeys(_)
            )
        });
        let view = if may_lack_blocks {
            View::PartlyPlanned
        } else if wants_argument {
            View::Planned
        } else {
            View::Stored
        };
        let mut definitions = Definitions::new(&self.tree, state, context, view);
        let stored = self.shapes(wanted, &mut definitions, &mut members);
        let mut variables = definitions.root_variables();
        let mut locals = definitions.locals().to_owned();
        let mut remaining = Vec::new();
        if definitions.has_read_repetition && view == View::Stored {
            let mut definitions = Definitions::new(&self.tree, state, context, View::Remaining);
            remaining = self.shapes(wanted, &mut definitions, &mut members);
            locals += definitions.locals();
        }
        if !remaining.is_empty() || view != View::Stored {
            variables += &format!("variable \"{}\" {{}}\n", instances::NEVER_SET);
        }

        // Each member is encoded separately, because one unknown value would make a whole
        // `jsonencode` unknown.
        let answers = members.iter().enumerate().map(|(number, member)| {
            let encoded = format!("nonsensitive(sensitive(base64encode(jsonencode({member}))))");
            format!("    try(\"{MARK}{number}:${{{encoded}}}\", \"failed\"),\n")
        });
        let text = format!(
            "{variables}\nlocals {{\n{locals}  answers = [\n{}    \"{MARK}end\",\n  ]\n}}\n",
            answers.collect::<String>(),
        );
        Projection {
            files: BTreeMap::from([("main.tf".to_owned(), text)]),
            expression: "local.answers".to_owned(),
            stored,
            remaining,
        }
    }

    /// A projection of the root module's sensitive variables, or None if it has none.
    pub fn project_sensitive_variables(&self) -> Option<Projection> {
        let variables = self.tree.scopes.get(ROOT)?.module.variables.iter();
        let sensitive = variables.filter(|(_, block)| block.body.flag("sensitive") == Some(true));
        let wanted: Vec<_> = sensitive
            .map(|(name, _)| Wanted::Variable(name.clone()))
            .collect();
        if wanted.is_empty() {
            return None;
        }
        Some(self.project(&wanted, &State::default(), &ProjectionContext::default()))
    }

    fn shapes<'a>(
        &'a self,
        wanted: &[Wanted],
        definitions: &mut Definitions<'a>,
        members: &mut Vec<String>,
    ) -> Vec<Shape> {
        let mut shaper = Shaper::new(definitions, members);
        let shapes = wanted.iter().map(|wanted| match wanted {
            Wanted::Provider(address) => match self.provider_block(address) {
                Some((scope, block)) => shaper.provider(scope, &block.body, address.key.clone()),
                None => Shape::Object(Vec::new()),
            },
            Wanted::ProviderKeys(address) => match self.provider_block(address) {
                Some((scope, block)) => shaper.keys(scope, &block.body),
                None => shaper.output(None),
            },
            Wanted::Output(name) => shaper.output(self.output_value(name)),
            Wanted::Variable(name) => {
                let steps = vec![Step::Attribute(name.clone())];
                shaper.output(Some(&Expression::Name("var".to_owned(), steps)))
            }
            Wanted::Condition(check) => match self.next_question(check) {
                Some(question) => shaper.condition(question),
                None => shaper.output(None),
            },
            Wanted::Argument(address, name) => match self.resource_block(&address.block()) {
                Some((scope, block)) => shaper.argument(scope, address, &block.body, name),
                None => shaper.output(None),
            },
            Wanted::Arguments(address, names) => match self.resource_block(&address.block()) {
                Some((scope, block)) => shaper.arguments(scope, address, &block.body, names),
                None => shaper.output(None),
            },
            Wanted::InstanceKeys(target) => match self.repeated_block(target) {
                Some((scope, module, block)) => shaper.instance_keys(scope, module, &block.body),
                None => shaper.output(None),
            },
        });
        shapes.collect()
    }

    /// The resources whose values a projection of `wanted` reads. The state that is passed to
    /// `project` must hold all their attributes.
    pub fn read_by_projection(&self, wanted: &[Wanted]) -> BTreeSet<ResourceAddress> {
        let mut flow = Flow::new(&self.tree, FlowKind::Whole);
        for wanted in wanted {
            match wanted {
                Wanted::Provider(address) => {
                    if let Some((scope, block)) = self.provider_block(address) {
                        Arguments::of(&self.tree, scope, block).follow_all(&mut flow);
                    }
                }
                Wanted::Output(name) => {
                    if let Some(value) = self.output_value(name) {
                        flow.add(Site::of(ROOT), value, Vec::new());
                    }
                }
                Wanted::ProviderKeys(_)
                | Wanted::Variable(_)
                | Wanted::Argument(..)
                | Wanted::Condition(_)
                | Wanted::Arguments(..)
                | Wanted::InstanceKeys(_) => {}
            }
        }
        flow.resources()
    }

    pub fn provider_block(&self, address: &ProviderAddress) -> Option<(ScopeId, &Block)> {
        let scope = self.tree.descend(ROOT, &address.module)?;
        Some((scope, self.tree.provider_block(scope, address)?))
    }

    /// A module call's or a resource's block, with the module instance that it is in.
    fn repeated_block(&self, target: &Target) -> Option<(ScopeId, ModuleInstance, &Block)> {
        match target {
            Target::Module(call) => {
                let (scope, block) = self.tree.call(self.tree.descend(ROOT, &call.path())?)?;
                let (_, outer) = call.0.split_last()?;
                Some((scope, ModuleInstance(outer.to_vec()), block))
            }
            Target::Resource(address) => {
                let (scope, block) = self.resource_block(&address.block())?;
                Some((scope, address.module.clone(), block))
            }
        }
    }

    fn output_value(&self, name: &str) -> Option<&Expression> {
        let outputs = &self.tree.scopes.get(ROOT)?.module.outputs;
        outputs.get(name)?.body.get("value")
    }
}

impl Projection {
    /// The results, in the order in which they were wanted. None if `console` gave no answer.
    pub fn read(&self, console_stdout: &str) -> Option<Vec<Evaluated>> {
        let mut answers = HashMap::new();
        for marked in console_stdout
            .split('"')
            .filter_map(|text| text.strip_prefix(MARK))
        {
            if marked == "end" {
                let mut results: Vec<_> = self
                    .stored
                    .iter()
                    .map(|shape| shape.read(&answers))
                    .collect();
                for (result, shape) in results.iter_mut().zip(&self.remaining) {
                    result.prefer(shape.read(&answers));
                }
                return Some(results);
            }
            if let Some((number, value)) = decode(marked) {
                answers.insert(number, value);
            }
        }
        None
    }
}

fn decode(answer: &str) -> Option<(usize, Value)> {
    let (number, encoded) = answer.split_once(':')?;
    let json = BASE64_STANDARD.decode(encoded).ok()?;
    Some((number.parse().ok()?, serde_json::from_slice(&json).ok()?))
}
