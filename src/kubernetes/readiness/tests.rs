//! Tests the readiness verdict for manifests of each kind.

use super::*;

/// Each case is the rest of a manifest, and the start of its verdict.
#[track_caller]
fn check(api_version: &str, kind: &str, condition: Option<&str>, cases: &[(&str, &str)]) {
    for (rest, expected) in cases {
        let manifest = format!("{{apiVersion: {api_version}, kind: {kind}, {rest}}}");
        let object: Value = serde_saphyr::from_str(&manifest).unwrap();
        let actual = match verdict(&object, condition, kind != "ConfigLike") {
            Pending(lack) => format!("Pending: {lack}"),
            Failed(reason) => format!("Failed: {reason}"),
            other => format!("{other:?}"),
        };
        assert!(actual.starts_with(expected), "{manifest}\n{actual}");
    }
}

const UNSEEN: &str = "Pending: its controller has not seen";

#[test]
fn a_deployment_is_ready_when_its_rollout_is_over() {
    let cases = [
        ("spec: {replicas: 0}, status: {}", UNSEEN),
        (
            "spec: {replicas: 0}, status: {observedGeneration: 1}",
            "Ready",
        ),
        (
            "status: {observedGeneration: 1, replicas: 1, updatedReplicas: 1,
            readyReplicas: 1, availableReplicas: 1}",
            "Ready",
        ),
        (
            "spec: {replicas: 3}, status: {observedGeneration: 1, updatedReplicas: 3,
            readyReplicas: 2}",
            "Pending: 2 of 3 pods ready",
        ),
        (
            "status: {observedGeneration: 1, replicas: 2, updatedReplicas: 1,
            readyReplicas: 1, availableReplicas: 1}",
            "Pending: old pods",
        ),
        (
            "status: {observedGeneration: 1, conditions: [
            {type: ReplicaFailure, status: 'True', message: over quota}]}",
            "Pending: 0 of 1 pods updated (over quota)",
        ),
        (
            "metadata: {generation: 1}, status: {observedGeneration: 1, conditions: [
            {type: Progressing, reason: ProgressDeadlineExceeded}]}",
            "Failed: ProgressDeadline",
        ),
        (
            "metadata: {generation: 2}, status: {observedGeneration: 1, conditions: [
            {type: Progressing, reason: ProgressDeadlineExceeded}]}",
            UNSEEN,
        ),
    ];
    check("apps/v1", "Deployment", None, &cases);
}

#[test]
fn an_argo_cd_application_is_ready_when_synced_and_healthy() {
    let cases = [
        (
            "status: {sync: {status: Synced}, health: {status: Healthy}}",
            "Ready",
        ),
        (
            "status: {sync: {status: Synced}, health: {status: Degraded}}",
            "Pending: is Synced and Degraded",
        ),
        (
            "status: {sync: {status: OutOfSync}, health: {status: Healthy}}",
            "Pending: is OutOfSync",
        ),
        ("status: {summary: {}}", "Pending: its controller"),
    ];
    check("argoproj.io/v1alpha1", "Application", None, &cases);
}

#[test]
fn stateful_and_daemon_sets_are_judged_by_their_update_strategy() {
    let cases = [
        (
            "spec: {replicas: 3}, status: {observedGeneration: 1, readyReplicas: 3,
            updatedReplicas: 1}",
            "Pending: 1 of 3 pods updated",
        ),
        (
            "spec: {replicas: 3, updateStrategy: {rollingUpdate: {partition: 2}}},
          status: {observedGeneration: 1, readyReplicas: 3, updatedReplicas: 1}",
            "Ready",
        ),
        (
            "spec: {updateStrategy: {type: OnDelete}},
          status: {observedGeneration: 1, readyReplicas: 1}",
            "Ready",
        ),
        (
            "spec: {updateStrategy: {type: OnDelete}}, status: {observedGeneration: 1}",
            "Pending: 0 of 1 pods ready",
        ),
    ];
    check("apps/v1", "StatefulSet", None, &cases);
    let cases = [
        ("status: {desiredNumberScheduled: 0}", UNSEEN),
        (
            "status: {observedGeneration: 1, desiredNumberScheduled: 2, numberReady: 2,
            numberAvailable: 2, updatedNumberScheduled: 1}",
            "Pending: 1 of 2 pods updated",
        ),
        (
            "spec: {updateStrategy: {type: OnDelete}}, status: {observedGeneration: 1,
            desiredNumberScheduled: 2, numberReady: 2, numberAvailable: 2}",
            "Ready",
        ),
    ];
    check("apps/v1", "DaemonSet", None, &cases);
}

#[test]
fn a_job_is_ready_only_when_complete() {
    let failed =
        "status: {conditions: [{type: Failed, status: 'True', reason: BackoffLimitExceeded}]}";
    let cases = [
        (
            "status: {active: 1, failed: 2}",
            "Pending: not complete: 1 running, 0 succeeded, 2 failed",
        ),
        (
            "status: {conditions: [{type: Complete, status: 'True'}]}",
            "Ready",
        ),
        (failed, "Failed: has failed (BackoffLimitExceeded)"),
    ];
    check("batch/v1", "Job", None, &cases);
    check("batch/v1", "Job", Some("complete"), &[(failed, "Failed")]);
    check("batch/v1", "Job", Some("failed"), &[(failed, "Ready")]);
}

#[test]
fn a_pod_says_what_holds_it_up() {
    let cases = [
        (
            "status: {phase: Running, conditions: [{type: Ready, status: 'True'}]}",
            "Ready",
        ),
        ("status: {phase: Succeeded}", "Ready"),
        (
            "status: {phase: Failed, reason: Evicted}",
            "Failed: has failed (Evicted)",
        ),
        (
            "status: {phase: Running, containerStatuses: [{state: {running: {}}},
            {state: {waiting: {reason: CrashLoopBackOff}}}]}",
            "Pending: not ready (CrashLoopBackOff)",
        ),
        (
            "status: {phase: Pending, conditions: [{type: PodScheduled, status: 'False',
            reason: Unschedulable, message: no nodes}]}",
            "Pending: not ready (Unschedulable: no nodes)",
        ),
    ];
    check("v1", "Pod", None, &cases);
}

#[test]
fn services_crds_claims_and_nodes_have_their_own_readiness_rules() {
    let cases = [
        ("spec: {type: ClusterIP}", "Ready"),
        (
            "spec: {type: LoadBalancer}, status: {loadBalancer: {}}",
            "Pending: has no load balancer",
        ),
        (
            "spec: {type: LoadBalancer}, status: {loadBalancer: {ingress: [{hostname: a}]}}",
            "Ready",
        ),
    ];
    check("v1", "Service", None, &cases);
    let cases = [
        (
            "status: {conditions: null}",
            "Pending: has no condition Established",
        ),
        (
            "status: {conditions: [{type: Established, status: 'True'}]}",
            "Ready",
        ),
        (
            "status: {conditions: [{type: NamesAccepted, status: 'False'}]}",
            "Failed",
        ),
    ];
    check(
        "apiextensions.k8s.io/v1",
        "CustomResourceDefinition",
        None,
        &cases,
    );
    let cases = [
        ("status: {phase: Pending}", "Pending"),
        ("status: {phase: Bound}", "Ready"),
    ];
    check("v1", "PersistentVolumeClaim", None, &cases);
    check("v1", "Node", None, &[("status: {}", "Pending")]);
}

#[test]
fn a_kind_without_a_status_need_only_exist() {
    let cases = [
        ("metadata: {name: a}", "Ready"),
        (
            "metadata: {deletionTimestamp: '2030-01-01T00:00:00Z'}",
            "Pending: is being deleted",
        ),
    ];
    check("v1", "Secret", None, &cases);
    check("batch/v1", "CronJob", None, &cases);
    check("example.com/v1", "ConfigLike", None, &cases);
}

#[test]
fn any_other_kind_is_judged_by_its_conditions() {
    let cases = [
        ("spec: {}", "Pending: its controller has not reported"),
        ("status: {endpoint: somewhere}", "Ready"),
        (
            "status: {conditions: [{type: Ready, status: 'True'}]}",
            "Ready",
        ),
        (
            "status: {conditions: [{type: Accepted, status: 'True'},
            {type: Programmed, status: Unknown, reason: Waiting}]}",
            "Pending: Programmed is Unknown (Waiting)",
        ),
        (
            "status: {conditions: [{type: NotReady, status: 'True'}]}",
            "Pending: NotReady",
        ),
        (
            "status: {conditions: [{type: Ready, status: 'True'},
            {type: Reconciling, status: 'True'}]}",
            "Pending: Reconciling",
        ),
        (
            "status: {conditions: [{type: Stalled, status: 'True'}]}",
            "Failed: is stalled",
        ),
        (
            "metadata: {generation: 2}, status: {conditions: [
            {type: Stalled, status: 'True', observedGeneration: 1},
            {type: Ready, status: 'True', observedGeneration: 1}]}",
            UNSEEN,
        ),
    ];
    check("example.com/v1", "Deployment", None, &cases);
}

#[test]
fn an_explicit_condition_replaces_the_kinds_own() {
    let cases = [
        (
            "status: {conditions: [{type: Degraded, status: 'False'}]}",
            "Ready",
        ),
        (
            "status: {conditions: [{type: Degraded, status: 'True'}]}",
            "Pending: degraded is True",
        ),
        ("status: {}", "Pending: has no condition degraded"),
        (
            "metadata: {generation: 2}, status: {observedGeneration: 1,
            conditions: [{type: Degraded, status: 'False'}]}",
            UNSEEN,
        ),
    ];
    check("apps/v1", "Deployment", Some("degraded=false"), &cases);
}

#[test]
fn only_nodes_that_take_pods_count() {
    let all: Vec<Value> = serde_saphyr::from_str(
        "
- status: {conditions: [{type: Ready, status: 'True'}]}
- status: {conditions: [{type: Ready, status: Unknown}]}
- {spec: {unschedulable: true}, status: {conditions: [{type: Ready, status: 'True'}]}}
",
    )
    .unwrap();
    assert_eq!(nodes(&all, 1), Ready);
    assert_eq!(nodes(&all, 2), pending("1 of 2 nodes ready (3 registered)"));
}
