//! Which files beside the Terraform code count as code.

use super::{load_folder, write};

const MAIN: &str = r#"
provider "kubernetes" { token = yamldecode(file("token.yaml")).token }
locals {
  kubeconfig = file("kubeconfig.yaml")
  policy     = templatefile("${path.root}/policy.json", {})
}
resource "helm_release" "app" {
  chart  = "${path.module}/app"
  values = [file("values.yaml"), file("${var.name}.yaml"), file("key.json")]
}
resource "helm_release" "kept" {
  repository = "./charts"
  chart      = "kept"
}
resource "helm_release" "packaged" { chart = "./built.tgz" }
resource "helm_release" "remote" { chart = "redis" }
module "addons" {
  source   = "./addons"
  releases = { one = { chart = "./given" } }
}"#;

const ADDONS: &str = r#"
resource "a" "b" {
  nested { text = file("${path.module}/manifest.yml") }
}"#;

fn digest(changed: &[(&str, &str)]) -> String {
    let dir = tempfile::tempdir().unwrap();
    let files = [
        ("main.tf", MAIN),
        ("addons/main.tf", ADDONS),
        ("values.yaml", "a: 1\nb: 2\n"),
        ("app/Chart.yaml", ""),
        ("charts/kept/Chart.yaml", ""),
        ("given/Chart.yaml", ""),
    ];
    write(dir.path(), &files);
    write(dir.path(), changed);
    let workspace = load_folder(dir.path(), false).unwrap();
    workspace.attachments_digest(dir.path())
}

#[test]
fn templates_yaml_and_local_charts_change_the_attachments_digest() {
    for file in [
        "policy.json",
        "values.yaml",
        "addons/manifest.yml",
        "app/Chart.yaml",
        "app/templates/new.yaml",
        "app/charts/inner/values.yaml",
        "charts/kept/values.yaml",
        "given/values.yaml",
    ] {
        assert_ne!(digest(&[(file, "changed")]), digest(&[]), "{file}");
    }
}

#[test]
fn credentials_downloads_and_line_endings_do_not_change_the_attachments_digest() {
    for file in [
        "token.yaml",
        "kubeconfig.yaml",
        "key.json",
        "built.tgz",
        "redis/notes.md",
        "manifest.yml",
        "app/Chart.lock",
        "app/charts/downloaded-1.0.0.tgz",
        "app/.values.yaml.swp",
    ] {
        assert_eq!(digest(&[(file, "changed")]), digest(&[]), "{file}");
    }
    assert_eq!(digest(&[("values.yaml", "a: 1\r\nb: 2\r\n")]), digest(&[]));
}
