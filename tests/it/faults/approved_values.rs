//! A run applies only the values that were approved, and this check does not refuse a valid set-up.

use super::*;
use crate::rig::{Program, isolated, with_cloud};

const SAVE: &str = "plan --save-approval approval.json";
const APPROVED: &str = "up --approval approval.json";
const OTHER_VALUES: &str = "other values than were approved";
const PROMPT: &str = "Type yes to go on: ";

const BASE: &str = r#"resource "terraform_data" "base" {}"#;

/// Both of the app's values come from outside the code. `base.id` is unknown in a first build.
const APP_CODE: &str = r#"
data "local_file" "image" { filename = "../image" }
resource "terraform_data" "app" {
  input = { policy = file("policy.json"), image = data.local_file.image.content, base = terraform_data.base.id }
}
"#;

/// A workspace of two stages, with `keys` added to the first. The image's name is kept outside the
/// workspace, as it would be in a registry.
fn two_stages(code: &[&str], keys: &str) -> Workspace {
    let stages = format!(
        "[[stage]]\nname = 'base'\ntargets = ['terraform_data.base']\n{keys}\n\
         [[stage]]\nname = 'apps'\n"
    );
    workspace_of(&[
        ("main.tf", &code.join("\n")),
        ("stages.toml", &stages),
        ("policy.json", "read"),
        ("../image", "reviewed"),
    ])
}

#[test]
fn a_file_or_a_data_source_that_changes_after_the_review_is_refused_before_any_change() {
    isolated(|| {
        for program in [Program::Terraform, Program::Tofu] {
            let mut workspace = two_stages(&[BASE, APP_CODE], "");
            workspace.use_program(program);
            workspace.stagectl(SAVE).exits(0);
            for (file, reviewed) in [("policy.json", "read"), ("../image", "reviewed")] {
                workspace.write(file, "admin");
                let up = workspace.stagectl(APPROVED).exits(4);
                up.says(OTHER_VALUES)
                    .says("terraform_data.app.input")
                    .says("may_differ");
                assert_eq!(workspace.state().addresses(), [""; 0]);
                workspace.write(file, reviewed);
            }
            assert!(!workspace.read("approval.json").contains("reviewed"));

            workspace.stagectl(APPROVED).exits(0);
            assert_eq!(input_of(&workspace, "app")["policy"], "read");
            let mut renderings = workspace.calls();
            renderings.retain(|call| call.subcommand == "show");
            let distinct: std::collections::BTreeSet<_> =
                renderings.iter().map(|call| &call.arguments).collect();
            assert_eq!(distinct.len(), renderings.len(), "{renderings:?}");
        }
    });
}

#[test]
fn an_approved_update_may_not_alter_a_value_that_it_left_alone() {
    isolated(|| {
        let workspace = two_stages(&[BASE, APP_CODE], "");
        workspace.terraform("apply -auto-approve").exits(0);
        workspace.write("../image", "next");
        workspace.stagectl(SAVE).exits(0);
        workspace.write("policy.json", "admin");
        stops(&workspace, APPROVED, 4).says("terraform_data.app.input");
    });
}

#[test]
fn a_value_that_changes_between_two_steps_is_refused_although_a_hook_runs_there() {
    isolated(|| {
        let base = r#"resource "terraform_data" "base" {
          provisioner "local-exec" { command = "printf other > ../image" }
        }"#;
        let workspace = two_stages(&[base, APP_CODE], "after_up = [['touch', 'announced']]");
        workspace.stagectl(SAVE).exits(0);
        let up = workspace.stagectl(APPROVED).exits(4);
        up.says(OTHER_VALUES).says("terraform_data.app.input");
        assert_eq!(workspace.state().addresses(), ["terraform_data.base"]);
    });
}

#[test]
fn an_output_that_changes_after_the_review_is_refused() {
    isolated(|| {
        let output = r#"output "policy" { value = file("policy.json") }"#;
        let workspace = two_stages(&[BASE, output], "");
        workspace.terraform("apply -auto-approve").exits(0);
        workspace.stagectl(SAVE).exits(0);
        workspace.write("policy.json", "admin");
        stops(&workspace, APPROVED, 4).says("output.policy");
    });
}

#[test]
fn an_output_that_changes_during_the_prompt_needs_consent_again() {
    isolated(|| {
        let code = r#"
            resource "terraform_data" "app" {}
            output "policy" { value = file("policy.json") }"#;
        let workspace = two_stages(&[BASE, code], "");
        let mut up = workspace.start_on_terminal("up");
        up.wait_for(PROMPT);
        workspace.write("policy.json", "admin");
        up.type_in("yes\n");
        up.wait_until("it asks again", |up| {
            up.output().matches(PROMPT).count() == 2
        });
        up.type_in("no\n");
        let up = up.finish().exits(4);
        up.says("since they were shown: output.policy");
        assert!(!workspace.read(STATE).contains("admin"));
    });
}

#[test]
fn may_differ_frees_the_value_that_it_names_and_no_other() {
    isolated(|| {
        let keys = "[approval]\nmay_differ = ['terraform_data.app.input.image']";
        let workspace = two_stages(&[BASE, APP_CODE], keys);
        let plan = workspace.stagectl(SAVE).exits(0);
        plan.says("terraform_data.app.input.image (listed in `may_differ`)");
        workspace.write("../image", "newer");
        workspace.write("policy.json", "admin");
        workspace.stagectl(APPROVED).exits(4).says(OTHER_VALUES);
        workspace.write("policy.json", "read");
        workspace.stagectl(APPROVED).exits(0);
        assert_eq!(input_of(&workspace, "app")["image"], "newer");
    });
}

#[test]
fn a_value_that_a_hook_of_the_run_changes_passes_an_approval() {
    isolated(|| {
        for (hook, member) in [
            (
                "before_up = [['sh', '-c', 'printf built > ../image']]",
                "image",
            ),
            (
                "after_up = [['sh', '-c', 'printf built > policy.json']]",
                "policy",
            ),
        ] {
            let workspace = two_stages(&[BASE, APP_CODE], hook);
            workspace.stagectl(SAVE).exits(0);
            workspace.stagectl(APPROVED).exits(0);
            assert_eq!(input_of(&workspace, "app")[member], "built");
        }
    });
}

#[test]
fn a_plan_from_before_an_after_up_hook_or_a_wait_is_not_applied_after_it() {
    isolated(|| {
        for keys in [
            "after_up = [['sh', '-c', 'printf built > ../image']]",
            "[[stage.wait]]\ncommand = ['sh', '-c', 'printf built > ../image']",
        ] {
            let workspace = two_stages(&[BASE, APP_CODE], keys);
            let build = "apply -auto-approve -target=terraform_data.base";
            workspace.terraform(build).exits(0);
            workspace.stagectl(UP).exits(0);
            assert_eq!(input_of(&workspace, "app")["image"], "built", "{keys}");
        }
    });
}

#[test]
fn plan_and_deploy_jobs_with_different_roles_and_checkouts_share_an_approval() {
    const CODE: &str = r#"
        variable "ci_job_id" {}
        data "aws_caller_identity" "me" { name = file("../role") }
        resource "aws_iam_role" "admins" {
          name        = "admins-${data.aws_caller_identity.me.account_id}"
          description = split("/", data.aws_caller_identity.me.arn)[1]
          tags = {
            job    = "job-${var.ci_job_id}"
            folder = abspath(path.module)
            policy = file("../policy.json")
            secret = sensitive(file("../secret"))
          }
        }
        output "deployer" { value = data.aws_caller_identity.me.arn }"#;
    with_cloud("cloud-only", |workspace, _| {
        let start_job = |workspace: &mut Workspace, job: &str| {
            workspace.write(&format!("{job}/main.tf"), CODE);
            workspace.write("role", job);
            workspace.write("secret", format!("the secret of {job}"));
            workspace.set_env("TF_VAR_ci_job_id", job);
        };
        workspace.write("policy.json", "read");
        start_job(workspace, "plan");
        let plan = workspace.stagectl("plan -C plan --save-approval ../approval.json");
        plan.exits(0)
            .says("aws_iam_role.admins.description (from the caller's identity)")
            .says("aws_iam_role.admins.tags.job (from a `TF_VAR_ci_*` variable)")
            .says("aws_iam_role.admins.tags.folder (from the checkout's path)")
            .says("aws_iam_role.admins.tags.secret (sensitive)")
            .never_says("aws_iam_role.admins.name (");

        start_job(workspace, "deploy");
        let deploy = "up -C deploy --approval ../approval.json";
        workspace.write("policy.json", "admin");
        let refused = workspace.stagectl(deploy).exits(4);
        refused.says("aws_iam_role.admins.tags");
        workspace.write("policy.json", "read");
        workspace.stagectl(deploy).exits(0);
        let state = workspace.read("deploy/terraform.tfstate");
        assert!(state.contains(r#""description": "deploy""#), "{state}");
    });
}

#[test]
fn resources_that_change_in_every_plan_pass_an_approval() {
    isolated(|| {
        let code = r#"
            resource "terraform_data" "base" {
              triggers_replace = timestamp()
              input            = formatdate("hh:mm:ss", plantimestamp())
            }
            resource "terraform_data" "app" { input = { run = uuid(), at = plantimestamp() } }
            output "planned_at" { value = timeadd(plantimestamp(), "1h") }"#;
        // The wait makes the second step's plan have a later time than the first step's.
        let workspace = two_stages(&[code], "[[stage.wait]]\ncommand = ['sleep', '1']");
        let mut runs = Vec::new();
        for _ in ["a first build", "a later run"] {
            workspace.stagectl(SAVE).exits(0);
            workspace.stagectl(APPROVED).exits(0);
            runs.push(input_of(&workspace, "app")["run"].clone());
        }
        assert_ne!(runs[0], runs[1]);
    });
}

#[test]
fn a_secret_in_a_list_and_an_empty_object_hide_no_other_value() {
    isolated(|| {
        let code = r#"resource "terraform_data" "app" {
          input = [jsondecode(file("policy.json")), sensitive("hunter2-hunter2")]
          provisioner "local-exec" { command = "true" }
        }"#;
        let workspace = two_stages(&[BASE, code], "");
        let reviewed = r#"{"role": "read"}"#;
        workspace.write("policy.json", reviewed);
        let plan = workspace.stagectl(SAVE).exits(0);
        plan.says("terraform_data.app.input[1] (sensitive)")
            .says("terraform_data.app.provisioner");
        for other in [r#"{"role": "admin"}"#, r#"{"role": "read", "from": {}}"#] {
            workspace.write("policy.json", other);
            workspace.stagectl(APPROVED).exits(4).says(OTHER_VALUES);
        }
        workspace.write("policy.json", reviewed);
        workspace.stagectl(APPROVED).exits(0);
    });
}

#[test]
fn recording_a_move_stores_no_output_that_was_not_agreed() {
    isolated(|| {
        let built = r#"
            resource "terraform_data" "base" { input = 1 }
            resource "terraform_data" "old" {}"#;
        let moved = r#"
            resource "terraform_data" "base" { input = 2 }
            resource "terraform_data" "app" { input = 3 }
            moved {
              from = terraform_data.old
              to   = terraform_data.app
            }
            output "policy" { value = { id = terraform_data.app.id, policy = file("policy.json") } }"#;
        let workspace = two_stages(&[built], "");
        workspace.terraform("apply -auto-approve").exits(0);
        workspace.write("main.tf", moved);
        workspace
            .stagectl(&format!("{SAVE} --through base"))
            .exits(0);

        let mut up = workspace.start_on_terminal("up");
        up.wait_for(PROMPT);
        workspace.write("policy.json", "admin");
        up.type_in("yes\n");
        up.wait_until("it asks again", |up| {
            up.output().matches(PROMPT).count() == 2
        });
        up.type_in("no\n");
        up.finish().exits(4).says("output.policy");
        assert!(!workspace.read(STATE).contains("admin"));

        let partial = format!("{APPROVED} --through base");
        stops(&workspace, &partial, 4).says("output.policy");
        workspace.write("policy.json", "read");
        workspace.stagectl(&partial).exits(0);
    });
}

#[test]
fn an_image_that_a_hook_pushes_is_deployed_although_the_survey_saw_no_change_to_it() {
    isolated(|| {
        let code = r#"
            resource "terraform_data" "base" {
              triggers_replace = timestamp()
              provisioner "local-exec" { command = "printf x >> ../replaced" }
            }
            resource "terraform_data" "app" { input = file("../image") }
            output "both" { value = [terraform_data.base.id, terraform_data.app.output] }"#;
        let workspace = two_stages(&[code], "after_up = [['cp', '../next', '../image']]");
        workspace.terraform("apply -auto-approve").exits(0);
        workspace.write("../next", "built");
        workspace.stagectl(UP).exits(0);
        assert_eq!(input_of(&workspace, "app"), "built");
        assert_eq!(workspace.state().output("both")[1], "built");
        assert_eq!(workspace.read("../replaced"), "xx");

        workspace.stagectl(SAVE).exits(0);
        workspace.write("../next", "unreviewed");
        let up = workspace.stagectl(APPROVED).exits(4);
        up.says("update terraform_data.app");
        assert_eq!(input_of(&workspace, "app"), "built");
    });
}

#[test]
fn an_output_that_only_a_hook_changes_is_stored() {
    isolated(|| {
        let output = r#"output "image" { value = file("../image") }"#;
        let hook = "after_up = [['sh', '-c', 'printf built > ../image']]";
        let workspace = two_stages(&[BASE, output], hook);
        workspace.terraform("apply -auto-approve").exits(0);
        workspace.stagectl(SAVE).exits(0);
        workspace.stagectl(APPROVED).exits(0);
        assert_eq!(workspace.state().output("image"), "built");
    });
}
