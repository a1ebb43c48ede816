//! Features that only some versions and backends have: early variables, a workspace at `init`, and
//! actions.

use std::fs;

use super::daemon::{Daemon, free_ports};
use crate::rig::{Program, StateServer, Workspace, isolated, serve};

#[test]
fn a_const_variable_reaches_every_call_that_loads_modules() {
    let mut workspace = Workspace::fixture("servers/const-source");
    // A remote state is read with `state pull`.
    let server = StateServer::attach(&mut workspace);
    for wrong in ["plan", "plan --var from=blue --var form=blue"] {
        workspace
            .stagectl(wrong)
            .exits(3)
            .says("variables are missing or wrong");
    }
    let run = |command: &str| workspace.stagectl(&format!("{command} --var from=blue"));
    run("plan").exits(0).says("will be created");
    run("up --auto-approve").exits(0);
    assert!(server.state().holds("module.app.terraform_data.blue"));
    run("down --auto-approve").exits(0);
    assert_eq!(server.state().addresses(), [""; 0]);
}

#[test]
fn an_action_shows_its_progress() {
    let workspace = Workspace::fixture("servers/actions");
    let up = workspace.stagectl("up --auto-approve").exits(0);
    let output = up.output();
    let mut lines = output.lines();
    assert!(
        lines.any(|line| line.contains("action.local_command.tell") && line.contains("in place"))
    );
    assert!(workspace.path("told").exists());
}

#[test]
fn a_backend_that_fails_to_lock_is_not_blamed_on_another_run() {
    let workspace = Workspace::empty();
    let address = serve(|request| match &*request.method {
        "LOCK" => (500, String::new()),
        _ => (404, String::new()),
    });
    let main = format!(
        r#"
terraform {{
  backend "http" {{
    address      = "http://{address}/state"
    lock_address = "http://{address}/lock"
    retry_max    = 0
  }}
}}
resource "terraform_data" "app" {{}}"#
    );
    workspace.write("main.tf", main);
    let up = workspace.stagectl("up --auto-approve --lock-timeout 1s");
    up.exits(1)
        .says("The backend failed when it was asked for the lock")
        .never_says("Another run holds the state's lock");
}

/// The workspace of the environment `prod` exists on the server, and that of `review` does not.
fn hosted(block: &str, choice: &str, prefix: &str) -> (Workspace, Daemon) {
    let workspace = Workspace::fixture("servers/hosted-state");
    let [port] = free_ports();
    let mut server = workspace.command("python3");
    server.args(["api.py", &port.to_string()]);
    server.args(["prod", "staging"].map(|name| format!("{prefix}{name}")));
    let server = Daemon::start(&mut server, port);

    let api = format!("http://127.0.0.1:{port}/api/v2/");
    let services = ["tfe.v2", "tfe.v2.1"].map(|name| format!("{name:?} = {api:?}\n"));
    let host = format!(
        "host \"localhost\" {{\n services = {{\n{}}}\n}}\n",
        services.concat()
    );
    let settings = workspace.beside("terraformrc");
    fs::write(&settings, fs::read_to_string(&settings).unwrap() + &host).unwrap();
    let main = format!(
        r#"
terraform {{
  {block} {{
    hostname     = "localhost"
    organization = "example"
    token        = "any"
    workspaces {{ {choice} }}
  }}
}}
resource "null_resource" "app" {{
  triggers = {{ name = "in ${{terraform.workspace}}" }}
}}"#
    );
    workspace.write("main.tf", main);
    let environments = "[env.prod]\nworkspace = 'prod'\n[env.review]\nworkspace = 'review'";
    workspace.write("stages.toml", environments);
    (workspace, server)
}

#[track_caller]
fn plans_in(workspace: &Workspace, server: &Daemon, environment: &str, hosted_name: &str) {
    let plan = workspace.stagectl(&format!("plan --env {environment}"));
    plan.exits(0).says(&format!("= \"in {environment}\""));
    let locked = format!("ws-{hosted_name}/actions/lock");
    assert!(server.log().contains(&locked), "{}", server.log());
}

#[test]
fn a_cloud_block_gets_the_environments_workspace_at_init() {
    isolated(|| {
        let (workspace, server) = hosted("cloud", "tags = [\"app\"]", "");
        plans_in(&workspace, &server, "prod", "prod");
        let new = workspace.stagectl("plan --env review").exits(1);
        new.says("create the workspace `review`");

        let (workspace, server) = hosted("cloud", "", "");
        plans_in(&workspace, &server, "prod", "prod");
    });
}

#[test]
fn an_environment_without_a_workspace_does_not_get_the_one_that_init_would_choose() {
    isolated(|| {
        let (workspace, server) = hosted("backend \"remote\"", "prefix = \"app-pro\"", "app-");
        workspace.write("stages.toml", "[env.prod]\nworkspace = 'd'\n[env.dev]");
        let down = workspace.stagectl("down --auto-approve --env dev");
        down.exits(3).says("workspace = \"NAME\" under [env.dev]");
        assert!(!server.log().contains("app-prod"), "{}", server.log());
    });
}

fn a_prefix_works_with(program: Program) {
    let (mut workspace, server) = hosted("backend \"remote\"", "prefix = \"app-\"", "app-");
    workspace.use_program(program);
    plans_in(&workspace, &server, "prod", "app-prod");
    plans_in(&workspace, &server, "review", "app-review");
    let log = server.log();
    let removal = "DELETE /api/v2/organizations/example/workspaces/app-review";
    assert!(log.contains(removal), "{log}");
    assert_eq!(log.matches("DELETE").count(), 1, "{log}");
}

#[test]
fn a_remote_backend_with_a_prefix_gets_the_environments_workspace_even_a_new_one() {
    isolated(|| a_prefix_works_with(Program::Terraform));
}

#[test]
#[ignore = "slow: the same with programs that set up the backend before the providers"]
fn a_remote_backend_with_a_prefix_gets_the_workspace_with_the_other_programs() {
    isolated(|| {
        for program in [Program::OldestTerraform, Program::Tofu] {
            a_prefix_works_with(program);
        }
    });
}

#[test]
fn an_action_is_in_the_plan_the_approval_and_the_summary() {
    let workspace = Workspace::fixture("servers/actions");
    let plan = workspace.stagectl("plan --save-approval approval.json");
    plan.exits(0).says("1 to invoke");
    let approval = workspace.read("approval.json");
    workspace.edit(
        "approval.json",
        "action.local_command.tell",
        "action.other.one",
    );
    let up = "up --approval approval.json --report report.json";
    workspace
        .stagectl(up)
        .exits(4)
        .says("invoke action.local_command.tell");
    assert!(!workspace.path("told").exists());

    workspace.write("approval.json", approval);
    workspace.stagectl(up).exits(0).says("1 invoked");
    assert_eq!(
        workspace.read_json("report.json")["invoked"][0],
        "action.local_command.tell"
    );
}
