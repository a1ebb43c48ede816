//! A run asks for consent once, and stays within `--only` and `--target`.

use super::*;
use crate::engine::facts::selection::Selection;

#[tokio::test(start_paused = true)]
async fn a_first_build_and_a_teardown_with_a_drain_ask_once() {
    let each = Request {
        asks_each_step: true,
        ..asking(up())
    };
    for (request, calls) in [
        (asking(up()), "ask | apply +vpc | apply +eks | apply +app"),
        (
            each,
            "ask | apply +vpc | ask | apply +eks | ask | apply +app",
        ),
    ] {
        let world = World::new(&format!("{EKS}{APP}"), "");
        assert_eq!(verdict(&world.run(request).await), "ok");
        assert_eq!(world.calls("ask apply"), calls);
    }
    let world = on_eks("");
    world.api("eks").objects.replace(vec![load_balancer("web")]);
    assert_eq!(verdict(&world.run(asking(down())).await), "ok");
    assert_eq!(
        world.calls("ask remove apply"),
        "ask | remove web from eks | apply -app | apply -eks | apply -vpc"
    );
}

#[tokio::test(start_paused = true)]
async fn a_run_with_nothing_to_do_asks_nothing() {
    let world = on_eks("");
    assert_eq!(verdict(&world.run(asking(up())).await), "ok");
    assert_eq!(world.calls("plan show ask"), "plan *");
}

#[tokio::test(start_paused = true)]
async fn a_stage_s_totals_exclude_time_at_a_prompt_and_changes_that_were_only_shown() {
    let world = World::built(PLAIN, &stages("", ""), "~db ~web");
    world.on("apply", 1, |world| world.change("±web"));
    world.on_each("ask", |world| world.last(100));
    world.on_each("apply", |world| world.last(7));
    let summary = world.run(asking(up())).await;
    assert_eq!(world.times("ask").len(), 2);
    let seconds = Vec::from_iter(summary.stages.iter().map(|stage| stage.seconds));
    assert_eq!(seconds, [7.0, 7.0]);
    assert_eq!(summary.stages[0].counts.update, 1);
}

#[tokio::test(start_paused = true)]
async fn values_that_cannot_be_compared_need_consent_again() {
    let world = World::built(PLAIN, &stages("", ""), "~db ~web");
    world.on_each("edits", |world| world.fail("no JSON"));
    world.on("ask", 2, |world| world.fail("no"));
    assert_eq!(world.run(asking(up())).await.result, Outcome::Refused);
    assert_eq!((world.times("ask").len(), &*world.writes()), (2, ""));
}

#[tokio::test(start_paused = true)]
async fn the_plan_check_refuses_a_change_outside_the_selection_that_the_survey_did_not_see() {
    let code = PLAIN.replace("\"web\" {}", "\"web\" { db = aws_db_instance.db.id }");
    let world = World::built(&code, &stages("", ""), "~web");
    world.on("plan", 2, |world| world.change("~db"));
    let selection = Selection {
        stages: [1].into(),
        ..Selection::default()
    };
    let summary = world.run(Request { selection, ..up() }).await;
    let title = "the plan also changes aws_db_instance.db";
    assert_eq!((verdict(&summary), &*world.writes()), (title, ""));
}
