//! Points an `http` backend at GitLab's managed state, filling in only what the user left out.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use super::first_set;
use crate::model::Environment;
use crate::model::problem::Problem;
use crate::project::workspace::Backend;

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'-')
    .remove(b'_')
    .remove(b'.')
    .remove(b'~');

const ADDRESS_VARIABLES: [&str; 2] = ["GITLAB_TOFU_STATE_ADDRESS", "TF_ADDRESS"];
const NAME_VARIABLES: [&str; 2] = ["GITLAB_TOFU_STATE_NAME", "TF_STATE_NAME"];

/// What the user says about one argument of the backend.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Given<'a> {
    Nothing,
    Value(&'a str),
    /// An expression, which only Terraform can evaluate.
    Unknown,
}

struct Settings<'a> {
    environment: &'a Environment,
    backend: &'a Backend,
    backend_config: &'a [String],
    added: Environment,
}

impl<'a> Settings<'a> {
    /// Looks an argument up in Terraform's order of precedence: `-backend-config`, the `backend`
    /// block, and then the `TF_HTTP_*` variable.
    fn given(&self, argument: &str) -> Given<'a> {
        let mut pairs = self
            .backend_config
            .iter()
            .filter_map(|pair| pair.split_once('='));
        if let Some((_, value)) = pairs.rfind(|(name, _)| name.trim() == argument) {
            return Given::Value(value);
        }
        match self.backend.arguments.get(argument) {
            Some(Some(value)) => Given::Value(value),
            Some(None) => Given::Unknown,
            None => first_set(self.environment, &[&variable(argument)])
                .map_or(Given::Nothing, Given::Value),
        }
    }

    fn fill(&mut self, argument: &str, value: &str) {
        if self.given(argument) == Given::Nothing {
            self.added.insert(variable(argument), value.to_owned());
        }
    }

    /// Whether a file or `TF_CLI_ARGS` may set arguments, which `given` cannot see.
    fn has_hidden_arguments(&self) -> bool {
        let has_flag = |name| {
            first_set(self.environment, &[name])
                .is_some_and(|flags| flags.contains("-backend-config"))
        };
        self.backend_config.iter().any(|entry| !entry.contains('='))
            || has_flag("TF_CLI_ARGS")
            || has_flag("TF_CLI_ARGS_init")
    }
}

/// Whether the address is within this GitLab's API. A slash must follow the API's URL, so a host
/// that only starts with the same name does not match.
pub fn is_gitlab(environment: &Environment, address: &str) -> bool {
    first_set(environment, &["CI_API_V4_URL"])
        .and_then(|api| address.strip_prefix(api.trim_end_matches('/')))
        .is_some_and(|path| path.starts_with("/projects/"))
}

pub fn variable(argument: &str) -> String {
    format!("TF_HTTP_{}", argument.to_uppercase())
}

/// Whether neither the backend's settings nor a variable says which state is meant.
pub fn leaves_state_unnamed(
    environment: &Environment,
    backend: &Backend,
    backend_config: &[String],
) -> bool {
    let settings = Settings {
        environment,
        backend,
        backend_config,
        added: Environment::new(),
    };
    !settings.has_hidden_arguments()
        && settings.given("address") == Given::Nothing
        && first_set(environment, &[ADDRESS_VARIABLES, NAME_VARIABLES].concat()).is_none()
}

pub fn variables(
    environment: &Environment,
    backend: &Backend,
    backend_config: &[String],
    state_name: Option<&str>,
) -> Result<Environment, Problem> {
    let mut settings = Settings {
        environment,
        backend,
        backend_config,
        added: Environment::new(),
    };
    if settings.has_hidden_arguments() {
        return Ok(settings.added);
    }
    let address = match settings.given("address") {
        Given::Nothing => default_address(environment, state_name)?,
        Given::Value(address) if is_gitlab(environment, address) => address.to_owned(),
        Given::Value(_) | Given::Unknown => return Ok(settings.added),
    };
    settings.fill("address", &address);

    // The backend sends its password to the state, lock and unlock addresses. So the job's token is
    // used only if all three are at this GitLab.
    let mut only_gitlab = is_gitlab(environment, &address);
    for (action, method) in [("lock", "POST"), ("unlock", "DELETE")] {
        let argument = format!("{action}_address");
        match settings.given(&argument) {
            Given::Nothing => settings.fill(&argument, &format!("{address}/lock")),
            Given::Value(other) if is_gitlab(environment, other) => {}
            Given::Value(_) | Given::Unknown => {
                only_gitlab = false;
                continue;
            }
        }
        settings.fill(&format!("{action}_method"), method);
    }

    if let Some(password) = first_set(environment, &["TF_PASSWORD"]) {
        settings.fill("password", password);
        if let Some(user) = first_set(environment, &["TF_USERNAME", "GITLAB_USER_LOGIN"]) {
            settings.fill("username", user);
        }
    } else if only_gitlab {
        settings.fill("username", "gitlab-ci-token");
        if settings.given("password") == Given::Nothing {
            settings.fill("password", required(environment, "CI_JOB_TOKEN")?);
        }
    }
    Ok(settings.added)
}

fn default_address(environment: &Environment, state_name: Option<&str>) -> Result<String, Problem> {
    if let Some(address) = first_set(environment, &ADDRESS_VARIABLES) {
        return Ok(address.to_owned());
    }
    let name = first_set(environment, &NAME_VARIABLES)
        .or(state_name)
        .unwrap_or("default");
    if name.contains('/') || name.chars().count() > 255 || matches!(name, "." | "..") {
        return Err(
            Problem::usage(format!("`{name}` cannot name a GitLab-managed state")).hint(
                "use at most 255 characters and no `/`; for a branch, take $CI_COMMIT_REF_SLUG",
            ),
        );
    }
    Ok(format!(
        "{}/projects/{}/terraform/state/{}",
        required(environment, "CI_API_V4_URL")?.trim_end_matches('/'),
        required(environment, "CI_PROJECT_ID")?,
        utf8_percent_encode(name, RESERVED),
    ))
}

fn required<'a>(environment: &'a Environment, name: &str) -> Result<&'a str, Problem> {
    first_set(environment, &[name]).ok_or_else(|| {
        Problem::usage(format!(
            "GitLab-managed state needs {name}, which is not set"
        ))
        .hint("set it as a job would, or set the TF_HTTP_* variables yourself")
    })
}
