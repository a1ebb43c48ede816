//! Tests of the cuts that depend on a block's arguments, such as the `kind` of a manifest.

use super::*;

#[test]
fn a_manifest_of_a_built_in_kind_installs_no_crd() {
    let object = |version: &str, kind: &str| {
        let manifest = format!("{{ apiVersion = \"{version}\", kind = {kind} }}");
        format!("resource \"kubernetes_manifest\" \"first\" {{ manifest = {manifest} }}")
    };
    let yaml = |text: &str| {
        format!("resource \"kubectl_manifest\" \"first\" {{\nyaml_body = <<-Y\n{text}\n  Y\n}}")
    };
    let namespace = "  apiVersion: v1\n  kind: Namespace\n  metadata:\n    name: ${var.name}";
    for (first, steps) in [
        (object("v1", "\"Namespace\""), 1),
        (object("rbac.authorization.k8s.io/v1", "\"Role\""), 1),
        (yaml(namespace), 1),
        (yaml(&format!("{namespace}\n  ---\n  kind: Other")), 2),
        (object("v1", "\"List\""), 2),
        (object("v1", "var.kind"), 2),
        (object("${var.group}/v1", "\"Role\""), 2),
        (object("example.com/v1", "\"ConfigMap\""), 2),
        (
            object("apiextensions.k8s.io/v1", "\"CustomResourceDefinition\""),
            2,
        ),
    ] {
        let r#type = first.split('"').nth(1).unwrap();
        let workspace = on_eks(&format!(
            "{first}\nresource \"kubernetes_manifest\" \"next\" {{ depends_on = [{type}.first] }}"
        ));
        let inside = &sketch(&workspace, &[])[2];
        assert_eq!(inside.split('|').count(), steps, "{first}");
    }
}

#[test]
fn a_manifest_of_a_built_in_kind_needs_no_crd() {
    let workspace = on_eks(
        r#"resource "helm_release" "chart" {}
        resource "kubernetes_manifest" "plain" {
          manifest   = yamldecode("{apiVersion: v1, kind: ConfigMap}")
          depends_on = [helm_release.chart]
        }"#,
    );
    let expected = "in-cluster: [helm] [kubernetes] chart plain";
    assert_eq!(sketch(&workspace, &[])[2], expected);
}

#[test]
fn a_random_value_gets_no_step_of_its_own_unless_a_provider_is_configured_from_it() {
    let text = r#"resource "random_password" "word" {}
    resource "helm_release" "app" { values = [random_password.word.result] }
    "#;
    let declared = [stage("base", &["aws_eks_cluster.eks"])];
    let rest = &sketch(&on_eks(text), &declared)[1];
    assert_eq!(rest, "rest: [helm] app token word");
    let foreign = from_files(&[("main.tf", text)]);
    assert_eq!(sketch(&foreign, &[]), ["in-cluster: [helm] app word"]);

    let provider = r#"provider "helm" { kubernetes = { token = random_password.word.result } }"#;
    let configured = from_files(&[("main.tf", &[text, provider].concat())]);
    assert_eq!(sketch(&configured, &[]), ["in-cluster: word | [helm] app"]);
}

const ADD_ONS: &str = r#"
resource "aws_eks_addon" "dns" { cluster_name = aws_eks_cluster.eks.name }
resource "aws_eks_addon" "cni" { addon_name = "vpc-cni" }
resource "helm_release" "app" {}
"#;
const NODES: &str = "resource \"aws_autoscaling_group\" \"nodes\" {}\n";
const AWS_AUTH: &str = r#"
resource "kubernetes_config_map" "auth" {
  metadata { name = "aws-auth" }
"#;

#[test]
fn an_add_on_does_not_precede_the_aws_auth_that_its_nodes_need() {
    let workspace = on_eks(&[ADD_ONS, NODES, AWS_AUTH, "}"].concat());
    let automatic = [
        "cluster: cni eks nodes token",
        "in-cluster: [kubernetes] auth dns | [helm] app",
    ];
    assert_eq!(sketch(&workspace, &[])[1..], automatic);
    let declared = [
        "base: eks token vpc | [kubernetes] auth dns",
        "rest: cni nodes | [helm] app",
    ];
    let base = stage("base", &["aws_eks_addon.dns"]);
    assert_eq!(sketch(&workspace, &[base]), declared);
}

#[test]
fn an_add_on_stays_first_if_no_node_needs_aws_auth_or_aws_auth_depends_on_the_add_on() {
    let bastion = "resource \"aws_instance\" \"nodes\" {}\n";
    for (nodes, end) in [
        (bastion, "}"),
        (NODES, "depends_on = [aws_eks_addon.dns]\n}"),
    ] {
        let workspace = on_eks(&[ADD_ONS, nodes, AWS_AUTH, end].concat());
        let expected = [
            "cluster: cni dns eks nodes token",
            "in-cluster: [helm] [kubernetes] app auth",
        ];
        assert_eq!(sketch(&workspace, &[])[1..], expected);
    }
}
