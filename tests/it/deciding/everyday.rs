//! What `status`, `stages` and a run's messages tell.

use std::os::unix::fs::symlink;

use serde_json::{Value, json};

use crate::rig::{Cloud, Finished, STAGECTL, Workspace, tool, with_cloud};

const UP: &str = "up --auto-approve";

/// For the `gate-token` fixture.
const HELM: &str = r#"
terraform {
  required_providers {
    helm = { source = "hashicorp/helm", version = "3.1.2" }
  }
}
provider "helm" {
  kubernetes = {
    host                   = local.endpoint
    cluster_ca_certificate = local.authority
    token                  = local.token
  }
}
resource "helm_release" "app" {
  name   = "app"
  chart  = "./chart"
  wait   = false
  values = ["colour: blue"]
}"#;

/// With red, the upgrade changes the first object, and then fails at the second.
const TEMPLATE: &str = r#"
apiVersion: v1
kind: ConfigMap
metadata: {name: app}
data: {colour: {{ .Values.colour }} }
{{- if eq .Values.colour "red" }}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: not_valid}
{{- end }}
"#;

fn colour(cloud: &Cloud) -> Value {
    let path = "/api/v1/namespaces/default/configmaps/app";
    cloud.cluster("main").get(path).unwrap()["data"]["colour"].clone()
}

/// Installs the release, and lets this many upgrades fail. Returns the last run.
fn fail_upgrades(workspace: &Workspace, helm: &str, count: usize) -> Finished {
    symlink(STAGECTL, workspace.beside("bin/stagectl")).unwrap();
    symlink(tool("helm"), workspace.beside("bin/helm")).unwrap();
    workspace.write(
        "chart/Chart.yaml",
        "apiVersion: v2\nname: app\nversion: 1.0.0",
    );
    workspace.write("chart/templates/app.yaml", TEMPLATE);
    workspace.write("helm.tf", helm);
    workspace.stagectl(UP).exits(0);
    workspace.edit("helm.tf", "blue", "red");
    workspace.edit("chart/Chart.yaml", "1.0.0", "2.0.0");
    for _ in 1..count {
        workspace.stagectl(UP).exits(1);
    }
    workspace.stagectl(UP).exits(1)
}

/// Follows the hints of a failed upgrade. The rollback makes the given revision.
fn go_back(workspace: &Workspace, cloud: &Cloud, failed: &Finished, revision: u32) {
    let output = failed.output();
    let rollback = output.lines().find_map(|line| line.split_once(" back: "));
    let mut commands = vec![rollback.unwrap().1.to_owned()];
    commands.extend(failed.advice());
    assert_eq!(colour(cloud), "red");
    workspace.paste(&commands);

    assert_eq!(colour(cloud), "blue");
    let stored = workspace.state().instance("helm_release.app")["attributes"].clone();
    let metadata = stored["metadata"].get(0).unwrap_or(&stored["metadata"]);
    assert_eq!(stored["status"], "deployed");
    assert_eq!(stored["version"], "1.0.0");
    assert_eq!(stored["values"], json!(["colour: blue"]));
    assert_eq!(metadata["revision"], revision);
    assert_eq!(metadata["values"], r#"{"colour":"blue"}"#);

    workspace.edit("helm.tf", "red\"", "blue\"");
    workspace.edit("chart/Chart.yaml", "2.0.0", "1.0.0");
    workspace.stagectl("plan --detailed-exitcode").exits(0);
}

#[test]
fn a_failed_upgrade_shows_in_status_and_its_way_back_leaves_state_and_release_in_agreement() {
    with_cloud("gate-token", |workspace, cloud| {
        let failed = fail_upgrades(workspace, HELM, 1).says("then undo the change in your code");
        workspace
            .stagectl("status")
            .exits(0)
            .says("release default/app (helm_release.app): failed at revision 2")
            .says("to roll it back: stagectl exec -- helm rollback app 1 --namespace default");
        go_back(workspace, cloud, &failed, 3);
    });
}

#[test]
#[ignore = "slow: a variant of another test"]
fn the_way_back_skips_an_earlier_failure_with_helm_provider_2_and_records_in_config_maps() {
    with_cloud("gate-token", |workspace, cloud| {
        let helm = HELM.replace("3.1.2", "2.17.0").replace(
            "kubernetes = {",
            "helm_driver = \"configmap\"\nkubernetes {",
        );
        let failed = fail_upgrades(workspace, &helm, 2);
        go_back(workspace, cloud, &failed, 4);
    });
}

#[test]
#[ignore = "slow: needs a cluster for two decisions"]
fn status_shows_a_pending_release_and_a_kubeconfig_names_the_link_to_stagectl() {
    with_cloud("gate-token", |workspace, cloud| {
        // Helm itself rolls back an atomic upgrade, so there is nothing to advise or to show.
        let helm = HELM.replace("wait ", "atomic = true\nwait ");
        fail_upgrades(workspace, &helm, 1).never_says("helm rollback");
        workspace
            .stagectl("status")
            .exits(0)
            .never_says("default/app");

        let label = "label secret sh.helm.release.v1.app.v3 status=pending-rollback --overwrite";
        cloud.cluster("main").kubectl(label).exits(0);
        let status = workspace.stagectl("status --format json").exits(0);
        let status: Value = serde_json::from_str(&status.stdout).unwrap();
        let release = &status["stages"][1]["releases"][0];
        assert_eq!(release["status"], "pending-rollback");
        assert_eq!(release["revision"], 3);

        let link = workspace.beside("bin/stagectl");
        workspace
            .run("stagectl kubeconfig")
            .exits(0)
            .says(link.to_str().unwrap())
            .never_says(STAGECTL);

        // A version manager puts the version's own folder on `PATH`.
        let folder = workspace.beside(env!("CARGO_PKG_VERSION"));
        std::fs::create_dir(&folder).unwrap();
        std::fs::copy(STAGECTL, folder.join("stagectl")).unwrap();
        let script = format!(
            "sh -c 'PATH={}:$PATH stagectl kubeconfig'",
            folder.display()
        );
        let kubeconfig = workspace.run(&script).exits(0);
        let kubeconfig: Value = serde_saphyr::from_str(&kubeconfig.stdout).unwrap();
        assert_eq!(
            kubeconfig["users"][0]["user"]["exec"]["command"],
            "stagectl"
        );

        // The stagectl on `PATH` is another program than this copy, and may be older.
        let copy = folder.join("stagectl").display().to_string();
        for command in ["kubeconfig", "exec -- kubectl config view"] {
            let script = format!("sh -c '{copy} {command}'");
            workspace.run(&script).exits(0).says(&copy);
        }
    });
}

/// A workspace that is one module.
fn platform(stages: &str) -> Workspace {
    let workspace = Workspace::empty();
    workspace.write("main.tf", r#"module "all" { source = "./all" }"#);
    let mut module = r#"
resource "aws_vpc" "main" {}
resource "aws_subnet" "main" { vpc_id = aws_vpc.main.id }
resource "aws_eks_cluster" "main" { subnet = aws_subnet.main.id }
resource "aws_s3_bucket" "off" { count = 0 }
resource "helm_release" "app" { depends_on = [aws_eks_cluster.main] }
"#
    .to_owned();
    for number in 1..=40 {
        module += &format!("resource \"aws_iam_role\" \"r{number}\" {{}}\n");
    }
    workspace.write("all/main.tf", module);
    workspace.write("stages.toml", stages);
    workspace
}

fn stage(name: &str, target: &str) -> String {
    format!("[[stage]]\nname = '{name}'\ntargets = ['module.all.{target}']\n")
}

#[test]
fn stages_lists_every_block_on_request_and_its_json_marks_the_disabled_ones() {
    let workspace = platform("");
    let text = workspace.stagectl("stages").exits(0);
    text.says("of 44 blocks)").says("use -v").never_says("r40");
    let mut text = workspace.stagectl("stages -v").exits(0);
    for number in 1..=40 {
        text = text.says(&format!("- module.all.aws_iam_role.r{number}"));
    }
    text.never_says("of 44 blocks").never_says("last stage");

    let json = workspace.stagectl("stages -v --format json").exits(0);
    let json: Value = serde_json::from_str(&json.stdout).unwrap();
    let last = &json["stages"].as_array().unwrap().last().unwrap()["steps"][0];
    assert_eq!(last["disabled"], json!(["module.all.aws_s3_bucket.off"]));
}

#[test]
fn stages_says_why_a_stage_is_empty_and_when_a_cluster_is_in_the_last() {
    let subnet = stage("subnets", "aws_subnet.main");
    let stages = [
        &subnet,
        &stage("vpc", "aws_vpc.main"),
        &stage("again", "aws_subnet.main"),
    ];
    let text = platform(&stages.map(String::as_str).concat()).stagectl("stages");
    text.exits(0)
        .says(
            "module.all.aws_vpc.main is in the earlier stage subnets, whose target \
             module.all.aws_subnet.main depends on it.",
        )
        .says("whose target module.all.aws_subnet.main covers it.")
        .says("The cluster module.all.aws_eks_cluster.main has fallen into the last stage");

    let sound = platform(&(subnet + &stage("cluster", "aws_eks_cluster.main")));
    let text = sound.stagectl("stages").exits(0);
    text.never_says("last stage").never_says("earlier stage");
}

const VARIABLES: &str = r#"
variable "password" {
  sensitive = true
}
variable "size" { default = 1 }
variable "zones" { default = [] }
resource "terraform_data" "app" { input = [var.password, var.size, var.zones] }
"#;

#[test]
fn a_missing_secret_is_to_be_set_in_the_environment() {
    let workspace = Workspace::empty();
    workspace.write("main.tf", VARIABLES);
    let plan = workspace.stagectl("plan").exits(3);
    plan.says("set it in the environment as TF_VAR_password")
        .never_says("--var")
        .never_says("stages.toml");

    workspace.edit("main.tf", "default = 1", "");
    let plan = workspace.stagectl("plan").exits(3);
    plan.says("TF_VAR_password")
        .says("give the others with --var");
}

#[test]
fn a_refused_approval_names_the_changed_variable_and_holds_no_value() {
    let mut workspace = Workspace::empty();
    workspace.write("main.tf", VARIABLES);
    workspace.write("terraform.tfvars", "size = 2\nzones = [\"north\"]\n");
    workspace.set_env("TF_VAR_password", "correct-horse");
    workspace.stagectl("plan --save-approval a.json").exits(0);
    let approval = workspace.read("a.json");
    assert!(!approval.contains("correct-horse") && !approval.contains("north"));
    let refused = |workspace: &Workspace| workspace.stagectl("up --approval a.json").exits(4);

    workspace.edit("terraform.tfvars", "north", "south");
    refused(&workspace)
        .says("`zones` has another value")
        .never_says("size")
        .never_says("password")
        .never_says("south");

    workspace.write("terraform.tfvars", "zones = [\"north\"]\n");
    workspace.set_env("TF_VAR_password", "battery-staple");
    refused(&workspace)
        .says("since the approval was made: password, size")
        .says("`size` was given for the approval, but is not now")
        .never_says("battery-staple");

    // Earlier releases wrote no checksums.
    let mut older = workspace.read_json("a.json");
    older.as_object_mut().unwrap().remove("variable_checksums");
    workspace.write("a.json", older.to_string());
    refused(&workspace).says("an older stagectl made it");
    workspace.write("terraform.tfvars", "size = 2\nzones = [\"north\"]\n");
    workspace.set_env("TF_VAR_password", "correct-horse");
    workspace.stagectl("up --approval a.json").exits(0);
}
