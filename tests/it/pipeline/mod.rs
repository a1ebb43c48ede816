//! The generated pipelines and the component: valid for their vendors, safe, and able to run.

mod generate;
mod github;
mod gitlab;
mod scripts;

use std::fs;

use serde_json::Value;

use crate::rig::{STAGECTL, Workspace, repository, tool};

const ENVIRONMENTS: &str = "\n[env.staging]\n\n[env.prod]\nprotected = true\n";
const HTTP_BACKEND: &str = "terraform {\n  backend \"http\" {}\n}\n";
/// Git allows this branch name. A shell that evaluates it leaves a file in the home folder.
const HOSTILE_BRANCH: &str = "x\";touch${IFS}$HOME/escaped;'$(touch${IFS}$HOME/escaped)";

const CODE: &str = r#"
variable "name" {}
resource "terraform_data" "site" { input = var.name }
output "site-url" { value = "https://${terraform_data.site.output}.example.test" }
"#;

/// Every key of `[ci]`, for a workspace in a folder beside `charts` and `own.yml`.
const EVERY_KEY: &str = r#"
[env."review-*"]
state_name = "${env}"
lifetime = "3d"

[ci]
name = "shop"
image = "ghcr.io/team/stagectl:0.2.0"
runner = ["self-hosted", "linux"]
setup = ['export ROLE="$ROLE_ARN: a role"']
needs = { prod = "staging" }
changes = "../charts"
oidc_audience = "sts.example.test"
url_output = "site-url"
review = "review-*"
include = "../own.yml"
action = "team/stagectl@v0.2.0"
terraform_version = "1.15.5"
secrets = "ROLE_ARN"
branch = "trunk"
drift_schedule = "17 3 * * *"
"#;

/// A repository with three workspaces: `app` uses every key, and `net` and the root use none.
fn two_workspaces() -> Workspace {
    let workspace = Workspace::empty();
    for file in [".git/HEAD", "charts/Chart.yaml", "own.yml"] {
        workspace.write(file, "");
    }
    workspace.write("app/stages.toml", [ENVIRONMENTS, EVERY_KEY].concat());
    workspace.write("app/main.tf", [HTTP_BACKEND, CODE].concat());
    workspace.write("net/main.tf", HTTP_BACKEND);
    workspace.write("main.tf", HTTP_BACKEND);
    workspace
}

fn generate(workspace: &Workspace, arguments: &str, file: &str) {
    let run = workspace.stagectl(&format!("ci {arguments}"));
    workspace.write(file, run.exits(0).stdout);
}

fn generated(workspace: &Workspace, arguments: &str) -> Value {
    let run = workspace.stagectl(&format!("ci {arguments}"));
    serde_saphyr::from_str(&run.exits(0).stdout).unwrap()
}

/// Puts installed programs on the workspace's `PATH`.
fn provide(workspace: &Workspace, programs: &[&str]) {
    for program in programs {
        workspace.install(program, &format!("exec {:?} \"$@\"", tool(program)));
    }
}

/// Makes the workspace a repository on its default branch, in which a job finds stagectl.
fn make_project(workspace: &Workspace) {
    workspace.install("stagectl", &format!("exec {STAGECTL:?} \"$@\""));
    for command in [
        "init --initial-branch main",
        "config user.name test",
        "config user.email test@example.test",
        "remote add origin http://127.0.0.1/team/infra.git",
        "add --all",
        "commit --message start",
        "update-ref refs/remotes/origin/main HEAD",
        "symbolic-ref refs/remotes/origin/HEAD refs/remotes/origin/main",
    ] {
        workspace.run(&format!("git {command}")).exits(0);
    }
}

#[test]
fn the_example_configuration_passes_the_committed_schema() {
    let workspace = Workspace::empty();
    provide(&workspace, &["check-jsonschema"]);
    for file in ["stages.schema.json", "stages.example.toml"] {
        workspace.write(file, fs::read(repository(file)).unwrap());
    }
    let check = "check-jsonschema --schemafile stages.schema.json stages.example.toml";
    workspace.run(check).exits(0);
    workspace.edit("stages.example.toml", "selector", "selectr");
    workspace.run(check).exits(1).says("selectr");
}
