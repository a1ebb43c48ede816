use serde_json::json;

use super::*;
use crate::engine::facts::request::Consent;

fn data() -> BoundClaim {
    BoundClaim {
        name: ObjectName::new(CLAIM, "shop", "data"),
        size: "100Gi".to_owned(),
        owners: vec![
            ObjectName::new(STATEFUL_SET, "shop", "db"),
            ObjectName::new("Fleet", "", "main"),
            ObjectName::new(DEFINITION, "", "fleets.example.com"),
        ],
    }
}

#[test]
fn an_uninstall_takes_a_claim_along_with_its_namespace_or_owner_unless_helm_keeps_that() {
    for (kind, namespace, name, policy, expected) in [
        (CLAIM, "shop", "data", "", true),
        (CLAIM, "shop", "data", " Keep", false),
        (CLAIM, "other", "data", "", false),
        (NAMESPACE, "other", "shop", "", true),
        (NAMESPACE, "shop", "other", "", false),
        (STATEFUL_SET, "shop", "db", "", true),
        (STATEFUL_SET, "shop", "cache", "", false),
        (STATEFUL_SET, "other", "db", "", false),
        ("Service", "shop", "db", "", false),
        ("Fleet", "", "main", "", true),
        (DEFINITION, "other", "fleets.example.com", "", true),
        (DEFINITION, "other", "fleets.example.com", "keep", false),
        (DEFINITION, "other", "ships.example.com", "", false),
    ] {
        let annotations = json!({"helm.sh/resource-policy": policy});
        let metadata = json!({"namespace": namespace, "name": name, "annotations": annotations});
        let manifest = json!({"kind": kind, "metadata": metadata});
        let deleted = uninstalled(std::slice::from_ref(&manifest));
        let is_lost = deleted.iter().any(|object| takes_along(object, &data()));
        assert_eq!(is_lost, expected, "{manifest}");
    }
}

#[test]
fn an_unattended_run_is_refused_only_where_the_cluster_stays() {
    for cluster_stays in [true, false] {
        let loss = ClaimLoss {
            claims: vec![LostClaim {
                claim: data(),
                cause: "helm_release.shop".parse().unwrap(),
                is_by_upgrade: false,
                place: "aws_eks_cluster.main".to_owned(),
                cluster_stays,
                goes_with_definition: false,
            }],
            ..ClaimLoss::default()
        };
        assert_eq!(loss.check_unattended().is_err(), cluster_stays);
        assert_eq!(loss.items().len(), 1);
    }
}

#[test]
fn claims_must_be_listed_wherever_a_deleted_object_may_own_one() {
    let fault = |layer| Fault {
        layer,
        detail: String::new(),
    };
    for (kind, namespace, listed, stops_without_access) in [
        (NAMESPACE, "", Some("db"), true),
        (STATEFUL_SET, "shop", Some("shop"), true),
        ("Kafka", "shop", Some("shop"), true),
        ("Fleet", "", Some(ALL_NAMESPACES), true),
        (DEFINITION, "", Some(ALL_NAMESPACES), true),
        (DEFINITION, "shop", Some(ALL_NAMESPACES), true),
        ("ConfigMap", "shop", Some("shop"), false),
        ("Certificate", "shop", Some("shop"), false),
        ("ClusterRole", "", None, false),
    ] {
        let objects = [ObjectName::new(kind, namespace, "db")];
        let at_risk = namespaces_at_risk(&objects);
        assert_eq!(at_risk.keys().next().copied(), listed, "{kind}");
        for may_own_claims in at_risk.into_values() {
            for layer in [Layer::Forbidden, Layer::Unauthorized] {
                let stops = !may_go_unlisted(&fault(layer), may_own_claims);
                assert_eq!(stops, stops_without_access, "{kind}");
            }
            assert!(!may_go_unlisted(&fault(Layer::Api), may_own_claims));
        }
    }
}

#[test]
fn a_review_s_stop_job_deletes_no_claim_that_goes_with_a_crd_unless_that_was_typed() {
    for (goes_with_definition, is_review, is_job, is_typed, passes) in [
        (true, true, true, false, false),
        (true, true, true, true, true),
        (true, true, false, false, true),
        (true, false, true, false, true),
        (false, true, true, false, true),
    ] {
        let loss = ClaimLoss {
            claims: vec![LostClaim {
                claim: data(),
                cause: "helm_release.operator".parse().unwrap(),
                is_by_upgrade: false,
                place: "kubernetes".to_owned(),
                cluster_stays: true,
                goes_with_definition,
            }],
            ..ClaimLoss::default()
        };
        let mut request = Request {
            consent: Consent::Automatic,
            delete_volumes: true,
            ..Request::default()
        };
        request.typed_losses.place = is_job.then(String::new);
        // Another typed flag does not stand in for this one.
        request.typed_losses.accepted.push(Loss::Undrained);
        if is_typed {
            request.typed_losses.accepted.push(Loss::Volumes);
        }
        assert_eq!(
            loss.check(&request, is_review).is_ok(),
            passes,
            "{request:?}"
        );
    }
}

#[test]
fn a_refusal_names_the_other_claims_that_its_flag_would_delete() {
    let lost_in = |place: &str, cluster_stays| LostClaim {
        claim: data(),
        cause: "helm_release.shop".parse().unwrap(),
        is_by_upgrade: false,
        place: place.to_owned(),
        cluster_stays,
        goes_with_definition: false,
    };
    let mut loss = ClaimLoss {
        claims: vec![
            lost_in("aws_eks_cluster.green", true),
            lost_in("aws_eks_cluster.blue", false),
        ],
        ..ClaimLoss::default()
    };
    let blue = "aws_eks_cluster.blue".parse().unwrap();
    loss.note_kept_in(&blue, &[data().name.to_string()]);
    assert_eq!(loss.further_cost_of_flag(), None);

    loss.note_kept_in(&blue, &[format!("{CLAIM} kafka/log")]);
    let refusal = loss.check_unattended().unwrap_err();
    let named = "also delete PersistentVolumeClaim kafka/log in aws_eks_cluster.blue";
    assert!(refusal.notes.concat().contains(named), "{refusal:?}");
    assert!(refusal.hints[0].contains("--target"));
}

#[test]
fn a_doubt_names_the_object_that_takes_the_claim_along() {
    let owner = ObjectName::new("Cluster", "n", "db");
    let claim = BoundClaim {
        name: ObjectName::new(CLAIM, "n", "data"),
        size: "1Gi".to_owned(),
        owners: [owner.clone()].into(),
    };
    for (holder, expected) in [
        (owner, "Cluster n/db"),
        (ObjectName::new(NAMESPACE, "", "n"), "Namespace n"),
    ] {
        let objects = [ObjectName::new("Cluster", "n", "other"), holder];
        let reason = reason_for_doubt("why", &objects, &claim);
        assert_eq!(reason, format!("why; the upgrade may delete {expected}"));
    }
}
