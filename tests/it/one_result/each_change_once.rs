//! However many steps an `up` takes, it makes each change once, with one value.

use base64::prelude::{BASE64_STANDARD, Engine};
use nix::sys::signal::Signal;

use crate::rig::{Program, STAGECTL, Workspace, isolated, wait_until, with_cloud};

pub const UP: &str = "up --auto-approve";
const RETRIED: &str = "[catalog]\ntransient_errors = [\"connection refused\"]\n";
const OVERRIDE_FILE: &str = "stagectl_once_override.tf";

/// A migration that runs in every apply, and a later stage that depends on it.
const MIGRATION: &str = r#"
    resource "terraform_data" "migration" {
      for_each         = toset(["a", "b"])
      triggers_replace = timestamp()
      lifecycle { ignore_changes = [input] }
      provisioner "local-exec" { command = "echo ${each.key} >> ran" }
    }
    resource "terraform_data" "app" { input = terraform_data.migration["a"].id }
"#;

/// Two stages, each with a resource that writes the made-up password to a file of its name.
const READERS: &str = r#"
    ephemeral "random_password" "main" { length = 20 }
    resource "terraform_data" "database" {
      provisioner "local-exec" {
        command     = "printenv PASSWORD > database"
        environment = { PASSWORD = ephemeral.random_password.main.result }
      }
    }
    resource "terraform_data" "secret" {
      depends_on = [terraform_data.database]
      provisioner "local-exec" { command = "! rm fails 2>/dev/null || { echo connection refused; exit 1; }" }
      provisioner "local-exec" {
        command     = "printenv PASSWORD > secret"
        environment = { PASSWORD = ephemeral.random_password.main.result }
      }
    }
"#;

/// A workspace with a stage for each target, and a last one for the rest.
pub fn staged(code: &str, targets: &[&str]) -> Workspace {
    let workspace = Workspace::empty();
    workspace.write("main.tf", code);
    let mut stages = String::new();
    for (index, target) in targets.iter().enumerate() {
        stages += &format!("[[stage]]\nname = \"s{index}\"\ntargets = [\"{target}\"]\n");
    }
    workspace.write("stages.toml", stages + "[[stage]]\nname = \"rest\"\n");
    workspace
}

/// What the provisioners have written since the last call, in alphabetical order.
fn take_runs(workspace: &Workspace) -> String {
    let text = workspace.read("ran");
    workspace.remove("ran");
    let mut lines = Vec::from_iter(text.lines());
    lines.sort_unstable();
    lines.join(" ")
}

#[track_caller]
fn assert_app_has_the_one_migration(workspace: &Workspace) {
    let state = workspace.state();
    let migration = &state.instance(r#"terraform_data.migration["a"]"#)["attributes"];
    let app = &state.instance("terraform_data.app")["attributes"];
    assert_eq!(app["input"]["value"], migration["id"]);
    assert!(!workspace.path(OVERRIDE_FILE).exists());
}

#[test]
fn a_migration_in_the_first_of_three_stages_runs_once_in_each_up() {
    isolated(|| {
        let last = r#"resource "terraform_data" "last" { input = terraform_data.app.output }"#;
        let targets = ["terraform_data.migration", "terraform_data.app"];
        let workspace = staged(&format!("{MIGRATION}{last}"), &targets);
        workspace.stagectl(UP).exits(0);
        assert_eq!(take_runs(&workspace), "a b");
        assert_app_has_the_one_migration(&workspace);

        workspace
            .stagectl("plan --save-approval approval.json")
            .exits(0);
        workspace.stagectl("up --approval approval.json").exits(0);
        assert_eq!(take_runs(&workspace), "a b");
        assert_app_has_the_one_migration(&workspace);
    });
}

#[test]
fn targets_avoid_a_repeat_without_a_file_and_a_folder_that_takes_none_stops_the_run() {
    isolated(|| {
        let output = r#"output "migrated" { value = terraform_data.migration["a"].id }"#;
        let independent = MIGRATION.replace(r#"terraform_data.migration["a"].id"#, "1");
        let workspace = staged(
            &format!("{independent}{output}"),
            &["terraform_data.migration"],
        );
        workspace
            .stagectl(UP)
            .exits(0)
            .never_says("made again without");
        assert_eq!(take_runs(&workspace), "a b");
        let state = workspace.state();
        let migration = &state.instance(r#"terraform_data.migration["a"]"#)["attributes"];
        assert_eq!(*state.output("migrated"), migration["id"]);
        assert!(state.holds("terraform_data.app"));

        // The tests may run as root, for whom only a read-only mount is read-only.
        workspace.write(
            "steps/main.tf",
            MIGRATION
                .replace("migration", "step")
                .replace("\"app\"", "\"unused\""),
        );
        workspace.write(
            "main.tf",
            r#"module "steps" { source = "./steps" }
            resource "terraform_data" "web" { depends_on = [module.steps] }"#,
        );
        workspace.edit("stages.toml", "terraform_data.migration", "module.steps");
        let up = format!("chmod a-w steps; mount --bind -o ro steps steps; '{STAGECTL}' {UP}");
        let undo = "code=$?; umount steps; chmod u+w steps; exit $code";
        workspace.install("job", &format!("{up}; {undo}"));
        let run = workspace.run("job").exits(1);
        run.says("cannot write stagectl_once_override.tf");
        assert_eq!(take_runs(&workspace), "a b");
    });
}

#[test]
fn each_call_of_a_module_changes_once_whether_it_is_replaced_or_updated() {
    isolated(|| {
        let calls = r#"
            module "first" {
              source = "./job"
              name   = "first"
            }
            module "second" {
              source     = "./job"
              name       = "second"
              depends_on = [module.first]
            }"#;
        let workspace = staged(calls, &["module.first"]);
        let job = r#"{"variable": {"name": {}}, "resource": {"terraform_data": {"run": {
            "triggers_replace": "${uuid()}",
            "provisioner": {"local-exec": {"command": "echo ${var.name} >> ran"}}}}}}"#;
        workspace.write("job/main.tf.json", job);
        workspace.stagectl(UP).exits(0);
        assert_eq!(take_runs(&workspace), "first second");
        workspace.stagectl(UP).exits(0);
        assert_eq!(take_runs(&workspace), "first second");

        workspace.edit(
            "job/main.tf.json",
            r#""triggers_replace": "${uuid()}""#,
            r#""input": "${uuid()}""#,
        );
        workspace.terraform("apply -auto-approve").exits(0);
        let up = workspace.stagectl(&format!("{UP} --format json")).exits(0);
        let finished = up
            .stdout
            .lines()
            .filter(|line| line.contains("resource_finished"));
        assert_eq!(finished.count(), 2);
    });
}

#[test]
#[ignore = "slow: a variant with OpenTofu, an environment and a downloaded module"]
fn a_downloaded_module_with_a_lookup_that_answers_anew_changes_once() {
    isolated(|| {
        let mut workspace = staged("", &["module.job"]);
        workspace.use_program(Program::Tofu);
        let job = r#"
            data "external" "token" { program = ["sh", "-c", "echo '{\"token\": \"'$$'\"}'"] }
            resource "terraform_data" "release" {
              triggers_replace = data.external.token.result.token
              provisioner "local-exec" { command = "echo release >> ran" }
            }
            output "id" { value = terraform_data.release.id }"#;
        workspace.write("source/main.tofu", job);
        workspace
            .run("tar czf job.tgz -C source main.tofu")
            .exits(0);
        let archive = workspace.path("job.tgz");
        let code = format!(
            r#"module "job" {{ source = "{}" }}
            resource "terraform_data" "app" {{ input = module.job.id }}"#,
            archive.display()
        );
        workspace.write("main.tf", code);
        let stages = workspace.read("stages.toml");
        workspace.write("stages.toml", stages + "[env.prod]\nworkspace = \"prod\"\n");
        for _ in 0..2 {
            workspace.stagectl(&format!("{UP} --env prod")).exits(0);
            assert_eq!(take_runs(&workspace), "release");
        }
    });
}

#[test]
#[ignore = "slow: variants with hooks"]
fn a_hook_repeats_a_migration_only_if_it_has_changed_its_inputs() {
    isolated(|| {
        let code = MIGRATION.replace("timestamp()", "[timestamp(), var.schema]");
        let code = code + r#"variable "schema" { default = 1 }"#;
        let workspace = staged(&code, &["terraform_data.migration"]);
        workspace.edit(
            "stages.toml",
            "name = \"s0\"",
            "name = \"s0\"\nafter_up = [[\"hook\"]]",
        );
        for (hook, runs) in [
            ("echo $$ > unread.txt", "a b"),
            ("true", "a b"),
            ("echo 'schema = 2' > hook.auto.tfvars", "a a b b"),
        ] {
            workspace.install("hook", hook);
            workspace.stagectl(UP).exits(0);
            assert_eq!(take_runs(&workspace), runs, "{hook}");
            assert_app_has_the_one_migration(&workspace);
        }
    });
}

#[test]
fn the_override_file_goes_after_a_kill_and_no_other_run_plans_with_it() {
    isolated(|| {
        let workspace = staged(MIGRATION, &["terraform_data.migration"]);
        // The plan that has the file waits here, and never starts Terraform.
        workspace.write("hold", "");
        workspace.start_program_with(&format!(
            "if [ $1 = plan ] && [ -e {OVERRIDE_FILE} ] && mkdir held; then \
             while [ -e hold ]; do sleep 0.1; done; exit 1; fi; exec"
        ));
        let mut killed = workspace.start(UP);
        killed.wait_until("the file is in use", |_| workspace.path("held").exists());
        let mut other = workspace.start("plan");
        other.wait_for("waiting for another run's plan");

        killed.signal_group(Signal::SIGKILL);
        killed.finish();
        other.finish().exits(0).says("must be replaced");
        wait_until("the file is gone", || {
            !workspace.path(OVERRIDE_FILE).exists()
        });
        workspace.remove("hold");
    });
}

#[test]
fn the_override_file_goes_after_a_kill_without_any_further_run() {
    isolated(|| {
        let workspace = staged(MIGRATION, &["terraform_data.migration"]);
        workspace.start_program_with(&format!(
            "if [ $1 = plan ] && cp {OVERRIDE_FILE} copy 2>/dev/null; then kill -9 $PPID; exit 1; fi; exec"
        ));
        // Apart from the test's own copy, this is what any Terraform repository ignores.
        workspace.write(".gitignore", ".terraform/\n*.tfstate*\n/copy\n/ran\n");
        workspace.run("git init -q").exits(0);
        workspace.run("git add .").exits(0);
        workspace
            .run("git -c user.name=test -c user.email=test@example.com commit -qm code")
            .exits(0);

        workspace.stagectl(UP).exits(-9);
        assert!(workspace.read("copy").contains("ignore_changes"));
        wait_until("the file is gone", || {
            !workspace.path(OVERRIDE_FILE).exists()
        });
        assert_eq!(workspace.run("git status --porcelain").exits(0).stdout, "");
        workspace
            .terraform("plan")
            .exits(0)
            .says("must be replaced");

        // If the machine went down instead, the next run removes the file before it plans.
        workspace.write(OVERRIDE_FILE, workspace.read("copy"));
        workspace.stagectl("plan").exits(0).says("must be replaced");
        assert!(!workspace.path(OVERRIDE_FILE).exists());
    });
}

#[test]
fn the_readers_of_a_made_up_password_get_the_same_one_or_none() {
    isolated(|| {
        let workspace = staged(READERS, &["terraform_data.database"]);
        let hook = "name = \"s0\"\nafter_up = [[\"test\", \"-e\", \"database\"]]";
        workspace.edit("stages.toml", "name = \"s0\"", hook);
        let partial = workspace.stagectl(&format!("{UP} --through s0")).exits(4);
        partial.says("cannot share a step: terraform_data.database, terraform_data.secret");
        assert!(!workspace.path("database").exists());

        workspace.stagectl(UP).exits(0);
        assert_eq!(workspace.read("database"), workspace.read("secret"));
    });
}

#[test]
fn a_made_up_password_that_has_reached_only_one_reader_is_not_retried() {
    isolated(|| {
        let workspace = staged(READERS, &["terraform_data.database"]);
        workspace.write("stages.toml", workspace.read("stages.toml") + RETRIED);
        workspace.write("fails", "");
        let up = workspace.stagectl(UP).exits(1).says("connection refused");
        up.says("terraform_data.database may have this run's value");
        assert!(!workspace.path("secret").exists());

        let both = format!("{UP} --replace terraform_data.database");
        workspace.stagectl(&both).exits(0);
        assert_eq!(workspace.read("database"), workspace.read("secret"));
    });
}

#[test]
#[ignore = "slow: a variant with a cluster"]
fn a_secret_in_a_new_cluster_has_the_password_of_the_database() {
    with_cloud("gate-token", |workspace, cloud| {
        let database = READERS
            .split(r#"resource "terraform_data" "secret""#)
            .next();
        let secret = r#"
            provider "kubernetes" {
              host                   = local.endpoint
              cluster_ca_certificate = local.authority
              token                  = local.token
            }
            resource "kubernetes_secret_v1" "database" {
              metadata { name = "database" }
              data_wo          = { password = ephemeral.random_password.main.result }
              data_wo_revision = 1
            }"#;
        workspace.write("app.tf", [database.unwrap(), secret].concat());
        workspace.stagectl(UP).exits(0);
        let stored = cloud
            .cluster("main")
            .get("/api/v1/namespaces/default/secrets/database");
        let password = BASE64_STANDARD.encode(workspace.read("database").trim_end());
        assert_eq!(stored.unwrap()["data"]["password"], password);
    });
}

#[test]
fn a_failed_action_that_no_retry_would_run_fails_the_run() {
    isolated(|| {
        let workspace = Workspace::fixture("servers/actions");
        let failing = "test -e up || { echo connection refused >&2; exit 1; }; touch told";
        workspace.edit("main.tf", "touch told", failing);
        workspace.write("stages.toml", RETRIED);
        let up = workspace.stagectl(UP).exits(1).says("connection refused");
        let up = up.says("a retry would leave out an action");
        up.says("apply -invoke=action.local_command.tell");
        assert!(!workspace.path("told").exists());
    });
}

#[test]
fn an_output_that_has_left_the_code_is_removed_although_a_change_is_in_every_plan() {
    isolated(|| {
        let code = r#"
            resource "terraform_data" "migration" { triggers_replace = timestamp() }
            resource "terraform_data" "app" {}
            "#;
        let with_output = format!("{code}output \"old\" {{ value = 1 }}");
        let workspace = staged(&with_output, &["terraform_data.migration"]);
        workspace.stagectl(UP).exits(0);
        assert_eq!(workspace.state().output("old"), 1);

        let changed = code.replace("\"app\" {}", "\"app\" { input = 2 }");
        workspace.write("main.tf", changed);
        let up = workspace.stagectl(UP).exits(0);
        up.says("1 created, 1 updated, 1 deleted");
        assert_eq!(workspace.state().0["outputs"], serde_json::json!({}));
    });
}
