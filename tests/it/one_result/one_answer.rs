//! All readers of an `external` program or an `http` address get one answer, or the run stops.

use std::sync::atomic::{AtomicUsize, Ordering};

use serde_json::Value;

use super::each_change_once::{UP, staged};
use crate::rig::{Program, Workspace, isolated, serve};

/// `token` is new in each reading, and `host` is not.
const SOURCE: &str = r#"
    data "external" "made" {
      program = ["sh", "-c", "printf '{\"token\": \"%s-%s\", \"host\": \"db\"}' secret $$"]
    }
"#;

const READERS: &str = r#"
    resource "terraform_data" "network" {}
    resource "terraform_data" "first" { input = sensitive(data.external.made.result.token) }
    resource "terraform_data" "second" { input = sensitive(data.external.made.result.token) }
"#;

fn in_two_stages(code: &str) -> Workspace {
    let workspace = staged(code, &["terraform_data.first"]);
    let both = r#""terraform_data.network", "terraform_data.first""#;
    workspace.edit("stages.toml", r#""terraform_data.first""#, both);
    workspace
}

/// The data source can be read only once the first step has built the network.
fn read_late() -> String {
    let late = "depends_on = [terraform_data.network]\nprogram =";
    SOURCE.replace("program =", late) + READERS
}

fn inputs(workspace: &Workspace) -> [Value; 2] {
    let state = workspace.state();
    ["first", "second"].map(|name| {
        state.instance(&format!("terraform_data.{name}"))["attributes"]["input"]["value"].clone()
    })
}

#[track_caller]
fn assert_one_value(workspace: &Workspace) -> Value {
    let [first, second] = inputs(workspace);
    assert!(first.is_string());
    assert_eq!(first, second);
    first
}

fn add_hook(workspace: &Workspace, script: &str) {
    let stage = "name = \"s0\"\nafter_up = [[\"hook\"]]";
    workspace.edit("stages.toml", "name = \"s0\"", stage);
    workspace.install("hook", script);
}

#[test]
fn the_readers_of_a_value_that_a_program_makes_up_get_the_same_one_or_none() {
    isolated(|| {
        let workspace = in_two_stages(&[SOURCE, READERS].concat());
        let partial = workspace.stagectl(&format!("{UP} --through s0")).exits(4);
        partial
            .says("cannot share a step: terraform_data.first, terraform_data.second")
            .says("answers_may_differ")
            .never_says("secret-");
        assert_eq!(workspace.state().addresses(), [""; 0]);

        workspace.stagectl(UP).exits(0);
        let built = assert_one_value(&workspace);
        workspace.stagectl(UP).exits(0);
        assert_ne!(assert_one_value(&workspace), built);
    });
}

#[test]
fn a_second_answer_during_the_run_is_not_applied_and_the_next_run_leads_out() {
    isolated(|| {
        let workspace = in_two_stages(&read_late());
        let up = workspace.stagectl(&format!("{UP} --report report.json"));
        up.exits(1)
            .says("the plan would use a second value of data.external.made")
            .says("if it stops again")
            .says("answers_may_differ")
            .never_says("secret-");
        assert!(!workspace.read("report.json").contains("secret-"));
        assert!(!workspace.state().holds("terraform_data.second"));

        // The survey cannot read the data source this time either.
        let again = format!("{UP} --replace terraform_data.network");
        workspace.stagectl(&again).exits(0);
        assert_one_value(&workspace);
    });
}

#[test]
#[ignore = "slow: variants that must keep their stages"]
fn a_steady_member_and_an_excused_token_keep_their_stages_and_cost_no_needless_plan() {
    isolated(|| {
        let steady = READERS.replace("result.token", "result.host");
        let workspace = in_two_stages(&[SOURCE, &steady].concat());
        add_hook(&workspace, "! grep -q second terraform.tfstate");
        workspace.stagectl(UP).exits(0);
        assert_eq!(assert_one_value(&workspace), "db");
        // Two readings come before any change, and two around the hook.
        assert_eq!(workspace.count_refreshes(), 4);
        // From now on the state has an answer with which the survey's can be compared.
        let both = "--replace terraform_data.first --replace terraform_data.second";
        workspace.edit("stages.toml", "after_up = [[\"hook\"]]", "");
        workspace
            .stagectl(&format!("{UP} {both}"))
            .exits(0)
            .never_says("share a step");
        assert_eq!(workspace.count_refreshes(), 0);

        let workspace = in_two_stages(&[SOURCE, READERS].concat());
        let key = "[catalog]\nanswers_may_differ = [\"data.external.made\"]\n";
        workspace.write("stages.toml", workspace.read("stages.toml") + key);
        workspace.stagectl(UP).exits(0);
        let [first, second] = inputs(&workspace);
        assert_ne!(first, second);
        assert_eq!(workspace.count_refreshes(), 0);
    });
}

#[test]
#[ignore = "slow: variants with hooks"]
fn a_hook_may_change_a_lookup_but_hides_no_made_up_value() {
    isolated(|| {
        let workspace = in_two_stages(&read_late().replace("$$", "$(cat answer)"));
        workspace.write("answer", "old");
        add_hook(&workspace, "echo new > answer");
        workspace.stagectl(UP).exits(0);
        assert_eq!(inputs(&workspace)[1], "secret-new");

        let workspace = in_two_stages(&read_late());
        add_hook(&workspace, "true");
        workspace.stagectl(UP).exits(1).says("a second value");
        assert!(!workspace.state().holds("terraform_data.second"));
    });
}

#[test]
#[ignore = "slow: a variant with an output"]
fn an_output_gets_no_other_answer_than_a_resource() {
    isolated(|| {
        let output = r#"output "token" { value = data.external.made.result.token }"#;
        let code = read_late().replace(
            r#""second" { input = sensitive(data.external.made.result.token) }"#,
            r#""second" {}"#,
        );
        let workspace = in_two_stages(&(code + output));
        let up = workspace.stagectl(UP).exits(1);
        up.says("an output may get another");
        workspace.stagectl(UP).exits(0);
        assert_eq!(*workspace.state().output("token"), inputs(&workspace)[0]);
    });
}

#[test]
#[ignore = "slow: a variant with `http` and OpenTofu"]
fn an_address_that_makes_up_its_body_is_told_from_one_that_does_not() {
    isolated(|| {
        let count = AtomicUsize::new(0);
        let counting = serve(move |_| (200, count.fetch_add(1, Ordering::SeqCst).to_string()));
        let constant = serve(|_| (200, "constant".to_owned()));
        let readers = READERS.replace("external.made.result.token", "http.made.response_body");
        for (server, exit_code) in [(counting, 4), (constant, 0)] {
            let source = format!(r#"data "http" "made" {{ url = "http://{server}" }}"#);
            let mut workspace = in_two_stages(&(source + &readers));
            workspace.use_program(Program::Tofu);
            let partial = workspace.stagectl(&format!("{UP} --through s0"));
            partial.exits(exit_code);
            workspace.stagectl(UP).exits(0);
            assert_one_value(&workspace);
        }
    });
}

#[test]
fn a_hook_does_not_hide_an_answer_that_changed_before_it() {
    isolated(|| {
        let script = r#""network" {}
            resource "terraform_data" "clock" {
              depends_on = [terraform_data.first]
              provisioner "local-exec" { command = "echo new > answer" }
            }"#;
        let code = read_late().replace("$$", "$(cat answer)");
        let workspace = in_two_stages(&code.replace(r#""network" {}"#, script));
        workspace.edit(
            "stages.toml",
            "data.network",
            "data.clock\", \"terraform_data.network",
        );
        workspace.write("answer", "old");
        add_hook(&workspace, "true");
        workspace.stagectl(UP).exits(1).says("a second value");
        assert!(!workspace.state().holds("terraform_data.second"));
    });
}

#[test]
#[ignore = "slow: a variant with three stages"]
fn a_program_that_needs_a_hook_is_not_run_before_it() {
    isolated(|| {
        let source = SOURCE.replace("printf", "test -e ready || touch early; printf");
        let code = source + &READERS.replace("result.token", "result.host");
        let workspace = staged(&code, &["terraform_data.network", "terraform_data.first"]);
        add_hook(&workspace, "test ! -e early && touch ready");
        workspace.stagectl(UP).exits(0);
        assert_eq!(assert_one_value(&workspace), "db");
    });
}

#[test]
#[ignore = "slow: a variant with the Vault provider"]
fn two_resources_store_the_same_issued_credentials() {
    isolated(|| {
        let count = AtomicUsize::new(0);
        let vault = serve(move |_| {
            let secret = format!("secret-{}", count.fetch_add(1, Ordering::SeqCst));
            let data = serde_json::json!({"client_id": "app", "client_secret": secret});
            (
                200,
                serde_json::json!({"lease_id": "lease", "data": data}).to_string(),
            )
        });
        let source = format!(
            r#"provider "vault" {{
              address                = "http://{vault}"
              token                  = "test"
              skip_child_token       = true
              skip_get_vault_version = true
            }}
            data "vault_azure_access_credentials" "made" {{
              backend = "azure"
              role    = "app"
            }}"#
        );
        let secret = "vault_azure_access_credentials.made.client_secret";
        let workspace =
            in_two_stages(&(source + &READERS.replace("external.made.result.token", secret)));
        workspace
            .stagectl(UP)
            .exits(0)
            .says("share a step")
            .never_says("secret-");
        assert_one_value(&workspace);
    });
}
