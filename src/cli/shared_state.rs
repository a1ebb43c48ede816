//! Notices set-ups in which a state would be lost, or shared by two environments.

use super::Invocation;
use crate::config::{Config, EnvironmentSettings};
use crate::gitlab;
use crate::model::problem::Problem;
use crate::terraform::Settings;
use crate::workspace::Backend;

/// These backends can take the place of their state from variables of their own.
const PLACED_BY_VARIABLES: [&str; 6] = ["cloud", "consul", "http", "kubernetes", "pg", "remote"];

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
        let is_twin = |other: &EnvironmentSettings| {
            other.workspace == own.workspace
                && other.inputs.backend_config == own.inputs.backend_config
        };
        let twins: Vec<_> = config
            .environments
            .iter()
            .filter(|(other, its)| *other != name && is_twin(its))
            .collect();
        let Some((twin, _)) = twins.first() else {
            return Ok(None);
        };

        let variables = ["TF_WORKSPACE", "TF_HTTP_ADDRESS", "TF_CLI_ARGS_init"];
        let variables = variables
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
            .filter(|text| !text.is_empty())
            .collect();
        let is_computed = |backend: &Backend| {
            settings.binary.opentofu && backend.arguments.values().any(Option::is_none)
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
            return Err(Problem::usage(format!(
                "the environments {name} and {twin} would share one state"
            ))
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
