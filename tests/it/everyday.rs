//! `terraform`, `output`, `logs`, `kubeconfig`, and what is said of the state's lock.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use serde_json::Value;

use crate::rig::Action::Create;
use crate::rig::{Program, STAGECTL, StateServer, Workspace, isolated, with_cloud};
use crate::samples::CONFIG_MAP;

const MAIN: &str = r#"
variable "name" {}
resource "terraform_data" "app" { input = var.name }
output "name" { value = terraform_data.app.input }
"#;

fn terraform_gets_the_environment(program: Program) {
    let mut workspace = Workspace::empty();
    workspace.use_program(program);
    let server = StateServer::attach(&mut workspace);
    workspace.write("infra/backend.tf", workspace.read("backend.tf"));
    workspace.write("infra/main.tf", MAIN);
    let dev = "[env.dev]\nvars = { name = 'of-dev' }\nstate_name = 'default'";
    workspace.write("stages.toml", format!("[terraform]\ndir = 'infra'\n{dev}"));
    let terraform = |words: &str| workspace.stagectl(&format!("terraform --env dev -- {words}"));

    let plan = terraform("plan -detailed-exitcode -input=false");
    plan.exits(2).says("of-dev");
    terraform("plan -var name=mine -out=saved")
        .exits(0)
        .says("mine");
    terraform("import terraform_data.app some-id").exits(0);
    assert!(server.state().holds("terraform_data.app"));
    assert_eq!(
        terraform("state list").exits(0).stdout,
        "terraform_data.app\n"
    );
    terraform("state show terraform_data.absent").exits(1);
    let mut console = workspace.start_on_terminal("terraform --env dev -- console");
    console.wait_for("> ");
    console.type_in("upper(var.name)\r");
    console.wait_for("OF-DEV");
    console.type_in("exit\r");
    console.finish().exits(0);

    server.abandon_lock("of-a-dead-job");
    terraform("force-unlock -force of-a-dead-job").exits(0);
    assert!(!server.is_locked());
    terraform("plan -out=saved").exits(0);
    terraform("apply saved").exits(0);
    let output = |flags: &str| workspace.stagectl(&format!("output --env dev {flags}"));
    assert_eq!(output("-raw name").exits(0).stdout, "of-dev");
    let all: Value = output("--json").exits(0).stdout.parse().unwrap();
    assert_eq!(all["name"]["value"], "of-dev");
    output("absent").exits(1);

    server.leave_the_job(&mut workspace);
    server.abandon_lock("of-a-dead-job");
    let status = workspace.stagectl("status --env dev").exits(0);
    status
        .says("environment: dev")
        .says("lock: held by maintainer for");
}

#[test]
fn terraform_and_output_get_the_environments_folder_state_and_variables() {
    isolated(|| terraform_gets_the_environment(Program::Terraform));
}

#[test]
#[ignore = "slow: the same with the other programs, which take variables elsewhere"]
fn terraform_and_output_get_the_environment_with_every_program() {
    isolated(|| {
        for program in [Program::OldestTerraform, Program::Tofu, Program::OldestTofu] {
            terraform_gets_the_environment(program);
        }
    });
}

#[test]
fn the_last_log_is_private_and_masked_and_a_hook_s_stagectl_has_no_environment() {
    isolated(|| {
        let mut workspace = Workspace::empty();
        workspace.write("main.tf", MAIN);
        workspace.write("other/main.tf", MAIN);
        let hooks = format!(
            "[['sh', '-c', 'echo sent $TF_PASSWORD'], ['{STAGECTL}', '-C', 'other', 'stages']]"
        );
        let dev = "[env.dev]\nworkspace = 'dev'\nvars = { name = 'of-dev' }";
        let stages = format!("{dev}\n[[stage]]\nname = 'all'\nafter_up = {hooks}");
        workspace.write("stages.toml", stages);
        workspace.set_env("STAGECTL_ENV", "dev");
        workspace.set_env("TF_PASSWORD", "correct-horse");
        workspace.stagectl("logs").exits(1).says("no run");
        workspace
            .stagectl("output")
            .exits(1)
            .says("no workspace `dev`");
        workspace.stagectl("plan").exits(0);
        workspace
            .start_on_terminal("up --auto-approve")
            .finish()
            .exits(0);

        let logs = workspace.stagectl("logs").exits(0);
        assert!(logs.stdout.contains("stagectl up in dev") && !logs.stdout.contains('\x1b'));
        let file = logs.stderr.trim().rsplit(' ').next().unwrap();
        assert_eq!(
            fs::metadata(file).unwrap().permissions().mode() & 0o777,
            0o600
        );
        logs.says("+ input = \"of-dev\"")
            .says("sent (masked)")
            .never_says("correct-horse");
        let list = workspace.stagectl("terraform -- state list");
        list.exits(0).says("terraform_data.app");
        workspace
            .stagectl("apply -auto-approve")
            .exits(3)
            .says("`stagectl up`");
        workspace
            .stagectl("destroy")
            .exits(3)
            .says("`stagectl down`");
    });
}

#[test]
fn a_wait_for_the_lock_names_its_holder_at_once_and_so_does_status() {
    with_cloud("cloud-only", |workspace, cloud| {
        let hold = cloud.on(Create, "aws_vpc.main").hold();
        let mut first = workspace.start("up --auto-approve --through network");
        hold.wait_for(&mut first);
        let holder = workspace.read_json(".terraform.tfstate.lock.info")["Who"].take();
        let held = format!("held by {} for ", holder.as_str().unwrap());
        let mut second = workspace.start("plan");
        second.wait_for(&format!("for the state's lock, which is {held}"));
        let status = workspace.stagectl("status").exits(0);
        status.says(&format!("lock: {held}"));
        assert!(!second.has_exited());
        hold.release();
        first.finish().exits(0);
        second.finish().never_says("Error acquiring");

        // A Terraform that was killed leaves this file behind.
        workspace.write(".terraform.tfstate.lock.info", r#"{"ID": "stale"}"#);
        workspace.stagectl("status").exits(0).says("lock: free");
    });
}

#[test]
fn kubectl_outlives_its_first_token_with_kubeconfig_and_under_exec() {
    with_cloud("gate-token", |workspace, cloud| {
        workspace.write("app.tf", CONFIG_MAP);
        workspace.write("stages.toml", "[env.dev]\nworkspace = 'dev'");
        workspace.stagectl("up --auto-approve --env dev").exits(0);
        let theirs = "config set-context mine --namespace=kept";
        workspace.run(&format!("kubectl {theirs}")).exits(0);
        workspace.run("kubectl config use-context mine").exits(0);
        workspace.stagectl("kubeconfig --env dev --merge").exits(0);
        let merged = workspace.run("kubectl config view --raw").exits(0);
        assert_eq!(cloud.secrets_in(&merged.stdout), [""; 0]);
        merged.says("current-context: mine").says("namespace: kept");

        let get = "sh -c 'cd / && kubectl --context dev get configmap app'";
        workspace.run(get).exits(0);
        workspace.forget_calls();
        workspace.run(get).exits(0);
        assert!(workspace.calls().is_empty(), "the token is kept");
        let script = "cp ${KUBECONFIG%/*}/*-credentials $KUBECONFIG.first && \
                      kubectl --kubeconfig $KUBECONFIG.first get configmap app && \
                      kubectl get configmap app && echo ready as $(kubectl config current-context); \
                      until test -e go; do sleep 0.1; done; \
                      kubectl get configmap app && \
                      ! kubectl --kubeconfig $KUBECONFIG.first get configmap app";
        let mut shell = workspace.start(&format!("exec --env dev -- sh -c '{script}'"));
        shell.wait_for("ready as dev");

        cloud.expire_tokens();
        workspace.run(get).exits(0);
        workspace.write("go", "");
        shell.finish().exits(0);
    });
}

#[test]
fn a_context_passes_on_a_providers_plugin_and_serves_only_its_own_cluster() {
    with_cloud("gate-token", |workspace, _| {
        let plugin = "exec {\n api_version = \"client.authentication.k8s.io/v1beta1\"\n \
                      command = \"cloud-token\"\n}";
        workspace.write("app.tf", CONFIG_MAP);
        workspace.edit("app.tf", "token                  = local.token", plugin);
        workspace.stagectl("up --auto-approve").exits(0);
        workspace.write("config", workspace.stagectl("kubeconfig").exits(0).stdout);
        let get = "kubectl --kubeconfig config --context workspace get configmap app";
        workspace.run(get).exits(0);
        let status = workspace.stagectl("status").exits(0);
        status.says("endpoint: https://127.0.0.1:");

        workspace.edit("config", "--server=https://", "--server=https://earlier.");
        workspace
            .run(get)
            .exits(1)
            .says("stagectl kubeconfig` again");
    });
}
