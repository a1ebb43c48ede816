//! A provisioner may write the files that later steps read.

use super::{DOWN, UP, in_two_stages};
use crate::rig::with_cloud;

#[test]
fn a_provisioner_may_rewrite_a_chart_s_values_file() {
    let code = r#"
        resource "terraform_data" "network" {
          provisioner "local-exec" { command = "echo 'tag: built' > chart/values.yaml" }
        }
        resource "terraform_data" "release" {
          input      = { chart = "./chart" }
          depends_on = [terraform_data.network]
          provisioner "local-exec" { command = "cp ${self.input.chart}/values.yaml installed" }
        }"#;
    let workspace = in_two_stages(code);
    workspace.write("chart/Chart.yaml", "name: app");
    workspace.write("chart/values.yaml", "tag: none");
    workspace.stagectl(UP).exits(0);
    assert_eq!(workspace.read("installed"), "tag: built\n");
}

const WRITER: &str = r#"
resource "terraform_data" "kubeconfig" {
  triggers_replace = timestamp()
  provisioner "local-exec" {
    command     = "printf %s \"$CONTENT\" > kubeconfig"
    environment = { CONTENT = azurerm_kubernetes_cluster.main.kube_config_raw }
  }
}

provider "kubernetes" { config_path = "./kubeconfig" }

resource "kubernetes_config_map_v1" "app" {
  metadata { name = "app" }
  data       = { colour = "blue" }
  depends_on = [terraform_data.kubeconfig]
}
"#;

#[test]
#[ignore = "slow: needs a cluster"]
fn on_a_fresh_runner_up_first_runs_the_provisioner_that_writes_the_kubeconfig() {
    with_cloud("gate-certificate", |workspace, cloud| {
        workspace.write("app.tf", WRITER);
        workspace.stagectl(UP).exits(0);

        workspace.remove("kubeconfig");
        workspace.edit("app.tf", "blue", "green");
        workspace.stagectl(UP).exits(0);
        let path = "/api/v1/namespaces/default/configmaps/app";
        let app = cloud.cluster("main").get(path).unwrap();
        assert_eq!(app["data"]["colour"], "green");
    });
}

#[test]
#[ignore = "slow: a variant that follows the advice, with a cluster"]
fn the_advice_for_a_missing_kubeconfig_names_its_provisioner_and_works() {
    with_cloud("gate-certificate", |workspace, cloud| {
        workspace.write("app.tf", WRITER);
        workspace.stagectl(UP).exits(0);

        workspace.remove("kubeconfig");
        workspace
            .stagectl(&format!("{UP} --through cluster"))
            .exits(0);
        workspace.remove("kubeconfig");
        let target = "--target terraform_data.kubeconfig";
        let down = workspace.stagectl(DOWN).exits(1);
        down.says(&format!("stagectl up {target}"));
        workspace.stagectl(&format!("{UP} {target}")).exits(0);

        workspace.remove("kubeconfig");
        let once = "lifecycle { ignore_changes = all }";
        workspace.edit("app.tf", "triggers_replace = timestamp()", once);
        let replace = "--replace terraform_data.kubeconfig";
        let up = workspace.stagectl(UP).exits(1);
        up.says(replace).never_says("tainted");
        workspace
            .stagectl(&format!("{UP} {target} {replace}"))
            .exits(0);
        workspace.stagectl(DOWN).exits(0);
        assert_eq!(cloud.resources(), [""; 0]);
    });
}
