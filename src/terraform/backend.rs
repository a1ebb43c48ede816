//! Where a state is: the backend's settings as they are given, and as `init` has remembered them.

use std::collections::BTreeMap;
use std::fs;
use std::io;
use std::path::{Component, Path, PathBuf};

use serde_json::Value;
use sha2::{Digest, Sha256};

use super::{Driver, Settings, Variables, advice, extra_arguments, local_state};
use crate::kubernetes::Url;
use crate::model::hex;
use crate::model::problem::Problem;
use crate::model::secrets::Secrets;
use crate::project::workspace::{Backend, BackendCode, BackendSettings, VariableSource};
use crate::state_location::{Inputs, StateLocation, locate};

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

/// Without links and `..`, whether it exists or not.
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

impl Settings {
    /// Each `-backend-config` that `init` gets, in order.
    fn all_backend_config(&self) -> Vec<String> {
        let extra = extra_arguments::words_for(&self.environment, "init");
        let extra = extra_arguments::flags_with_values(extra, &["backend-config"]);
        let extra = extra.into_iter().map(|(_, it)| match it.contains('=') {
            true => it,
            false => self.directory.join(it).display().to_string(),
        });
        extra.chain(self.backend_config.iter().cloned()).collect()
    }

    /// The backend's settings in Terraform's order of precedence, as far as they are plain text.
    pub(super) fn given(&self, backend: &Backend) -> Values {
        let variables = self.environment.iter().filter_map(|(name, value)| {
            let name = name.strip_prefix("TF_HTTP_")?.to_lowercase();
            (backend.kind == "http" && !value.is_empty()).then(|| (name, value.clone()))
        });
        let written = backend.arguments.iter();
        let written = written.map(|(name, it)| (name.clone(), it.clone().unwrap_or_default()));
        let flags = BackendSettings::of_flags(&self.all_backend_config()).into_texts();
        variables.chain(written).chain(flags).collect()
    }

    /// Where Terraform would find the state with these settings. It needs no `init`.
    pub fn state_location(&self, code: &BackendCode) -> StateLocation {
        let mut settings = self.backend_settings(code);
        // An `init` that gets no settings goes on with those of the last one, even one by hand.
        if self.all_backend_config().is_empty()
            && let Some((kind, remembered)) = self.remembered()
            && code.kind() == Some(&kind)
        {
            for (name, text) in remembered {
                settings.set(&name, &text);
            }
        }
        self.locate_with(code, &settings)
    }

    /// The same for a checkout in which `init` has never run.
    pub fn state_location_in_fresh_checkout(&self, code: &BackendCode) -> StateLocation {
        self.locate_with(code, &self.backend_settings(code))
    }

    pub fn unread_backend_files(&self, code: &BackendCode) -> Vec<PathBuf> {
        self.backend_settings(code).unread_files
    }

    fn locate_with(&self, code: &BackendCode, settings: &BackendSettings) -> StateLocation {
        let inherited = self.environment.get("TF_WORKSPACE");
        let inherited = inherited.filter(|name| !name.is_empty());
        let workspace = self.workspace.as_ref().or(inherited);
        locate(&Inputs {
            backend: code.kind().unwrap_or("local"),
            settings,
            environment: &self.environment,
            workspace: workspace.map_or("default", String::as_str),
            opentofu: self.binary.opentofu,
            real_path: &|path| real_path(&self.directory.join(path)),
        })
    }

    pub(super) fn backend_settings(&self, code: &BackendCode) -> BackendSettings {
        code.settings(&self.all_backend_config(), &self.variables_at_init())
    }

    /// What OpenTofu evaluates a backend's settings with. Later ones win.
    fn variables_at_init(&self) -> Vec<VariableSource> {
        let mut sources = Vec::new();
        for (name, value) in &self.environment {
            if let Some(name) = name.strip_prefix("TF_VAR_") {
                sources.push(VariableSource::Pair(format!("{name}={value}")));
            }
        }
        let mut files = self.automatic_variable_files().unwrap_or_default();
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

    /// The files of variables that Terraform reads without a flag, by name.
    pub(super) fn automatic_variable_files(&self) -> io::Result<Vec<PathBuf>> {
        let mut files = Vec::new();
        for entry in fs::read_dir(&self.directory)? {
            let entry = entry?;
            let name = entry.file_name().to_string_lossy().into_owned();
            let name = name.strip_suffix(".json").unwrap_or(&name);
            if name == "terraform.tfvars" || name.ends_with(".auto.tfvars") {
                files.push(entry.path());
            }
        }
        files.sort();
        Ok(files)
    }

    fn record_file(&self) -> PathBuf {
        self.data_directory.join("terraform.tfstate")
    }

    /// The kind of backend that `init` has recorded, and those of its settings that are text.
    pub(super) fn remembered(&self) -> Option<(String, Values)> {
        let record: Value = serde_json::from_slice(&fs::read(self.record_file()).ok()?).ok()?;
        let settings = record["backend"]["config"].as_object()?.iter();
        let texts = settings.filter_map(|(name, it)| Some((name.clone(), it.as_str()?.to_owned())));
        Some((record["backend"]["type"].as_str()?.into(), texts.collect()))
    }
}

impl Driver<'_> {
    /// In a few words, and without credentials. Only valid after `init`.
    pub fn describe_state(&self, backend: Option<&Backend>) -> String {
        let settings = &self.settings;
        if let Some(file) = local_state::path(settings)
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
    pub(super) fn backend_values(&self, backend: &Backend) -> Values {
        let mut values = self.settings.given(backend);
        let remembered = self.settings.remembered().into_iter();
        values.extend(remembered.flat_map(|(_, values)| values));
        values
    }

    /// Marks the remembered settings as those that stagectl was given, and not an `init` by hand.
    pub fn record_backend_given(&self) {
        if !self.settings.all_backend_config().is_empty() {
            let _ = fs::write(self.given_mark(), self.record_digest());
        }
    }

    fn given_mark(&self) -> PathBuf {
        self.settings.data_directory.join("stagectl-backend")
    }

    fn record_digest(&self) -> String {
        let record = fs::read(self.settings.record_file()).unwrap_or_default();
        hex(&Sha256::digest(record))
    }

    /// `init` notices a setting that has changed. When it gets none, it goes on with the old ones.
    pub fn check_backend(&self, backend: Option<&Backend>) -> Result<(), Problem> {
        let settings = &self.settings;
        let Some(backend) = backend.filter(|_| settings.all_backend_config().is_empty()) else {
            return Ok(());
        };
        let remembered = settings.remembered().map(|(_, it)| it).unwrap_or_default();
        let is_dropped = |(name, value): (&String, &String)| match backend.arguments.get(name) {
            Some(written) => written.as_ref().is_some_and(|written| written != value),
            None => true,
        };
        let was_given =
            fs::read_to_string(self.given_mark()).is_ok_and(|it| it == self.record_digest());
        if was_given && remembered.iter().any(is_dropped) {
            let title = "an earlier run had backend settings, and this one has none";
            let old = self.describe_state(Some(backend));
            let problem = Problem::usage(title)
                .note(format!("Terraform would go on with that run's: {old}"))
                .hint("for that state, give them again, with --backend-config or in stages.toml");
            return Err(problem.hint(format!(
                "for the one in the code: {} init -reconfigure",
                advice::command(settings)
            )));
        }
        if backend.kind == "http" && !self.backend_values(backend).contains_key("address") {
            return Err(Problem::usage("the `http` backend has no address")
                .note("in a GitLab job, stagectl takes it from the job's variables")
                .hint(
                    "for GitLab's managed state, set CI_API_V4_URL (such as \
                     https://gitlab.com/api/v4), CI_PROJECT_ID, TF_USERNAME, and TF_PASSWORD to \
                     an access token with the scope `api`",
                )
                .hint("for another server, set TF_HTTP_ADDRESS"));
        }
        Ok(())
    }
}
