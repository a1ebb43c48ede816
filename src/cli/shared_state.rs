//! Notices set-ups in which a state would be lost, or shared by two environments.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use super::Invocation;
use crate::config::{Config, EnvironmentSettings};
use crate::gitlab;
use crate::model::problem::Problem;
use crate::terraform::Settings;
use crate::workspace::Backend;

/// These backends can take the place of their state from variables of their own.
const PLACED_BY_VARIABLES: [&str; 6] = ["cloud", "consul", "http", "kubernetes", "pg", "remote"];

/// An environment's backend settings by name, however they are spread over files and pairs. A line
/// of another form stands for itself, as does a file that cannot be read.
fn backend_settings(environment: &EnvironmentSettings) -> BTreeMap<String, String> {
    let mut found = BTreeMap::new();
    for setting in &environment.inputs.backend_config {
        let file = Some(Path::new(setting)).filter(|file| !setting.contains('=') && file.is_file());
        let text = file.and_then(|file| fs::read_to_string(file).ok());
        let lines = text.as_ref().unwrap_or(setting).lines().map(str::trim);
        for line in lines
            .filter(|line| !(line.is_empty() || line.starts_with('#') || line.starts_with("//")))
        {
            let (name, value) = line.split_once('=').unwrap_or((line, ""));
            found.insert(
                name.trim().to_owned(),
                value.trim().trim_matches('"').to_owned(),
            );
        }
    }
    found
}

impl Invocation {
    /// A `down` of one environment would destroy another that shares its state, protected or not.
    /// That is an error where it is certain, and a warning where it is possible.
    pub fn check_states_apart(
        &self,
        config: &Config,
        settings: &Settings,
        backend: Option<&Backend>,
    ) -> Result<Option<String>, Problem> {
        let Some((name, own)) = self
            .common
            .environment
            .as_ref()
            .and_then(|name| config.environments.get_key_value(name))
        else {
            return Ok(None);
        };
        // Without a backend block, Terraform disregards all settings for one.
        let place = |it: &EnvironmentSettings| backend.map(|_| backend_settings(it));
        let is_twin = |other: &EnvironmentSettings| {
            let inherited = settings.environment.get("TF_WORKSPACE");
            let inherited = inherited.filter(|name| !name.is_empty());
            let [ours, theirs] = [
                own.workspace.as_ref().or(inherited),
                other.workspace.as_ref(),
            ]
            .map(|name| name.map_or("default", String::as_str));
            (other.workspace == own.workspace || ours == theirs) && place(other) == place(own)
        };
        let twins: Vec<_> = config
            .environments
            .iter()
            .filter(|(other, its)| *other != name && is_twin(its))
            .collect();
        let Some((twin, _)) = twins.first() else {
            return Ok(None);
        };

        let selected = settings.environment.get("TF_WORKSPACE");
        let selected = selected.filter(|_| {
            twins.iter().all(|(_, its)| its.workspace.is_none()) && own.workspace.is_none()
        });
        let variables = ["TF_HTTP_ADDRESS", "TF_CLI_ARGS_init"]
            .iter()
            .filter_map(|name| settings.environment.get(*name));
        let flags = self
            .common
            .repeated
            .iter()
            .filter(|(flag, _)| flag == "backend-config")
            .map(|(_, value)| value);
        let from_outside: Vec<_> = variables
            .chain(flags)
            .filter(|_| backend.is_some())
            .chain(selected)
            .filter(|text| !text.is_empty())
            .collect();
        let is_computed = |backend: &Backend| {
            let mut values = backend_settings(own).into_values();
            settings.binary.opentofu
                && (backend.arguments.values().any(Option::is_none)
                    || values.any(|value| value.contains("var.") || value.contains("local.")))
        };
        let may_differ = backend.is_some_and(|backend| {
            PLACED_BY_VARIABLES.contains(&backend.kind.as_str()) || is_computed(backend)
        });
        let state_name = own.state_name.as_ref().unwrap_or(name);
        let has_same_name = twins
            .iter()
            .find(|(other, its)| its.state_name.as_ref().unwrap_or(other) == state_name);
        if let Some((twin, _)) = has_same_name.or(twins
            .first()
            .filter(|_| from_outside.is_empty() && !may_differ))
        {
            let is_ignored = backend.is_none() && !own.inputs.backend_config.is_empty();
            return Err(Problem::usage(format!(
                "the environments {name} and {twin} would share one state"
            ))
            .notes(is_ignored.then(|| {
                "`backend_config` has no effect, since the configuration has no `backend` block"
                    .to_owned()
            }))
            .hint("give each its own `workspace`, `backend_config` or, in GitLab, `state_name`"));
        }
        let is_named = from_outside
            .iter()
            .any(|text| text.contains(state_name) || text.contains(name));
        Ok((!is_named).then(|| {
            format!(
                "nothing shows that the environments {name} and {twin} have different states; \
                 check that they do"
            )
        }))
    }

    /// Takes the backend that `init` has recorded.
    pub fn warn_of_local_state(&self, is_local: bool) -> Option<String> {
        (is_local && gitlab::is_job(&self.environment)).then(|| {
            "the state is a local file, which ends with this job; add `backend \"http\" {}` to \
             have GitLab keep it"
                .to_owned()
        })
    }
}
