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

/// The time that Terraform gets to stop is a sixth of the job's, up to this.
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
        // A person who names the project and a token gets the same state as its jobs.
        let has = |names: &[&str]| first_set(environment, names).is_some();
        let is_meant = has(&["CI_API_V4_URL"]) && has(&["TF_PASSWORD", "TF_HTTP_PASSWORD"]);
        return match backend.filter(|backend| backend.kind == "http" && is_meant) {
            Some(backend) => state::variables(environment, backend, backend_config, state_name),
            None => Ok(Environment::new()),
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
    added.extend(registry_token(environment));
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
    // A runner whose clock is behind GitLab's sees a start in the future, and counts nothing.
    let used = value("CI_JOB_STARTED_AT")
        .and_then(|started| started.parse().ok())
        .and_then(|started| Duration::try_from(now.duration_since(started)).ok())
        .unwrap_or_default();
    Some(limit.saturating_sub(used + LONGEST_MARGIN.min(limit / 6)))
}

/// The token with which to list the states beside the one at `address`, whose password is given.
/// The job's token is not good for that, and `GITLAB_TOKEN` goes only to the job's own GitLab.
pub fn listing_token<'a>(
    environment: &'a Environment,
    address: &str,
    password: Option<&'a str>,
) -> Option<&'a str> {
    let value = |name| first_set(environment, &[name]);
    let own = value("GITLAB_TOKEN").filter(|_| state::is_gitlab(environment, address));
    own.or(password.filter(|it| Some(*it) != value("CI_JOB_TOKEN")))
}

/// Sections are numbered, because a stage can start twice and its name may not be allowed here.
pub fn section_start(number: usize, title: &str, now: Timestamp) -> String {
    let now = now.as_second();
    let title = escape(title);
    format!("\x1b[0Ksection_start:{now}:stage_{number}[collapsed=true]\r\x1b[0K{title}\n")
}

pub fn section_end(number: usize, now: Timestamp) -> String {
    let now = now.as_second();
    format!("\x1b[0Ksection_end:{now}:stage_{number}\r\x1b[0K")
}

/// A section's mark counts only with a carriage return, which also hides the text before it.
pub fn escape(text: &str) -> Cow<'_, str> {
    match text.contains('\r') {
        true => text.replace('\r', "").into(),
        false => text.into(),
    }
}

/// An empty variable counts as not set, as it does for Terraform and `gitlab-tofu`.
fn first_set<'a>(environment: &'a Environment, names: &[&str]) -> Option<&'a str> {
    let mut values = names.iter().filter_map(|name| environment.get(*name));
    values.find(|value| !value.is_empty()).map(String::as_str)
}

/// To ignore one of these would mean other values, another state, or a state in the clear.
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

/// Lets Terraform read GitLab's module registry. The variable's name has no place for a port.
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
