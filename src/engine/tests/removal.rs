//! A state is removed last, and only after a whole teardown.

use super::*;

fn removing() -> Request {
    Request {
        removes_state: true,
        ..down()
    }
}

#[tokio::test(start_paused = true)]
async fn only_a_teardown_that_has_ended_removes_the_state() {
    let built = || World::built(PLAIN, &stages("", ""), "");
    let world = built();
    world.on("remove", 1, |world| world.fail("403"));
    assert_eq!(verdict(&world.run(removing()).await), "ok");
    assert_eq!(world.writes(), "apply -web | apply -db | remove the state");

    let partial = built();
    let failed = built();
    let planned = built();
    let through = Some(1);
    partial
        .run(Request {
            through,
            ..removing()
        })
        .await;
    failed.on("apply", 2, |world| world.fail("no"));
    failed.run(removing()).await;
    planned.preview(removing()).await;
    for world in [partial, failed, planned] {
        assert_eq!(world.calls("remove"), "");
    }
}
