//! Lists the validations, preconditions and postconditions of a configuration, and what each of them reads.

use std::ops::RangeInclusive;
use std::path::PathBuf;

use super::Workspace;
use super::condition_checks::{ConditionCheck, Owner, rules};
use super::flow::{Flow, FlowKind, Site};
use super::syntax::{Block, Expression};
use super::tree::ScopeId;
use crate::model::address::Blocks;
use crate::model::change::Diagnostic;
use crate::model::problem::Location;

/// A `validation`, `precondition` or `postcondition` block, in one call of its module.
#[derive(Debug)]
pub struct Condition {
    /// The resource that has the condition. For a variable or an output, these are all the
    /// resources of its module.
    pub guarded: Blocks,
    /// It reads a data source whose answer an apply could change.
    pub reads_lookup: bool,
    /// It reads a file itself.
    pub calls_file_function: bool,
    /// It reads a file, or a resource whose arguments may come from one.
    pub may_read_file: bool,
    /// It belongs to a variable or an output, and `console` gives it the result that a plan would.
    pub needs_no_plan: bool,
    /// It reads a resource or a data source.
    pub reads_blocks: bool,
    /// How a scratch configuration checks it. It is None if only an apply knows its result, and for
    /// a postcondition, which needs a plan of its own block.
    pub check: Option<ConditionCheck>,
    /// The `error_message`, without the values in it, which may be sensitive.
    message: String,
    is_validation: bool,
    file: PathBuf,
    lines: RangeInclusive<usize>,
}

impl Condition {
    /// The error for a condition that a scratch configuration has found to be false.
    pub fn failure(&self) -> Diagnostic {
        let summary = if self.is_validation {
            "Validation failed"
        } else {
            "Precondition failed"
        };
        Diagnostic {
            summary: summary.to_owned(),
            detail: self.message.clone(),
            location: Some(Location {
                file: self.file.clone(),
                line: *self.lines.start(),
            }),
            ..Diagnostic::default()
        }
    }

    /// Whether the error says that this condition is false.
    pub fn is_failed_in(&self, error: &Diagnostic) -> bool {
        if self.is_validation {
            // The error's own location is that of the value, so only its text names the rule.
            let file = self.file.display();
            let rule = format!("validation rule at {file}:{},", self.lines.start());
            return error.summary == "Invalid value for variable" && error.detail.contains(&rule);
        }
        let is_inside = error
            .location
            .as_ref()
            .is_some_and(|at| at.file == self.file && self.lines.contains(&at.line));
        let endings = ["precondition failed", "postcondition failed"];
        is_inside && endings.iter().any(|ending| error.summary.ends_with(ending))
    }
}

impl Workspace {
    /// The conditions, without those of disabled resources and modules.
    pub fn conditions(&self) -> Vec<Condition> {
        let mut conditions = Vec::new();
        for (id, scope) in self.tree.scopes.iter().enumerate() {
            for (name, block) in &scope.module.resources {
                let address = scope.address(name);
                if self.resources[&address].disabled {
                    continue;
                }
                let owner = Owner::Resource(name.clone());
                conditions.extend(self.conditions_of(id, &owner, block, &[address].into()));
            }
            let mut owners = Vec::new();
            for (name, block) in &scope.module.variables {
                owners.push((Owner::Variable(name.clone()), block));
            }
            for (name, block) in &scope.module.outputs {
                owners.push((Owner::Output(name.clone()), block));
            }
            owners.retain(|(owner, block)| !rules(owner, block).is_empty());
            if owners.is_empty() {
                continue;
            }
            let all = self.resources.keys();
            let inside = all.filter(|block| scope.path.contains(&block.module));
            let inside = Blocks::from_iter(inside.cloned());
            let is_disabled =
                !inside.is_empty() && inside.iter().all(|block| self.resources[block].disabled);
            if !is_disabled {
                for (owner, block) in owners {
                    conditions.extend(self.conditions_of(id, &owner, block, &inside));
                }
            }
        }
        conditions
    }

    fn conditions_of(
        &self,
        scope: ScopeId,
        owner: &Owner,
        block: &Block,
        guarded: &Blocks,
    ) -> Vec<Condition> {
        let mut conditions = Vec::new();
        for (index, rule) in rules(owner, block).into_iter().enumerate() {
            let check = self.condition_check(scope, (owner.clone(), block), index);
            conditions.push(self.condition(scope, block, rule, guarded.clone(), check));
        }
        conditions
    }

    fn condition(
        &self,
        scope: ScopeId,
        owner: &Block,
        rule: &Block,
        guarded: Blocks,
        check: ConditionCheck,
    ) -> Condition {
        let is_postcondition = rule.kind == "postcondition";
        let mut inputs = self.inputs_of(scope, owner, rule).resources();
        if is_postcondition {
            // It reads its own block, as `self`.
            inputs.extend(guarded.iter().cloned());
        }
        let read = self.with_ancestors(&inputs);
        let functions = self.inputs_of(scope, owner, rule).functions();
        let calls_file_function = functions.iter().any(|name| is_file_function(name));
        let needs_apply = ["bcrypt", "timestamp", "uuid"]
            .iter()
            .any(|name| functions.contains(name));
        let start = rule.place.location();
        // A block in a JSON file has no recorded end.
        let arguments = rule.body.attributes.iter().map(|argument| &argument.place);
        let last = arguments.chain(&rule.end).map(|at| at.location().line);
        Condition {
            guarded,
            reads_lookup: read.iter().any(|block| self.is_lookup(block)),
            calls_file_function,
            may_read_file: calls_file_function || read.iter().any(|block| block.is_managed()),
            needs_no_plan: matches!(&*owner.kind, "variable" | "output")
                && read.is_empty()
                && !functions.contains("plantimestamp"),
            reads_blocks: !read.is_empty(),
            check: (!needs_apply && !is_postcondition).then_some(check),
            message: rule
                .body
                .get("error_message")
                .map(without_values)
                .unwrap_or_default(),
            is_validation: rule.kind == "validation",
            lines: start.line..=last.max().unwrap_or(start.line),
            file: start.file,
        }
    }

    /// Follows the rule's expression, and each `count` or `for_each` around it, since those decide
    /// whether the rule is checked at all.
    fn inputs_of<'a>(&'a self, scope: ScopeId, owner: &'a Block, rule: &'a Block) -> Flow<'a> {
        let mut flow = Flow::new(&self.tree, FlowKind::Whole);
        if let Some(expression) = rule.body.get("condition") {
            flow.add(Site::of(scope), expression, Vec::new());
        }
        self.add_repetitions(&mut flow, Some((scope, owner)));
        flow
    }

    /// Adds the `count` or `for_each` of a block, and of each module call around it.
    pub(super) fn add_repetitions<'a>(
        &'a self,
        flow: &mut Flow<'a>,
        mut around: Option<(ScopeId, &'a Block)>,
    ) {
        while let Some((scope, block)) = around {
            if let Some(repetition) = block.body.repetition().or(block.body.enabled()) {
                flow.add(Site::of(scope), repetition, Vec::new());
            }
            around = self.tree.call(scope);
        }
    }
}

pub(super) fn is_file_function(name: &str) -> bool {
    let name = name.strip_prefix("core::").unwrap_or(name);
    name.starts_with("file") || name == "templatefile"
}

fn without_values(message: &Expression) -> String {
    match message {
        Expression::String(text) => text.to_string(),
        Expression::Template(parts) => parts.iter().map(without_values).collect(),
        _ => "(a value)".to_owned(),
    }
}
