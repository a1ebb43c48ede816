//! Gates, renewals of credentials, and clusters that `down` cannot reach.

use super::*;
use crate::ports::cluster::Layer;

/// The provider's token comes from a data source, so a renewal costs a refresh.
fn with_token(pending: &str) -> Rc<World> {
    let code = r#"resource "aws_eks_cluster" "eks" {}
        data "aws_eks_cluster_auth" "token" { name = aws_eks_cluster.eks.name }
        provider "kubernetes" {
          host  = aws_eks_cluster.eks.endpoint
          token = data.aws_eks_cluster_auth.token.token
        }"#;
    World::built(
        &format!("{code}\n{APP}"),
        "[gate]\ntimeout = \"10m\"",
        pending,
    )
}

#[tokio::test(start_paused = true)]
async fn a_gate_probes_each_second_and_its_step_is_planned_again() {
    let world = on_eks("~app");
    world.api("eks").failing.set(Some(Layer::Tcp));
    world.on("probe", 4, |world| world.api("eks").failing.set(None));
    assert_eq!(verdict(&world.run(up()).await), "ok");
    assert_eq!(world.times("probe")[..4], [0, 1, 2, 3]);
    assert_eq!(world.times("plan"), [0, 3]);
    assert_eq!(world.times("apply"), [3]);
}

#[tokio::test(start_paused = true)]
async fn a_new_cluster_must_answer_three_times_and_an_old_one_once() {
    for (world, probes) in [
        (World::new(&format!("{EKS}{APP}"), ""), 3),
        (on_eks("~app"), 1),
    ] {
        assert_eq!(verdict(&world.run(up()).await), "ok");
        assert_eq!(world.times("probe").len(), probes);
    }
}

#[tokio::test(start_paused = true)]
async fn only_a_401_renews_the_credentials_and_ever_more_rarely() {
    for (layer, planning, renewals) in [
        (Layer::Tcp, 0, vec![]),
        (Layer::Unauthorized, 0, vec![5, 15, 35, 75, 155, 315]),
        // When plans are slow, a renewal waits for ten times the length of a plan.
        (Layer::Unauthorized, 20, vec![220, 520]),
    ] {
        let world = with_token("~app");
        world.api("eks").failing.set(Some(layer));
        world.on("plan", 1, move |world| world.last(planning));
        let title = "the gate of provider kubernetes stayed closed for 600 s";
        assert_eq!(verdict(&world.run(up()).await), title);
        assert_eq!((world.times("refresh"), &*world.writes()), (renewals, ""));
    }
}

#[tokio::test(start_paused = true)]
async fn a_teardown_stores_fresh_credentials_and_reads_them_again_once_they_are_old() {
    for (answering, calls) in [(0, ""), (61, "refresh token | ")] {
        let world = with_token("");
        world.api("eks").objects.replace(vec![load_balancer("web")]);
        world.on("ask", 1, move |world| world.last(answering));
        assert_eq!(verdict(&world.run(asking(down())).await), "ok");
        let found = world.calls("refresh apply remove");
        let end = format!("token | {calls}apply | remove web from eks | apply -app | apply -eks");
        assert!(
            found.starts_with("refresh") && found.ends_with(&end),
            "{found}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn only_a_deleted_cluster_that_refuses_is_dead_and_a_time_out_proves_nothing() {
    let forgotten = "forget app | apply -eks";
    for (is_deleted, failing, may_forget, writes) in [
        (true, Some(Layer::Tcp), false, forgotten),
        (true, Some(Layer::Timeout), false, ""),
        (true, None, false, ""),
        (false, Some(Layer::Tcp), false, ""),
        (false, Some(Layer::Timeout), true, forgotten),
        (false, None, true, "apply -app | apply -eks"),
    ] {
        let world = with_token("");
        let mut request = down();
        world
            .gone
            .replace(if is_deleted { vec!["eks"] } else { Vec::new() });
        world.api("eks").failing.set(failing);
        request.forget_unreachable.unnamed = may_forget;
        let summary = world.run(request).await;
        assert_eq!(
            world.writes().trim_start_matches("apply | "),
            writes,
            "{failing:?}"
        );
        assert_eq!(summary.problem.is_some(), writes.is_empty());
    }
}

#[tokio::test(start_paused = true)]
async fn a_brief_outage_does_not_make_a_teardown_forget_objects() {
    let world = on_eks("");
    let mut request = down();
    world.api("eks").failing.set(Some(Layer::Tcp));
    world.on("probe", 10, |world| world.api("eks").failing.set(None));
    request.forget_unreachable.unnamed = true;
    assert_eq!(verdict(&world.run(request).await), "ok");
    assert_eq!(world.writes(), "apply -app | apply -eks | apply -vpc");
}

#[tokio::test(start_paused = true)]
async fn another_cluster_is_neither_drained_nor_changed() {
    for request in [up(), down()] {
        let world = on_eks("~vpc ~app");
        world.context.set("prod");
        world
            .api("prod")
            .objects
            .replace(vec![load_balancer("web")]);
        let summary = world.run(request).await;
        assert!(verdict(&summary).contains("leads to another cluster"));
        assert_eq!(world.writes(), "");
    }
}
