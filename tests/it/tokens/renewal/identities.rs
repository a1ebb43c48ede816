//! Each provider block keeps its own identity, also where several lead to one cluster.

use super::*;

const EXEC_PLUGIN: &str = r#"exec {
    api_version = "client.authentication.k8s.io/v1beta1"
    command     = "cloud-token"
  }"#;

const CLIENT_CERTIFICATE: &str = r#"client_certificate = file("client.crt")
  client_key = file("client.key")"#;

/// Adds an alias, which creates an object in a namespace of the same name after the apply's wait.
fn add_alias(workspace: &Workspace, cloud: &Cloud, alias: &str, credentials: &str) {
    cloud
        .cluster("main")
        .kubectl(&format!("create namespace {alias}"));
    let code = format!(
        r#"provider "kubernetes" {{
          alias                  = "{alias}"
          host                   = local.endpoint
          cluster_ca_certificate = local.authority
          {credentials}
        }}
        resource "kubernetes_config_map_v1" "{alias}" {{
          provider = kubernetes.{alias}
          metadata {{
            name      = "late"
            namespace = "{alias}"
          }}
          depends_on = [kubernetes_config_map_v1.early]
        }}"#
    );
    workspace.write(&format!("{alias}.tf"), code);
}

/// Adds the aliases `blue` and `green`. Each has a role of its own, and its token comes from a
/// `data` or an `ephemeral` block.
fn add_two_roles(workspace: &Workspace, cloud: &Cloud, mode: &str) {
    for role in ["blue", "green"] {
        let source = format!(
            r#"{mode} "aws_eks_cluster_auth" "{role}" {{
              name = "main"
              tags = {{ role = "{role}" }}
            }}"#
        );
        workspace.write(&format!("{role}_token.tf"), source);
        let token = format!("token = {mode}.aws_eks_cluster_auth.{role}.token");
        add_alias(workspace, cloud, role, &token);
    }
}

#[test]
#[ignore = "slow: waits until a token has ended"]
fn aliases_keep_their_roles_and_other_credentials_are_left_alone() {
    with_held_apply(|workspace, cloud| {
        look_the_cluster_up(workspace, cloud);
        add_two_roles(workspace, cloud, "data");
        add_alias(
            workspace,
            cloud,
            "literal",
            &format!("token = {:?}", cloud.token()),
        );
        add_alias(workspace, cloud, "plugin", EXEC_PLUGIN);
        let cluster = cloud.cluster("main");
        workspace.write("client.crt", &cluster.client.certificate);
        workspace.write("client.key", &cluster.client.key);
        add_alias(workspace, cloud, "certificate", CLIENT_CERTIFICATE);

        up_outlasts_its_token(workspace, cloud);
        for (namespace, role) in [
            ("default", "deployer"),
            ("blue", "blue"),
            ("green", "green"),
            ("literal", "operator"),
            ("plugin", "plugin"),
            ("certificate", ""),
        ] {
            assert_eq!(cloud.creators_in(namespace), [role], "{namespace}");
        }
    });
}

/// Nothing in the call that configures such an alias says which one it is. So its token may not be
/// renewed at all, and the cloud goes on accepting the first.
#[test]
#[ignore = "slow: waits until a token has ended"]
fn aliases_with_ephemeral_tokens_never_get_each_other_s() {
    with_held_apply(|workspace, cloud| {
        cloud.accept_ended_tokens();
        look_the_cluster_up(workspace, cloud);
        add_two_roles(workspace, cloud, "ephemeral");
        let up = start_held(workspace, UP);
        cloud.outlast_short_tokens();
        finish_held(workspace, cloud, up);
        for (namespace, role) in [
            ("default", "deployer"),
            ("blue", "blue"),
            ("green", "green"),
        ] {
            assert_eq!(cloud.creators_in(namespace), [role], "{namespace}");
        }
    });
}
