//! A folder in which Terraform runs one of the workspace's providers, and nothing else of it.
//!
//! It is written in JSON, where the provider's schema decides what is a nested block and what an
//! object. It needs no `init`, since it borrows the workspace's lock file and installed providers.

use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::{fs, io};

use serde_json::{Value, json};
use tokio::process::Command;

use super::Driver;
use super::arguments::Arguments;
use crate::ports::cloud::CloudProvider;
use crate::project::workspace::{LOCK_FILE, locked_providers};

/// The local name of the provider, which each resource and data source must give.
pub const PROVIDER: &str = "cloud";

/// Removed when dropped, since it holds credentials.
pub struct Scratch(PathBuf);

impl Scratch {
    pub fn path(&self) -> &Path {
        &self.0
    }

    /// Until `around` takes it up again, or the run's private folder goes.
    pub fn keep_for_apply(self) {
        std::mem::forget(self);
    }

    /// The one that holds this plan.
    pub fn around(plan: &Path) -> Self {
        Self(plan.with_file_name(""))
    }

    pub fn write(&self, name: &str, content: &Value) -> io::Result<()> {
        let file = fs::File::create_new(self.0.join(name))?;
        Ok(serde_json::to_writer_pretty(file, content)?)
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(&self.0);
    }
}

impl Driver<'_> {
    pub(super) fn scratch(&self, provider: &CloudProvider) -> io::Result<Scratch> {
        let root = &self.settings.directory;
        let scratch = Scratch(self.folder.fresh("cloud"));
        let data = scratch.0.join(".terraform");
        fs::create_dir_all(&data)?;
        let installed = root.join(&self.settings.data_directory).join("providers");
        symlink(installed, data.join("providers"))?;
        // A provider that misses a file of credentials at a relative path may take other ones.
        for entry in fs::read_dir(root)? {
            let entry = entry?;
            if !is_terraforms(&entry.file_name().to_string_lossy()) {
                symlink(entry.path(), scratch.0.join(entry.file_name()))?;
            }
        }
        // There is none if all providers are overridden for development.
        let locks = fs::read(root.join(LOCK_FILE)).unwrap_or_default();
        fs::write(scratch.0.join(LOCK_FILE), locks)?;
        let source = self.source_of(provider)?;
        let arguments = Value::Object(provider.arguments.clone());
        let arguments = map_text(&arguments, &|text| anchored(root, text));
        let configuration = json!({
            "terraform": {"required_providers": {PROVIDER: {"source": source}}},
            "provider": {PROVIDER: literal(&arguments)},
        });
        scratch.write("provider.tf.json", &configuration)?;
        Ok(scratch)
    }

    pub(super) fn source_of(&self, provider: &CloudProvider) -> io::Result<String> {
        locked_source(&self.settings.directory, &provider.source)
    }

    /// With the run's environment, but for what belongs to the workspace's variables and state.
    pub(super) fn prepare_in(&self, scratch: &Scratch, arguments: &Arguments) -> Command {
        let mut command = self.prepare(arguments);
        command.current_dir(&scratch.0);
        for (name, value) in &self.settings.environment {
            command.env(name, anchored(&self.settings.directory, value));
        }
        let extra = self
            .settings
            .environment
            .keys()
            .filter(|it| it.starts_with("TF_CLI_ARGS"));
        let own = [
            "TF_CLI_ARGS",
            "TF_DATA_DIR",
            "TF_WORKSPACE",
            "TF_ENCRYPTION",
        ];
        for name in extra.map(String::as_str).chain(own) {
            command.env_remove(name);
        }
        command
    }
}

/// Whether Terraform would read or write a file of this name by itself.
fn is_terraforms(name: &str) -> bool {
    let stem = name.strip_suffix(".json").unwrap_or(name);
    let endings = [".tf", ".tofu", ".tfvars", ".tfplan"];
    endings.iter().any(|ending| stem.ends_with(ending))
        || name.contains(".tfstate")
        || [".terraform", LOCK_FILE, "crash.log"].contains(&name)
}

/// With the registry's host, which a provider's address leaves out.
fn locked_source(root: &Path, source: &str) -> io::Result<String> {
    let locked = locked_providers(root);
    let names = locked.iter().map(|it| it.source.as_str());
    let mut found = names.filter(|it| it.split_once('/').is_some_and(|(_, rest)| rest == source));
    match (found.next(), found.next()) {
        (only, None) => Ok(only.unwrap_or(source).to_owned()),
        _ => Err(io::Error::other(format!(
            "{LOCK_FILE} has {source} from two registries"
        ))),
    }
}

/// Links cannot stand in for a path that leaves the root module.
fn anchored(root: &Path, text: &str) -> String {
    match text.trim_start_matches("./").starts_with("../") && root.join(text).exists() {
        true => root.join(text).to_string_lossy().into_owned(),
        false => text.to_owned(),
    }
}

/// Terraform reads each string and key in JSON as a template.
pub fn literal(value: &Value) -> Value {
    map_text(
        value,
        &|text| match text.contains("${") || text.contains("%{") {
            true => text.replace('$', "${\"$\"}").replace('%', "${\"%\"}"),
            false => text.to_owned(),
        },
    )
}

fn map_text(value: &Value, change: &dyn Fn(&str) -> String) -> Value {
    match value {
        Value::String(text) => change(text).into(),
        Value::Array(items) => items.iter().map(|it| map_text(it, change)).collect(),
        Value::Object(members) => members
            .iter()
            .map(|(key, it)| (change(key), map_text(it, change)))
            .collect(),
        other => other.clone(),
    }
}
