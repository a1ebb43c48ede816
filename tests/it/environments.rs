//! Environments keep their states apart, and runs write the files and events that CI reads.

use serde_json::Value;

use crate::rig::{Workspace, with_cloud};

const BUCKET: &str = r#"
variable "name" {}
resource "aws_s3_bucket" "logs" { name = var.name }
"#;

fn declare(workspace: &Workspace, test: &str, prod: &str) {
    let environments = format!(
        "[env.test]\nvars = {{ name = \"test\" }}\n{test}\n[env.prod]\nvars = {{ name = \"prod\" }}\nprotected = true\n{prod}\n"
    );
    workspace.write("stages.toml", environments);
}

#[test]
fn each_environment_has_its_own_backend_and_a_protected_one_needs_its_name() {
    with_cloud("cloud-only", |workspace, cloud| {
        workspace.write(
            "main.tf",
            format!("terraform {{\n  backend \"local\" {{}}\n}}\n{BUCKET}"),
        );
        declare(workspace, "", "");
        workspace
            .stagectl("down --auto-approve --env test")
            .exits(3)
            .says("share one state");
        workspace.write("copied.hcl", "# For tests\npath = \"prod.tfstate\"\n");
        let prod = "backend_config = [\"path=prod.tfstate\"]";
        declare(workspace, "backend_config = [\"copied.hcl\"]", prod);
        workspace
            .stagectl("down --auto-approve --env test")
            .exits(3)
            .says("share one state");
        declare(workspace, "backend_config = [\"path=test.tfstate\"]", prod);
        workspace
            .stagectl("up --auto-approve")
            .exits(3)
            .says("--env");
        workspace.stagectl("up --auto-approve --env test").exits(0);
        workspace.stagectl("up --auto-approve --env prod").exits(0);
        assert_eq!(
            cloud.resources(),
            ["aws_s3_bucket.prod", "aws_s3_bucket.test"]
        );

        workspace
            .stagectl("down --auto-approve --env prod")
            .exits(4)
            .says("--confirm prod");
        workspace
            .stagectl("down --auto-approve --env test --confirm prod")
            .exits(4);
        workspace
            .stagectl("down --auto-approve --env test")
            .exits(0);
        assert_eq!(workspace.count_calls("init"), 0);
        assert_eq!(cloud.resources(), ["aws_s3_bucket.prod"]);
        workspace
            .stagectl("down --auto-approve --env prod --confirm prod")
            .exits(0);
        assert_eq!(cloud.resources(), [""; 0]);
    });
}

#[test]
fn an_unsaved_state_is_offered_only_to_its_own_environment() {
    with_cloud("cloud-only", |workspace, _| {
        workspace.write("main.tf", BUCKET);
        declare(workspace, "workspace = \"test\"", "workspace = \"prod\"");
        let up = |name| workspace.stagectl(&format!("up --auto-approve --env {name}"));
        up("prod").exits(0);
        let prod = workspace.read("terraform.tfstate.d/prod/terraform.tfstate");
        workspace.write("errored.tfstate", &prod);
        up("test").exits(1).says("only if that run had the same");

        workspace.remove("errored.tfstate");
        up("test").exits(0);
        workspace.write("errored.tfstate", &prod);
        up("test")
            .exits(1)
            .says("another state")
            .never_says("state push");

        // The advice must hold in a shell that has selected another workspace.
        let advice = up("prod").exits(1).never_says("only if").advice();
        workspace.paste(&[vec!["export TF_WORKSPACE=test".to_owned()], advice].concat());
        up("prod").exits(0);
    });
}

#[test]
fn without_a_backend_environments_need_workspaces() {
    with_cloud("cloud-only", |workspace, cloud| {
        workspace.write("main.tf", BUCKET);
        workspace.set_env("TF_WORKSPACE", "");
        for (test, prod) in [
            ("", ""),
            ("", "workspace = \"default\""),
            (
                "backend_config = [\"path=a\"]",
                "backend_config = [\"path=b\"]",
            ),
        ] {
            declare(workspace, test, prod);
            let up = workspace.stagectl("up --auto-approve --env test");
            up.exits(3).says("share one state");
        }
        workspace.set_env("TF_WORKSPACE", "prod");
        declare(workspace, "", "workspace = \"prod\"");
        let up = workspace.stagectl("up --auto-approve --env test");
        up.exits(3).says("share one state");

        declare(workspace, "workspace = \"test\"", "workspace = \"prod\"");
        workspace.stagectl("up --auto-approve --env test").exits(0);
        workspace.stagectl("up --auto-approve --env prod").exits(0);
        workspace
            .stagectl("down --auto-approve --env test")
            .exits(0);
        assert_eq!(cloud.resources(), ["aws_s3_bucket.prod"]);
        assert!(
            workspace
                .read("terraform.tfstate.d/prod/terraform.tfstate")
                .contains("aws_s3_bucket")
        );
    });
}

#[test]
fn a_run_writes_events_a_summary_and_its_open_outputs() {
    with_cloud("cloud-only", |workspace, _| {
        workspace.write(
            "secret.tf",
            "output \"password\" {\n  value = \"correct-horse\"\n  sensitive = true\n}",
        );
        let up = workspace
            .stagectl(
                "up -auto-approve -var owner=us --format json --markdown run.md --dotenv run.env",
            )
            .exits(0);
        let events: Vec<Value> = up
            .stdout
            .lines()
            .map(|line| serde_json::from_str(line).unwrap())
            .collect();
        let count = |kind: &str| events.iter().filter(|event| event["type"] == kind).count();
        assert_eq!(
            (
                count("stage_finished"),
                count("resource_finished"),
                count("run_finished")
            ),
            (3, 5, 1)
        );
        assert_eq!(events.last().unwrap()["summary"]["create"], 5);
        assert!(events.iter().all(|event| event["format_version"] == 1));
        assert_eq!(workspace.read("run.env"), "TF_OUTPUT_OWNER=us\n");
        assert!(workspace.read("run.md").contains("firewall"));
        up.never_says("correct-horse");
    });
}
