//! What stagectl takes from a GitLab job's variables, and the pipeline that it offers. No I/O.

mod export;
mod state;
#[cfg(test)]
mod tests;

use std::borrow::Cow;
use std::path::{Path, PathBuf};
use std::time::Duration;

use jiff::Timestamp;

use crate::model::Environment;
use crate::model::problem::Problem;
use crate::project::config::parse_duration;
use crate::project::workspace::Backend;

pub use export::export_line;
pub use state::leaves_state_unnamed;

pub const TOKENS: [&str; 3] = ["CI_JOB_TOKEN", "GITLAB_TOKEN", "STAGECTL_ID_TOKEN"];

pub const LISTING_NEEDS_TOKEN: &str =
    "GitLab lists states only for an access token; set GITLAB_TOKEN";

/// Terraform gets a sixth of the job's time limit to stop, but no more than this.
const LONGEST_MARGIN: Duration = Duration::from_mins(10);

/// What `gitlab-tofu` and `gitlab-terraform` offer as input variables, in upper and lower case.
const INPUT_VARIABLES: [&str; 8] = [
    "CI_JOB_ID",
    "CI_COMMIT_SHA",
    "CI_JOB_STAGE",
    "CI_PROJECT_ID",
    "CI_PROJECT_NAME",
    "CI_PROJECT_NAMESPACE",
    "CI_PROJECT_PATH",
    "CI_PROJECT_URL",
];

pub fn is_job(environment: &Environment) -> bool {
    first_set(environment, &["GITLAB_CI"]) == Some("true")
}

/// The root module that the job's variables name.
pub fn root_dir(environment: &Environment) -> Option<PathBuf> {
    let root = first_set(environment, &["GITLAB_TOFU_ROOT_DIR", "TF_ROOT"])?;
    let project = first_set(environment, &["CI_PROJECT_DIR"]).unwrap_or_default();
    is_job(environment).then(|| Path::new(project).join(root))
}

/// The variables to add to Terraform's environment. Those that the user has set are left out.
pub fn variables(
    environment: &Environment,
    backend: Option<&Backend>,
    backend_config: &[String],
    state_name: Option<&str>,
) -> Result<Environment, Problem> {
    if !is_job(environment) {
        // Outside a job, a user who sets the project and a token gets the same state as its jobs.
        let has = |names: &[&str]| first_set(environment, names).is_some();
        let wants_managed_state =
            has(&["CI_API_V4_URL"]) && has(&["TF_PASSWORD", "TF_HTTP_PASSWORD"]);
        return match backend {
            Some(backend) if backend.kind == "http" && wants_managed_state => {
                state::variables(environment, backend, backend_config, state_name)
            }
            _ => Ok(Environment::new()),
        };
    }
    refuse_unsupported(environment)?;
    let mut added = match backend {
        Some(backend) if backend.kind == "http" => {
            state::variables(environment, backend, backend_config, state_name)?
        }
        _ => Environment::new(),
    };
    for name in INPUT_VARIABLES {
        if let Some(value) = first_set(environment, &[name]) {
            added.insert(format!("TF_VAR_{name}"), value.to_owned());
            added.insert(format!("TF_VAR_{}", name.to_lowercase()), value.to_owned());
        }
    }
    if let Some((name, token)) = registry_token(environment) {
        added.insert(name, token);
    }
    added.retain(|name, _| first_set(environment, &[name]).is_none());
    Ok(added)
}

/// How long a run may take, so that Terraform can still stop and save before the job is killed.
pub fn time_left(environment: &Environment, now: Timestamp) -> Option<Duration> {
    if !is_job(environment) {
        return None;
    }
    let value = |name| first_set(environment, &[name]);
    let job = value("CI_JOB_TIMEOUT").map(|seconds| format!("{seconds}s"));
    let limit = [job.as_deref(), value("RUNNER_SCRIPT_TIMEOUT")]
        .into_iter()
        .filter_map(|limit| parse_duration(limit?).ok())
        .filter(|limit| !limit.is_zero())
        .min()?;
    // If the runner's clock is behind GitLab's, the start lies in the future. No time counts as
    // used then.
    let used = value("CI_JOB_STARTED_AT")
        .and_then(|started| started.parse().ok())
        .and_then(|started| Duration::try_from(now.duration_since(started)).ok())
        .unwrap_or_default();
    Some(limit.saturating_sub(used + LONGEST_MARGIN.min(limit / 6)))
}

/// Returns a token that can list the states of the project at `address`.
///
/// `GITLAB_TOKEN` is sent only to the job's own GitLab. Otherwise the backend's `password` is used,
/// unless it is the job's token, which may not list states.
pub fn listing_token<'a>(
    environment: &'a Environment,
    address: &str,
    password: Option<&'a str>,
) -> Option<&'a str> {
    let value = |name| first_set(environment, &[name]);
    if state::is_gitlab(environment, address)
        && let Some(token) = value("GITLAB_TOKEN")
    {
        return Some(token);
    }
    password.filter(|password| Some(*password) != value("CI_JOB_TOKEN"))
}

/// Opens a collapsed section. Sections are numbered, because a stage can start twice, and its name
/// may have characters that GitLab does not allow in a section's name.
pub fn section_start(number: usize, title: &str, now: Timestamp) -> String {
    let now = now.as_second();
    let title = escape(title);
    format!("\x1b[0Ksection_start:{now}:stage_{number}[collapsed=true]\r\x1b[0K{title}\n")
}

pub fn section_end(number: usize, now: Timestamp) -> String {
    let now = now.as_second();
    format!("\x1b[0Ksection_end:{now}:stage_{number}\r\x1b[0K")
}

/// Removes carriage returns. With one, text could forge a section's mark or hide what precedes it.
pub fn escape(text: &str) -> Cow<'_, str> {
    if text.contains('\r') {
        text.replace('\r', "").into()
    } else {
        text.into()
    }
}

/// An empty variable counts as not set, as it does for Terraform and `gitlab-tofu`.
fn first_set<'a>(environment: &'a Environment, names: &[&str]) -> Option<&'a str> {
    let mut values = names.iter().filter_map(|name| environment.get(*name));
    values.find(|value| !value.is_empty()).map(String::as_str)
}

/// Refuses the `gitlab-tofu` variables that stagectl does not read. If they were ignored, the run
/// would use other values or another state, or leave the state unencrypted.
fn refuse_unsupported(environment: &Environment) -> Result<(), Problem> {
    let value = |name| first_set(environment, &[name]);
    let refuse = |name: &str, instead: &str| {
        let problem = Problem::usage(format!("{name} is set, and stagectl does not read it"));
        Err(problem.hint(format!("{instead}, and unset it in this job")))
    };
    if value("GITLAB_TOFU_VAR_FILE").is_some() {
        return refuse(
            "GITLAB_TOFU_VAR_FILE",
            "name the file in `var_files` or with --var-file",
        );
    }
    for name in ["GITLAB_TOFU_INIT_FLAGS", "TF_INIT_FLAGS"] {
        if value(name).is_some_and(|flags| flags.contains("-backend-config")) {
            return refuse(
                name,
                "move its values to `backend_config` or --backend-config",
            );
        }
    }
    if value("GITLAB_TOFU_AUTO_ENCRYPTION") == Some("true") && value("TF_ENCRYPTION").is_none() {
        return refuse(
            "GITLAB_TOFU_AUTO_ENCRYPTION",
            "configure encryption in TF_ENCRYPTION",
        );
    }
    Ok(())
}

/// Returns the `TF_TOKEN_*` variable that lets Terraform read GitLab's module registry. Its name
/// cannot hold a port, so GitLab must use HTTPS on port 443.
fn registry_token(environment: &Environment) -> Option<(String, String)> {
    let value = |name| first_set(environment, &[name]);
    let host = value("CI_SERVER_HOST")?;
    let is_plain = host
        .chars()
        .all(|c| c.is_ascii_alphanumeric() || matches!(c, '.' | '-'));
    let is_https = value("CI_SERVER_PROTOCOL") == Some("https")
        && value("CI_SERVER_PORT").is_none_or(|port| port == "443");
    let encoded = |name: &str| name.replace('-', "__").replace('.', "_");
    let name = format!("TF_TOKEN_{}", encoded(host));
    let is_set = environment
        .iter()
        .any(|(other, token)| !token.is_empty() && encoded(other).eq_ignore_ascii_case(&name));
    let token = value("CI_JOB_TOKEN")?;
    (is_plain && is_https && !is_set).then(|| (name, token.to_owned()))
}
