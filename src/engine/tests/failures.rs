//! Retries, and what the summary says after a failure.

use super::Outcome::*;
use super::*;
use crate::model::stop::StopReason;
use crate::ports::cluster::Release;

const TRANSIENT: &str = "Kubernetes cluster unreachable: dial tcp 10.0.0.1:443: i/o timeout";

#[tokio::test(start_paused = true)]
async fn a_workload_check_that_fails_or_hangs_leaves_the_apply_alone() {
    let code = format!("{EKS}resource \"helm_release\" \"app\" {{}}");
    let world = World::built(&code, "", "~app");
    world.on("apply", 1, |world| world.last(30));
    world.on("look", 1, |world| world.fail("no"));
    world.on("look", 2, |world| world.last(3600));
    let began = tokio::time::Instant::now();
    assert_eq!(verdict(&world.run(up()).await), "ok");
    assert_eq!(world.times("look"), [4, 8]);
    assert_eq!(began.elapsed().as_secs(), 30);
}

#[tokio::test(start_paused = true)]
async fn only_an_error_that_can_heal_is_tried_again_after_a_back_off() {
    for (error, failures, seconds, title) in [
        (TRANSIENT, 1, vec![0, 5], "ok"),
        (
            TRANSIENT,
            9,
            vec![0, 5, 25],
            "stage data failed after 3 attempts",
        ),
        ("Unsupported argument", 9, vec![0], "stage data failed"),
        (
            "Failed to persist state to backend",
            9,
            vec![0],
            "Terraform could not save its state",
        ),
    ] {
        let world = World::built(PLAIN, &stages("", ""), "~db");
        for nth in 1..=failures {
            world.on("apply", nth, move |world| world.fail(error));
        }
        let summary = world.run(up()).await;
        assert_eq!(verdict(&summary), title);
        assert_eq!(summary.stages[0].retries as usize, seconds.len() - 1);
        assert_eq!(world.times("plan"), seconds);
        assert_eq!(world.times("apply"), seconds);
    }
}

#[tokio::test(start_paused = true)]
async fn a_retry_does_not_ask_for_consent_again() {
    let world = World::new(PLAIN, "");
    world.on("apply", 1, |world| world.fail(TRANSIENT));
    assert_eq!(verdict(&world.run(asking(up())).await), "ok");
    assert_eq!(
        world.calls("ask apply"),
        "ask | apply +db +web | apply +db +web"
    );
}

#[tokio::test(start_paused = true)]
async fn the_summary_has_what_succeeded_what_failed_and_what_was_not_run() {
    let toml = stages("after_up = [[\"migrate\"]]", "");
    for (call, stages, actions, updates) in [
        ("plan *", [NotRun, NotRun], vec![], 0),
        (
            "apply ~db",
            [Failed, NotRun],
            vec![Failed, NotRun, NotRun],
            0,
        ),
        (
            "run migrate",
            [Failed, NotRun],
            vec![Succeeded, Failed, NotRun],
            1,
        ),
        (
            "apply ~web",
            [Succeeded, Failed],
            vec![Succeeded, Succeeded, Failed],
            1,
        ),
    ] {
        let world = World::built(PLAIN, &toml, "~db ~web");
        world.on(call, 1, |world| {
            world.fail("Error acquiring the state lock");
        });
        let summary = world.run(up()).await;
        assert_eq!(results(&summary), (stages.to_vec(), actions), "{call}");
        assert_eq!((summary.result, summary.counts.update), (Failed, updates));
    }
}

#[tokio::test(start_paused = true)]
async fn a_stage_whose_change_was_postponed_fails_with_the_step_that_has_it() {
    let code = PLAIN.replace("\"web\" {}", "\"web\" { db = aws_db_instance.db.id }");
    let world = World::built(&code, &stages("", ""), "±db ±web");
    world.on("apply", 1, |world| world.fail("Unsupported argument"));
    assert_eq!(results(&world.run(up()).await).0, [Failed, Failed]);
}

#[tokio::test(start_paused = true)]
async fn a_stop_during_an_apply_counts_its_changes_and_begins_no_more() {
    let world = World::built(PLAIN, &stages("", ""), "~db ~web");
    world.on("apply", 1, |world| world.stop.request(StopReason::Signal));
    let summary = world.run(up()).await;
    assert_eq!(results(&summary).0, [Interrupted, NotRun]);
    assert_eq!((summary.counts.update, &*world.writes()), (1, "apply ~db"));
}

#[tokio::test(start_paused = true)]
async fn a_release_whose_uninstall_did_not_happen_is_put_back_and_keeps_its_cluster() {
    let world = World::built(
        &format!("{EKS}resource \"helm_release\" \"app\" {{}}"),
        "",
        "",
    );
    let release = Release {
        revision: 1,
        status: "deployed".to_owned(),
        ..Release::default()
    };
    world.api("eks").releases.replace([("app", release)].into());
    assert_eq!(world.run(down()).await.result, Failed);
    assert_eq!(world.writes(), ["apply -app | restore app"; 3].join(" | "));
}

#[tokio::test(start_paused = true)]
async fn an_object_that_was_deleted_by_hand_is_refreshed_out_of_the_state() {
    let world = on_eks("");
    world.gone.replace(vec!["app"]);
    world.on_each("apply -app", |world| {
        world.fail("configmaps \"app\" not found");
    });
    assert_eq!(verdict(&world.run(down()).await), "ok");
    assert_eq!(
        world.writes(),
        "apply -app | apply | apply -eks | apply -vpc"
    );
}

#[tokio::test(start_paused = true)]
async fn a_finalizer_that_stays_ends_the_teardown_before_its_first_step() {
    let world = on_eks("");
    let mut held = load_balancer("web");
    held.finalizers.push("example.test/hold".to_owned());
    world.api("eks").objects.replace(vec![held]);
    let title = "the drain of aws_eks_cluster.eks did not finish within 600 s";
    assert_eq!(verdict(&world.run(down()).await), title);
    assert_eq!(world.writes(), "remove web from eks");
}

#[tokio::test(start_paused = true)]
async fn a_busy_api_does_not_end_a_drain_before_it_has_begun() {
    let world = World::built(super::decisions::EKS, "", "");
    world.on("list", 1, |world| world.fail("429 Too Many Requests"));
    assert_eq!(verdict(&world.run(down()).await), "ok");
    assert_eq!(world.times("list")[..2], [0, 2]);
}
