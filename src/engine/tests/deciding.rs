//! When a run makes its program again, starts over, or stops because its files or state have
//! changed.

use super::*;
use crate::engine::facts::inputs::Input;

fn write_state(world: &World) {
    world.state.borrow_mut().version.serial += 1;
}

#[tokio::test(start_paused = true)]
async fn what_a_hook_has_changed_is_applied_though_the_survey_was_empty() {
    for kind in [Input::Variables, Input::Values, Input::Other] {
        let toml = stages("before_up = [[\"tag\"]]", "after_up = [[\"test\"]]");
        let world = World::built(PLAIN, &toml, "");
        world.on_each("run tag", move |world| {
            world.write_file("tag", kind);
            world.change("~web");
        });
        assert_eq!(verdict(&world.run(up()).await), "ok");
        assert_eq!(
            world.calls("plan run apply"),
            "plan * | run tag | plan * | apply ~web | run test"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn code_that_a_hook_writes_is_read_and_needs_consent() {
    let toml = stages("after_up = [[\"generate\"]]", "");
    let world = World::built(PLAIN, &toml, "~db");
    let code = format!("{PLAIN}resource \"aws_instance\" \"new\" {{}}");
    world.on_each("run generate", move |world| world.write_code(&code, &toml));
    let summary = world.run(asking(up())).await;
    assert_eq!(
        world.calls("run ask apply"),
        "ask | apply ~db | run generate | ask | apply +new"
    );
    assert_eq!(results(&summary).1, [Outcome::Succeeded; 3]);
}

#[tokio::test(start_paused = true)]
async fn a_teardown_repeats_nothing_after_a_hook_has_changed_a_file() {
    let world = World::built(PLAIN, &stages("", "after_down = [[\"note\"]]"), "");
    world.on_each("run", |world| world.write_file("tag", Input::Variables));
    let summary = world.run(down()).await;
    assert_eq!(
        world.calls("run apply"),
        "apply -web | run note | apply -db"
    );
    assert_eq!(results(&summary).1, [Outcome::Succeeded; 3]);
}

#[tokio::test(start_paused = true)]
async fn code_that_changes_without_a_hook_stops_the_run() {
    for (request, call, writes) in [
        (up(), "apply", "apply ~db"),
        (up(), "ask", ""),
        (down(), "apply", "apply -web"),
    ] {
        let world = World::built(PLAIN, &stages("", ""), "~db ~web");
        world.on(call, 1, |world| world.write_file("db.tf", Input::Code));
        let title = "the code or a variable has changed during this run: db.tf";
        assert_eq!(verdict(&world.run(asking(request)).await), title);
        assert_eq!(world.writes(), writes);
    }
}

#[tokio::test(start_paused = true)]
async fn a_delete_that_the_survey_could_not_see_waits_for_what_still_uses_it() {
    let code = format!(
        r#"{EKS}{APP}
        resource "kubernetes_secret" "user" {{ name = kubernetes_config_map.app.id }}"#
    );
    let toml = "[[stage]]\nname = \"base\"\ntargets = [\"kubernetes_config_map.app\"]\n\
                [[stage]]\nname = \"apps\"";
    let world = World::built(&code, toml, "");
    world.on("plan", 1, |world| world.fail("Unauthorized"));
    world.on("plan", 2, |world| world.change("±app ±user"));
    assert_eq!(verdict(&world.run(up()).await), "ok");
    assert_eq!(world.writes(), "apply ±app ±user");
}

#[tokio::test(start_paused = true)]
async fn a_state_changed_elsewhere_restarts_the_run_only_while_nothing_has_been_applied() {
    let overtaken = "someone else has changed the state during this run";
    for (call, nth, title, writes) in [
        ("plan", 1, "ok", "apply ~db | apply ~web"),
        ("ask", 1, "ok", "apply ~db | apply ~web"),
        ("plan", 3, overtaken, "apply ~db"),
    ] {
        let world = World::built(PLAIN, &stages("", ""), "~db ~web");
        world.on(call, nth, write_state);
        assert_eq!(verdict(&world.run(asking(up())).await), title);
        assert_eq!(world.writes(), writes);
    }
    let world = World::built(PLAIN, "", "~db");
    world.on_each("plan", write_state);
    assert_eq!(verdict(&world.run(up()).await), overtaken);
    assert_eq!((world.times("plan").len(), &*world.writes()), (3, ""));
}

#[tokio::test(start_paused = true)]
async fn a_stage_that_a_hook_gives_more_to_do_is_waited_for_again() {
    for (more, calls) in [
        (
            "~db ~web",
            "wait db:1 | run tag | apply ~db | wait db:1 | apply ~web",
        ),
        ("~web", "wait db:1 | run tag | apply ~web"),
    ] {
        let toml = stages("[[stage.wait]]\ntcp = \"db:1\"", "before_up = [[\"tag\"]]");
        let world = World::built(PLAIN, &toml, "");
        world.on_each("run tag", move |world| {
            world.write_file("tag", Input::Variables);
            world.change(more);
        });
        assert_eq!(verdict(&world.run(up()).await), "ok");
        assert_eq!(world.calls("wait run apply"), calls);
    }
}

#[tokio::test(start_paused = true)]
async fn work_that_a_hook_makes_without_a_file_is_applied_and_no_change_is_repeated() {
    for (surveyed, after_hook, calls) in [
        ("", "", "plan * | run push | plan *"),
        ("", "~web", "plan * | run push | plan * | apply ~web"),
        (
            "~db",
            "~web",
            "plan * | apply ~db | run push | plan * | apply ~web",
        ),
        // No step has run, so the change of the earlier stage cannot be a repeat.
        (
            "~web",
            "~db ~web",
            "plan * | run push | plan * | apply ~db ~web",
        ),
        (
            "",
            "~db ~web",
            "plan * | run push | plan * | apply ~db ~web",
        ),
        // The change of `db` is in every plan.
        ("±db", "±db", "plan * | apply ±db | run push | plan *"),
        (
            "±db",
            "±db ~web",
            "plan * | apply ±db | run push | plan * | plan web | apply ~web",
        ),
        (
            "~db ~web",
            "~web",
            "plan * | plan db | apply ~db | run push | plan * | apply ~web",
        ),
    ] {
        let world = World::built(PLAIN, &stages("after_up = [[\"push\"]]", ""), surveyed);
        world.on_each("run push", move |world| {
            world.pending.borrow_mut().clear();
            world.change(after_hook);
        });
        assert_eq!(verdict(&world.run(up()).await), "ok");
        assert_eq!(world.calls("plan run apply"), calls);
    }
}

#[tokio::test(start_paused = true)]
async fn one_plan_follows_two_hooks_in_a_row_and_none_follows_the_last_hook() {
    let hooks = "before_up = [[\"second\"]]\nafter_up = [[\"last\"]]";
    let world = World::built(PLAIN, &stages("after_up = [[\"first\"]]", hooks), "");
    world.on_each("run first", |world| world.change("~web"));
    assert_eq!(verdict(&world.run(asking(up())).await), "ok");
    assert_eq!(
        world.calls("plan run ask apply"),
        "plan * | run first | run second | plan * | ask | apply ~web | run last"
    );
}
