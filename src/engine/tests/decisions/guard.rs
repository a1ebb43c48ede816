//! When `up` may destroy a cluster.

use super::*;
use crate::engine::safety::guard;

const APP: &str = r#"resource "helm_release" "app" {}"#;

const EDGE: &str = r#"
resource "aws_eks_cluster" "edge" {}
provider "kubernetes" {
  alias = "edge"
  host  = aws_eks_cluster.edge.endpoint
}
resource "kubernetes_secret" "far" { provider = kubernetes.edge }
"#;

fn passes(case: &Case, sketch: &str) -> bool {
    guard::check(case.facts(), case.changes(sketch).iter()).is_ok()
}

#[test]
fn only_the_delete_or_replacement_of_a_cluster_is_refused() {
    let case = Case::on_eks(APP);
    for (sketch, expected) in [
        ("~eks ±vpc -app", "ok"),
        ("!eks", "ok"),
        (
            "-app -eks",
            "the plan would destroy the cluster aws_eks_cluster.eks",
        ),
        (
            "±eks",
            "the plan would replace the cluster aws_eks_cluster.eks",
        ),
    ] {
        let changes = case.changes(sketch);
        assert_eq!(
            verdict(guard::check(case.facts(), changes.iter())),
            expected
        );
    }
}

#[test]
fn allow_cluster_destroy_covers_the_clusters_that_it_names() {
    for (unnamed, name, sketch, expected) in [
        (true, None, "±eks", true),
        (false, Some("aws_eks_cluster.eks"), "±eks", true),
        (false, Some("aws_eks_cluster.eks"), "±eks -edge", false),
    ] {
        let mut case = Case::on_eks(EDGE);
        let permission = &mut case.request.allow_cluster_destroy;
        permission.unnamed = unnamed;
        permission.names.extend(name.map(str::to_owned));
        assert_eq!(passes(&case, sketch), expected, "{name:?} {sketch}");
    }
}

#[test]
fn a_tainted_cluster_is_replaced_without_the_flag_only_if_nothing_can_be_in_it() {
    let tainted = |more| Case::on_eks(more).with("eks", |cluster| cluster.tainted = true);
    let ambient = r#"resource "kubectl_manifest" "anywhere" {}"#;
    for (what, case, expected) in [
        ("empty", tainted(""), true),
        ("sound", Case::on_eks(""), false),
        ("filled", tainted(APP), false),
        ("objects elsewhere", tainted(EDGE), true),
        (
            "their cluster unbuilt",
            tainted(EDGE).without("edge"),
            false,
        ),
        ("objects anywhere", tainted(ambient), false),
        ("beside the old one", tainted("").with_deposed("eks"), false),
    ] {
        assert_eq!(passes(&case, "±eks"), expected, "{what}");
    }
}

#[test]
fn a_deposed_object_is_not_among_the_state_s_clusters() {
    let case = Case::on_eks(APP).with_deposed("eks");
    let clusters = guard::clusters(&case.project, &case.state);
    let ids = Vec::from_iter(clusters.iter().map(|cluster| cluster.text("id")));
    assert_eq!(ids, [Some("eks")]);
}

#[test]
fn a_declared_cluster_that_is_renamed_without_moved_is_still_guarded() {
    let files = |r#type: &str, name: &str, more: &str| {
        let code = format!(
            r#"resource "{type}" "{name}" {{}}
            resource "hcloud_server" "kept" {{}}
            provider "helm" {{ kubernetes = {{ host = {type}.{name}.ip }} }}
            {more}"#
        );
        (code, format!("[catalog]\nclusters = [\"{type}.{name}\"]"))
    };
    let more = r#"resource "helm_release" "base" {}
        resource "helm_release" "app" { depends_on = [helm_release.base] }
        resource "hcloud_server" "spare" {}
        resource "hcloud_volume" "disk" {}"#;
    for (r#type, name, applied, sketch, expected) in [
        // The old resource is recognised as the cluster by its type, or else because the in-cluster
        // objects depend on it.
        ("hcloud_server", "new", "", "-old", false),
        ("aws_instance", "new", more, "-old", false),
        ("aws_instance", "new", more, "-disk -spare -base", true),
        ("hcloud_server", "new", more, "±kept -disk", true),
        ("hcloud_server", "old", more, "-spare", true),
    ] {
        let before = files("hcloud_server", "old", applied);
        let after = files(r#type, name, APP);
        let case = Case::new(&before.0, &before.1).edited(&after.0, &after.1);
        assert_eq!(passes(&case, sketch), expected, "{type}.{name}: {sketch}");
    }
}

#[test]
fn a_cluster_that_a_variable_switches_off_makes_no_other_resource_a_renamed_one() {
    let code = r#"variable "own" {}
        resource "aws_eks_cluster" "eks" { count = var.own }
        provider "helm" { kubernetes = { host = try(aws_eks_cluster.eks[0].endpoint, "a") } }"#;
    let before = r#"resource "aws_instance" "old" {}
        resource "helm_release" "app" { depends_on = [aws_instance.old] }"#;
    let case = Case::new(&format!("{code}\n{before}"), "").without("eks");
    let case = case.edited(&format!("{code}\n{APP}"), "");
    assert!(passes(&case, "-old"));
    assert!(!passes(&case, "-old +eks"));
}
