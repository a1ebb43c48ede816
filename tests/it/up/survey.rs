//! On an existing workspace, what the survey finds decides the program.

use super::*;
use crate::rig::Action::{Create, Delete, Update};
use crate::rig::{Access, with_cloud};

#[test]
#[ignore = "slow: a variant of another test"]
fn each_outcome_of_the_survey_costs_only_the_calls_that_it_needs() {
    with_cloud("gate-token", |workspace, cloud| {
        let role = r#"resource "aws_iam_role" "app" { name = "app" }"#;
        let user = config_map("user", "data = { role = aws_iam_role.app.arn }");
        let settings = config_map("settings", r#"data = { colour = "blue" }"#);
        workspace.write("app.tf", [PROVIDER, &settings].concat());
        workspace.write("user.tf", format!("{role}\n{user}"));
        workspace.terraform("apply -auto-approve").exits(0);
        let cluster = cloud.cluster("main");
        let colour = || {
            let path = "/api/v1/namespaces/default/configmaps/settings";
            cluster.get(path).unwrap()["data"]["colour"].clone()
        };

        up(workspace, "");
        assert_eq!(plans_and_applies(workspace), (1, 0), "no change");

        workspace.edit("app.tf", "blue", "green");
        up(workspace, "");
        assert_eq!(plans_and_applies(workspace), (1, 1), "one step");
        assert_eq!(colour(), "green");

        workspace.remove("user.tf");
        up(workspace, "");
        assert_eq!(plans_and_applies(workspace), (1, 1), "deletes");
        assert_eq!(cloud.resources(), ["aws_eks_cluster.main"]);
        assert_eq!(cluster.objects(), ["configmap/default/settings"]);

        workspace.edit("app.tf", "green", "red");
        upgrade_cluster(workspace, "2");
        up(workspace, "");
        assert_eq!(plans_and_applies(workspace), (3, 2), "a walk");
        assert_eq!(colour(), "red");
        assert_settled(workspace);
    });
}

#[test]
#[ignore = "slow: a whole cluster for one decision"]
fn a_corrected_grant_is_applied_before_the_gate_that_waits_for_it() {
    with_cloud("eks", |workspace, cloud| {
        up(workspace, "--through cluster");
        let entry = r#"resource "aws_eks_access_entry" "deployer" { principal_arn = "right" }"#;
        workspace.write("modules/eks/entry_override.tf", entry);
        cloud.set_access(Access::Revoked);

        let hold = cloud.on(Create, "aws_eks_access_entry.main").hold();
        let mut run = workspace.start("up --auto-approve");
        hold.wait_for(&mut run);
        cloud.set_access(Access::Granted);
        hold.release();
        run.finish().exits(0);
        assert!(workspace.state().holds("helm_release.app"));
    });
}

const MOVES: &str = r#"
moved {
  from = kubernetes_config_map_v1.settings
  to   = kubernetes_config_map_v1.options
}
moved {
  from = module.network
  to   = module.vpc
}
"#;

#[test]
#[ignore = "slow: a whole cluster for one decision"]
fn moved_blocks_go_together_with_a_network_change() {
    with_cloud("eks", |workspace, cloud| {
        workspace.remove("stages.toml");
        up(workspace, "");
        let created = cloud.ledger().resources(Create).len();
        let path = "/api/v1/namespaces/default/configmaps/settings";
        let settings = || cloud.cluster("main").get(path).unwrap();
        let before = settings();

        workspace.write("moves.tf", MOVES);
        workspace.edit("main.tf", "\"settings\" {", "\"options\" {");
        workspace.edit("main.tf", "module \"network\"", "module \"vpc\"");
        workspace.edit("main.tf", "module.network", "module.vpc");
        workspace.edit("main.tf", "blue", "green");
        // Adding `count` is a move that no block announces.
        workspace.edit("main.tf", "\"app\" {", "\"app\" {\n  count = 1");
        workspace.edit(
            "modules/network/main.tf",
            "cidr_block",
            "tags = { team = \"a\" }\n  cidr_block",
        );
        up(workspace, "");

        assert!(went_step_by_step(workspace));
        let ledger = cloud.ledger();
        assert_eq!(ledger.resources(Update), ["aws_vpc.main"]);
        assert_eq!(ledger.resources(Create).len(), created);
        assert_eq!(settings()["metadata"]["uid"], before["metadata"]["uid"]);
        assert_eq!(settings()["data"]["colour"], "green");
        assert!(workspace.state().holds("helm_release.app[0]"));
        assert_settled(workspace);
    });
}

const ADOPT_AND_RELEASE: &str = r#"
import {
  to = aws_iam_role.adopted
  id = "adopted"
}
resource "aws_iam_role" "adopted" { name = "adopted" }
import {
  to = kubernetes_config_map_v1.adopted
  id = "default/adopted"
}
removed {
  from = aws_iam_role.released
  lifecycle { destroy = false }
}
removed {
  from = kubernetes_config_map_v1.released
  lifecycle { destroy = false }
}
"#;

#[test]
fn a_step_by_step_run_imports_forgets_and_deletes_on_both_sides_of_the_gate() {
    with_cloud("gate-token", |workspace, cloud| {
        let pair = |name: &str| {
            let role = format!("resource \"aws_iam_role\" \"{name}\" {{ name = \"{name}\" }}\n");
            role + &config_map(name, "")
        };
        workspace.write("provider.tf", PROVIDER);
        workspace.write("app.tf", pair("released") + &pair("deleted"));
        workspace.terraform("apply -auto-approve").exits(0);
        cloud.create("aws_iam_role.adopted");
        let cluster = cloud.cluster("main");
        cluster.kubectl("create configmap adopted");

        workspace.write("app.tf", config_map("adopted", "") + ADOPT_AND_RELEASE);
        upgrade_cluster(workspace, "2");
        up(workspace, "");

        assert!(went_step_by_step(workspace));
        assert_eq!(
            workspace.state().addresses(),
            [
                "aws_eks_cluster.main",
                "aws_iam_role.adopted",
                "kubernetes_config_map_v1.adopted"
            ]
        );
        assert_eq!(cloud.ledger().resources(Delete), ["aws_iam_role.deleted"]);
        assert_eq!(
            cluster.objects(),
            ["configmap/default/adopted", "configmap/default/released"]
        );
        assert_settled(workspace);
    });
}

#[test]
fn a_change_that_appears_in_every_plan_ends_the_run_all_the_same() {
    with_cloud("cloud-only", |workspace, cloud| {
        workspace.edit("main.tf", "var.owner }", "var.owner, run = uuid() }");
        up(workspace, "");
        assert_eq!(plans_and_applies(workspace), (4, 3));
        assert_eq!(cloud.attempts(Update, "aws_vpc.main"), 0);
        assert_eq!(cloud.resources().len(), 5);

        let updates = cloud.attempts(Update, "aws_vpc.main");
        up(workspace, "");
        assert_eq!(plans_and_applies(workspace), (1, 1));
        assert_eq!(cloud.attempts(Update, "aws_vpc.main"), updates + 1);
    });
}

#[test]
#[ignore = "slow: a whole cluster for one decision"]
fn replace_replaces_exactly_once_however_many_plans_cover_the_resource() {
    with_cloud("gate-token", |workspace, cloud| {
        let role = "resource \"aws_iam_role\" \"app\" { name = \"app\" }\n";
        workspace.write("app.tf", [PROVIDER, role, &config_map("app", "")].concat());
        workspace.terraform("apply -auto-approve").exits(0);
        let both = "--replace aws_iam_role.app --replace kubernetes_config_map_v1.app";

        for upgrades in [false, true] {
            if upgrades {
                upgrade_cluster(workspace, "2");
            }
            let deleted = cloud.attempts(Delete, "aws_iam_role.app");
            let events = up(workspace, both);
            assert!(went_step_by_step(workspace));
            assert_eq!(cloud.attempts(Delete, "aws_iam_role.app"), deleted + 1);
            let mut finished = events.of("resource_finished", "address");
            finished.retain(|address| *address == "kubernetes_config_map_v1.app");
            assert_eq!(finished.len(), 2, "one delete and one create");
        }
        assert_settled(workspace);
    });
}
