use serde_json::json;

use super::*;
use crate::engine::tests::decisions::{EKS, load_balancer, project, state};

/// A drain of `aws_eks_cluster.eks` that has listed these objects.
pub fn drain_of(objects: Vec<Object>) -> Drain {
    Drain {
        cluster: "aws_eks_cluster.eks".parse().unwrap(),
        provider: project(EKS, "").cluster_providers().next().unwrap().clone(),
        objects,
        spared: BTreeSet::new(),
        forbidden: BTreeSet::new(),
        kept_claims: Vec::new(),
        released_before: BTreeSet::new(),
    }
}

#[test]
fn after_the_last_round_only_old_volumes_and_endpoint_groups_may_be_left() {
    use ObjectClass::*;
    let mut drain = drain_of(Vec::new());
    drain
        .released_before
        .insert(load_balancer("old").to_string());
    for (class, round, left, expected) in [
        (LoadBalancer, Round::First, Some("new"), "stop"),
        (Reconciler, Round::First, Some("new"), "retry"),
        (Reconciler, Round::Second, Some("new"), "stop"),
        (ReleasedVolume, Round::SparingNodes, Some("new"), "retry"),
        (ReleasedVolume, Round::Second, Some("old"), "report"),
        (ReleasedVolume, Round::Second, Some("old new"), "stop"),
        (ReleasedVolume, Round::Second, None, "stop"),
        (EndpointGroup, Round::Second, Some("new"), "report"),
    ] {
        let objects = left.map(|names| Vec::from_iter(names.split(' ').map(load_balancer)));
        let outcome = match drain.after_timeout(class, round, objects.as_deref()) {
            AfterTimeout::Stop => "stop",
            AfterTimeout::Retry(_) => "retry",
            AfterTimeout::Report(_) => "report",
        };
        assert_eq!(outcome, expected, "{class:?} {round:?} {left:?}");
    }
}

#[test]
fn a_drain_must_see_argo_cd_and_flux_only_if_it_has_a_load_balancer_to_delete() {
    for (forbidden, objects, expected) in [
        (ObjectClass::Reconciler, vec![load_balancer("web")], true),
        (ObjectClass::Reconciler, vec![], false),
        (ObjectClass::Route, vec![load_balancer("web")], false),
    ] {
        let mut drain = drain_of(objects);
        drain.forbidden.insert(forbidden);
        assert_eq!(drain.may_be_undone(), expected, "{drain:?}");
    }
}

#[test]
fn of_one_block_s_ingresses_only_those_that_terraform_deletes_are_spared() {
    let project = project(r#"resource "kubernetes_ingress_v1" "web" {}"#, "");
    let stored = state(&project).managed().next().unwrap().clone();
    let ingresses = ["dropped", "kept"].map(|key| Instance {
        address: format!("kubernetes_ingress_v1.web[\"{key}\"]")
            .parse()
            .unwrap(),
        attributes: json!({"metadata": [{"namespace": "shop", "name": key}]}),
        ..stored.clone()
    });
    let deleted = BTreeSet::from([ingresses[0].address.clone()]);
    assert_eq!(
        Vec::from_iter(spared(ingresses.iter(), &deleted)),
        ["Ingress shop/dropped"]
    );
}

#[test]
fn a_drains_progress_names_one_object_and_counts_the_others() {
    let left = ["a", "b", "c"].map(load_balancer);
    assert_eq!(progress(&[]), None);
    assert_eq!(
        progress(&left[..1]).unwrap(),
        "Service default/a is not gone yet"
    );
    assert_eq!(
        progress(&left).unwrap(),
        "Service default/a and 2 more are not gone yet"
    );
}
