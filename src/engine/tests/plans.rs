//! What happens between a plan and its apply.

use super::*;
use crate::model::event::Event;
use crate::ports::cluster::Layer;

#[tokio::test(start_paused = true)]
async fn a_first_build_takes_each_step_and_a_teardown_undoes_it() {
    let world = World::new(&format!("{EKS}{APP}"), "");
    assert_eq!(verdict(&world.run(up()).await), "ok");
    assert_eq!(
        world.calls("plan apply"),
        "plan vpc | apply +vpc | plan eks | apply +eks | plan * | apply +app"
    );
    let world = on_eks("");
    world.api("eks").objects.replace(vec![load_balancer("web")]);
    assert_eq!(verdict(&world.run(down()).await), "ok");
    assert_eq!(
        world.calls("destroy remove apply"),
        "destroy app | remove web from eks | apply -app | destroy eks | apply -eks | destroy * | apply -vpc"
    );
}

#[tokio::test(start_paused = true)]
async fn a_no_op_takes_one_plan_and_a_change_in_one_step_its_apply_too() {
    for (pending, calls) in [("", "plan *"), ("~app", "plan * | apply ~app")] {
        let world = on_eks(pending);
        assert_eq!(verdict(&world.run(up()).await), "ok");
        assert_eq!(world.calls("plan refresh apply"), calls);
    }
}

#[tokio::test(start_paused = true)]
async fn plan_lists_the_run_s_program_and_neither_writes_nor_asks_nor_runs_a_hook() {
    let stages = r#"[[stage]]
        name = "all"
        before_up = [["hook"]]
        after_up = [["hook"]]
        before_down = [["hook"]]"#;
    for (request, is_gone) in [(up(), false), (down(), false), (down(), true)] {
        let world = World::built(&format!("{EKS}{APP}"), stages, "~vpc ~app");
        world.api("eks").objects.replace(vec![load_balancer("web")]);
        if is_gone {
            world.gone.replace(vec!["eks"]);
            world.api("eks").failing.set(Some(Layer::Dns));
        }
        let shown = world.preview(asking(request.clone())).await;
        assert_eq!(verdict(&shown), "ok");
        assert_eq!(world.writes() + &world.calls("ask run"), "");

        let done = world.run(request).await;
        let actions = |summary: &RunSummary| {
            Vec::from_iter(
                summary
                    .program
                    .iter()
                    .map(|entry| (entry.action, entry.subject.clone())),
            )
        };
        assert_eq!(verdict(&done), "ok");
        assert_eq!(actions(&shown), actions(&done));
        assert_eq!(shown.counts, done.counts);
        assert_ne!(world.writes(), "");
    }
}

#[tokio::test(start_paused = true)]
async fn a_plan_that_gets_old_during_a_slow_check_plan_hook_is_made_again_once() {
    let once = "plan * | run vet";
    for (planning, vetting, calls) in [
        (0, 299, format!("{once} | apply ~db")),
        (0, 301, format!("{once} | {once} | apply ~db")),
        // Planning takes so long that a new plan would be just as old, so none is made.
        (400, 301, format!("{once} | apply ~db")),
    ] {
        let world = World::built(PLAIN, &stages("check_plan = [[\"vet\"]]", ""), "~db");
        world.on_each("plan", move |world| world.last(planning));
        world.on_each("run vet", move |world| world.last(vetting));
        assert_eq!(verdict(&world.run(up()).await), "ok");
        assert_eq!(world.calls("plan run ask apply"), calls);
    }
}

#[tokio::test(start_paused = true)]
async fn a_plan_that_ages_at_the_prompt_is_asked_for_again_only_if_it_has_grown() {
    for (more, rest) in [("", "apply ~db"), ("-web", "ask | apply ~db -web")] {
        let world = World::built(PLAIN, "", "~db");
        world.on("ask", 1, move |world| {
            world.last(600);
            world.change(more);
        });
        assert_eq!(verdict(&world.run(asking(up())).await), "ok");
        let calls = format!("plan * | ask | plan * | {rest}");
        assert_eq!(world.calls("plan ask apply"), calls);
    }
}

#[tokio::test(start_paused = true)]
async fn a_kubeconfig_that_is_switched_during_the_prompt_stops_the_run() {
    for (request, title) in [
        (up(), "leads to another cluster than aws_eks_cluster.eks"),
        (down(), "has switched to another cluster during this run"),
    ] {
        let world = on_eks("~app");
        world.on("ask", 1, |world| world.context.set("prod"));
        let summary = world.run(asking(request)).await;
        assert_eq!(verdict(&summary), format!("provider kubernetes {title}"));
        assert_eq!(world.writes(), "");
    }
}

#[tokio::test(start_paused = true)]
async fn a_no_or_a_veto_leaves_everything_as_it_is() {
    let stages = "[[stage]]\nname = \"all\"\ncheck_plan = [[\"vet\"]]";
    for (request, call) in [
        (up(), "ask"),
        (up(), "run"),
        (down(), "ask"),
        (down(), "run"),
    ] {
        let world = World::built(&format!("{EKS}{APP}"), stages, "~app");
        world.api("eks").objects.replace(vec![load_balancer("web")]);
        world.on(call, 1, |world| world.fail("no"));
        assert_eq!(world.run(asking(request)).await.result, Outcome::Refused);
        assert_eq!(world.writes(), "");
    }
}

#[tokio::test(start_paused = true)]
async fn a_veto_of_the_first_stage_comes_before_the_last_is_destroyed() {
    let world = World::built(PLAIN, &stages("check_plan = [[\"vet\"]]", ""), "");
    world.on_each("run vet", |world| world.fail("exit code 1"));
    assert_eq!(world.run(down()).await.result, Outcome::Refused);
    assert_eq!(world.writes(), "");
}

#[tokio::test(start_paused = true)]
async fn a_cluster_s_replacement_that_only_its_step_shows_is_refused_too() {
    let world = on_eks("~vpc ~eks");
    world.on("apply", 1, |world| world.change("±eks"));
    let summary = world.run(up()).await;
    let title = "the plan would replace the cluster aws_eks_cluster.eks";
    assert_eq!((verdict(&summary), &*world.writes()), (title, "apply ~vpc"));
}

#[tokio::test(start_paused = true)]
async fn a_diff_that_cannot_be_shown_stops_only_a_run_that_asks() {
    for (request, writes) in [(up(), "apply ~db"), (asking(up()), "")] {
        let world = World::built(PLAIN, "", "~db");
        world.on_each("show", |world| world.fail("no diff"));
        let summary = world.run(request).await;
        let is_warning = |event: &Event| matches!(event, Event::Warned { .. });
        let has_warned = world.events.borrow().iter().any(is_warning);
        assert_eq!(world.writes(), writes);
        assert_eq!(has_warned, summary.problem.is_none());
    }
}

#[tokio::test(start_paused = true)]
async fn a_kubeconfig_switched_after_the_plan_stops_up_even_if_the_state_has_no_cluster() {
    let switched = "provider kubernetes has switched to another cluster during this run";
    for (holds, title, writes) in [(false, switched, ""), (true, "ok", "apply ~app")] {
        let world = World::built(APP, "", "~app");
        world.api("other").holds.set(Some(holds));
        world.on("ask", 1, |world| world.context.set("other"));
        assert_eq!(verdict(&world.run(asking(up())).await), title);
        assert_eq!(world.writes(), writes);
    }
}

#[tokio::test(start_paused = true)]
async fn a_replaced_cluster_is_drained_even_if_the_survey_missed_its_replacement() {
    for (pending, is_late) in [("~vpc ~eks ~app", true), ("~vpc ±eks ~app", false)] {
        let world = on_eks(pending);
        world.api("eks").objects.replace(vec![load_balancer("web")]);
        if is_late {
            world.on("apply", 1, |world| world.change("±eks"));
        }
        assert_eq!(verdict(&world.run(replacing()).await), "ok");
        assert_eq!(world.calls("remove"), "remove web from eks");
    }
}

fn replacing() -> Request {
    let mut request = up();
    request.allow_cluster_destroy.unnamed = true;
    request
}

#[tokio::test(start_paused = true)]
async fn a_plan_that_gets_old_during_the_drain_is_made_anew() {
    let world = on_eks("±eks");
    world.api("eks").objects.replace(vec![load_balancer("web")]);
    world.on("remove", 1, |world| world.last(600));
    assert_eq!(verdict(&world.run(replacing()).await), "ok");
    let first_apply = world.times("apply")[0];
    assert!(first_apply >= 600);
    let calls = world.calls("remove plan apply");
    assert!(calls.contains("remove web from eks | plan"), "{calls}");
}

#[tokio::test(start_paused = true)]
async fn up_deletes_a_cluster_that_it_cannot_drain_only_with_no_drain() {
    use crate::ports::cluster::Layer;
    for (layer, no_drain, stops) in [
        (Layer::Unauthorized, false, true),
        (Layer::Timeout, false, true),
        (Layer::Unauthorized, true, false),
        (Layer::Tcp, false, true),
        (Layer::Dns, false, true),
        (Layer::Tcp, true, false),
    ] {
        let world = on_eks("±eks");
        world.api("eks").failing.set(Some(layer));
        world.on("apply", 1, |world| world.api("eks").failing.set(None));
        let summary = world
            .run(Request {
                no_drain,
                ..replacing()
            })
            .await;
        if stops {
            assert_eq!(verdict(&summary), "aws_eks_cluster.eks cannot be drained");
            assert_eq!(world.writes(), "");
        } else {
            assert_eq!(verdict(&summary), "ok");
            assert_eq!(summary.left.unwrap().not_checked.len(), 1);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_server_without_the_objects_is_changed_only_if_the_run_itself_explains_that() {
    let code = format!("{APP}\nresource \"a_script\" \"builds\" {{}}");
    let stages = "[[stage]]\nname = \"first\"\ntargets = [\"a_script.builds\"]\n\
                  [[stage]]\nname = \"apps\"";
    for request in [up(), down()] {
        let world = World::built(&code, stages, "±builds ~app");
        world.api("eks").holds.set(Some(false));
        let summary = world.run(request).await;
        assert!(verdict(&summary).contains("may lead to another cluster"));
        assert_eq!(world.writes(), "");
    }
    // The first stage builds a new cluster at the same address.
    let world = World::built(&code, stages, "±builds ~app");
    world.api("eks").holds.set(Some(true));
    world.on("apply", 1, |world| world.api("eks").holds.set(Some(false)));
    assert_eq!(verdict(&world.run(up()).await), "ok");

    // The first step of `down` deletes the only object that was still there.
    let code = format!("{APP}\nresource \"kubernetes_secret\" \"early\" {{}}");
    let stages = stages.replace("a_script.builds", "kubernetes_secret.early");
    let world = World::built(&code, &stages, "");
    world.api("eks").holds.set(Some(true));
    world.on("apply", 1, |world| world.api("eks").holds.set(Some(false)));
    assert_eq!(verdict(&world.run(down()).await), "ok");
    assert_eq!(world.writes(), "apply -app | apply -early");
}

#[tokio::test(start_paused = true)]
async fn a_job_that_has_deleted_itself_is_no_sign_of_a_wrong_server() {
    for (lifetime, passes) in [("60", true), ("", false)] {
        let world = World::built(r#"resource "kubernetes_job_v1" "app" {}"#, "", "+app");
        super::decisions::edit(&mut world.state.borrow_mut(), |all| {
            all[0].attributes["spec"] =
                serde_json::json!([{"ttl_seconds_after_finished": lifetime}]);
        });
        world.api("eks").holds.set(Some(false));
        let summary = world.run(up()).await;
        assert_eq!(verdict(&summary) == "ok", passes, "{}", verdict(&summary));
    }
}

#[tokio::test(start_paused = true)]
async fn a_cluster_is_retired_only_if_the_objects_that_stay_are_shown_to_be_elsewhere() {
    let clusters = r#"resource "aws_eks_cluster" "blue" {}
        resource "aws_eks_cluster" "green" {}"#;
    let tied = APP.replace("{}", "{ depends_on = [aws_eks_cluster.green] }");
    let blue_alone = clusters.lines().next().unwrap();
    for (clusters, app, server, writes) in [
        (clusters, &*tied, "green", "apply -blue"),
        (clusters, &*tied, "blue", ""),
        (blue_alone, APP, "hub", ""),
    ] {
        let world = World::built(&format!("{clusters}\n{app}"), "", "");
        world.context.set(server);
        world.api(server).holds.set(Some(true));
        let mut request = down();
        let blue = "aws_eks_cluster.blue".parse().unwrap();
        request.selection.targets.insert(blue);
        let summary = world.run(request).await;
        assert_eq!(world.writes(), writes, "{server}: {}", verdict(&summary));
        for hint in summary.problem.iter().flat_map(|problem| &problem.hints) {
            assert!(!hint.contains("--target"), "{server}: {hint}");
        }
    }
}
