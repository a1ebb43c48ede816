//! `skip` under `[gate]` turns a provider's wait off, and nothing else.

use super::{DOWN, UP};
use crate::rig::{Cloud, Workspace, isolated, serve, with_cloud};

#[test]
fn a_gate_that_cannot_open_offers_skip_which_lets_up_and_down_through() {
    isolated(|| {
        let mut workspace = Workspace::empty();
        let cloud = Cloud::attach(&mut workspace);
        let server = serve(|_| (502, String::new()));
        workspace.set_env("VAULT_ADDR", format!("http://{server}"));
        let code = r#"
            resource "terraform_data" "host" {
              provisioner "local-exec" { command = "true" }
            }
            provider "vault" {}
            resource "vault_mount" "secrets" {
              name       = "secrets"
              depends_on = [terraform_data.host]
            }"#;
        workspace.write("main.tf", code);
        workspace.write("stages.toml", "[gate]\ntimeout = \"1s\"\n");
        let skip = r#"skip = ["vault"]"#;
        workspace.stagectl(UP).exits(1).says(skip);

        workspace.write("stages.toml", workspace.read("stages.toml") + skip);
        workspace.stagectl(UP).exits(0);
        assert!(workspace.state().holds("vault_mount.secrets"));
        workspace.stagectl(DOWN).exits(0);
        assert_eq!(cloud.resources(), [""; 0]);

        workspace.edit("stages.toml", "vault", "valut");
        workspace.stagectl(UP).exits(3).says("no provider `valut`");
    });
}

#[test]
fn a_provider_whose_gate_is_skipped_must_still_lead_to_its_own_cluster() {
    with_cloud("gate-certificate", |workspace, cloud| {
        let code = r#"
            provider "kubernetes" { config_path = "./kubeconfig" }
            resource "kubernetes_config_map_v1" "app" {
              metadata { name = "app" }
              depends_on = [azurerm_kubernetes_cluster.main]
            }"#;
        workspace.write("app.tf", code);
        let stages = "[gate]\ntimeout = \"1s\"\nskip = [\"kubernetes\"]";
        workspace.write("stages.toml", stages);
        let build = "apply -auto-approve -target=azurerm_kubernetes_cluster.main";
        workspace.terraform(build).exits(0);
        workspace.write("kubeconfig", cloud.cluster("main").kubeconfig());
        workspace.stagectl(UP).exits(0).says("`skip` under [gate]");

        cloud.create("azurerm_kubernetes_cluster.theirs");
        let theirs = cloud.cluster("theirs");
        theirs.kubectl("create configmap app");
        workspace.write("kubeconfig", theirs.kubeconfig());
        workspace
            .stagectl(DOWN)
            .exits(1)
            .says("nothing was changed at");
        assert!(
            theirs
                .get("/api/v1/namespaces/default/configmaps/app")
                .is_some()
        );

        theirs.kill();
        workspace.stagectl(DOWN).exits(1).says("does not apply");
        assert!(workspace.state().holds("kubernetes_config_map_v1.app"));
    });
}
