//! Tests the driver against real Terraform and OpenTofu, for cases that no stagectl command reaches
//! cheaply.

use std::fs;
use std::path::Path;
use std::time::Duration;

use serde_json::{Value, json};
use tempfile::TempDir;

use super::call::completeness;
use super::state::file;
use super::*;
use crate::engine::writer::permit::Permit;
use crate::model::Environment;
use crate::model::address::InstanceAddress;
use crate::model::change::Action;
use crate::model::event::Event;
use crate::ports::cloud::{CloudProvider, Question, Unanswered};
use crate::ports::terraform::{PlanMode, PlanRequest, Scope, Terraform};

#[derive(Default)]
struct Bench {
    warnings: RefCell<Vec<String>>,
    stop: Stop,
}

impl Events for Bench {
    fn emit(&self, event: Event) {
        if let Event::Warned { message } = event {
            self.warnings.borrow_mut().push(message);
        }
    }
}

async fn settings(program: &str, root: &TempDir) -> Settings {
    let path = Path::new(env!("CARGO_MANIFEST_DIR"))
        .join(".tools/bin")
        .join(program);
    assert!(path.exists(), "{program} is missing: run scripts/test");
    let directory = root.path().to_owned();
    let environment = Environment::from([
        ("HOME".to_owned(), directory.display().to_string()),
        ("CHECKPOINT_DISABLE".to_owned(), "1".to_owned()),
    ]);
    Settings {
        binary: binary::identify(path, &directory, &environment)
            .await
            .unwrap(),
        data_directory: directory.join(".terraform"),
        plain_data_directory: None,
        directory,
        environment,
        variables: Vec::new(),
        backend_config: Vec::new(),
        workspace: None,
        lock_timeout: None,
        parallelism: None,
        relay: true,
    }
}

/// Writes a state with one `terraform_data` for each name, and one instance of it for each key.
fn write_state(root: &TempDir, names: &[&str], keys: &[Value]) {
    let instance = |key| json!({"index_key": key, "attributes": {"id": "x"}});
    let instances: Vec<_> = keys.iter().map(instance).collect();
    let resource = |name| {
        json!({"mode": "managed", "type": "terraform_data", "name": name, "instances": instances,
            "provider": r#"provider["terraform.io/builtin/terraform"]"#})
    };
    let resources: Vec<_> = names.iter().map(resource).collect();
    let state = json!({"version": 4, "lineage": "l", "serial": 1, "resources": resources});
    fs::write(root.path().join("terraform.tfstate"), state.to_string()).unwrap();
}

#[tokio::test]
async fn the_json_log_is_complete_for_every_binary_and_plan_mode() {
    let main = r#"
        resource "terraform_data" "created" {}
        resource "terraform_data" "updated" { input = 1 }
        resource "terraform_data" "replaced" { triggers_replace = 1 }
        resource "terraform_data" "imported" {}
        resource "terraform_data" "new" {}
        import {
          to = terraform_data.imported
          id = "x"
        }
        moved {
          from = terraform_data.old
          to   = terraform_data.new
        }
        removed {
          from = terraform_data.forgotten
          lifecycle { destroy = false }
        }"#;
    for program in ["terraform", "terraform-1.9", "tofu", "tofu-1.9"] {
        let root = tempfile::tempdir().unwrap();
        // That version never destroys on `removed`, and refuses a `lifecycle` block that says so.
        let main = match program {
            "tofu-1.9" => main.replace("lifecycle { destroy = false }", ""),
            _ => main.to_owned(),
        };
        fs::write(root.path().join("main.tf"), main).unwrap();
        let stored = ["updated", "replaced", "deleted", "old", "forgotten"];
        write_state(&root, &stored, &[Value::Null]);
        let bench = Bench::default();
        let folder = PrivateFolder::new().unwrap();
        let driver = Driver::new(settings(program, &root).await, &folder, &bench.stop, &bench);
        for (mode, changes) in [
            (PlanMode::Normal, 7),
            (PlanMode::RefreshOnly, 0),
            (PlanMode::Destroy { refresh: false }, 5),
        ] {
            let scope = Scope::Whole;
            let replace = Vec::new();
            let plan = driver
                .plan(
                    &PlanRequest {
                        mode,
                        scope,
                        replace,
                        frozen: [].into(),
                        pinned: [].into(),
                    },
                    &Default::default(),
                )
                .await
                .unwrap();
            assert_eq!(
                (plan.changes.len(), &*plan.errors),
                (changes, &[][..]),
                "{program}"
            );
            let sorted = |mut done: Vec<(InstanceAddress, Action)>| {
                done.sort();
                done
            };
            assert_eq!(
                sorted(
                    driver
                        .apply(&Permit::for_a_test(), &plan, &Default::default())
                        .await
                        .unwrap()
                        .done
                ),
                sorted(completeness::all_applied(&plan.changes).done),
            );
        }
        assert_eq!(*bench.warnings.borrow(), [""; 0], "{program}");
    }
}

#[tokio::test]
async fn forget_takes_more_addresses_than_fit_on_a_command_line() {
    let root = tempfile::tempdir().unwrap();
    let key = |number| json!(format!("{number}{}", "k".repeat(99_000)));
    write_state(&root, &["a"], &(0..23).map(key).collect::<Vec<_>>());
    let bench = Bench::default();
    let folder = PrivateFolder::new().unwrap();
    let driver = Driver::new(
        settings("terraform", &root).await,
        &folder,
        &bench.stop,
        &bench,
    );
    let stored = driver.state().await.unwrap().instances.into_iter();
    let addresses: Vec<_> = stored.map(|instance| instance.address).collect();

    let backup = driver
        .forget(&Permit::for_a_test(), &addresses[1..])
        .await
        .unwrap();
    let left = driver.state().await.unwrap().instances;
    assert!(left.len() == 1 && left[0].address == addresses[0]);
    let saved = file::read(&backup, &|_| false).unwrap();
    assert_eq!(saved.instances.len(), 23);
}

#[tokio::test]
async fn data_source_reads_fail_separately_but_time_out_together() {
    let mirror = concat!(env!("CARGO_MANIFEST_DIR"), "/.tools/terraformrc");
    for program in ["terraform", "tofu-1.9"] {
        let root = tempfile::tempdir().unwrap();
        let main = r#"data "external" "own" { program = ["false"] }"#;
        fs::write(root.path().join("main.tf"), main).unwrap();
        fs::write(root.path().join("$${a}%{"), r#"{"found": "yes"}"#).unwrap();
        let mut settings = settings(program, &root).await;
        settings
            .environment
            .insert("TF_CLI_CONFIG_FILE".to_owned(), mirror.to_owned());
        let bench = Bench::default();
        let folder = PrivateFolder::new().unwrap();
        let driver = Driver::new(settings, &folder, &bench.stop, &bench);
        driver.init().await.unwrap();
        let provider = CloudProvider {
            source: "hashicorp/external".to_owned(),
            arguments: Default::default(),
        };
        let questions = ["missing", "$${a}%{"].map(|file| Question {
            data_source: "external".to_owned(),
            arguments: json!({"program": ["/bin/cat", file]}),
        });
        let answers = driver
            .ask(&provider, &questions, Duration::MAX)
            .await
            .unwrap();
        assert!(
            answers[0].as_ref().unwrap_err().contains("missing"),
            "{answers:?}"
        );
        assert_eq!(answers[1].as_ref().unwrap()["result"]["found"], "yes");
        let late = driver.ask(&provider, &questions, Duration::ZERO).await;
        assert_eq!(late, Err(Unanswered::TimedOut(0)));
    }
}
