//! Works out where a state is, from the backend's settings as the run gives them and as `init` has
//! recorded them.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Component, Path, PathBuf};

use serde_json::Value;

use super::local;
use crate::model::secrets::{Secrets, is_named_like_a_secret};
use crate::net::url::Url;
use crate::project::workspace::{Backend, BackendCode, BackendSettings, Setting, VariableSource};
use crate::state_location::{Inputs, StateLocation, locate};
use crate::terraform::{Driver, Settings, Variables, extra_arguments};

/// The settings by which a run's heading describes its state. None of them is a credential.
const SHOWN_SETTINGS: [(&str, &[&str]); 13] = [
    ("local", &["path", "workspace_dir"]),
    ("http", &["address"]),
    ("s3", &["bucket", "workspace_key_prefix", "key"]),
    ("gcs", &["bucket", "prefix"]),
    (
        "azurerm",
        &["storage_account_name", "container_name", "key"],
    ),
    ("oss", &["bucket", "prefix", "key"]),
    ("cos", &["bucket", "prefix", "key"]),
    ("oci", &["namespace", "bucket", "key"]),
    ("consul", &["path"]),
    ("pg", &["schema_name", "table_name"]),
    ("kubernetes", &["namespace", "secret_suffix"]),
    ("remote", &["hostname", "organization"]),
    ("cloud", &["hostname", "organization"]),
];

pub type Values = BTreeMap<String, String>;

/// Resolves the links and `..` in a path, whether the path exists or not.
pub fn real_path(path: &Path) -> PathBuf {
    let mut real = PathBuf::new();
    for component in path.components() {
        if component == Component::ParentDir && real.pop() {
            continue;
        }
        real.push(component);
        if let Ok(existing) = real.canonicalize() {
            real = existing;
        }
    }
    real
}

fn mask_address(address: &str, secrets: &Secrets) {
    // Parsing a URL adds its password.
    Url::parse(address, "https", secrets);
    let Some((_, query)) = address.split_once('?') else {
        return;
    };
    // Terraform adds to a query and sorts it, so each parameter is masked by itself. A
    // value such as `production` may occur elsewhere too, so it is masked only where it is in a
    // query, unless its name says that it is a secret.
    for parameter in query.split('&').filter(|parameter| !parameter.is_empty()) {
        let (name, value) = parameter.split_once('=').unwrap_or_default();
        if is_named_like_a_secret(name) && !value.is_empty() {
            secrets.add(value);
        }
        secrets.add(&format!("?{parameter}"));
        secrets.add(&format!("&{parameter}"));
    }
}

impl Settings {
    /// Each `-backend-config` that `init` gets, in order.
    pub(super) fn all_backend_config(&self) -> Vec<String> {
        let words = extra_arguments::words_for(&self.environment, "init");
        let extra = extra_arguments::flags_with_values(words, &["backend-config"]);
        let mut all = Vec::from_iter(extra.into_iter().map(|(_, setting)| setting));
        all.extend(self.backend_config.iter().cloned());
        all
    }

    /// The backend's settings that are plain text, merged in Terraform's order: flags override the
    /// code, which overrides the environment.
    pub(super) fn given_backend_values(&self, backend: &Backend) -> Values {
        let mut values = Values::new();
        if backend.kind == "http" {
            for (variable, value) in &self.environment {
                if let Some(name) = variable.strip_prefix("TF_HTTP_")
                    && !value.is_empty()
                {
                    values.insert(name.to_lowercase(), value.clone());
                }
            }
        }
        for (name, written) in &backend.arguments {
            values.insert(name.clone(), written.clone().unwrap_or_default());
        }
        let flags = BackendSettings::of_flags(&self.all_backend_config(), &self.directory);
        values.extend(flags.into_texts());
        values
    }

    /// Where Terraform would find the state with these settings. It needs no `init`.
    pub fn state_location(&self, code: &BackendCode) -> StateLocation {
        let mut settings = self.backend_settings(code);
        for (name, text) in self.remembered_values(code) {
            settings.set(&name, &text);
        }
        self.locate_with(code, &settings)
    }

    /// Where another environment's state is, as far as this checkout can prove it. Its last `init`
    /// may be long ago, so that counts only if the user ran it by hand, and only for what neither
    /// the files nor a variable say.
    pub fn proven_state_location(&self, code: &BackendCode) -> StateLocation {
        let mut settings = self.backend_settings(code);
        let in_fresh_checkout = self.locate_with(code, &settings);
        if self.was_backend_given() {
            return in_fresh_checkout;
        }
        for (name, text) in self.remembered_values(code) {
            if settings.get(&name) == Setting::Unset {
                settings.set(&name, &text);
            }
        }
        in_fresh_checkout.completed_by(self.locate_with(code, &settings))
    }

    /// If `init` gets no settings, it keeps those of the last `init`, even one that the user ran by
    /// hand.
    fn remembered_values(&self, code: &BackendCode) -> Values {
        if self.all_backend_config().is_empty()
            && let Some((kind, recorded)) = self.recorded_backend()
            && code.kind() == Some(&kind)
        {
            return recorded;
        }
        Values::new()
    }

    /// Has the credentials in an `http` backend's addresses masked. Terraform repeats an address in
    /// its errors, and does not know that a query may hold a token.
    pub fn mask_backend_addresses(&self, code: &BackendCode, secrets: &Secrets) {
        if code.kind() != Some("http") {
            return;
        }
        let given = self.backend_settings(code);
        let (_, recorded) = self.recorded_backend().unwrap_or_default();
        for name in ["address", "lock_address", "unlock_address"] {
            if let Setting::Text(address) = given.get(name) {
                mask_address(address, secrets);
            }
            let variable = format!("TF_HTTP_{}", name.to_uppercase());
            let others = [self.environment.get(&variable), recorded.get(name)];
            for address in others.into_iter().flatten() {
                mask_address(address, secrets);
            }
        }
    }

    /// Where Terraform would find the state in a checkout in which `init` has never run.
    pub fn state_location_in_fresh_checkout(&self, code: &BackendCode) -> StateLocation {
        self.locate_with(code, &self.backend_settings(code))
    }

    pub fn unread_backend_files(&self, code: &BackendCode) -> Vec<PathBuf> {
        self.backend_settings(code).unread_files
    }

    fn locate_with(&self, code: &BackendCode, settings: &BackendSettings) -> StateLocation {
        let workspace = self.requested_workspace();
        locate(&Inputs {
            backend: code.kind().unwrap_or("local"),
            settings,
            environment: &self.environment,
            workspace: workspace.map_or("default", String::as_str),
            opentofu: self.binary.opentofu,
            real_path: &|path| real_path(&self.directory.join(path)),
        })
    }

    pub(in crate::terraform) fn backend_settings(&self, code: &BackendCode) -> BackendSettings {
        code.settings(&self.all_backend_config(), &self.variables_at_init())
    }

    /// The variables with which OpenTofu evaluates a backend's settings. Later ones win.
    fn variables_at_init(&self) -> Vec<VariableSource> {
        let mut sources = Vec::new();
        for (name, value) in &self.environment {
            if let Some(name) = name.strip_prefix("TF_VAR_") {
                sources.push(VariableSource::Pair(format!("{name}={value}")));
            }
        }
        let mut files = self.automatic_variable_files().unwrap_or_default();
        // Terraform reads `terraform.tfvars` before the `.auto.tfvars` files.
        files.sort_by_key(|file| {
            !file.ends_with("terraform.tfvars") && !file.ends_with("terraform.tfvars.json")
        });
        sources.extend(files.into_iter().map(VariableSource::File));

        let words = extra_arguments::words_for(&self.environment, "init");
        let flags = extra_arguments::flags_with_values(words, &["var", "var-file"]);
        let extra = extra_arguments::variables_among(&flags, &self.directory);
        for given in extra.into_iter().chain(self.variables.iter().cloned()) {
            sources.push(match given {
                Variables::Pair(pair) => VariableSource::Pair(pair),
                Variables::File(file) => VariableSource::File(file),
            });
        }
        sources
    }

    pub(super) fn record_file(&self) -> PathBuf {
        self.data_directory.join("terraform.tfstate")
    }

    /// The kind of backend that `init` has recorded, and those of its settings that are text.
    pub(in crate::terraform) fn recorded_backend(&self) -> Option<(String, Values)> {
        let record: Value = serde_json::from_slice(&fs::read(self.record_file()).ok()?).ok()?;
        let settings = record["backend"]["config"].as_object()?.iter();
        let texts =
            settings.filter_map(|(name, value)| Some((name.clone(), value.as_str()?.to_owned())));
        Some((record["backend"]["type"].as_str()?.into(), texts.collect()))
    }
}

impl Driver<'_> {
    /// Describes where the state is, in a few words and without credentials. The result is only
    /// valid after `init`.
    pub fn describe_state(&self, backend: Option<&Backend>) -> String {
        let settings = &self.settings;
        if let Some(file) = local::path(settings)
            && backend.is_none_or(|backend| backend.kind == "local")
        {
            let file = file.strip_prefix(&settings.directory).unwrap_or(&file);
            return format!("local file {}", file.display());
        }
        let Some(backend) = backend else {
            return "state store".to_owned();
        };
        let values = self.backend_values(backend);
        let shown = SHOWN_SETTINGS
            .iter()
            .find(|(kind, _)| *kind == backend.kind);
        let keys = shown.into_iter().flat_map(|(_, keys)| *keys);
        let parts = keys.filter_map(|key| {
            let value = values.get(*key).filter(|value| !value.is_empty())?;
            match *key {
                "address" => Some(Url::parse(value, "https", &Secrets::default())?.without_user()),
                _ => Some(format!("{key}={value}")),
            }
        });
        let kind = format!("{} backend", backend.kind);
        Vec::from_iter([kind].into_iter().chain(parts)).join(" ")
    }

    /// The settings with which Terraform reaches the state. Only valid after `init`.
    pub(in crate::terraform) fn backend_values(&self, backend: &Backend) -> Values {
        let mut values = self.settings.given_backend_values(backend);
        if let Some((_, recorded)) = self.settings.recorded_backend() {
            values.extend(recorded);
        }
        values
    }
}
