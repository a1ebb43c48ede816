//! After any cloud change or hook, the gate asks whether the identity may write.

use super::{NO_RETRIES, UP};
use crate::rig::{Access, Cloud, Workspace, with_cloud};
use crate::samples::CONFIG_MAP;

fn waits_for_the_right_to_write(workspace: &Workspace, cloud: &Cloud, name: &str) {
    cloud.set_access(Access::ReadOnly);
    let mut up = workspace.start(UP);
    up.wait_for("may not create configmaps");
    cloud.set_access(Access::Granted);
    up.finish().exits(0);
    let objects = cloud.cluster("main").objects();
    assert!(objects.contains(&format!("configmap/default/{name}")));
}

#[test]
#[ignore = "slow: a variant of another test"]
fn the_gate_waits_for_a_grant_that_a_provisioner_or_a_hook_has_made() {
    with_cloud("gate-token", |workspace, cloud| {
        workspace.stagectl(UP).exits(0);
        let grant = r#"
resource "terraform_data" "grant" {
  provisioner "local-exec" { command = "true" }
}"#;
        let after = "depends_on = [terraform_data.grant]\nmetadata";
        workspace.write("app.tf", CONFIG_MAP.replace("metadata", after) + grant);
        workspace.write("stages.toml", NO_RETRIES);
        waits_for_the_right_to_write(workspace, cloud, "app");

        let other = r#"resource "kubernetes_config_map_v1" "other" {
  metadata { name = "other" }
}"#;
        workspace.write("other.tf", other);
        let stages = r#"
[[stage]]
name = "cluster"
targets = ["aws_eks_cluster.main"]
after_up = [["true"]]
[[stage]]
name = "rest"
"#;
        workspace.write("stages.toml", [NO_RETRIES, stages].concat());
        waits_for_the_right_to_write(workspace, cloud, "other");
    });
}

#[test]
#[ignore = "slow: a whole cluster for one decision"]
fn an_identity_that_is_confined_to_a_namespace_does_not_wait_for_more() {
    with_cloud("gate-token", |workspace, cloud| {
        workspace.write("app.tf", CONFIG_MAP);
        cloud.set_access(Access::Confined);
        let up = workspace.stagectl(&format!("{UP} --format json")).exits(0);
        assert_eq!(up.stdout.matches("\"gate_waited\"").count(), 1);
        assert_eq!(cloud.cluster("main").objects(), ["configmap/default/app"]);
    });
}
