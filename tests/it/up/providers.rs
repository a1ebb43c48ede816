//! Providers whose cluster or credentials come from somewhere unusual.

use super::*;
use crate::rig::{Cloud, Program, with_cloud};

/// Makes the `gate-token` fixture find its cluster through a data source.
fn use_cluster_made_elsewhere(workspace: &Workspace) {
    workspace.edit("main.tf", "resource \"aws", "data \"aws");
    workspace.edit("main.tf", "aws_eks_cluster.", "data.aws_eks_cluster.");
}

const KUBECTL: &str = r#"
terraform {
  required_providers {
    kubectl = { source = "alekc/kubectl" }
  }
}
provider "kubectl" {
  host                   = local.endpoint
  cluster_ca_certificate = local.authority
  token                  = local.token
  load_config_file       = false
}
resource "kubectl_manifest" "app" {
  yaml_body = yamlencode({ apiVersion = "v1", kind = "ConfigMap", metadata = { name = "app", namespace = "default" } })
}
"#;

#[test]
fn the_kubectl_provider_has_its_own_gate() {
    with_cloud("gate-token", |workspace, cloud| {
        workspace.write("app.tf", KUBECTL);
        let events = up(workspace, "");
        assert_eq!(events.of("gate_opened", "provider"), ["kubectl"]);
        assert_eq!(cloud.cluster("main").objects(), ["configmap/default/app"]);
        assert_settled(workspace);
    });
}

#[test]
fn a_cluster_made_elsewhere_is_gated_and_filled() {
    with_cloud("gate-token", |workspace, cloud| {
        cloud.create("aws_eks_cluster.main");
        use_cluster_made_elsewhere(workspace);
        workspace.write("app.tf", [PROVIDER, &config_map("app", "")].concat());
        let events = up(workspace, "");
        assert_eq!(events.of("gate_opened", "provider"), ["kubernetes"]);
        assert_eq!(plans_and_applies(workspace), (1, 1));
        assert_eq!(cloud.cluster("main").objects(), ["configmap/default/app"]);
    });
}

#[test]
fn without_the_relay_an_ephemeral_token_is_unverified_until_a_command_gives_credentials() {
    with_cloud("gate-token", |workspace, cloud| {
        use_ephemeral_token(workspace, cloud);
    });
}

#[test]
#[ignore = "slow: a variant of another test"]
fn opentofu_s_opening_of_an_ephemeral_resource_is_no_change() {
    with_cloud("gate-token", |workspace, cloud| {
        workspace.use_program(Program::Tofu);
        use_ephemeral_token(workspace, cloud);
        up(workspace, "");
        assert_eq!(plans_and_applies(workspace), (1, 0));
        workspace.stagectl("down --auto-approve").exits(0);
        assert_eq!(cloud.resources(), [""; 0]);
    });
}

fn use_ephemeral_token(workspace: &Workspace, cloud: &Cloud) {
    let ephemeral = "ephemeral \"random_password\" \"salt\" { length = 8 }\n";
    let provider = PROVIDER.replace(
        "local.token",
        "trimsuffix(local.token, ephemeral.random_password.salt.result)",
    );
    workspace.write("provider.tf", provider + ephemeral);
    workspace.write("first.tf", config_map("first", ""));
    workspace.write("stages.toml", "[terraform]\nrelay = false\n");
    let events = up(workspace, "");
    assert_eq!(events.of("gate_unverified", "provider"), ["kubernetes"]);
    assert_eq!(events.of("gate_opened", "provider"), [""; 0]);

    let cluster = cloud.cluster("main");
    workspace.write("kubernetes.json", cluster.kubeconfig());
    workspace.install("credentials", "cat \"$STAGECTL_PROVIDER.json\"");
    let command = "[gate]\nkubeconfig_command = [\"credentials\"]\n";
    workspace.write("stages.toml", command);
    workspace.write("second.tf", config_map("second", ""));
    let events = up(workspace, "");
    assert_eq!(events.of("gate_unverified", "provider"), [""; 0]);
    assert_eq!(events.of("gate_opened", "provider"), ["kubernetes"]);
    assert_eq!(
        cluster.objects(),
        ["configmap/default/first", "configmap/default/second"]
    );
}

const KUBECONFIG_FILE: &str = r#"
resource "local_file" "kubeconfig" {
  filename = "${path.root}/.kube/config"
  content  = azurerm_kubernetes_cluster.main.kube_config_raw
}
provider "kubernetes" {
  config_path = local_file.kubeconfig.filename
}
"#;

#[test]
fn a_machine_without_the_kubeconfig_file_goes_up_and_down() {
    with_cloud("gate-certificate", |workspace, cloud| {
        let forget_file = || std::fs::remove_dir_all(workspace.path(".kube")).unwrap();
        workspace.write("provider.tf", KUBECONFIG_FILE);
        workspace.write("first.tf", config_map("first", ""));
        up(workspace, "");

        forget_file();
        workspace.write("second.tf", config_map("second", ""));
        up(workspace, "");
        assert_eq!(plans_and_applies(workspace), (1, 1));
        assert_eq!(cloud.cluster("main").objects().len(), 2);

        forget_file();
        workspace.stagectl("down --auto-approve").exits(0);
        assert_eq!(workspace.state().addresses(), [""; 0]);
        assert_eq!(cloud.ledger().0.last().unwrap().objects_left, [""; 0]);
        assert!(!workspace.path(".kube/config").exists());
    });
}
