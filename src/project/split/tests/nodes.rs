//! Tests of what must share a step with a node group, and of provisioners that use a token.

use super::*;

const NO_CNI: &str = r#"
variable "own_cni" { default = false }
resource "aws_eks_cluster" "eks" { bootstrap_self_managed_addons = var.own_cni }
provider "kubernetes" { host = aws_eks_cluster.eks.endpoint }
provider "helm" { kubernetes = { host = aws_eks_cluster.eks.endpoint } }
resource "aws_eks_node_group" "nodes" { cluster_name = aws_eks_cluster.eks.name }
"#;
const CILIUM: &str = r#"resource "helm_release" "cni" { chart = "cilium" }"#;

fn sketch_of(parts: &[&str], declared: &[DeclaredStage]) -> String {
    sketch(&from_files(&[("main.tf", &parts.join("\n"))]), declared).join(", ")
}

#[test]
fn a_cni_shares_the_step_of_the_nodes_that_have_no_other() {
    for (more, expected) in [
        ("", "cluster: eks, in-cluster: [helm] cni nodes"),
        (
            r#"resource "aws_eks_addon" "coredns" { cluster_name = aws_eks_cluster.eks.name }
            resource "kubernetes_secret" "keys" {}
            resource "helm_release" "app" {}"#,
            "cluster: eks, in-cluster: [helm] [kubernetes] cni coredns keys nodes | [helm] app",
        ),
        (
            r#"locals { add_ons = { vpc-cni = {} } }
            resource "aws_eks_addon" "all" {
              for_each     = { for name, settings in local.add_ons : name => settings }
              cluster_name = aws_eks_cluster.eks.name
            }"#,
            "cluster: all eks nodes, in-cluster: [helm] cni",
        ),
    ] {
        assert_eq!(sketch_of(&[NO_CNI, CILIUM, more], &[]), expected, "{more}");
    }
}

#[test]
fn a_cni_and_its_nodes_stay_in_their_declared_stages() {
    let (nodes, cni) = ("aws_eks_node_group.nodes", "helm_release.cni");
    for (declared, expected) in [
        (
            vec![stage("base", &[nodes, cni])],
            "base: eks | [helm] cni nodes",
        ),
        (
            vec![stage("base", &[nodes]), stage("apps", &[cni])],
            "base: eks nodes, apps: [helm] cni",
        ),
    ] {
        assert_eq!(sketch_of(&[NO_CNI, CILIUM], &declared), expected);
    }
}

#[test]
fn a_release_follows_the_nodes_unless_they_need_it_and_can_have_it() {
    let with_cni = NO_CNI.replace("false", "true");
    let other_chart = CILIUM.replace("cilium", "shop");
    let after_nodes = CILIUM.replace('}', "\ndepends_on = [aws_eks_node_group.nodes]\n}");
    let after_nodes = after_nodes.replace('{', "{\n");
    for parts in [
        [with_cni.as_str(), CILIUM],
        [NO_CNI, other_chart.as_str()],
        [NO_CNI, after_nodes.as_str()],
    ] {
        let expected = "cluster: eks nodes, in-cluster: [helm] cni";
        assert_eq!(sketch_of(&parts, &[]), expected, "{parts:?}");
    }
}

fn script(command: &str, more: &str) -> String {
    format!(
        "resource \"terraform_data\" \"script\" {{\n\
         provisioner \"local-exec\" {{ command = {command} }}\n{more}\n}}"
    )
}

#[test]
fn a_provisioner_with_the_cluster_s_token_comes_behind_the_gate() {
    let token = "data.aws_eks_cluster_auth.token.token";
    let nodes = r#"resource "aws_eks_node_group" "nodes" { name = aws_eks_cluster.eks.name }
        resource "aws_eks_access_entry" "grant" {}"#;
    let file = format!("resource \"local_file\" \"file\" {{ content = {token} }}");
    let after_nodes = "depends_on = [aws_eks_node_group.nodes]";
    for (code, expected) in [
        (
            script("aws_eks_cluster.eks.name", ""),
            "eks grant nodes script token",
        ),
        (
            script(token, ""),
            "eks grant token | [kubernetes] nodes script",
        ),
        (
            script("self.input", &format!("input = {token}\n{after_nodes}")),
            "eks grant nodes token | [kubernetes] script",
        ),
        (
            script("local_file.file.filename", after_nodes) + "\n" + &file,
            "eks grant nodes token | [kubernetes] file script",
        ),
    ] {
        let expected = format!("network: vpc, cluster: {expected}");
        assert_eq!(sketch_of(&[EKS, nodes, &code], &[]), expected, "{code}");
    }
}

#[test]
fn a_provisioner_and_what_it_needs_stay_in_their_declared_stage() {
    let token = "data.aws_eks_cluster_auth.token.token";
    let more = format!(
        r#"resource "aws_eks_node_group" "nodes" {{ name = aws_eks_cluster.eks.name }}
        resource "aws_db_instance" "db" {{}}
        resource "local_file" "file" {{ content = {token} }}"#
    );
    let code = script("local_file.file.filename", "input = aws_db_instance.db.id");
    let workspace = on_eks(&format!("{more}\n{code}"));
    for (target, expected) in [
        ("aws_eks_node_group.nodes", "eks nodes vpc"),
        ("local_file.file", "eks file token vpc"),
    ] {
        let declared = [
            stage("base", &[target]),
            stage("apps", &["terraform_data.script"]),
        ];
        let split = split(&workspace, &catalog_of(&workspace), &declared).unwrap();
        let steps = &split.stages[0].steps;
        let blocks = steps.iter().flat_map(|step| &step.resources);
        let mut names = Vec::from_iter(blocks.map(|block| block.resource.name.clone()));
        names.sort();
        assert_eq!(names.join(" "), expected, "{target}");
    }
    let nodes = r#"resource "aws_eks_node_group" "nodes" { name = aws_eks_cluster.eks.name }"#;
    assert_eq!(
        sketch_of(&[EKS, nodes, &script(token, "")], &[stage("all", &[])]),
        "all: eks token vpc | [kubernetes] nodes script"
    );
}

#[test]
fn a_provisioner_has_a_gate_only_if_it_depends_on_what_the_provider_needs() {
    let code = r#"
        resource "aws_eks_cluster" "eks" {}
        resource "aws_eks_access_entry" "grant" { cluster_name = aws_eks_cluster.eks.name }
        data "aws_eks_cluster" "ready" { depends_on = [aws_eks_access_entry.grant] }
        data "aws_eks_cluster_auth" "token" { name = aws_eks_cluster.eks.name }
        provider "kubernetes" {
          host  = data.aws_eks_cluster.ready.endpoint
          token = data.aws_eks_cluster_auth.token.token
        }"#;
    for (more, expected) in [
        ("", false),
        ("depends_on = [aws_eks_access_entry.grant]", true),
    ] {
        let script = script("data.aws_eks_cluster_auth.token.token", more);
        let workspace = from_files(&[("main.tf", code), ("script.tf", &script)]);
        let split = split(&workspace, &catalog_of(&workspace), &[]).unwrap();
        let gates = Vec::from_iter(split.token_users.values().map(Option::is_some));
        assert_eq!(gates, [expected], "{more}");
    }
}

#[test]
fn a_cloud_s_token_counts_only_together_with_a_cluster() {
    let gke = r#"resource "google_container_cluster" "gke" {}
        data "google_client_config" "login" {}"#;
    let token = "data.google_client_config.login.access_token";
    let for_cloud = script(token, "");
    let expected = "cluster: gke login script";
    assert_eq!(sketch_of(&[gke, &for_cloud], &[]), expected);
    let for_cluster = script(&format!("[{token}, google_container_cluster.gke.ip]"), "");
    let expected = "cluster: gke login | script";
    assert_eq!(sketch_of(&[gke, &for_cluster], &[]), expected);
}

#[test]
fn a_secret_hosts_no_server_but_a_release_behind_it_does() {
    let reader = r#"provider "vault" { address = "https://vault.example" }
        resource "vault_mount" "mount" { description = kubernetes_secret_v1.secret.id }
        resource "kubernetes_namespace" "space" {}
        resource "helm_release" "chart" {}"#;
    for (parent, expected) in [
        ("kubernetes_namespace.space", vec![]),
        ("helm_release.chart", vec!["helm_release.chart"]),
    ] {
        let workspace = on_eks(&format!(
            "{reader}\nresource \"kubernetes_secret_v1\" \"secret\" {{ depends_on = [{parent}] }}"
        ));
        let split = split(&workspace, &catalog_of(&workspace), &[]).unwrap();
        assert_eq!(split.servers.len(), expected.len(), "{parent}");
        let hosts = split.servers.values().flat_map(|server| &server.hosts);
        assert_eq!(Vec::from_iter(hosts.map(ToString::to_string)), expected);
    }
}

#[test]
fn a_gate_pulls_no_node_group_into_the_stage_of_a_provisioner() {
    let code = r#"
        resource "aws_eks_cluster" "eks" {}
        resource "aws_eks_node_group" "nodes" { cluster_name = aws_eks_cluster.eks.name }
        data "aws_eks_cluster" "ready" { depends_on = [aws_eks_node_group.nodes] }
        data "aws_eks_cluster_auth" "token" { name = aws_eks_cluster.eks.name }
        provider "kubernetes" {
          host  = data.aws_eks_cluster.ready.endpoint
          token = data.aws_eks_cluster_auth.token.token
        }"#;
    let script = script("data.aws_eks_cluster_auth.token.token", "");
    let declared = [
        stage("base", &["terraform_data.script"]),
        stage("pools", &["aws_eks_node_group.nodes"]),
    ];
    let sketch = sketch_of(&[code, &script], &declared);
    let (base, pools) = sketch.split_once("pools:").unwrap();
    assert!(
        base.contains("script") && pools.contains("nodes"),
        "{sketch}"
    );
}
