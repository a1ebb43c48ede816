//! `plan` shows each stage and writes nothing, and an approval carries its changes and no others.

use serde_json::{Value, json};

use crate::rig::Action::Create;
use crate::rig::{Access, Cloud, Workspace, with_cloud};

const SAVE: &str = "plan --lock=false --save-approval approval.json";
const APPROVED: &str = "up --approval approval.json";

fn results(workspace: &Workspace) -> Vec<Value> {
    let report = workspace.read_json("report.json");
    let stages = report["stages"].as_array().unwrap().iter();
    stages
        .map(|stage| {
            json!([
                stage["name"],
                stage["result"],
                stage["create"],
                stage["delete"]
            ])
        })
        .collect()
}

#[track_caller]
fn assert_refused(workspace: &Workspace, cloud: &Cloud, command: &str, reason: &str) {
    let before = cloud.resources();
    workspace.stagectl(command).exits(4).says(reason);
    assert_eq!(workspace.count_calls("apply"), 0);
    assert_eq!(cloud.resources(), before);
}

#[test]
fn approvals_carry_a_first_up_a_change_after_the_token_expired_and_a_teardown() {
    with_cloud("eks", |workspace, cloud| {
        let plan = workspace
            .stagectl(&format!("{SAVE} --detailed-exitcode --report report.json"))
            .exits(2);
        plan.says("# module.eks.aws_eks_cluster.this will be created")
            .says("helm_release.app");
        let expected = [
            json!(["network", "succeeded", 3, 0]),
            json!(["cluster", "succeeded", 5, 0]),
            json!(["apps", "deferred", 1, 0]),
        ];
        assert_eq!(results(workspace), expected);
        assert_eq!(workspace.state().addresses(), [""; 0]);
        workspace.stagectl(APPROVED).exits(0);
        let cluster = cloud.cluster("main");
        assert!(
            cluster
                .objects()
                .contains(&"release/default/app".to_owned())
        );
        workspace.stagectl("plan --detailed-exitcode").exits(0);

        workspace.edit("main.tf", "\"blue\"", "\"green\"");
        let state = workspace.read("terraform.tfstate");
        workspace
            .stagectl(SAVE)
            .exits(0)
            .says("\"blue\" -> \"green\"");
        assert_eq!(workspace.read("terraform.tfstate"), state);
        let approval = workspace.read("approval.json");
        assert_eq!(cloud.secrets_in(&approval), [""; 0]);
        assert!(!approval.contains("green"));
        workspace.write("chart/templates/unreviewed.yaml", "");
        assert_refused(workspace, cloud, APPROVED, "configuration has changed");
        workspace.remove("chart/templates/unreviewed.yaml");
        cloud.expire_tokens();
        workspace.stagectl(APPROVED).exits(0);
        let settings = cluster
            .get("/api/v1/namespaces/default/configmaps/settings")
            .unwrap();
        assert_eq!(settings["data"]["colour"], "green");

        let service = "apiVersion: v1\nkind: Service\nmetadata: {name: NAME}\n\
                       spec: {type: LoadBalancer, ports: [{port: 80}]}";
        cluster.apply(&service.replace("NAME", "reviewed"));
        let state = workspace.read("terraform.tfstate");
        workspace
            .stagectl(&format!("{SAVE} --destroy"))
            .exits(0)
            .says("Service default/reviewed")
            .says("# helm_release.app will be destroyed");
        assert_eq!(workspace.read("terraform.tfstate"), state);
        cluster.apply(&service.replace("NAME", "later"));
        workspace
            .stagectl("down --approval approval.json")
            .exits(4)
            .says("Service default/later");
        assert!(
            cluster
                .objects()
                .contains(&"service/default/reviewed".to_owned())
        );
        cluster.kubectl("delete service later");
        workspace.stagectl("down --approval approval.json").exits(0);
        assert_eq!(cloud.resources(), [""; 0]);
    });
}

#[test]
#[ignore = "slow: a variant of another test"]
fn plan_and_up_fail_rather_than_take_an_unreachable_release_for_gone() {
    with_cloud("eks", |workspace, cloud| {
        workspace.edit(
            "main.tf",
            "resource \"kubernetes_config_map_v1\" \"settings\" {",
            "resource \"kubernetes_config_map_v1\" \"settings\" {\ncount = 0",
        );
        workspace.stagectl("up --auto-approve").exits(0);
        cloud.set_access(Access::Revoked);
        workspace.stagectl(SAVE).exits(1).says("401");
        assert!(!workspace.path("approval.json").exists());

        // Terraform's own plan succeeds, and would drop the release from the state.
        workspace.write("stages.toml", "[gate]\ntimeout = \"2s\"");
        workspace.stagectl("up --auto-approve").exits(1).says("401");
        assert_eq!(workspace.count_calls("apply"), 0);
        assert!(workspace.state().holds("helm_release.app"));
    });
}

#[test]
fn anything_that_differs_from_the_approval_is_refused_with_nothing_applied() {
    with_cloud("cloud-only", |workspace, cloud| {
        let stages = workspace.read("stages.toml");
        workspace.write(
            "stages.toml",
            format!(
                "[env.test]\nworkspace = \"default\"\n[env.prod]\nworkspace = \"prod\"\n{stages}"
            ),
        );
        workspace.write("names.txt", "a b");
        workspace.write(
            "more.tf",
            r#"
variable "password" {
  sensitive = true
  default   = ""
}
resource "aws_s3_bucket" "more" {
  for_each = toset(split(" ", file("names.txt")))
  name     = each.key
}"#,
        );
        workspace.stagectl("up --env test --auto-approve").exits(0);
        let given = "--env test --var owner=us";
        workspace.set_env("TF_VAR_password", "correct-horse");
        workspace.stagectl(&format!("{SAVE} {given}")).exits(0);
        assert!(!workspace.read("approval.json").contains("correct-horse"));
        let approved = format!("{APPROVED} {given}");

        assert_refused(
            workspace,
            cloud,
            &format!("{approved} --var owner=them"),
            "variables have changed",
        );
        workspace.set_env("TF_VAR_password", "another");
        assert_refused(workspace, cloud, &approved, "variables have changed");
        workspace.set_env("TF_VAR_password", "correct-horse");
        workspace.write("late.auto.tfvars", "password = \"third\"");
        assert_refused(workspace, cloud, &approved, "variables have changed");
        workspace.remove("late.auto.tfvars");

        workspace.write("new.tf", "locals {}");
        assert_refused(workspace, cloud, &approved, "configuration has changed");
        workspace.remove("new.tf");
        assert_refused(
            workspace,
            cloud,
            &format!("{APPROVED} --env prod --var owner=us"),
            "another environment",
        );
        assert_refused(
            workspace,
            cloud,
            &format!("down --approval approval.json {given}"),
            "is for `up`",
        );
        workspace.write("names.txt", "a");
        assert_refused(
            workspace,
            cloud,
            &approved,
            r#"delete aws_s3_bucket.more["b"]"#,
        );
        workspace.write("names.txt", "a b");

        let lineage = workspace.read_json("approval.json")["lineage"].to_string();
        workspace.edit("approval.json", &lineage, "\"elsewhere\"");
        assert_refused(workspace, cloud, &approved, "another state");
        workspace.edit("approval.json", "\"elsewhere\"", &lineage);

        workspace.stagectl(&approved).exits(0);
        assert_eq!(workspace.state().output("owner"), "us");
        workspace.write("approval.json", "{");
        workspace
            .stagectl(&approved)
            .exits(3)
            .says("cannot read the approval");
    });
}

#[test]
fn what_cannot_be_planned_yet_is_deferred_and_a_failed_deployment_resumes_on_its_approval() {
    with_cloud("cloud-only", |workspace, cloud| {
        let late = r#"resource "aws_s3_bucket" "late" {
          for_each = toset([aws_vpc.main.id])
          name     = "late"
        }"#;
        workspace.write("late.tf", late);
        let plan = workspace
            .stagectl(&format!("{SAVE} --report report.json"))
            .exits(0);
        plan.says("# aws_vpc.main will be created")
            .says("aws_s3_bucket.late")
            .says("Invalid for_each argument");
        assert_eq!(results(workspace)[2], json!(["storage", "deferred", 1, 0]));

        cloud
            .on(Create, "aws_security_group.nodes")
            .times(1)
            .fail("no room");
        workspace.stagectl(APPROVED).exits(1);
        workspace.stagectl(APPROVED).exits(0);
        assert!(cloud.resources().contains(&"aws_s3_bucket.late".to_owned()));

        workspace
            .stagectl("plan --destroy --detailed-exitcode --report report.json")
            .exits(2);
        let expected = [
            json!(["storage", "succeeded", 0, 2]),
            json!(["firewall", "succeeded", 0, 1]),
            json!(["network", "succeeded", 0, 3]),
        ];
        assert_eq!(results(workspace), expected);
        workspace.stagectl("plan --sweep").exits(3);
    });
}
