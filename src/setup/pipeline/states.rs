//! Refuses a pipeline whose jobs would lose a state or could not select it, or whose workspaces
//! would share one.

use super::member::reads_tofu_files;
use crate::ci::pipeline::Member;
use crate::ci::{Job, Vendor};
use crate::model::Environment;
use crate::model::problem::{Problem, Result};
use crate::setup::Invocation;
use crate::setup::state::ci_job::{is_lost_with_job, lost_state};
use crate::state_location::{Comparison, StateLocation};

/// One environment of one workspace.
struct Deployment {
    /// The name for messages, such as `prod in network`.
    name: String,
    own_state: bool,
    location: StateLocation,
}

/// Returns a warning for each environment whose files do not show that its state is its own.
pub fn check(
    vendor: Vendor,
    invocation: &Invocation,
    members: &[Member],
    only: Option<&str>,
) -> Result<Vec<String>> {
    let mut job = invocation.clone();
    job.environment = variables_of_any_job(vendor);
    let mut warnings = Vec::new();
    let mut earlier: Vec<Deployment> = Vec::new();
    for member in members {
        let own = deployments(vendor, &job, member, only)?;
        for deployment in &own {
            let mut may_be_shared = false;
            for other in &earlier {
                match deployment.location.compare(&other.location) {
                    Comparison::Same => return Err(shared(&other.name, &deployment.name)),
                    Comparison::Undecided => may_be_shared = true,
                    Comparison::Different => {}
                }
            }
            if may_be_shared && !deployment.own_state {
                warnings.push(format!(
                    "nothing shows that {} has a state of its own; check that it does",
                    deployment.name
                ));
            }
        }
        earlier.extend(own);
    }
    Ok(warnings)
}

fn deployments(
    vendor: Vendor,
    job: &Invocation,
    member: &Member,
    only: Option<&str>,
) -> Result<Vec<Deployment>> {
    let config = &member.config;
    let folder = if member.folder.is_empty() {
        "."
    } else {
        &member.folder
    };
    let example_of = |pattern: &str| pattern.replace('*', "1");
    let mut deployments = Vec::new();
    for (environment, location) in
        job.written_states(config, reads_tofu_files(config), example_of)?
    {
        let has_jobs = only.is_none() || only.map(example_of) == environment;
        let chosen = config.environment(environment.as_deref()).ok().flatten();
        let name = environment.as_deref().unwrap_or("default");
        let name = format!("{name} in {folder}");
        if has_jobs && is_lost_with_job(config, location.is_local()) {
            let title = format!("the state of {name} is a local file, which ends with each job");
            return Err(lost_state(title, Job::at(vendor).state_advice()));
        }
        let workspace = chosen
            .as_ref()
            .and_then(|chosen| chosen.workspace.as_deref());
        let needs_workspaces = workspace.is_some_and(|workspace| workspace != "default");
        if has_jobs && needs_workspaces && !location.may_have_workspaces() {
            return Err(no_workspaces(&name));
        }
        deployments.push(Deployment {
            name,
            own_state: config.own_state(chosen.as_ref()),
            location,
        });
    }
    Ok(deployments)
}

/// Made-up variables of a CI job. They give a GitLab-managed state an address that can be compared
/// with others. Nothing is ever sent to that address.
fn variables_of_any_job(vendor: Vendor) -> Environment {
    if !vendor.keeps_states() {
        return Environment::new();
    }
    let variables = [
        ("GITLAB_CI", "true"),
        ("CI_API_V4_URL", "https://gitlab.invalid/api/v4"),
        ("CI_PROJECT_ID", "0"),
        ("CI_JOB_TOKEN", "none"),
    ];
    Environment::from(variables.map(|(name, value)| (name.to_owned(), value.to_owned())))
}

fn no_workspaces(name: &str) -> Problem {
    Problem::usage(format!(
        "{name} sets `workspace`, but the `http` backend has no Terraform workspaces"
    ))
    .hint(
        "replace `workspace` with `state_name` for GitLab's managed state, or with an address in \
         `backend_config`",
    )
}

fn shared(one: &str, other: &str) -> Problem {
    Problem::usage(format!("{one} and {other} would share one state"))
        .note("`up` in one would destroy what the other has built")
        .hint(
            "leave the one that is deployed as it is, and give the other its own `state_name`, \
             `backend_config` or `workspace` under [env.NAME], or without environments under \
             [terraform]",
        )
}
