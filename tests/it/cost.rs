//! What staging costs, counted in the Terraform calls that start providers.

use std::time::Duration;

use crate::rig::{Access, Program, Refusal, StateServer, Workspace, with_cloud};

const STEP: [&str; 2] = ["plan", "apply"];
/// A first build's checks: a plan, its values, and the questions to the cloud.
const CHECKS: [&str; 3] = ["plan", "show", "plan"];

#[test]
fn up_and_down_cost_two_calls_for_each_step_and_at_most_two_for_the_gate() {
    with_cloud("eks", |workspace, cloud| {
        workspace.remove("stages.toml");
        cloud.delay_grants(Duration::from_secs(2));

        workspace.stagectl("up --auto-approve").exits(0);
        assert!(cloud.refusals().contains(&Refusal::NoGrant));
        let before_the_gate = ["plan"];
        let expected = [&CHECKS[..], &STEP, &STEP, &before_the_gate, &STEP].concat();
        assert_eq!(workspace.costly_calls(), expected);

        workspace.stagectl("up --auto-approve").exits(0);
        assert_eq!(workspace.costly_calls(), ["plan"]);
        assert_eq!(workspace.calls().len(), 3, "and `version`");
        assert_eq!(workspace.count_calls("console"), 1, "for the local chart");

        workspace.edit("main.tf", "blue", "green");
        workspace.stagectl("up --auto-approve").exits(0);
        assert_eq!(workspace.costly_calls(), STEP);
        assert_eq!(workspace.count_calls("init"), 0);

        // A drain is preceded by a plan, which the first step then applies.
        let cluster = cloud.cluster("main");
        cluster.kubectl("create service loadbalancer web --tcp=80");
        let down = workspace
            .stagectl("down --auto-approve --format json")
            .exits(0);
        let steps = down.stdout.matches("\"step_started\"").count();
        // One refresh reads a token, which is not stored. A very slow machine needs a second.
        let calls_besides = workspace.count_refreshes();
        assert!((1..=2).contains(&calls_besides));
        assert_eq!(
            workspace.costly_calls().len(),
            steps * STEP.len() + calls_besides
        );
    });
}

#[test]
fn a_token_that_expires_at_the_gate_is_renewed() {
    with_cloud("eks", |workspace, cloud| {
        cloud.set_access(Access::Revoked);
        let mut up = workspace.start("up --auto-approve");
        up.wait_for("401");
        cloud.expire_tokens();
        cloud.set_access(Access::Granted);
        up.finish().exits(0);
        assert!(cloud.refusals().contains(&Refusal::ExpiredToken));
        assert_ne!(workspace.count_refreshes(), 0);
    });
}

#[test]
fn init_runs_again_only_for_what_it_reads() {
    let mut workspace = Workspace::empty();
    workspace.use_program(Program::Tofu);
    let inits = |flags: &str| {
        workspace.stagectl(&format!("plan {flags}")).exits(0);
        workspace.count_calls("init")
    };
    workspace.write("main.tf", "variable \"folder\" { default = \"./a\" }\n");
    workspace.write("a/main.tf", "");
    workspace.write("b/main.tf", "");
    assert_eq!(inits(""), 1);

    workspace.write("note.tf", "resource \"terraform_data\" \"note\" {}\n");
    assert_eq!(inits("--var folder=./b"), 0, "a resource and a value");

    workspace.write(
        "key.tf",
        "resource \"tls_private_key\" \"key\" { algorithm = \"ED25519\" }\n",
    );
    assert_eq!(inits(""), 1, "a provider");

    workspace.write("call.tf", "module \"chosen\" { source = var.folder }\n");
    assert_eq!(inits(""), 1, "a module");
    assert_eq!(inits(""), 0);
    assert_eq!(
        inits("--var folder=./b"),
        1,
        "a value that chooses a module"
    );
}

#[test]
fn a_value_that_chooses_another_state_is_noticed() {
    let mut workspace = Workspace::empty();
    workspace.use_program(Program::Tofu);
    let code = r#"
        terraform {
          backend "local" {}
        }
        variable "name" {}
        resource "terraform_data" "precious" {}
    "#;
    workspace.write("main.tf", code);
    workspace.write("backend.hcl", r#"path = "${var.name}.tfstate""#);
    let flags = "--auto-approve --backend-config backend.hcl";
    workspace
        .stagectl(&format!("up {flags} --var name=prod"))
        .exits(0);

    let down = workspace.stagectl(&format!("down {flags} --var name=test"));
    down.exits(1).says("Backend configuration changed");
    assert!(workspace.read("prod.tfstate").contains("precious"));
}

#[test]
fn a_remote_state_is_read_without_verifying_providers_but_a_plan_verifies_them() {
    for program in [
        Program::Terraform,
        Program::Tofu,
        Program::OldestTerraform,
        Program::OldestTofu,
    ] {
        let mut workspace = Workspace::empty();
        workspace.use_program(program);
        let _server = StateServer::attach(&mut workspace);
        let key = r#"resource "tls_private_key" "key" { algorithm = "ED25519" }"#;
        workspace.write("main.tf", key);
        workspace.stagectl("up --auto-approve").exits(0);

        let tamper = "for file in $(find -L .terraform -name terraform-provider-tls* -type f); do \
                      echo >>$file; done";
        workspace.run(&format!("sh -c '{tamper}'")).exits(0);
        workspace
            .stagectl("up --auto-approve")
            .exits(1)
            .says("checksums");
        assert_eq!(workspace.count_calls("state"), 1, "{program:?}");
    }
}
