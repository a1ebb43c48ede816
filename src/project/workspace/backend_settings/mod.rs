//! Reads a backend's settings as `init` does: the block, then each `-backend-config` in turn.
//!
//! OpenTofu lets both read variables and locals. The common expressions are evaluated here, and any
//! other makes its setting unknown.

mod evaluate;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde_json::Value;

use self::evaluate::{Evaluator, ValuesFile, flag_value, read_values_file, text_of};
use super::module::Module;
use super::syntax::{Block, Body};
use super::{WorkspaceError, tree};

/// The code of a root module, read only to find where its state is.
pub struct BackendCode {
    module: Module,
    folder: PathBuf,
}

/// Gives values to the root module's variables.
pub enum VariableSource {
    /// `NAME=VALUE`
    Pair(String),
    File(PathBuf),
}

/// The value that each variable gets from these sources, as text. Later sources win, and a file
/// that cannot be read gives none.
pub fn given_values(sources: &[VariableSource]) -> BTreeMap<String, String> {
    let evaluator = Evaluator {
        module: &Module::default(),
        variables: &[],
    };
    let as_text = |value: Value| text_of(&value).unwrap_or_else(|| value.to_string());
    let mut values = BTreeMap::new();
    for source in sources {
        match source {
            VariableSource::Pair(pair) => {
                if let Some((name, text)) = pair.split_once('=') {
                    values.insert(name.to_owned(), text.to_owned());
                }
            }
            VariableSource::File(file) => match read_values_file(file) {
                Some(ValuesFile::Native(body)) => {
                    for attribute in body.attributes {
                        // The syntax tree stands for a value that only Terraform can work out.
                        let value = evaluator.evaluate(&attribute.value, 0);
                        let text = value.map_or_else(|| format!("{:?}", attribute.value), as_text);
                        values.insert(attribute.name, text);
                    }
                }
                Some(ValuesFile::Json(members)) => {
                    for (name, value) in members {
                        values.insert(name, as_text(value));
                    }
                }
                None => {}
            },
        }
    }
    values
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Setting<'a> {
    Unset,
    Text(&'a str),
    /// Only Terraform can tell its value.
    Unknown,
}

/// The settings of a backend. A nested setting has a dot in its name, as in `workspaces.prefix`.
#[derive(Clone, Debug, Default)]
pub struct BackendSettings {
    /// None stands for an unknown value.
    values: BTreeMap<String, Option<String>>,
    /// The `-backend-config` files that could not be read. Each may have set any setting that no
    /// later `-backend-config` sets.
    pub unread_files: Vec<PathBuf>,
}

impl BackendCode {
    pub fn read(dir: &Path, opentofu: bool) -> Result<Self, WorkspaceError> {
        let module = tree::root_module(dir, opentofu)?;
        let folder = dir.to_owned();
        Ok(Self { module, folder })
    }

    /// The backend's type, `cloud` or `state_store`. None if the code names no place for the state.
    pub fn kind(&self) -> Option<&str> {
        let block = self.block()?;
        match block.labels.first() {
            Some(label) if block.kind == "backend" => Some(label),
            _ => Some(&block.kind),
        }
    }

    /// The settings that `init` would use. In both lists, later entries win. If the code has no
    /// backend block, Terraform ignores `backend_config`, and so does this.
    pub fn settings(
        &self,
        backend_config: &[String],
        variables: &[VariableSource],
    ) -> BackendSettings {
        let mut settings = BackendSettings::default();
        if let Some(block) = self.block() {
            let module = &self.module;
            let evaluator = Evaluator { module, variables };
            settings.add_body(&block.body, "", &evaluator);
            settings.add_backend_config(backend_config, &self.folder, &evaluator);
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
    /// What these `-backend-config` flags set by themselves, for the root module in `folder`.
    pub fn of_flags(backend_config: &[String], folder: &Path) -> Self {
        let evaluator = Evaluator {
            module: &Module::default(),
            variables: &[],
        };
        let mut settings = Self::default();
        settings.add_backend_config(backend_config, folder, &evaluator);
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

    fn add_backend_config(
        &mut self,
        backend_config: &[String],
        folder: &Path,
        evaluator: &Evaluator<'_>,
    ) {
        for entry in backend_config.iter().filter(|entry| !entry.is_empty()) {
            // Terraform tells a pair from a file by the `=` alone.
            if let Some((name, text)) = entry.split_once('=') {
                self.replace(name, flag_value(text));
                continue;
            }
            let file = folder.join(entry);
            match read_values_file(&file) {
                Some(ValuesFile::Native(body)) => self.add_body(&body, "", evaluator),
                Some(ValuesFile::Json(members)) => {
                    for (name, value) in members {
                        self.replace(&name, Some(value));
                    }
                }
                None => {
                    self.values.clear();
                    self.unread_files.push(file);
                }
            }
        }
    }

    fn add_body(&mut self, body: &Body, prefix: &str, evaluator: &Evaluator<'_>) {
        for attribute in &body.attributes {
            let name = format!("{prefix}{}", attribute.name);
            self.replace(&name, evaluator.evaluate(&attribute.value, 0));
        }
        for block in &body.blocks {
            let name = format!("{prefix}{}", block.kind);
            self.replace(&name, Some(Value::Null));
            self.add_body(&block.body, &format!("{name}."), evaluator);
        }
    }

    /// Replaces a setting and all that is nested in it. A value of None makes the setting unknown.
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
