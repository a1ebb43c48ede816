//! In a pipeline, a stop job that runs again destroys nothing, and not every user may download a
//! state.

use std::fs;

use serde_json::Value;

use super::*;
use crate::rig::{Program, STAGECTL, StateServer, repository};

fn project() -> (Workspace, StateServer) {
    let mut workspace = workspace_of(&[
        ("main.tf", r#"resource "terraform_data" "precious" {}"#),
        ("stages.toml", "[env.prod]\nprotected = true\n"),
    ]);
    let states = StateServer::attach(&mut workspace);
    workspace.install("stagectl", &format!("exec {STAGECTL:?} \"$@\""));
    for name in ["CI_PROJECT_DIR", "GITHUB_WORKSPACE"] {
        workspace.set_env(name, workspace.beside("home"));
    }
    workspace.set_env("TF_PLUGIN_CACHE_DIR", workspace.beside("tmp"));
    (workspace, states)
}

fn generated(workspace: &Workspace, vendor: &str) -> Value {
    let run = workspace.stagectl(&format!("ci {vendor}"));
    serde_saphyr::from_str(&run.exits(0).stdout).unwrap()
}

/// The component's jobs for the protected environment `prod`.
fn component() -> Value {
    let text = fs::read_to_string(repository("templates/stagectl.yml")).unwrap();
    let (header, jobs) = text.split_once("\n---\n").unwrap();
    let header: Value = serde_saphyr::from_str(header).unwrap();
    let mut jobs = jobs.to_owned();
    for (name, input) in header["spec"]["inputs"].as_object().unwrap() {
        let value = match name.as_str() {
            "environment" => "prod",
            "options" => "--env prod",
            "stop_options" => "--confirm prod",
            "protected" => "true",
            _ => input["default"].as_str().unwrap(),
        };
        jobs = jobs.replace(&format!("$[[ inputs.{name} ]]"), value);
    }
    serde_saphyr::from_str(&jobs).unwrap()
}

fn run_job(workspace: &mut Workspace, job: &Value, typed: &str) -> Finished {
    let lines = job["script"].as_array().into_iter().flatten();
    let steps = job["steps"].as_array().into_iter().flatten();
    let steps = steps.filter(|step| step["if"].is_null());
    let scripts = lines.chain(steps.map(|step| &step["run"]));
    let script = Vec::from_iter(scripts.filter_map(Value::as_str)).join("\n");
    workspace.write("../job.sh", script);
    workspace.set_env("STAGECTL_CONFIRM", typed);
    workspace.run("sh -e ../job.sh")
}

/// The value that a refusal tells the user to type, or else the environment's name.
fn value_to_type(refusal: &Finished) -> String {
    let output = refusal.output();
    let printed = output
        .split_whitespace()
        .find(|word| word.starts_with("prod@"));
    printed.unwrap_or("prod").to_owned()
}

fn assert_a_second_run_is_refused(workspace: &mut Workspace, states: &StateServer, job: &Value) {
    let is_up = || {
        let state = states.state_named("prod");
        state.is_some_and(|state| !state.addresses().is_empty())
    };
    let deploy = format!("{UP} --env prod");
    workspace.stagectl(&deploy).exits(0);
    let typed = value_to_type(&run_job(workspace, job, "").exits(4));
    assert!(is_up());
    run_job(workspace, job, &typed).exits(0);
    assert!(!is_up());

    workspace.stagectl(&deploy).exits(0);
    let again = run_job(workspace, job, &typed);
    assert!(is_up(), "the job has destroyed the rebuilt environment");
    let fresh = value_to_type(&again.exits(4));
    run_job(workspace, job, "prod").exits(4).says(&fresh);
    assert!(is_up());
    run_job(workspace, job, &fresh).exits(0);
    assert!(!is_up());
}

#[test]
fn gitlab_s_stop_job_does_not_destroy_a_rebuilt_environment_when_it_runs_again() {
    let (mut workspace, states) = project();
    let pipeline = generated(&workspace, "gitlab");
    assert_a_second_run_is_refused(&mut workspace, &states, &pipeline["stop:prod"]);
}

#[test]
fn the_component_s_stop_job_does_not_destroy_a_rebuilt_environment_when_it_runs_again() {
    let (mut workspace, states) = project();
    assert_a_second_run_is_refused(&mut workspace, &states, &component()["stop:prod"]);
}

#[test]
fn github_s_stop_job_does_not_destroy_a_rebuilt_environment_when_it_runs_again() {
    let (mut workspace, states) = project();
    // The state server stands in for any remote backend here.
    let bucket = workspace_of(&[
        ("main.tf", "terraform {\n  backend \"s3\" {}\n}\n"),
        ("stages.toml", &workspace.read("stages.toml")),
    ]);
    let workflow = generated(&bucket, "github");
    assert_a_second_run_is_refused(&mut workspace, &states, &workflow["jobs"]["stop-prod"]);
}

#[test]
fn an_environment_that_was_never_deployed_can_be_stopped() {
    for (program, binary) in [(Program::Terraform, "terraform"), (Program::Tofu, "tofu")] {
        let (mut workspace, _states) = project();
        workspace.use_program(program);
        let stages = format!("[terraform]\nbinary = '{binary}'\n[env.prod]\nprotected = true\n");
        workspace.write("stages.toml", stages);
        let pipeline = generated(&workspace, "gitlab");
        let job = &pipeline["stop:prod"];
        let typed = value_to_type(&run_job(&mut workspace, job, "").exits(4));
        run_job(&mut workspace, job, &typed).exits(0);
    }
}

/// A key of a job's `artifacts`, which GitLab merges with those of the job that it extends.
fn artifacts<'a>(pipeline: &'a Value, job: &str, key: &str) -> &'a Value {
    let own = &pipeline[job]["artifacts"][key];
    match pipeline[job]["extends"].as_str() {
        Some(parent) if own.is_null() => artifacts(pipeline, parent, key),
        _ => own,
    }
}

/// The role that may download each job's artifacts, for the jobs that keep a state.
fn readers_of_states(pipeline: &Value) -> Vec<(&str, &str)> {
    let mut readers = Vec::new();
    for job in pipeline.as_object().unwrap().keys() {
        let paths = artifacts(pipeline, job, "paths").to_string();
        if !job.starts_with('.') && (paths.contains("errored.tfstate") || paths.contains("backups"))
        {
            assert_eq!(artifacts(pipeline, job, "when"), "always");
            let role = artifacts(pipeline, job, "access").as_str().unwrap();
            readers.push((job.as_str(), role));
        }
    }
    readers.sort();
    readers
}

#[test]
fn only_maintainers_can_download_a_rescued_state_on_gitlab() {
    let (workspace, _states) = project();
    for pipeline in [generated(&workspace, "gitlab"), component()] {
        assert_eq!(
            readers_of_states(&pipeline),
            [("deploy:prod", "maintainer"), ("stop:prod", "maintainer")]
        );
        assert_eq!(artifacts(&pipeline, "plan:prod", "access"), "developer");
    }

    let older_gitlab = "[env.prod]\n[ci]\nstate_artifacts_access = 'developer'\n";
    workspace.write("stages.toml", older_gitlab);
    assert_eq!(
        readers_of_states(&generated(&workspace, "gitlab")),
        [("deploy:prod", "developer"), ("stop:prod", "developer")]
    );
    workspace.edit("stages.toml", "developer", "none");
    workspace.stagectl("ci gitlab").exits(3).says("maintainer");
}
