//! Evaluates provider arguments and outputs in a scratch configuration.
//!
//! `console` in the real workspace starts providers, takes the lock under OpenTofu, and sees
//! neither child modules nor a plan's fresh values. A projection is a flat configuration of
//! variables and locals, with the values of resources written into it, that has none of these
//! faults.
//!
//! Where `count` or `for_each` is met, all is evaluated twice: with the instances that the state
//! holds, and with those of them that the code still has. HCL cannot ask whether a value is
//! unknown, so only the answers show whether the second view is of use.

mod answers;
mod code;
mod conversion;
mod definitions;
mod instances;
mod reader;
mod shape;
mod translate;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::PathBuf;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Map, Value};

use self::definitions::{Definitions, View};
use self::shape::{Shape, Shaper};
use super::Workspace;
use super::arguments::Arguments;
use super::flow::{Flow, Reach, Site};
use super::syntax::{Block, Expression, Step};
use super::tree::{ROOT, ScopeId};
use crate::model::address::{InstanceAddress, ProviderAddress, ResourceAddress};
use crate::model::state::State;

/// Starts each answer, to tell it from warnings and whatever else `console` prints.
const MARK: &str = "stagectl:";

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Wanted {
    Provider(ProviderAddress),
    /// An output of the root module. Its value is under the key `value`.
    Output(String),
    /// A variable of the root module, under the same key.
    Variable(String),
    /// An argument of a resource instance, under the same key. It is null if it is not written.
    /// The state must be a plan's, with the values that its apply will leave.
    Argument(InstanceAddress, String),
}

#[derive(Clone, Debug, Default)]
pub struct ProjectionContext {
    /// The root module's folder, absolute.
    pub root: PathBuf,
    pub workspace_name: String,
}

/// No `Debug`, since it holds values from the state.
pub struct Projection {
    /// By file name. They belong in a private folder.
    pub files: BTreeMap<String, String>,
    /// One line, for the standard input of `console`.
    pub expression: String,
    stored: Vec<Shape>,
    /// Empty when nothing that is read has `count` or `for_each`.
    remaining: Vec<Shape>,
}

/// No `Debug`, since it holds credentials.
#[derive(Clone, Default, PartialEq)]
pub struct Evaluated {
    /// A nested block is a list of objects. Relative paths are relative to the root module.
    pub values: Map<String, Value>,
    /// What is set but cannot be evaluated, nested names as `kubernetes.token`.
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
        let view = match wanted.iter().any(|it| matches!(it, Wanted::Argument(..))) {
            true => View::Planned,
            false => View::Stored,
        };
        let mut definitions = Definitions::new(&self.tree, state, context, view);
        let stored = self.shapes(wanted, &mut definitions, &mut members);
        let mut variables = definitions.root_variables();
        let mut locals = definitions.locals().to_owned();
        let mut remaining = Vec::new();
        if definitions.met_repetition && view == View::Stored {
            let mut definitions = Definitions::new(&self.tree, state, context, View::Remaining);
            remaining = self.shapes(wanted, &mut definitions, &mut members);
            locals += definitions.locals();
        }
        if !remaining.is_empty() || view == View::Planned {
            variables += &format!("variable \"{}\" {{}}\n", instances::NEVER_SET);
        }

        // Each is encoded by itself, since one unknown value would hide all of a `jsonencode`.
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

    /// None if the root module has no sensitive variable.
    pub fn project_sensitive_variables(&self) -> Option<Projection> {
        let variables = self.tree.scopes.get(ROOT)?.module.variables.iter();
        let sensitive = variables.filter(|(_, block)| block.body.flag("sensitive") == Some(true));
        let wanted: Vec<_> = sensitive
            .map(|(name, _)| Wanted::Variable(name.clone()))
            .collect();
        let state = State::default();
        let context = ProjectionContext::default();
        (!wanted.is_empty()).then(|| self.project(&wanted, &state, &context))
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
                Some((scope, block)) => shaper.provider(scope, &block.body),
                None => Shape::Object(Vec::new()),
            },
            Wanted::Output(name) => shaper.output(self.output_value(name)),
            Wanted::Variable(name) => {
                let steps = vec![Step::Attribute(name.clone())];
                shaper.output(Some(&Expression::Name("var".to_owned(), steps)))
            }
            Wanted::Argument(address, name) => match self.written(&address.block()) {
                Some((scope, block)) => shaper.argument(scope, address, &block.body, name),
                None => shaper.output(None),
            },
        });
        shapes.collect()
    }

    /// The resources whose values a projection reads, so the state must hold them whole.
    pub fn behind(&self, wanted: &[Wanted]) -> BTreeSet<ResourceAddress> {
        let mut flow = Flow::new(&self.tree, Reach::Whole);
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
                Wanted::Variable(_) | Wanted::Argument(..) => {}
            }
        }
        flow.resources()
    }

    pub fn provider_block(&self, address: &ProviderAddress) -> Option<(ScopeId, &Block)> {
        let scope = self.tree.descend(ROOT, &address.module)?;
        Some((scope, self.tree.provider_block(scope, address)?))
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
            .filter_map(|s| s.strip_prefix(MARK))
        {
            if marked == "end" {
                let mut results: Vec<_> = self.stored.iter().map(|s| s.read(&answers)).collect();
                for (result, shape) in results.iter_mut().zip(&self.remaining) {
                    result.prefer(shape.read(&answers));
                }
                return Some(results);
            }
            answers.extend(decode(marked));
        }
        None
    }
}

fn decode(answer: &str) -> Option<(usize, Value)> {
    let (number, encoded) = answer.split_once(':')?;
    let json = BASE64_STANDARD.decode(encoded).ok()?;
    Some((number.parse().ok()?, serde_json::from_slice(&json).ok()?))
}
