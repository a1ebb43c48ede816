//! Takes a condition to each of its instances, so that a scratch configuration can evaluate it.
//!
//! The keys of a module's instances decide what the `count` of a block inside it reads. So they are
//! found from the outside in, one level with each call of `console`.

use serde_json::Value;

use super::Workspace;
use super::syntax::{Block, Body, Expression};
use super::tree::{ROOT, ScopeId};
use crate::model::address::{Key, ModuleInstance, ModulePath, ResourceName};

/// The block that has a condition.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Owner {
    Resource(ResourceName),
    Variable(String),
    Output(String),
}

/// A condition, in those of its instances that lie below the keys found so far.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ConditionCheck {
    module: ModulePath,
    owner: Owner,
    /// The condition's place among its owner's.
    index: usize,
    /// Whether each module call around it, and then its owner, can have other than one instance.
    is_repeated: Vec<bool>,
    keys: Vec<Option<Key>>,
}

/// What a check has to evaluate next, and where.
pub(super) struct Question<'a> {
    pub scope: ScopeId,
    pub instance: ModuleInstance,
    /// The block whose keys are wanted, or which has the condition.
    pub block: &'a Body,
    pub key: Option<Key>,
    /// It is None while the keys are wanted.
    pub condition: Option<&'a Expression>,
}

impl ConditionCheck {
    /// The checks of the instances whose keys `console` has listed.
    pub fn for_keys(&self, keys: &[Value]) -> Vec<Self> {
        let mut checks = Vec::new();
        for key in keys {
            let mut check = self.clone();
            check.keys.push(match key {
                Value::String(name) => Some(Key::Name(name.clone())),
                other => other.as_u64().map(Key::Index),
            });
            checks.push(check.past_single_instances());
        }
        checks
    }

    fn past_single_instances(mut self) -> Self {
        while self.is_repeated.get(self.keys.len()) == Some(&false) {
            self.keys.push(None);
        }
        self
    }
}

impl Workspace {
    pub(super) fn condition_check(
        &self,
        scope: ScopeId,
        (owner, block): (Owner, &Block),
        index: usize,
    ) -> ConditionCheck {
        let mut is_repeated = Vec::new();
        let mut around = Some((scope, block));
        while let Some((scope, Block { body, .. })) = around {
            is_repeated.insert(0, body.repetition().or(body.enabled()).is_some());
            around = self.tree.call(scope);
        }
        let check = ConditionCheck {
            module: self.tree.scopes[scope].path.clone(),
            owner,
            index,
            is_repeated,
            keys: Vec::new(),
        };
        check.past_single_instances()
    }

    pub(super) fn next_question(&self, check: &ConditionCheck) -> Option<Question<'_>> {
        let names = &check.module.0;
        let calls = names.iter().cloned().zip(check.keys.iter().cloned());
        let instance = ModuleInstance(calls.collect());
        let scope = self.tree.descend(ROOT, &instance.path())?;
        let module = &self.tree.scopes[scope].module;
        let block = match (names.get(check.keys.len()), &check.owner) {
            (Some(call), _) => module.calls.get(call)?,
            (None, Owner::Resource(name)) => module.resources.get(name)?,
            (None, Owner::Variable(name)) => module.variables.get(name)?,
            (None, Owner::Output(name)) => module.outputs.get(name)?,
        };
        let mut question = Question {
            scope,
            instance,
            block: &block.body,
            key: None,
            condition: None,
        };
        if let Some(key) = check.keys.get(names.len()) {
            let rule = rules(&check.owner, block).into_iter().nth(check.index)?;
            question.key.clone_from(key);
            question.condition = Some(rule.body.get("condition")?);
        }
        Some(question)
    }
}

/// The block's `validation`, `precondition` and `postcondition` blocks.
pub(super) fn rules<'a>(owner: &Owner, block: &'a Block) -> Vec<&'a Block> {
    match owner {
        Owner::Resource(_) => {
            let lifecycle = block.body.lifecycle().into_iter();
            lifecycle
                .flat_map(|body| {
                    body.blocks("precondition")
                        .chain(body.blocks("postcondition"))
                })
                .collect()
        }
        Owner::Variable(_) => block.body.blocks("validation").collect(),
        Owner::Output(_) => block.body.blocks("precondition").collect(),
    }
}
