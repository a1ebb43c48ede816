//! The program of `down`.

use super::*;
use crate::engine::drain::rules::Drain;
use crate::engine::program::teardown;
use crate::model::address::Target;
use crate::model::state::Output;
use crate::ports::cluster::{Object, ObjectClass};

const APP: &str = r#"resource "helm_release" "app" {}"#;

pub fn load_balancer(name: &str) -> Object {
    Object {
        class: Some(ObjectClass::LoadBalancer),
        api_version: "v1".to_owned(),
        kind: "Service".to_owned(),
        plural: "services".to_owned(),
        namespace: Some("default".to_owned()),
        name: name.to_owned(),
        finalizers: Vec::new(),
        terminating: false,
    }
}

fn down(mut case: Case, through: Option<usize>) -> Case {
    case.request.destroys = true;
    case.request.through = through;
    case
}

/// The teardown's order, written as `Part: names | Part: names`.
fn parts(case: Case, through: Option<usize>) -> String {
    let steps = teardown::order(down(case, through).facts(), false).into_iter();
    let sketches = steps.map(|(part, _, blocks)| {
        let mut names = Vec::from_iter(blocks.into_iter().map(|block| block.resource.name));
        names.sort();
        format!("{part:?}: {}", names.join(" "))
    });
    sketches.collect::<Vec<_>>().join(" | ")
}

#[test]
fn each_block_goes_in_the_last_part_that_needs_it() {
    for (code, expected) in [
        (APP, "Objects: app"),
        // A controller and its namespace are destroyed late. The releases that use the controller
        // are not.
        (
            r#"resource "kubernetes_namespace" "system" {}
            resource "helm_release" "karpenter" { namespace = kubernetes_namespace.system.id }
            resource "helm_release" "app" { depends_on = [helm_release.karpenter] }"#,
            "Objects: app | HeldBack: karpenter system",
        ),
        // The controllers' uninstalls need the access that aws-auth gives.
        (
            r#"resource "kubernetes_config_map" "aws-auth" {}
            resource "helm_release" "karpenter" {}"#,
            "HeldBack: karpenter | Access: aws-auth",
        ),
        // Destroying a target also destroys its dependents, even those that are cloud resources.
        (
            r#"resource "helm_release" "app" {}
            resource "aws_route53_record" "dns" { name = helm_release.app.name }"#,
            "Objects: app dns",
        ),
        // An application's settings, such as a Vault mount, go first, together with what uses them.
        // The exception is a setting that a controller uses.
        (
            r#"resource "helm_release" "vault" {}
            resource "vault_mount" "mount" { depends_on = [helm_release.vault] }
            resource "helm_release" "app" { depends_on = [vault_mount.mount] }
            resource "time_sleep" "pause" { depends_on = [helm_release.vault] }"#,
            "Settings: app mount | Objects: pause vault",
        ),
        (
            r#"resource "helm_release" "vault" {}
            resource "vault_mount" "mount" { depends_on = [helm_release.vault] }
            resource "helm_release" "karpenter" { depends_on = [vault_mount.mount] }"#,
            "HeldBack: karpenter mount vault",
        ),
        // Nodes are destroyed after every object, except for the objects that they depend on.
        (
            r#"resource "helm_release" "cilium" {}
            resource "aws_eks_node_group" "nodes" { depends_on = [helm_release.cilium] }
            resource "helm_release" "karpenter" {}
            resource "helm_release" "app" {}"#,
            "Objects: app | HeldBack: karpenter | Foundations: cilium nodes",
        ),
    ] {
        let expected = format!("{expected} | Cloud: eks | Cloud: vpc");
        assert_eq!(parts(Case::on_eks(code), None), expected);
    }
}

#[test]
fn a_resource_removed_from_the_code_keeps_its_place_in_the_teardown() {
    let namespace = r#"resource "kubernetes_namespace" "system" {}"#;
    let lost =
        r#"resource "helm_release" "karpenter" { namespace = kubernetes_namespace.system.id }"#;
    let case = Case::on_eks(&[namespace, lost, APP].join("\n"));
    assert_eq!(
        parts(case.edited(&format!("{EKS}{namespace}"), ""), None),
        "Objects: app | HeldBack: karpenter system | Cloud: eks | Cloud: vpc"
    );
}

#[test]
fn earlier_stages_are_left_alone_and_only_a_whole_run_ends_without_targets() {
    for (through, program) in [
        (Some(2), "app"),
        (Some(1), "app | eks"),
        (None, "app | eks | vpc *"),
    ] {
        let case = down(Case::on_eks(APP), through);
        assert_eq!(case.sketch(&case.findings()), program);
    }
}

#[test]
fn a_drain_comes_after_the_settings_and_again_before_the_controllers() {
    let code = r#"resource "helm_release" "vault" {}
        resource "vault_mount" "mount" { depends_on = [helm_release.vault] }
        resource "helm_release" "karpenter" {}"#;
    let case = down(Case::on_eks(code), None);
    let rest = "mount | drain() | vault | drain() | karpenter | eks | vpc *";
    for (objects, first) in [
        (vec![], ""),
        (vec![load_balancer("web")], "rehearse() | announce() | "),
    ] {
        let mut findings = case.findings();
        findings.drains = vec![Drain {
            cluster: case.address("eks"),
            provider: case.provider_of("vault").clone(),
            objects,
            spared: [].into(),
            forbidden: [].into(),
            kept_claims: Vec::new(),
            released_before: [].into(),
        }];
        assert_eq!(case.sketch(&findings), format!("{first}{rest}"));
    }
}

#[test]
fn objects_are_forgotten_before_moves_are_recorded_and_get_no_step() {
    let case = down(Case::on_eks(APP), None);
    let mut findings = case.findings();
    findings.forgotten = [case.address("app")].into();
    findings.moves = vec![Target::Resource(case.address("vpc"))];
    assert_eq!(case.sketch(&findings), "forget() | moves() | eks | vpc *");
}

#[test]
fn a_stage_s_hooks_enclose_all_its_steps_and_an_empty_stage_has_none() {
    let hooks = "before_down = [[\"a\"]]\nafter_down = [[\"b\"]]";
    let stages = format!(
        "[[stage]]\nname = \"net\"\ntargets = [\"aws_vpc.vpc\"]\n[[stage]]\nname = \"rest\"\n{hooks}"
    );
    let case = down(Case::new(&format!("{EKS}{APP}"), &stages), None);
    let program = "before_down(rest) | app | eks | after_down(rest) | vpc *";
    assert_eq!(case.sketch(&case.findings()), program);
    let case = case.without("app").without("eks");
    assert_eq!(case.sketch(&case.findings()), "vpc *");
}

#[test]
fn outputs_that_outlive_the_last_resource_get_a_step() {
    let mut case = down(Case::new("", ""), None);
    assert_eq!(case.sketch(&case.findings()), "");
    let value = json!(1);
    let sensitive = false;
    case.state
        .outputs
        .insert("left".to_owned(), Output { value, sensitive });
    assert_eq!(case.sketch(&case.findings()), "*");
}

#[test]
fn a_stored_dependency_does_not_take_an_earlier_stage_along() {
    let code = r#"resource "aws_instance" "web" {}
        resource "aws_s3_bucket" "store" { depends_on = [aws_instance.web] }"#;
    let stages = "[[stage]]\nname = \"data\"\ntargets = [\"aws_s3_bucket.store\"]\n\
                  [[stage]]\nname = \"apps\"";
    let edited = code.replace("depends_on = [aws_instance.web]", "");
    let case = down(Case::new(code, "").edited(&edited, stages), Some(1));
    assert_eq!(
        verdict(crate::engine::program::make(case.facts(), &case.findings())),
        "this would also destroy aws_s3_bucket.store, of an earlier stage"
    );
}

#[test]
fn protection_stops_a_teardown_that_covers_it() {
    let plain = format!("{EKS}{APP}");
    let vpc = r#""vpc" {}"#;
    let prevented = plain.replace(vpc, "\"vpc\" {\nlifecycle { prevent_destroy = true }\n}");
    let spared =
        format!("{EKS}removed {{\nfrom = helm_release.app\nlifecycle {{ destroy = false }}\n}}");
    let switched_on =
        |instance: &mut Instance| instance.attributes["deletion_protection"] = json!(true);
    for (case, through, note) in [
        (Case::new(&prevented, ""), None, "has prevent_destroy"),
        (Case::new(&prevented, ""), Some(1), "none"),
        (
            Case::on_eks(APP).with("eks", switched_on),
            None,
            "switched on",
        ),
        (Case::on_eks(APP).with("eks", switched_on), Some(2), "none"),
        (Case::on_eks(APP).edited(&spared, ""), None, "is to be kept"),
    ] {
        let case = down(case, through);
        let problem = crate::engine::program::make(case.facts(), &case.findings()).err();
        let found = problem.map_or("none".to_owned(), |problem| problem.notes.concat());
        assert!(found.contains(note), "{found}");
    }
}

#[test]
fn a_controller_that_needs_nodes_goes_before_karpenter_s_unless_another_needs_it() {
    for (code, expected) in [
        (
            r#"resource "helm_release" "longhorn" {}
            resource "helm_release" "karpenter" {}"#,
            ["HeldBack", "OnNodes"],
        ),
        (
            r#"resource "helm_release" "longhorn" {}
            resource "helm_release" "karpenter" { depends_on = [helm_release.longhorn] }"#,
            ["HeldBack", "HeldBack"],
        ),
    ] {
        let case = down(Case::on_eks(code), None);
        let part = |has_pools| {
            let mut steps = teardown::order(case.facts(), has_pools).into_iter();
            let step = steps.find(|(_, _, blocks)| {
                blocks.iter().any(|block| block.resource.name == "longhorn")
            });
            format!("{:?}", step.unwrap().0)
        };
        assert_eq!([false, true].map(part), expected);
    }
}
