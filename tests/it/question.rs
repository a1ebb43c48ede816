//! The one question at a terminal, and what makes a run ask again.

use crate::rig::{Finished, Running, Workspace, isolated, with_cloud};

const PROMPT: &str = "Type yes to go on: ";
const UP: &str = "up --auto-approve";

const STAGES: &str = r#"
[[stage]]
name = "base"
targets = ["terraform_data.base"]

[[stage]]
name = "apps"
"#;

/// `app` has a value that is unknown at first, and one that is new in every plan.
const CODE: &str = r#"
variable "colour" { default = "blue" }
variable "extras" { default = 0 }
resource "terraform_data" "base" {}
resource "terraform_data" "app" {
  input = { colour = var.colour, base = terraform_data.base.id, at = plantimestamp() }
}
resource "terraform_data" "extra" { count = var.extras }
output "colour" { value = var.colour }
output "password" {
  value     = "open-sesame"
  sensitive = true
}
"#;

/// `hook` is a shell command that runs between the two stages.
fn two_stages(hook: &str) -> Workspace {
    let workspace = Workspace::empty();
    workspace.write("main.tf", CODE);
    let hook = format!("name = \"base\"\nafter_up = [['sh', '-c', '{hook}']]");
    workspace.write("stages.toml", STAGES.replace("name = \"base\"", &hook));
    workspace
}

fn wait_for_prompt(run: &mut Running, number: usize) {
    run.wait_until("it asks", |run| {
        run.output().matches(PROMPT).count() >= number
    });
}

/// Gives these answers, and asserts that there is no other question.
#[track_caller]
fn answer(workspace: &Workspace, command: &str, answers: &[&str]) -> Finished {
    let mut run = workspace.start_on_terminal(command);
    for (number, answer) in (1..).zip(answers) {
        wait_for_prompt(&mut run, number);
        run.type_in(&format!("{answer}\n"));
    }
    let questions = |run: &Running| run.output().matches(PROMPT).count();
    while !run.has_exited() && questions(&run) == answers.len() {
        std::thread::sleep(std::time::Duration::from_millis(50));
    }
    assert_eq!(questions(&run), answers.len(), "{}", run.output());
    run.finish()
}

#[track_caller]
fn assert_order(output: &str, texts: &[&str]) {
    let mut rest = &*console::strip_ansi_codes(output).into_owned();
    for text in texts {
        let found = rest.split_once(text);
        rest = found
            .unwrap_or_else(|| panic!("no {text:?} in its place:\n{output}"))
            .1;
    }
}

#[test]
fn up_and_down_show_all_stages_and_ask_once() {
    isolated(|| {
        // The pause makes the second stage's plan have a later time.
        let workspace = two_stages("touch hooked; sleep 1");
        workspace.write(
            "stages.toml",
            workspace.read("stages.toml") + "[env.prod]\n",
        );
        let mut up = workspace.start_on_terminal("up --env prod");
        up.wait_for(PROMPT);
        assert!(!workspace.path("hooked").exists());
        assert!(!workspace.path("terraform.tfstate").exists());
        up.type_in("y\n");
        up.wait_for("type yes in full");
        up.type_in("yes\n");
        let up = up.finish().exits(0).never_says("open-sesame");
        let order = [
            "Plan of stage base",
            "# terraform_data.base will be created",
            "hook: after_up of base",
            "Plan of stage apps",
            "# terraform_data.app will be created",
            "Environment: prod",
            "2 to create",
            PROMPT,
            "up succeeded",
            "2 created",
            "colour = \"blue\"",
            "password = (sensitive)",
        ];
        assert_order(&up.output(), &order);
        assert_eq!(up.output().matches("will be created").count(), 2);

        let down = answer(&workspace, "down --env prod", &["yes"]).exits(0);
        let order = ["app will be destroyed", "base will be destroyed", PROMPT];
        assert_order(&down.output(), &order);
        assert_eq!(workspace.state().addresses(), [""; 0]);
    });
}

#[test]
fn a_plan_that_has_grown_or_has_other_values_asks_again() {
    let cases = [
        (
            "extras = 1",
            "beyond what was shown: create terraform_data.extra[0]",
        ),
        (
            "colour = \\\"red\\\"",
            "since they were shown: terraform_data.app.input",
        ),
    ];
    isolated(|| {
        for (variable, reason) in cases {
            let workspace = two_stages(&format!("echo \"{variable}\" > new.auto.tfvars"));
            answer(&workspace, "up", &["yes", "no"])
                .exits(4)
                .says(reason);
            assert_eq!(workspace.state().addresses(), ["terraform_data.base"]);
        }
    });
}

#[test]
fn deletions_are_listed_first_and_a_no_changes_nothing() {
    isolated(|| {
        let workspace = two_stages("true");
        workspace
            .terraform("apply -auto-approve -var extras=1")
            .exits(0);
        let state = workspace.read("terraform.tfstate");
        let up = answer(&workspace, "up --var colour=red", &["no"]).exits(4);
        let order = [
            "delete terraform_data.extra[0]",
            "update terraform_data.app",
        ];
        assert_order(&up.output(), &order);
        assert_eq!(workspace.read("terraform.tfstate"), state);
    });
}

#[test]
fn a_diff_comes_before_its_progress_even_when_it_is_slow() {
    isolated(|| {
        let workspace = Workspace::empty();
        workspace.write("main.tf", r#"resource "terraform_data" "a" {}"#);
        // The diff can be rendered only once the apply has made the resource.
        let script = r#"#!/bin/sh
            case " $* " in *" show "*)
              until grep -qs '"id"' terraform.tfstate; do sleep 0.05; done; sleep 0.3 ;;
            esac
            exec terraform "$@""#;
        workspace.install("slow-show", script);
        let command = "up --auto-approve --terraform slow-show --format json";
        let up = workspace.stagectl(command).exits(0);
        assert_order(
            &up.stderr,
            &["will be created", "applying", "creating", "created t"],
        );
        assert_order(&up.stdout, &["resource_finished", "diff_rendered"]);
        assert!(!up.stdout.contains("diff_awaited"));

        let down = workspace.stagectl("down --auto-approve --no-diff").exits(0);
        down.says("deleted terraform_data.a")
            .never_says("will be destroyed");
    });
}

#[test]
fn advice_does_not_name_the_copy_of_a_piped_file() {
    with_cloud("cloud-only", |workspace, cloud| {
        let fault = cloud.on(crate::rig::Action::Create, "aws_vpc.main");
        fault.fail("EntityAlreadyExists: main already exists");
        let script = r#"echo 'owner = "me"' | "$0" up --auto-approve --var-file /dev/stdin"#;
        let piped = shlex::try_join(["sh", "-c", script, crate::rig::STAGECTL]).unwrap();
        workspace
            .run(&piped)
            .exits(1)
            .says("import -var-file=FILE aws_vpc.main");
    });
}

#[test]
#[ignore = "slow: a whole cluster, and a variant of the same with --auto-approve"]
fn the_local_example_asks_once_for_up_and_once_for_down() {
    isolated(|| {
        let workspace = Workspace::copy_of("examples/local");
        let up = answer(&workspace, "up", &["yes"]).exits(0);
        let diff = "# helm_release.hello will be created";
        let order = [
            "deferred",
            PROMPT,
            diff,
            "created helm_release.hello",
            "endpoint = ",
        ];
        assert_order(&up.output(), &order);
        answer(&workspace, "down", &["yes"]).exits(0);
        assert_eq!(workspace.state().addresses(), [""; 0]);
    });
}

#[test]
#[ignore = "slow: a whole cluster"]
fn deferred_work_in_an_old_cluster_asks_again_and_a_new_token_does_not() {
    with_cloud("gate-token", |workspace, _| {
        workspace.stagectl(UP).exits(0);
        let more = r#"
            provider "kubernetes" {
              host                   = local.endpoint
              cluster_ca_certificate = local.authority
              token                  = local.token
            }
            resource "terraform_data" "name" {}
            resource "kubernetes_config_map_v1" "late" {
              for_each = toset([terraform_data.name.id])
              metadata { name = "late" }
            }
            resource "kubernetes_secret_v1" "login" {
              metadata { name = "login" }
              data = { header = "Bearer ${local.token}" }
            }"#;
        workspace.write("more.tf", more);
        answer(workspace, "up", &["yes", "yes"])
            .exits(0)
            .says("a cluster that already existed: kubernetes_config_map_v1.late");

        // Each plan now updates the Secret, and the second stage is planned after the survey.
        let stages =
            "[[stage]]\nname = 'a'\ntargets = ['terraform_data.new']\n[[stage]]\nname = 'b'";
        workspace.write("stages.toml", stages);
        workspace.write("new.tf", r#"resource "terraform_data" "new" {}"#);
        answer(workspace, "up", &["yes"])
            .exits(0)
            .says("updated kubernetes_secret_v1.login");
    });
}

#[test]
#[ignore = "slow: a whole cluster"]
fn a_stage_that_down_comes_back_to_ends_once() {
    with_cloud("eks", |workspace, cloud| {
        let stages = "[[stage]]\nname = 'base'\ntargets = ['module.eks', 'helm_release.app']\n[[stage]]\nname = 'top'";
        workspace.write("stages.toml", stages);
        workspace.write("top.tf", r#"resource "terraform_data" "top" {}"#);
        workspace.stagectl(UP).exits(0);
        crate::teardown::add_balancer(cloud, "main", "web");
        let down = answer(workspace, "down --format json", &["yes"]).exits(0);
        let output = console::strip_ansi_codes(&down.output()).into_owned();
        let drain = "delete Service default/web";
        assert_order(
            &output,
            &[drain, "aws_eks_cluster.this will be destroyed", PROMPT],
        );
        assert_eq!(output.matches("top succeeded in").count(), 1);
        assert_eq!(output.matches("base succeeded in").count(), 1);
        assert!(output.contains(", continued"));
        let count = |kind| {
            output
                .matches(&format!("\"type\":\"stage_{kind}\""))
                .count()
        };
        assert_eq!(count("started"), count("finished"));
    });
}
