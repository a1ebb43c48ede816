//! Proves that a block has no instance, whatever the root module's variables are.

use std::collections::HashMap;

use super::reference::{self, Referent};
use super::syntax::{Body, Expression};
use super::tree::{ScopeId, Tree};

/// Evaluation gives up at this depth. That is always safe, because the block then counts as
/// enabled.
const MAX_DEPTH: usize = 100;

#[derive(Clone, Debug, PartialEq)]
enum Constant {
    Null,
    Bool(bool),
    Number(f64),
    String(String),
    /// A collection without elements.
    Empty,
}

pub struct Constants<'a> {
    tree: &'a Tree,
    /// The values of the locals and module inputs seen so far, by their expression's address in
    /// memory.
    known: HashMap<(ScopeId, *const Expression), Option<Constant>>,
    depth: usize,
}

impl<'a> Constants<'a> {
    pub fn new(tree: &'a Tree) -> Self {
        Self {
            tree,
            known: HashMap::new(),
            depth: 0,
        }
    }

    /// Whether a resource or a module call with this body certainly has no instance.
    pub fn is_disabled(&mut self, scope: ScopeId, body: &Body) -> bool {
        let repetition = body.repetition().or(body.enabled());
        matches!(
            repetition.and_then(|expression| self.fold(scope, expression)),
            Some(Constant::Number(0.0) | Constant::Empty | Constant::Bool(false))
        )
    }

    /// The value of a flag in a resource's `lifecycle`, which may be an expression. Returns None if
    /// the value is not constant.
    pub fn lifecycle_flag(
        &mut self,
        scope: ScopeId,
        body: &Body,
        name: &str,
        default: bool,
    ) -> Option<bool> {
        let Some(expression) = body.lifecycle().and_then(|lifecycle| lifecycle.get(name)) else {
            return Some(default);
        };
        match self.fold(scope, expression)? {
            Constant::Bool(value) => Some(value),
            Constant::String(text) => text.parse().ok(),
            _ => None,
        }
    }

    fn fold(&mut self, scope: ScopeId, expression: &Expression) -> Option<Constant> {
        if self.depth == MAX_DEPTH {
            return None;
        }
        self.depth += 1;
        let constant = self.evaluate(scope, expression);
        self.depth -= 1;
        constant
    }

    /// Like `fold`, but remembers the result. An expression that refers to itself is unknown.
    fn fold_once(&mut self, scope: ScopeId, expression: &Expression) -> Option<Constant> {
        let key = (scope, std::ptr::from_ref(expression));
        if let Some(known) = self.known.get(&key) {
            return known.clone();
        }
        self.known.insert(key, None);
        let constant = self.fold(scope, expression);
        self.known.insert(key, constant.clone());
        constant
    }

    fn truth(&mut self, scope: ScopeId, expression: &Expression) -> Option<bool> {
        match self.fold(scope, expression)? {
            Constant::Bool(value) => Some(value),
            _ => None,
        }
    }

    fn evaluate(&mut self, scope: ScopeId, expression: &Expression) -> Option<Constant> {
        match expression {
            Expression::Null => Some(Constant::Null),
            Expression::Bool(value) => Some(Constant::Bool(*value)),
            Expression::Number(text) => text.parse().ok().map(Constant::Number),
            Expression::String(text) => Some(Constant::String(text.clone())),
            Expression::Tuple(items) if items.is_empty() => Some(Constant::Empty),
            Expression::Object(members) if members.is_empty() => Some(Constant::Empty),
            Expression::Unary('!', operand) => Some(Constant::Bool(!self.truth(scope, operand)?)),
            Expression::Operations(operands, operators) => self.chain(scope, operands, operators),
            Expression::Conditional(parts) => {
                let [condition, yes, no] = &**parts;
                let yes = self.fold(scope, yes);
                let no = self.fold(scope, no);
                match self.truth(scope, condition) {
                    Some(true) => yes,
                    Some(false) => no,
                    None => yes.filter(|yes| Some(yes) == no.as_ref()),
                }
            }
            Expression::For(each) => {
                if self.fold(scope, &each.collection) == Some(Constant::Empty) {
                    return Some(Constant::Empty);
                }
                let keeps_items = self.truth(scope, each.condition.as_ref()?)?;
                if keeps_items {
                    None
                } else {
                    Some(Constant::Empty)
                }
            }
            Expression::Call {
                function,
                arguments,
                expand_last: false,
            } => match (function.as_str(), self.fold(scope, arguments.first()?)?) {
                ("length", Constant::Empty) => Some(Constant::Number(0.0)),
                ("toset" | "tomap" | "tolist" | "keys", Constant::Empty) => Some(Constant::Empty),
                _ => None,
            },
            Expression::Name(root, steps) => match reference::resolve(root, steps)? {
                (Referent::Variable(name), []) => self.variable(scope, name),
                (Referent::Local(name), []) => {
                    let local = self.tree.scopes[scope].module.locals.get(name)?;
                    self.fold_once(scope, &local.value)
                }
                _ => None,
            },
            _ => None,
        }
    }

    fn chain(
        &mut self,
        scope: ScopeId,
        operands: &[Expression],
        operators: &[&str],
    ) -> Option<Constant> {
        // `||` and `&&` have the lowest precedence. One `true` operand decides an `||`, and one
        // `false` operand decides an `&&`, even if the other operands are unknown.
        for (operator, decisive) in [("||", true), ("&&", false)] {
            if !operators.contains(&operator) {
                continue;
            }
            let mut result = Some(Constant::Bool(!decisive));
            let mut start = 0;
            for inner in operators.split(|other| *other == operator) {
                match self.chain(scope, &operands[start..=start + inner.len()], inner) {
                    Some(Constant::Bool(value)) if value == decisive => {
                        return Some(Constant::Bool(decisive));
                    }
                    Some(Constant::Bool(_)) => {}
                    _ => result = None,
                }
                start += inner.len() + 1;
            }
            return result;
        }
        match (operands, operators) {
            ([only], []) => self.fold(scope, only),
            ([left, right], [operator]) => {
                compare(self.fold(scope, left)?, operator, self.fold(scope, right)?)
                    .map(Constant::Bool)
            }
            _ => None,
        }
    }

    fn variable(&mut self, scope: ScopeId, name: &str) -> Option<Constant> {
        let (parent, call) = self.tree.call(scope)?;
        let declared = &self.tree.scopes[scope].module.variables.get(name)?.body;
        let given = match call.body.get(name) {
            Some(argument) => Some(self.fold_once(parent, argument)?),
            None => None,
        };
        let nullable = declared.flag("nullable") != Some(false);
        let value = match given.filter(|given| nullable || *given != Constant::Null) {
            Some(given) => given,
            None => self.fold(scope, declared.get("default")?)?,
        };
        let r#type = match declared.get("type").map(Expression::unquoted) {
            Some(Expression::Name(name, _) | Expression::Call { function: name, .. }) => name,
            _ => "any".into(),
        };
        // With any other type, Terraform converts the value, which may change it.
        let keeps_value = matches!(
            (&value, r#type.as_str()),
            (Constant::Null, _)
                | (_, "any")
                | (Constant::Bool(_), "bool")
                | (Constant::Number(_), "number")
                | (Constant::String(_), "string")
                | (Constant::Empty, "list" | "set" | "map")
        );
        keeps_value.then_some(value)
    }
}

fn compare(left: Constant, operator: &str, right: Constant) -> Option<bool> {
    let equal = match (&left, operator, &right) {
        (Constant::Number(left), ">", Constant::Number(right)) => return Some(left > right),
        (Constant::Null, ..) | (.., Constant::Null) => left == right,
        // Empty collections differ by type, and a conditional may have converted either side.
        (Constant::Empty, ..) => return None,
        _ if std::mem::discriminant(&left) != std::mem::discriminant(&right) => return None,
        _ => left == right,
    };
    match operator {
        "==" => Some(equal),
        "!=" => Some(!equal),
        _ => None,
    }
}
