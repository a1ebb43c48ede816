//! Provokes each write with which a step recovers from a failure, and finds it in the report.

use jiff::Timestamp;
use serde_json::json;

use super::decisions::{edit, error};
use super::*;
use crate::model::change::Diagnostic;
use crate::ports::cluster::{Object, ObjectClass, Release};

const RELEASE: &str = r#"resource "helm_release" "app" {}"#;

/// The report's writes, but for the steps' own applies.
fn other_writes(summary: &RunSummary) -> Vec<String> {
    let report = serde_json::to_value(summary).unwrap();
    let mut writes = Vec::new();
    for write in report["writes"].as_array().unwrap() {
        let [name, subject, result] =
            ["write", "subject", "result"].map(|key| write[key].as_str().unwrap());
        if name != "apply" {
            writes.push(format!("{name} {result}: {subject}"));
        }
    }
    writes
}

fn release(status: &str) -> Release {
    Release {
        revision: 1,
        status: status.to_owned(),
        created: Some(Timestamp::MAX),
        ..Release::default()
    }
}

#[tokio::test(start_paused = true)]
async fn the_report_lists_moves_that_a_step_had_to_record() {
    let world = World::built(PLAIN, &stages("", ""), "~db ~web");
    world.on("plan db", 1, |world| {
        world.fail_with(Diagnostic {
            detail: r#"-target="aws_instance.web""#.to_owned(),
            ..error("Moved resource instances excluded by targeting")
        });
    });
    let summary = world.run(up()).await;
    assert_eq!(verdict(&summary), "ok");
    assert_eq!(
        other_writes(&summary),
        ["record_moves succeeded: the pending moves"]
    );
}

#[tokio::test(start_paused = true)]
async fn the_report_lists_an_identity_that_a_step_had_to_clear() {
    let world = World::built(PLAIN, &stages("", ""), "~db ~web");
    world.on("plan db", 1, |world| {
        world.fail_with(Diagnostic {
            detail: r#"Current Identity: {"id":cty.NullVal(cty.String)} New Identity: {}"#
                .to_owned(),
            address: "aws_db_instance.db".parse().ok(),
            ..error("Unexpected Identity Change")
        });
    });
    let summary = world.run(up()).await;
    assert_eq!(verdict(&summary), "ok");
    assert_eq!(
        other_writes(&summary),
        ["clear_identity succeeded: aws_db_instance.db"]
    );
}

#[tokio::test(start_paused = true)]
async fn the_report_lists_a_dead_webhook_that_a_step_had_to_delete() {
    let world = on_eks("");
    world.on("apply -app", 1, |world| {
        world.api("eks").objects.replace(vec![Object {
            class: Some(ObjectClass::DeadWebhook),
            kind: "ValidatingWebhookConfiguration".to_owned(),
            namespace: None,
            ..load_balancer("policy")
        }]);
        world.fail("failed calling webhook");
    });
    let summary = world.run(down()).await;
    assert_eq!(verdict(&summary), "ok");
    assert_eq!(
        other_writes(&summary),
        ["delete_webhook succeeded: ValidatingWebhookConfiguration policy"]
    );
}

#[tokio::test(start_paused = true)]
async fn the_report_lists_a_custom_resource_that_a_step_had_to_forget() {
    let world = World::built(
        &format!(r#"{EKS}resource "kubernetes_manifest" "app" {{}}"#),
        "",
        "",
    );
    edit(&mut world.state.borrow_mut(), |all| {
        for instance in all {
            instance.attributes["object"] =
                json!({"value": {"apiVersion": "a.example/v1", "kind": "Shop"}});
        }
    });
    world.api("eks").lacks_kinds.set(true);
    world.on_each("apply -app", |world| world.fail("no matches for kind"));
    let summary = world.run(down()).await;
    assert_eq!(verdict(&summary), "ok");
    assert_eq!(
        other_writes(&summary),
        ["forget succeeded: kubernetes_manifest.app"]
    );
}

#[tokio::test(start_paused = true)]
async fn the_report_lists_the_refresh_after_an_object_was_deleted_by_hand() {
    let world = on_eks("");
    world.gone.replace(vec!["app"]);
    world.on_each("apply -app", |world| {
        world.fail("configmaps \"app\" not found");
    });
    let summary = world.run(down()).await;
    assert_eq!(verdict(&summary), "ok");
    assert_eq!(
        other_writes(&summary),
        ["store_refresh succeeded: what a refresh has read"]
    );
}

#[tokio::test(start_paused = true)]
async fn the_report_lists_the_import_of_a_failed_install() {
    let world = World::new(&format!("{EKS}{RELEASE}"), "");
    world
        .planned_values
        .replace(Some(json!({"name": "app", "namespace": "default"})));
    world.on("apply +app", 1, |world| {
        world
            .api("eks")
            .releases
            .replace([("app", release("failed"))].into());
        world.fail_with(Diagnostic {
            address: "helm_release.app".parse().ok(),
            ..error("installation failed")
        });
    });
    let summary = world.run(up()).await;
    assert_eq!(summary.result, Outcome::Failed);
    assert_eq!(
        other_writes(&summary),
        ["import succeeded: helm_release.app"]
    );
}

#[tokio::test(start_paused = true)]
async fn the_report_lists_each_time_that_a_release_was_put_back() {
    let world = World::built(&format!("{EKS}{RELEASE}"), "", "");
    world
        .api("eks")
        .releases
        .replace([("app", release("deployed"))].into());
    let summary = world.run(down()).await;
    assert_eq!(summary.result, Outcome::Failed);
    assert_eq!(
        other_writes(&summary),
        ["restore_release succeeded: helm_release.app"; 3]
    );
}
