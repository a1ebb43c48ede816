//! Lists the validations and preconditions of a configuration, and what each of them reads.

use std::ops::RangeInclusive;
use std::path::PathBuf;

use super::Workspace;
use super::flow::{Flow, FlowKind, Site};
use super::syntax::Block;
use super::tree::ScopeId;
use crate::model::address::Blocks;
use crate::model::change::Diagnostic;

/// A `validation` or `precondition` block, in one call of its module.
#[derive(Debug)]
pub struct Condition {
    /// The resource that has the precondition. For a variable or an output, these are all the
    /// resources of its module.
    pub guarded: Blocks,
    /// It reads a data source whose answer an apply could change.
    pub reads_lookup: bool,
    /// It reads a file, or a resource whose arguments may come from one.
    pub may_read_file: bool,
    /// It belongs to a variable or an output, and `console` gives it the result that a plan would.
    pub needs_no_plan: bool,
    is_validation: bool,
    file: PathBuf,
    lines: RangeInclusive<usize>,
}

impl Condition {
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
        error.summary.ends_with("precondition failed") && is_inside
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
                let lifecycle = block.body.lifecycle().into_iter();
                for rule in lifecycle.flat_map(|body| body.blocks("precondition")) {
                    conditions.push(self.condition(id, block, rule, [address.clone()].into()));
                }
            }
            let mut rules = Vec::new();
            for block in scope.module.variables.values() {
                rules.extend(block.body.blocks("validation").map(|rule| (block, rule)));
            }
            for block in scope.module.outputs.values() {
                rules.extend(block.body.blocks("precondition").map(|rule| (block, rule)));
            }
            if rules.is_empty() {
                continue;
            }
            let all = self.resources.keys();
            let inside = all.filter(|block| scope.path.contains(&block.module));
            let inside = Blocks::from_iter(inside.cloned());
            let is_disabled =
                !inside.is_empty() && inside.iter().all(|block| self.resources[block].disabled);
            if !is_disabled {
                for (block, rule) in rules {
                    conditions.push(self.condition(id, block, rule, inside.clone()));
                }
            }
        }
        conditions
    }

    fn condition(&self, scope: ScopeId, owner: &Block, rule: &Block, guarded: Blocks) -> Condition {
        let read = self.with_ancestors(&self.inputs_of(scope, owner, rule).resources());
        let functions = self.inputs_of(scope, owner, rule).functions();
        let calls_file_function = functions
            .iter()
            .any(|name| name.starts_with("file") || *name == "templatefile");
        let start = rule.place.location();
        // A block in a JSON file has no recorded end.
        let arguments = rule.body.attributes.iter().map(|argument| &argument.place);
        let last = arguments.chain(&rule.end).map(|at| at.location().line);
        Condition {
            guarded,
            reads_lookup: read.iter().any(|block| self.is_lookup(block)),
            may_read_file: calls_file_function || read.iter().any(|block| block.is_managed()),
            needs_no_plan: matches!(&*owner.kind, "variable" | "output")
                && read.is_empty()
                && !functions.contains("plantimestamp"),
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
        let mut around = Some((scope, owner));
        while let Some((scope, block)) = around {
            if let Some(repetition) = block.body.repetition().or(block.body.enabled()) {
                flow.add(Site::of(scope), repetition, Vec::new());
            }
            around = self.tree.call(scope);
        }
        flow
    }
}
