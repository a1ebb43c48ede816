//! Set-ups in which a run would change a state that is not its own, lose one, or leave one behind.

use std::fs;

use super::{DOWN, UP, workspace_of};
use crate::rig::{Program, STAGECTL, StateServer, Workspace, isolated, serve, tool};
use crate::servers::daemon::{Daemon, free_ports, request};

const APP: &str = r#"resource "terraform_data" "app" {}"#;
const SHARED: &str = "the environments dev and prod would share one state";
const NOT_SHOWN: &str = "nothing shows that the environments dev and prod have different states";

fn backend(kind: &str, arguments: &str) -> String {
    format!("terraform {{\n  backend \"{kind}\" {{\n{arguments}\n  }}\n}}\n")
}

fn declare(workspace: &Workspace, dev: &str, prod: &str) {
    let tables = format!("[env.dev]\n{dev}\n[env.prod]\nprotected = true\n{prod}\n");
    workspace.write("stages.toml", tables);
}

/// The address of a state on the workspace's [`StateServer`].
fn address_of(workspace: &Workspace, name: &str) -> String {
    let api = workspace.run("printenv CI_API_V4_URL").stdout;
    format!("{}/projects/42/terraform/state/{name}", api.trim())
}

#[test]
fn a_setting_that_does_not_choose_a_local_state_does_not_set_environments_apart() {
    let workspace = workspace_of(&[("main.tf", APP), ("backend.tf", &backend("local", ""))]);
    let prod = "backend_config = 'path=states/one'";
    declare(&workspace, "backend_config = 'path=two'", prod);
    workspace.stagectl(&format!("{UP} --env prod")).exits(0);
    let before = workspace.read("states/one");

    std::os::unix::fs::symlink("states", workspace.path("link")).unwrap();
    workspace.write("dev.hcl", "path = \"states/one\" # as in prod");
    for dev in [
        "backend_config = ['path=states/one', 'workspace_dir=dev']",
        "backend_config = 'path=./link/one'",
        "backend_config = 'dev.hcl'\nown_state = true",
    ] {
        declare(&workspace, dev, prod);
        let down = workspace.stagectl(&format!("{DOWN} --env dev"));
        assert_eq!(workspace.read("states/one"), before, "{dev}");
        down.exits(3).says(SHARED);
    }
}

#[test]
fn another_username_does_not_set_two_http_states_apart() {
    isolated(|| {
        let mut workspace = workspace_of(&[("main.tf", APP)]);
        let server = StateServer::attach(&mut workspace);
        declare(&workspace, "", "");
        workspace.stagectl(&format!("{UP} --env prod")).exits(0);

        let address = address_of(&workspace, "prod");
        let dev = format!("backend_config = ['address={address}', 'username=gitlab-ci-token']");
        declare(&workspace, &dev, "");
        let down = workspace.stagectl(&format!("{DOWN} --env dev"));
        assert!(
            server
                .state_named("prod")
                .unwrap()
                .holds("terraform_data.app")
        );
        down.exits(3).says(SHARED);
    });
}

#[test]
fn settings_of_an_init_by_hand_cannot_lead_to_another_environment_s_state() {
    let workspace = workspace_of(&[("main.tf", APP), ("backend.tf", &backend("local", ""))]);
    declare(&workspace, "", "backend_config = 'path=prod.tfstate'");
    workspace.stagectl(&format!("{UP} --env prod")).exits(0);
    let init = "terraform --env dev -- init -backend-config=path=prod.tfstate";
    workspace.stagectl(init).exits(0);

    let down = workspace.stagectl(&format!("{DOWN} --env dev"));
    assert!(workspace.read("prod.tfstate").contains("terraform_data"));
    down.exits(3).says(SHARED);
}

#[test]
fn another_environment_s_old_init_does_not_hide_a_shared_state() {
    let workspace = workspace_of(&[("main.tf", APP), ("stages.toml", "[env.prod]")]);
    workspace.write("backend.tf", backend("local", "path = \"old.tfstate\""));
    workspace.stagectl(&format!("{UP} --env prod")).exits(0);
    fs::rename(workspace.path("old.tfstate"), workspace.path("new.tfstate")).unwrap();
    workspace.write("backend.tf", backend("local", "path = \"new.tfstate\""));

    declare(&workspace, "", "");
    let down = workspace.stagectl(&format!("{DOWN} --env dev"));
    assert!(workspace.read("new.tfstate").contains("terraform_data"));
    down.exits(3).says(SHARED);
}

#[test]
fn another_name_of_the_server_does_not_set_two_states_apart() {
    isolated(|| {
        let mut workspace = workspace_of(&[("main.tf", APP)]);
        StateServer::attach(&mut workspace);
        let address = address_of(&workspace, "prod").replace("127.0.0.1", "127.0.0.2");
        let dev = format!("backend_config = 'address={address}'");
        declare(&workspace, &dev, "");
        let down = workspace.stagectl(&format!("{DOWN} --env dev"));
        down.exits(3).says(NOT_SHOWN);
        assert_eq!(workspace.count_calls("init"), 0);
    });
}

#[test]
fn a_failed_init_does_not_repeat_the_token_in_an_address() {
    isolated(|| {
        let code = backend("http", "retry_max = 0");
        let workspace = workspace_of(&[("main.tf", APP), ("backend.tf", &code)]);
        let server = serve(|_| (500, String::new()));
        let address = format!("http://{server}/shop?token=correct-horse&sig=battery-staple");
        workspace
            .stagectl(&format!("plan --backend-config address={address}"))
            .exits(1)
            .says("/shop(masked)")
            .never_says("correct-horse")
            .never_says("battery-staple");
    });
}

#[test]
fn a_project_wide_address_stops_each_environment_that_it_does_not_name() {
    isolated(|| {
        let mut workspace = workspace_of(&[("main.tf", APP)]);
        let server = StateServer::attach(&mut workspace);
        workspace.set_env("TF_HTTP_ADDRESS", address_of(&workspace, "shop"));
        workspace.write("stages.toml", "[env.prod]");
        workspace.stagectl(&format!("{UP} --env prod")).exits(0);

        declare(&workspace, "", "");
        for command in [DOWN, UP, "terraform"] {
            let words = if command == "terraform" {
                "-- destroy -auto-approve"
            } else {
                ""
            };
            let run = workspace.stagectl(&format!("{command} --env dev {words}"));
            assert!(
                server
                    .state_named("shop")
                    .unwrap()
                    .holds("terraform_data.app")
            );
            run.exits(3)
                .says(NOT_SHOWN)
                .says("own_state = true under [env.dev]");
        }

        declare(&workspace, "", "own_state = true");
        workspace
            .stagectl("status --env prod")
            .exits(0)
            .says("1 resource");
        workspace.stagectl("status --env dev").exits(3);

        declare(&workspace, "own_state = true", "");
        workspace.set_env("TF_HTTP_ADDRESS", address_of(&workspace, "shop-prod"));
        workspace.stagectl("status --env dev").exits(3).says(SHARED);
    });
}

#[test]
fn an_address_for_each_environment_from_outside_needs_no_flag_or_key() {
    isolated(|| {
        let mut workspace = workspace_of(&[("main.tf", APP)]);
        let server = StateServer::attach(&mut workspace);
        declare(&workspace, "", "state_name = 'live'");
        for (environment, state) in [("prod", "shop-live"), ("dev", "shop-dev")] {
            workspace.set_env("TF_HTTP_ADDRESS", address_of(&workspace, state));
            let up = workspace.stagectl(&format!("{UP} --env {environment}"));
            up.exits(0).never_says("warning");
        }
        workspace.stagectl(&format!("{DOWN} --env dev")).exits(0);
        let addresses = |name| server.state_named(name).unwrap().addresses();
        assert_eq!(addresses("shop-dev"), [""; 0]);
        assert_eq!(addresses("shop-live"), ["terraform_data.app"]);
    });
}

#[test]
fn opentofu_s_variables_in_a_backend_set_environments_apart_only_if_they_differ() {
    let code = backend("local", "path = \"${var.tier}.tfstate\"") + "variable \"tier\" {}";
    let mut workspace = workspace_of(&[("main.tf", APP), ("backend.tf", &code)]);
    workspace.use_program(Program::Tofu);
    workspace.write("prod.tfvars", "tier = \"gold\"");
    let prod = "var_files = 'prod.tfvars'";
    declare(&workspace, "vars = { tier = 'tin' }", prod);
    workspace.stagectl(&format!("{UP} --env prod")).exits(0);

    declare(&workspace, "vars = { tier = 'gold' }", prod);
    let down = workspace.stagectl(&format!("{DOWN} --env dev"));
    assert!(workspace.read("gold.tfstate").contains("terraform_data"));
    down.exits(3).says(SHARED);
}

#[test]
fn two_root_modules_with_an_address_in_common_do_not_get_one_default_state() {
    isolated(|| {
        let suffix = r#"resource "terraform_data" "suffix" {}"#;
        let mut workspace = workspace_of(&[(".git/HEAD", "")]);
        let server = StateServer::attach(&mut workspace);
        let http = workspace.read("backend.tf");
        workspace.remove("backend.tf");
        let database = r#"resource "terraform_data" "database" {}"#;
        workspace.write("data/main.tf", [&http, suffix, database].join("\n"));
        workspace.stagectl(&format!("-C data {UP}")).exits(0);
        let before = server.state().0;

        workspace.write("apps/main.tf", [&http, suffix, APP].join("\n"));
        let second = workspace.stagectl(&format!("-C apps {UP}"));
        assert_eq!(server.state().0, before);
        second
            .exits(3)
            .says("the one in `data` would share the state `default`")
            .says("keep its state: set state_name = \"default\" under [terraform]");

        // The first module names the state `default` explicitly. The second still may not use that
        // name.
        workspace.write("data/stages.toml", "[env.prod]\nstate_name = 'default'");
        workspace.stagectl(&format!("-C apps {UP}")).exits(3);
        workspace.write("apps/stages.toml", "[env.prod]");
        workspace
            .stagectl(&format!("-C apps {UP} --env prod"))
            .exits(0);
        workspace
            .stagectl("-C data --env prod plan --detailed-exitcode")
            .exits(0);

        // A stages.toml may lie outside its root module.
        workspace.remove("data/stages.toml");
        workspace.write("stages.toml", "[terraform]\ndir = 'data'\n[env.prod]");
        let refused = workspace.stagectl("-C apps --env prod plan").exits(3);
        refused.says("keep its state: set state_name = \"prod\" under [env.prod]");
        assert_eq!(server.state().0, before);
    });
}

/// The root modules `data` and `apps`, which have one address in common.
fn two_root_modules() -> (Workspace, StateServer) {
    let mut workspace = workspace_of(&[(".git/HEAD", "")]);
    let server = StateServer::attach(&mut workspace);
    let common = workspace.read("backend.tf") + "resource \"terraform_data\" \"suffix\" {}\n";
    workspace.remove("backend.tf");
    let call = "module \"database\" { source = \"./database\" }";
    workspace.write("data/main.tf", common.clone() + call);
    workspace.write("data/database/main.tf", APP);
    workspace.write("apps/main.tf", common + APP);
    (workspace, server)
}

#[test]
fn two_root_modules_cannot_both_keep_a_state_s_name() {
    isolated(|| {
        let (workspace, server) = two_root_modules();
        let named = "[terraform]\nstate_name = 'shop'\n";
        workspace.write("data/stages.toml", named);
        workspace.stagectl(&format!("-C data {UP}")).exits(0);
        let before = server.state_named("shop").unwrap().0;

        workspace.write("apps/stages.toml", named);
        let second = workspace.stagectl(&format!("-C apps {UP}"));
        assert_eq!(server.state_named("shop").unwrap().0, before);
        second.exits(3).says("`data` would share one state");

        // A root module whose files have a mistake still has its state.
        for broken in ["data/stages.toml", "data/broken.tf"] {
            workspace.write(broken, "{");
            let second = workspace.stagectl(&format!("-C apps {UP}"));
            second.exits(3).says("belong to the root module in `data`");
        }

        workspace.write("apps/stages.toml", format!("{named}own_state = true"));
        let plan = workspace.stagectl("-C apps plan");
        plan.exits(0).says("1 to delete");
    });
}

#[test]
fn a_state_that_is_named_from_outside_is_refused_only_if_it_holds_another_module_s_resources() {
    isolated(|| {
        let (mut workspace, server) = two_root_modules();
        workspace.set_env("TF_STATE_NAME", "default");
        workspace.stagectl(&format!("-C data {UP}")).exits(0);
        let before = server.state().0;

        let address = address_of(&workspace, "default");
        for (name, address) in [("default", ""), ("", address.as_str())] {
            workspace.set_env("TF_STATE_NAME", name);
            workspace.set_env("TF_HTTP_ADDRESS", address);
            let second = workspace.stagectl(&format!("-C apps {UP}"));
            assert_eq!(server.state().0, before);
            second
                .exits(3)
                .says("this state may belong to the root module in `data`")
                .says("module.database.terraform_data.app")
                .says("own_state = true under [terraform]");
        }

        // Now each root module's jobs set their own address.
        workspace.stagectl("-C data plan").exits(0);
        fs::remove_dir_all(workspace.path("apps/.terraform")).unwrap();
        workspace.set_env("TF_HTTP_ADDRESS", address_of(&workspace, "second"));
        workspace.stagectl(&format!("-C apps {UP}")).exits(0);
        workspace.edit("apps/main.tf", APP, "");
        let plan = workspace.stagectl("-C apps plan");
        plan.exits(0).says("1 to delete").never_says("warning");
    });
}

#[test]
fn a_mistyped_workspace_is_in_the_reports_and_a_refused_up_does_not_leave_it() {
    let tables = "[env.dev]\nworkspace = 'dve'";
    let workspace = workspace_of(&[("main.tf", APP), ("stages.toml", tables)]);
    let plan = "plan --env dev --markdown plan.md --report plan.json";
    workspace.stagectl(plan).exits(0);
    let markdown = workspace.read("plan.md");
    assert!(markdown.contains("**This state is new.** The others are `default`."));
    let report = workspace.read_json("plan.json");
    assert_eq!(report["new_state"]["others"][0], "default");

    let folder = workspace.path("terraform.tfstate.d/dve");
    workspace.stagectl("up --env dev").exits(4);
    assert!(!folder.exists());

    // An empty workspace that someone else has made is not this run's to remove.
    fs::create_dir_all(&folder).unwrap();
    workspace.stagectl("up --env dev").exits(4);
    assert!(folder.exists());
}

#[test]
fn a_plan_leaves_no_workspace_in_s3_and_its_approval_serves_the_first_up() {
    isolated(|| {
        let arguments = "bucket = \"states\"\nkey = \"main\"\nregion = \"us-east-1\"\n\
                         use_path_style = true\nuse_lockfile = true";
        let mut workspace =
            workspace_of(&[("main.tf", APP), ("backend.tf", &backend("s3", arguments))]);
        let [port] = free_ports();
        let mut moto = workspace.command(tool("moto_server"));
        moto.args(["--host=127.0.0.1", &format!("--port={port}")]);
        let _moto = Daemon::start(&mut moto, port);
        let signed = "Authorization: AWS4-HMAC-SHA256 \
                      Credential=testing/20260101/us-east-1/s3/aws4_request\r\n";
        let s3 = |line: &str| request(port, line, signed, "");
        assert_eq!(s3("PUT /states").0, 200);
        workspace.set_env("AWS_ENDPOINT_URL", format!("http://127.0.0.1:{port}"));
        workspace.set_env("AWS_ACCESS_KEY_ID", "testing");
        workspace.set_env("AWS_SECRET_ACCESS_KEY", "testing");

        workspace.write("stages.toml", "[env.prod]\nworkspace = 'prod'");
        workspace.set_env("STAGECTL_ENV", "prod");
        workspace
            .stagectl("plan --save-approval approval.json")
            .exits(0);
        assert!(!s3("GET /states").1.contains("prod"));
        let up = workspace.stagectl("up --approval approval.json").exits(0);
        up.says("this state is new");
        workspace.stagectl("plan").exits(0).never_says("is new");

        workspace.write("stages.toml", "[env.prod]\nworkspace = 'prdo'");
        let plan = workspace.stagectl("plan").exits(0);
        plan.says("this state is new; the other workspaces are: default, prod");
        let objects = s3("GET /states").1;
        assert!(
            objects.contains("/prod/main") && !objects.contains("prdo"),
            "{objects}"
        );
    });
}

#[test]
fn a_plan_that_fails_removes_its_workspace_but_never_one_that_was_built_meanwhile() {
    let workspace = workspace_of(&[("main.tf", APP)]);
    let with_hook = |hook: &str| {
        let stage = format!("[[stage]]\nname = 'all'\ncheck_plan = [{hook}]");
        workspace.write(
            "stages.toml",
            format!("[env.dev]\nworkspace = 'dev'\n{stage}"),
        );
    };
    with_hook("['false']");
    assert_ne!(workspace.stagectl("plan --env dev").code, 0);
    assert!(!workspace.path("terraform.tfstate.d/dev").exists());

    with_hook(r#"['sh', '-c', '"$STAGECTL_TERRAFORM" apply -auto-approve']"#);
    workspace
        .stagectl("plan --env dev")
        .says("`dev` could not be removed again");
    let state = workspace.read("terraform.tfstate.d/dev/terraform.tfstate");
    assert!(state.contains("terraform_data"));
}

#[test]
fn a_run_on_a_new_gitlab_state_names_the_project_s_other_states() {
    isolated(|| {
        let mut workspace = workspace_of(&[("main.tf", APP), ("stages.toml", "[env.prod]")]);
        let server = StateServer::attach(&mut workspace);
        let in_job = workspace.stagectl(&format!("{UP} --env prod")).exits(0);
        in_job.says("this state is new");

        server.leave_the_job(&mut workspace);
        workspace.write("stages.toml", "[env.prod]\nstate_name = 'prdo'");
        let plan = workspace.stagectl("plan --env prod --lock=false").exits(0);
        plan.says("this state is new; the other states of this project are: prod");
    });
}

#[test]
fn no_pipeline_is_made_for_a_local_state_or_a_folder_without_terraform_files() {
    for vendor in ["gitlab", "github"] {
        let workspace = workspace_of(&[(".git/HEAD", ""), ("infra/README.md", "")]);
        let generate = || workspace.stagectl(&format!("ci {vendor} infra"));
        generate().exits(3).says("holds no Terraform configuration");

        for code in [String::new(), backend("local", "path = \"../state\"")] {
            workspace.write("infra/main.tf", code + APP);
            let refused = generate().exits(3).says("is a local file");
            assert_eq!(refused.says("local_state = true").stdout, "");
        }
        workspace.write("infra/stages.toml", "[ci]\nlocal_state = true");
        generate().exits(0);

        let on_runner = "[terraform]\nbackend_config = 'path=/srv/states/shop'";
        workspace.write("infra/stages.toml", on_runner);
        generate().exits(3).says("local_state = true");
    }
}

#[test]
fn a_job_builds_nothing_with_a_state_that_ends_with_it() {
    let workspace = workspace_of(&[("main.tf", APP)]);
    let in_job = |command: &str| workspace.run(&format!("env GITLAB_CI=true {STAGECTL} {command}"));
    in_job(UP).exits(3).says("ends with this job");
    let on_github = workspace.run(&format!("env GITHUB_ACTIONS=true {STAGECTL} {UP}"));
    on_github.exits(3).says("GitHub keeps no states");
    in_job("plan").exits(0).says("ends with this job");
    assert!(fs::metadata(workspace.path("terraform.tfstate")).is_err());

    let outside = format!("path = {:?}", workspace.beside("home").join("state"));
    workspace.write("backend.tf", backend("local", &outside));
    in_job(UP).exits(3).says("ends with this job");

    workspace.write("stages.toml", "[ci]\nlocal_state = true");
    in_job(UP).exits(0).never_says("warning");
}
