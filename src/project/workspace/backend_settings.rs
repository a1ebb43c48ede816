//! Reads a backend's settings as `init` does: the block, then each `-backend-config` in turn.
//!
//! OpenTofu lets both read variables and locals. The common expressions are evaluated here, and any
//! other makes its setting unknown.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde_json::{Map, Value};

use super::module::Module;
use super::syntax::{self, Block, Body, Expression, Step};
use super::{WorkspaceError, folder, tree};

/// Locals that refer to each other in a cycle end here.
const MAX_DEPTH: usize = 32;

/// A root module, as far as it says where its state is.
pub struct BackendCode {
    module: Module,
}

/// Gives values to the root module's variables.
pub enum VariableSource {
    /// `NAME=VALUE`
    Pair(String),
    File(PathBuf),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Setting<'a> {
    Unset,
    Text(&'a str),
    /// Only Terraform can tell its value.
    Unknown,
}

/// A nested setting has a dot in its name, as in `workspaces.prefix`.
#[derive(Clone, Debug, Default)]
pub struct BackendSettings {
    /// None stands for an unknown value.
    values: BTreeMap<String, Option<String>>,
    /// Each of these may set anything that no later `-backend-config` sets.
    pub unread_files: Vec<PathBuf>,
}

impl BackendCode {
    pub fn read(dir: &Path, opentofu: bool) -> Result<Self, WorkspaceError> {
        let module = tree::root_module(dir, opentofu)?;
        Ok(Self { module })
    }

    /// The backend's type, `cloud` or `state_store`. None if the code names no place for the state.
    pub fn kind(&self) -> Option<&str> {
        let block = self.block()?;
        match block.labels.first() {
            Some(label) if block.kind == "backend" => Some(label),
            _ => Some(&block.kind),
        }
    }

    /// Later entries of both lists win. Without a block, Terraform disregards `backend_config`.
    pub fn settings(
        &self,
        backend_config: &[String],
        variables: &[VariableSource],
    ) -> BackendSettings {
        let mut settings = BackendSettings::default();
        if let Some(block) = self.block() {
            let module = &self.module;
            let scope = Scope { module, variables };
            settings.add_body(&block.body, "", &scope);
            settings.add_backend_config(backend_config, &scope);
        }
        settings
    }

    /// Override files are read last, and their block replaces the whole of an earlier one.
    fn block(&self) -> Option<&Block> {
        let mut blocks = self.module.settings.iter().flat_map(|body| &body.blocks);
        blocks.rfind(|block| matches!(&*block.kind, "backend" | "cloud" | "state_store"))
    }
}

impl BackendSettings {
    /// What these `-backend-config` flags set by themselves.
    pub fn of_flags(backend_config: &[String]) -> Self {
        let scope = Scope {
            module: &Module::default(),
            variables: &[],
        };
        let mut settings = Self::default();
        settings.add_backend_config(backend_config, &scope);
        settings
    }

    pub fn get(&self, name: &str) -> Setting<'_> {
        let parent = name.split_once('.').map(|(parent, _)| parent);
        let has_unknown_parent = parent.is_some_and(|name| self.values.get(name) == Some(&None));
        match self.values.get(name) {
            Some(Some(text)) => Setting::Text(text),
            Some(None) => Setting::Unknown,
            None if has_unknown_parent || !self.unread_files.is_empty() => Setting::Unknown,
            None => Setting::Unset,
        }
    }

    pub fn set(&mut self, name: &str, text: &str) {
        self.replace(name, Some(text.into()));
    }

    /// The settings whose values are known.
    pub fn into_texts(self) -> impl Iterator<Item = (String, String)> {
        let values = self.values.into_iter();
        values.filter_map(|(name, value)| Some((name, value?)))
    }

    fn add_backend_config(&mut self, backend_config: &[String], scope: &Scope<'_>) {
        for entry in backend_config.iter().filter(|entry| !entry.is_empty()) {
            // Terraform tells a pair from a file by the `=` alone.
            if let Some((name, text)) = entry.split_once('=') {
                self.replace(name, flag_value(text));
                continue;
            }
            match read_values_file(Path::new(entry)) {
                Some(ValuesFile::Native(body)) => self.add_body(&body, "", scope),
                Some(ValuesFile::Json(members)) => {
                    for (name, value) in members {
                        self.replace(&name, Some(value));
                    }
                }
                None => {
                    self.values.clear();
                    self.unread_files.push(entry.into());
                }
            }
        }
    }

    fn add_body(&mut self, body: &Body, prefix: &str, scope: &Scope<'_>) {
        for attribute in &body.attributes {
            let name = format!("{prefix}{}", attribute.name);
            self.replace(&name, scope.evaluate(&attribute.value, 0));
        }
        for block in &body.blocks {
            let name = format!("{prefix}{}", block.kind);
            self.replace(&name, Some(Value::Null));
            self.add_body(&block.body, &format!("{name}."), scope);
        }
    }

    /// A nested setting is replaced as a whole. None makes it unknown.
    fn replace(&mut self, name: &str, value: Option<Value>) {
        let nested = format!("{name}.");
        self.values
            .retain(|other, _| other != name && !other.starts_with(&nested));
        match value {
            Some(Value::Null) => {}
            Some(Value::Object(members)) => {
                for (member, value) in members {
                    self.replace(&format!("{nested}{member}"), Some(value));
                }
            }
            // JSON may write a block as a list of one object.
            Some(Value::Array(mut items)) if matches!(items[..], [Value::Object(_)]) => {
                self.replace(name, items.pop());
            }
            Some(list @ Value::Array(_)) => {
                self.values.insert(name.to_owned(), Some(list.to_string()));
            }
            scalar => {
                // A template in a JSON file reaches this point as plain text.
                let text = scalar.as_ref().and_then(text_of);
                let text = text.filter(|text| !text.contains("${"));
                self.values.insert(name.to_owned(), text);
            }
        }
    }
}

enum ValuesFile {
    Native(Body),
    Json(Map<String, Value>),
}

/// None if it is missing or wrong. A pipe is left for Terraform to read.
fn read_values_file(file: &Path) -> Option<ValuesFile> {
    let text = folder::text(Path::new(""), file).ok()?;
    if file.extension().is_some_and(|ending| ending == "json") {
        return serde_json::from_str(&text).ok().map(ValuesFile::Json);
    }
    let body = syntax::parse(file.to_owned(), &text).ok()?;
    Some(ValuesFile::Native(body))
}

fn text_of(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.clone()),
        Value::Bool(_) | Value::Number(_) => Some(value.to_string()),
        _ => None,
    }
}

/// Evaluates expressions before `init`. None stands for an unknown value throughout.
struct Scope<'a> {
    module: &'a Module,
    variables: &'a [VariableSource],
}

impl Scope<'_> {
    fn evaluate(&self, expression: &Expression, depth: usize) -> Option<Value> {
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
fn flag_value(text: &str) -> Option<Value> {
    if !text.trim_start().starts_with(['{', '[']) {
        return Some(text.into());
    }
    let constants = Scope {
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

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    const DECLARATIONS: &str = r#"
        variable "env" { default = "Dev" }
        variable "unset" {}
        locals {
          keys  = { Dev = "one", prod = "two" }
          cycle = local.cycle
        }
    "#;

    fn code(folder: &Path, arguments: &str) -> BackendCode {
        let main = format!("terraform {{\nbackend \"s3\" {{\n{arguments}\n}}\n}}\n{DECLARATIONS}");
        fs::write(folder.join("main.tf"), main).unwrap();
        BackendCode::read(folder, true).unwrap()
    }

    #[test]
    fn an_expression_in_a_backend_block_is_evaluated_or_unknown() {
        let folder = tempfile::tempdir().unwrap();
        for (expression, expected) in [
            (r#""${var.env}/state""#, Setting::Text("Dev/state")),
            ("local.keys[var.env]", Setting::Text("one")),
            (r#"lookup(local.keys, "qa", "x")"#, Setting::Text("x")),
            (r#"var.env == "prod" ? "a" : "b""#, Setting::Text("b")),
            (r#"format("%s.x", lower(var.env))"#, Setting::Text("dev.x")),
            (r#"join("/", ["a", upper("b")])"#, Setting::Text("a/B")),
            ("null", Setting::Unset),
            (r#"format("%.1s", var.env)"#, Setting::Unknown),
            ("md5(var.env)", Setting::Unknown),
            ("var.unset", Setting::Unknown),
            ("local.cycle", Setting::Unknown),
        ] {
            let settings = code(folder.path(), &format!("key = {expression}")).settings(&[], &[]);
            assert_eq!(settings.get("key"), expected, "{expression}");
        }
    }

    #[test]
    fn later_backend_settings_and_variables_win() {
        let folder = tempfile::tempdir().unwrap();
        let file = |name: &str, text: &str| {
            let file = folder.path().join(name);
            fs::write(&file, text).unwrap();
            file.display().to_string()
        };
        let code = code(folder.path(), "key = var.env\nendpoints = { s3 = \"a\" }");
        let native = file("a.hcl", "/* key = \"no\" */\nkey = \"native\" # remark");
        let json = file("a.json", r#"{"key": "json", "endpoints": {"sts": "b"}}"#);
        let pair = "key=pair".to_owned();
        let missing = "/no/such/file".to_owned();
        for (flags, key, endpoint) in [
            (
                [&pair, &native],
                Setting::Text("native"),
                Setting::Text("a"),
            ),
            ([&native, &json], Setting::Text("json"), Setting::Unset),
            ([&missing, &pair], Setting::Text("pair"), Setting::Unknown),
            ([&pair, &missing], Setting::Unknown, Setting::Unknown),
        ] {
            let settings = code.settings(&flags.map(String::clone), &[]);
            assert_eq!(settings.get("key"), key, "{flags:?}");
            assert_eq!(settings.get("endpoints.s3"), endpoint, "{flags:?}");
        }

        let variables = [
            VariableSource::Pair("env=first".to_owned()),
            VariableSource::File(file("a.tfvars", "env = \"second\"").into()),
            VariableSource::Pair("other=third".to_owned()),
        ];
        let settings = code.settings(&[], &variables);
        assert_eq!(settings.get("key"), Setting::Text("second"));
    }
}
