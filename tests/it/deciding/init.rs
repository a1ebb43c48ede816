//! `stagectl init` overwrites nothing, and leads no workspace to another state.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;

use crate::rig::{Workspace, with_cloud};

const CODE: &str = r#"
variable "size" { default = 1 }
resource "terraform_data" "site" { input = var.size }
"#;

fn project(files: &[&str]) -> Workspace {
    let workspace = Workspace::empty();
    workspace.write("main.tf", CODE);
    for file in files {
        workspace.write(file, "size = 2\n");
    }
    workspace
}

fn tables_in_force(workspace: &Workspace) -> Vec<String> {
    let text = workspace.read("stages.toml");
    let tables = text.lines().filter(|line| line.starts_with("[env."));
    tables.map(str::to_owned).collect()
}

#[test]
fn each_workspace_keeps_its_state_and_a_file_without_one_is_only_suggested() {
    let workspace = project(&["envs/v1.2.tfvars", "qa.tfvars"]);
    for command in [
        "apply -auto-approve",
        "workspace new v1.2",
        "apply -auto-approve -var-file=envs/v1.2.tfvars",
    ] {
        workspace.terraform(command).exits(0);
    }
    let init = workspace.stagectl("init").exits(0);
    init.says("[env.qa] is commented out");
    assert_eq!(tables_in_force(&workspace), ["[env.default]", "[env.v1-2]"]);
    for name in ["default", "v1-2"] {
        let plan = format!("plan --env {name} --detailed-exitcode");
        workspace.stagectl(&plan).exits(0);
    }
}

#[test]
fn a_single_state_is_not_given_to_any_variable_file() {
    let workspace = project(&["dev.tfvars", "prod.tfvars"]);
    workspace.terraform("apply -auto-approve").exits(0);
    workspace.stagectl("init").exits(0).says("commented out");
    assert!(tables_in_force(&workspace).is_empty());
    workspace.stagectl("plan --detailed-exitcode").exits(0);
}

#[test]
fn settings_that_only_an_earlier_init_knows_keep_the_tables_out_of_force() {
    let workspace = project(&["dev.tfvars"]);
    workspace.write("backend.tf", "terraform {\n  backend \"local\" {}\n}\n");
    let before_init = workspace.stagectl("init").exits(0);
    before_init.says("needs `terraform init`");
    assert!(tables_in_force(&workspace).is_empty());

    workspace.remove("stages.toml");
    let init = "init -backend-config=workspace_dir=../elsewhere";
    workspace.terraform(init).exits(0);
    workspace.terraform("workspace new dev").exits(0);
    let after_init = workspace.stagectl("init").exits(0);
    after_init.says("would keep its state");
    assert!(tables_in_force(&workspace).is_empty());

    workspace.remove("stages.toml");
    workspace.edit("backend.tf", "{}", "{ workspace_dir = \"../elsewhere\" }");
    workspace.terraform("init -reconfigure").exits(0);
    workspace.stagectl("init").exits(0);
    assert_eq!(tables_in_force(&workspace), ["[env.dev]"]);
}

#[test]
fn odd_file_names_give_a_file_that_loads_and_nothing_is_overwritten() {
    let workspace = project(&[
        "my \"dev\".tfvars",
        "a\n[env.b]\n.tfvars",
        "${env}.tfvars",
        "c\\d.tfvars",
        "-x.tfvars",
        "x.tfvars",
        "*.tfvars",
        ".hidden.tfvars",
        "folder.tfvars/readme",
    ]);
    // A file system may refuse a name that is not UTF-8.
    let _ = fs::write(
        workspace.path("").join(OsStr::from_bytes(b"\xff.tfvars")),
        "",
    );
    workspace.stagectl("init").exits(0).says("no table uses");
    let expected = ["[env.env]", "[env.x]", "[env.my--dev]", "[env.x-2]"];
    assert_eq!(tables_in_force(&workspace), expected);
    let plan = workspace.stagectl("plan --env my--dev").exits(0);
    plan.says("terraform_data.site");

    let written = workspace.read("stages.toml");
    workspace.stagectl("init").exits(3).says("exists already");
    assert_eq!(workspace.read("stages.toml"), written);
    workspace.remove("stages.toml");
    std::os::unix::fs::symlink("gone", workspace.path("stages.toml")).unwrap();
    workspace.stagectl("init").exits(3);
    assert!(!workspace.path("gone").exists());
}

#[test]
fn the_variable_files_of_tests_and_examples_make_no_environment() {
    let workspace = project(&["prod.tfvars", "tests/unit.tfvars", "examples/big.tfvars"]);
    workspace.stagectl("init").exits(0);
    assert_eq!(tables_in_force(&workspace), ["[env.prod]"]);
}

#[test]
fn a_presumed_cluster_stays_presumed_until_its_line_is_uncommented() {
    with_cloud("servers/unknown-cluster", |workspace, _| {
        let init = workspace.stagectl("init").exits(0);
        init.says("aws_unheard_of_platform.main is only presumed");
        workspace.stagectl("stages").exits(0).says("presumed");
        let lines = "# [catalog]\n# clusters = [\"aws_unheard_of_platform.main\"]\n";
        workspace.edit("stages.toml", lines, &lines.replace("# ", ""));
        workspace.stagectl("stages").exits(0).never_says("presumed");
    });
}
