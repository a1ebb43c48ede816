//! Evaluates the expressions, flags and files that give a backend its settings, without Terraform.

use std::path::Path;

use serde_json::{Map, Value};

use super::VariableSource;
use crate::project::workspace::folder;
use crate::project::workspace::module::Module;
use crate::project::workspace::syntax::{self, Body, Expression, Step};

/// Evaluation gives up at this depth, so that a cycle of locals ends.
const MAX_DEPTH: usize = 32;

/// A `.tfvars` file, or a file given to `-backend-config`.
pub enum ValuesFile {
    Native(Body),
    Json(Map<String, Value>),
}

/// Returns None if the file is missing or invalid. A pipe is not read either, because Terraform
/// must still be able to read it.
pub fn read_values_file(file: &Path) -> Option<ValuesFile> {
    let bytes = folder::bytes(Path::new(""), file).ok()?;
    // Terraform reads only UTF-8. It says so itself, once the run gets as far as `init`.
    let text = encoding_rs::UTF_8.decode(&bytes).0.replace("\r\n", "\n");
    if file.extension().is_some_and(|ending| ending == "json") {
        return serde_json::from_str(&text).ok().map(ValuesFile::Json);
    }
    let body = syntax::parse(file.to_owned(), &text).ok()?;
    Some(ValuesFile::Native(body))
}

pub fn text_of(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.clone()),
        Value::Bool(_) | Value::Number(_) => Some(value.to_string()),
        _ => None,
    }
}

/// Evaluates expressions before `init`. None stands for an unknown value throughout.
pub struct Evaluator<'a> {
    pub module: &'a Module,
    pub variables: &'a [VariableSource],
}

impl Evaluator<'_> {
    pub fn evaluate(&self, expression: &Expression, depth: usize) -> Option<Value> {
        if depth > MAX_DEPTH {
            return None;
        }
        let evaluate = |inner| self.evaluate(inner, depth + 1);
        match expression {
            Expression::Null => Some(Value::Null),
            Expression::Bool(value) => Some((*value).into()),
            Expression::Number(text) => text.parse().ok(),
            Expression::String(text) => Some(text.as_str().into()),
            Expression::Template(parts) => {
                let texts = parts.iter().map(|part| text_of(&evaluate(part)?));
                texts.collect::<Option<String>>().map(Value::String)
            }
            Expression::Tuple(items) => items.iter().map(evaluate).collect(),
            Expression::Object(members) => {
                let mut object = Map::new();
                for (key, value) in members {
                    object.insert(text_of(&evaluate(key)?)?, evaluate(value)?);
                }
                Some(object.into())
            }
            Expression::Name(root, steps) => {
                let (name, rest) = steps.split_first()?;
                let value = match root.as_str() {
                    "var" => self.variable(name.key()?, depth + 1)?,
                    "local" => evaluate(&self.module.locals.get(name.key()?)?.value)?,
                    _ => return None,
                };
                self.follow(value, rest, depth + 1)
            }
            Expression::Traversal(base, steps) => self.follow(evaluate(base)?, steps, depth + 1),
            Expression::Operations(operands, operators) => match (&operands[..], &operators[..]) {
                ([left, right], [operator @ ("==" | "!=")]) => {
                    // Values of other types may have been converted by a variable's `type`.
                    let is_equal = evaluate(left)?.as_str()? == evaluate(right)?.as_str()?;
                    Some((is_equal == (*operator == "==")).into())
                }
                _ => None,
            },
            Expression::Conditional(parts) => {
                let [condition, yes, no] = &**parts;
                let holds: bool = text_of(&evaluate(condition)?)?.parse().ok()?;
                evaluate(if holds { yes } else { no })
            }
            Expression::Call {
                function,
                arguments,
                expand_last: false,
            } => {
                let arguments: Option<Vec<_>> = arguments.iter().map(evaluate).collect();
                call(function, &arguments?)
            }
            _ => None,
        }
    }

    fn follow(&self, mut value: Value, steps: &[Step], depth: usize) -> Option<Value> {
        for step in steps {
            let key = match step {
                Step::Attribute(name) => name.clone(),
                Step::Index(index) => text_of(&self.evaluate(index, depth)?)?,
                Step::Splat | Step::AttributeSplat => return None,
            };
            value = match &value {
                Value::Array(items) => items.get(key.parse::<usize>().ok()?)?.clone(),
                other => other.get(&key)?.clone(),
            };
        }
        Some(value)
    }

    fn variable(&self, name: &str, depth: usize) -> Option<Value> {
        for source in self.variables.iter().rev() {
            match source {
                VariableSource::Pair(pair) => {
                    if let Some((assigned, text)) = pair.split_once('=')
                        && assigned == name
                    {
                        return flag_value(text);
                    }
                }
                VariableSource::File(file) => match read_values_file(file)? {
                    ValuesFile::Native(body) => {
                        if let Some(expression) = body.get(name) {
                            return self.evaluate(expression, depth);
                        }
                    }
                    ValuesFile::Json(mut members) => {
                        if let Some(value) = members.remove(name) {
                            return Some(value);
                        }
                    }
                },
            }
        }
        let default = self.module.variables.get(name)?.body.get("default")?;
        self.evaluate(default, depth)
    }
}

/// On a command line a string is taken as it stands, and a collection is written in HCL.
pub fn flag_value(text: &str) -> Option<Value> {
    if !text.trim_start().starts_with(['{', '[']) {
        return Some(text.into());
    }
    let constants = Evaluator {
        module: &Module::default(),
        variables: &[],
    };
    match Expression::String(text.to_owned()).unquoted() {
        Expression::String(_) => Some(text.into()),
        collection => constants.evaluate(&collection, 0),
    }
}

fn call(function: &str, arguments: &[Value]) -> Option<Value> {
    let text = match (function, arguments) {
        ("lower", [Value::String(text)]) => text.to_lowercase(),
        ("upper", [Value::String(text)]) => text.to_uppercase(),
        ("join", [Value::String(separator), Value::Array(items)]) => {
            let texts: Option<Vec<_>> = items.iter().map(text_of).collect();
            texts?.join(separator)
        }
        ("lookup", [Value::Object(members), key, default @ ..]) => {
            return members.get(&text_of(key)?).or(default.first()).cloned();
        }
        ("format", [Value::String(form), values @ ..]) => {
            let pieces = Vec::from_iter(form.split("%s"));
            let has_other_verbs = pieces.iter().any(|piece| piece.contains('%'));
            if has_other_verbs || pieces.len() != values.len() + 1 {
                return None;
            }
            let mut text = pieces[0].to_owned();
            for (value, piece) in values.iter().zip(&pieces[1..]) {
                text += &text_of(value)?;
                text += piece;
            }
            text
        }
        _ => return None,
    };
    Some(text.into())
}
