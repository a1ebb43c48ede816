//! The gate waits with each provider's own credentials, and names the layer that fails.

use base64::prelude::{BASE64_STANDARD, Engine};

use crate::rig::{Access, Cloud, Workspace, with_cloud};

const TOKEN: &str = "
  host                   = local.endpoint
  cluster_ca_certificate = local.authority
  token                  = local.token";

const EXEC_PLUGIN: &str = r#"
  host                   = local.endpoint
  cluster_ca_certificate = local.authority
  exec {
    api_version = "client.authentication.k8s.io/v1beta1"
    command     = "cloud-token"
  }"#;

const CLIENT_CERTIFICATE: &str = "
  host                   = local.admin.host
  cluster_ca_certificate = base64decode(local.admin.cluster_ca_certificate)
  client_certificate     = base64decode(local.admin.client_certificate)
  client_key             = base64decode(local.admin.client_key)";

const KUBECONFIG: &str = r#"
  config_path    = local_sensitive_file.kubeconfig.filename
  config_context = "test""#;

const KUBECONFIG_FILE: &str = r#"
resource "local_sensitive_file" "kubeconfig" {
  filename = "${path.root}/kubeconfig"
  content  = azurerm_kubernetes_cluster.main.kube_config_raw
}"#;

fn add_config_map(workspace: &Workspace, arguments: &str) {
    let object =
        "resource \"kubernetes_config_map_v1\" \"app\" {\n  metadata { name = \"app\" }\n}";
    workspace.write(
        "app.tf",
        format!("provider \"kubernetes\" {{\n{arguments}\n}}\n{object}\n"),
    );
}

fn add_release(workspace: &Workspace, version: &str, body: &str) {
    workspace.copy_in("tests/fixtures/eks/chart", "chart");
    let configuration = format!(
        r#"
terraform {{
  required_providers {{
    helm = {{ source = "hashicorp/helm", version = "{version}" }}
  }}
}}
provider "helm" {{
  {body}
}}
resource "helm_release" "app" {{
  name  = "app"
  chart = "./chart"
}}
"#
    );
    workspace.write("app.tf", configuration);
}

/// Asserts that the gate waits for access. It can see the 403 begin and end only if it logs in as
/// the provider does.
fn the_gate_waits_for_access(workspace: &Workspace, cloud: &Cloud) {
    cloud.set_access(Access::Forbidden);
    let mut up = workspace.start("up --auto-approve --report report.json -vvv");
    up.wait_until("the cluster turns it down", |_| {
        !cloud.refusals().is_empty()
    });
    up.wait_until("it names the 403", |up| names(&up.output(), "403"));
    cloud.set_access(Access::Granted);

    let up = up.finish().exits(0);
    assert!(
        cloud
            .cluster("main")
            .objects()
            .contains(&"configmap/default/app".into())
    );
    let report = workspace.read_json("report.json");
    let stages = report["stages"].as_array().unwrap();
    assert!(stages.iter().all(|stage| stage["retries"] == 0), "{report}");
    assert_eq!(cloud.secrets_in(&up.output()), [""; 0]);
}

/// Whether the text has the layer as a whole word, and not as part of a port or a time.
fn names(text: &str, layer: &str) -> bool {
    let word = regex::Regex::new(&format!(r"(^|[\s(]){layer}\b")).unwrap();
    word.is_match(text)
}

#[test]
fn the_gate_waits_with_a_token() {
    with_cloud("gate-token", |workspace, cloud| {
        add_config_map(workspace, TOKEN);
        the_gate_waits_for_access(workspace, cloud);
    });
}

#[test]
fn the_gate_waits_with_an_exec_plugin() {
    with_cloud("gate-token", |workspace, cloud| {
        add_config_map(workspace, EXEC_PLUGIN);
        the_gate_waits_for_access(workspace, cloud);
    });
}

#[test]
fn the_gate_waits_with_a_client_certificate() {
    with_cloud("gate-certificate", |workspace, cloud| {
        add_config_map(workspace, CLIENT_CERTIFICATE);
        the_gate_waits_for_access(workspace, cloud);
    });
}

#[test]
#[ignore = "slow: a variant of another test"]
fn the_gate_waits_with_a_kubeconfig_file() {
    with_cloud("gate-certificate", |workspace, cloud| {
        workspace.write("kubeconfig.tf", KUBECONFIG_FILE);
        add_config_map(workspace, KUBECONFIG);
        the_gate_waits_for_access(workspace, cloud);
    });
}

#[test]
fn the_gate_waits_for_helm_provider_2() {
    with_cloud("gate-token", |workspace, cloud| {
        add_release(
            workspace,
            "2.17.0",
            &format!("kubernetes {{{EXEC_PLUGIN}\n}}"),
        );
        the_gate_waits_for_access(workspace, cloud);
    });
}

#[test]
#[ignore = "slow: a variant of another test"]
fn the_gate_waits_for_helm_provider_3() {
    with_cloud("gate-token", |workspace, cloud| {
        let arguments = EXEC_PLUGIN.replace("exec {", "exec = {");
        add_release(
            workspace,
            "3.1.2",
            &format!("kubernetes = {{{arguments}\n}}"),
        );
        the_gate_waits_for_access(workspace, cloud);
    });
}

#[test]
fn a_gate_that_stays_closed_names_the_failing_layer() {
    with_cloud("gate-token", |workspace, cloud| {
        cloud.create("aws_eks_cluster.main");
        let cluster = cloud.cluster("main");
        let token = cloud.token();
        workspace.write("stages.toml", "[gate]\ntimeout = \"3s\"\n");
        workspace.install("cloud-token", &format!("echo {token}; exit 1"));
        let fails_at = |layer: &str, arguments: &str, [endpoint, authority, token]: [&str; 3]| {
            let authority = BASE64_STANDARD.encode(authority);
            let locals = format!(
                "endpoint = {endpoint:?}\nauthority = base64decode({authority:?})\ntoken = {token:?}"
            );
            workspace.write("main.tf", format!("locals {{\n{locals}\n}}\n"));
            add_config_map(workspace, arguments);

            let output = workspace.stagectl("up --auto-approve").exits(1).output();
            assert!(names(&output, layer), "{layer} is not named");
            assert_eq!(cloud.secrets_in(&output), [""; 0]);
            assert_eq!(workspace.state().addresses(), [""; 0]);
        };

        let endpoint = &cluster.endpoint();
        let authority = &cluster.authority;
        // A label that is too long fails in the resolver itself, before any server is asked.
        let nameless = format!("https://{}.invalid", "x".repeat(64));
        fails_at("DNS", TOKEN, [&nameless, authority, &token]);
        fails_at(
            "TLS",
            TOKEN,
            [endpoint, &cluster.client.certificate, &token],
        );
        fails_at("exec plugin", EXEC_PLUGIN, [endpoint, authority, &token]);
        cloud.set_access(Access::Revoked);
        fails_at("401", TOKEN, [endpoint, authority, &token]);
        cluster.kill();
        fails_at("TCP", TOKEN, [endpoint, authority, &token]);
    });
}

#[test]
fn a_missing_exec_plugin_is_found_before_anything_is_built() {
    with_cloud("gate-token", |workspace, cloud| {
        add_config_map(
            workspace,
            &EXEC_PLUGIN.replace("cloud-token", "absent-plugin"),
        );
        workspace
            .stagectl("up --auto-approve")
            .exits(3)
            .says("absent-plugin");
        assert_eq!(cloud.resources(), [""; 0]);
    });
}
