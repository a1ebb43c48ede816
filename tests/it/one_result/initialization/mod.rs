//! `init` works wherever plain Terraform's does, and leaves the same modules in the same place.

mod hashed_paths;
mod modules;
mod written_files;

use crate::rig::{Program, Workspace, repository, tool};

const MARKER: &str = "resource \"terraform_data\" \"marker\" {}\n";
const LOCAL_BACKEND: &str = "terraform {\n  backend \"local\" {}\n}\n";

fn second_environment_initializes_with(program: Program) {
    let mut workspace = Workspace::empty();
    workspace.use_program(program);
    workspace.write("main.tf", format!("{LOCAL_BACKEND}{MARKER}"));
    let tables = ["dev", "prod", "qa"].map(|name| format!("[env.{name}]\nworkspace = '{name}'\n"));
    workspace.write("stages.toml", tables.concat());
    workspace.stagectl("up --auto-approve --env dev").exits(0);
    let of_dev = workspace.read("terraform.tfstate.d/dev/terraform.tfstate");

    workspace.stagectl("up --auto-approve --env prod").exits(0);
    let of_prod = workspace.read("terraform.tfstate.d/prod/terraform.tfstate");
    assert!(of_prod.contains("marker"));
    assert_ne!(of_prod, of_dev);
    workspace
        .stagectl("terraform --env qa -- init -input=false")
        .exits(0);
    let of_dev_now = workspace.read("terraform.tfstate.d/dev/terraform.tfstate");
    assert_eq!(of_dev_now, of_dev);
}

#[test]
fn a_second_environment_initializes_with_an_empty_local_backend() {
    second_environment_initializes_with(Program::Terraform);
}

#[test]
#[ignore = "slow: the same with the other programs"]
fn a_second_environment_initializes_with_an_empty_local_backend_in_every_program() {
    for program in [Program::Tofu, Program::OldestTerraform, Program::OldestTofu] {
        second_environment_initializes_with(program);
    }
}

#[test]
fn a_local_backend_that_would_leave_workspaces_behind_still_stops_init() {
    let workspace = Workspace::empty();
    workspace.write("main.tf", MARKER);
    workspace.terraform("workspace new dev").exits(0);
    workspace.terraform("apply -auto-approve").exits(0);
    workspace.write("backend.tf", LOCAL_BACKEND);
    let table = "[env.dev]\nworkspace = 'dev'\nbackend_config = 'workspace_dir=states'";
    workspace.write("stages.toml", table);
    workspace
        .stagectl("up --auto-approve --env dev")
        .exits(1)
        .says("migration");
    assert_eq!(workspace.count_calls("apply"), 0);
}

#[test]
fn backend_files_are_read_in_a_checkout_with_an_equals_sign_in_its_path() {
    let workspace = Workspace::empty();
    workspace.write("ref=main/infra/main.tf", format!("{LOCAL_BACKEND}{MARKER}"));
    workspace.write(
        "ref=main/stages.toml",
        "[terraform]\ndir = 'infra'\n[env.dev]\nbackend_config = 'dev.hcl'\n\
         [env.prod]\nbackend_config = 'prod.hcl'",
    );
    workspace.write("ref=main/dev.hcl", "path = \"prod.tfstate\"");
    workspace.write("ref=main/prod.hcl", "path = \"prod.tfstate\"");
    let up = "up -C ref=main --auto-approve --env prod";
    workspace.stagectl(up).exits(3).says("share one state");

    workspace.write("ref=main/dev.hcl", "path = \"dev.tfstate\"");
    workspace.write("ref=main/more.hcl", "workspace_dir = \"states\"");
    workspace
        .stagectl(&format!("{up} --backend-config more.hcl"))
        .exits(0)
        .says("workspace default, state: local file prod.tfstate");
    assert!(
        workspace
            .read("ref=main/infra/prod.tfstate")
            .contains("marker")
    );
}

#[test]
fn providers_lock_mends_the_lock_file_on_which_init_fails() {
    let mut workspace = Workspace::empty();
    workspace.take_no_shortcuts();
    workspace.write("main.tf", "module \"child\" { source = \"./child\" }");
    workspace.write("child/main.tf", "resource \"null_resource\" \"marker\" {}");
    workspace.terraform("init").exits(0);
    // The lock file now looks as if it came from another platform.
    let locked = workspace.read(".terraform.lock.hcl");
    let digest = &locked[locked.find("h1:").unwrap()..][..11];
    workspace.edit(".terraform.lock.hcl", digest, "h1:AAAAAAAA");
    workspace.run("rm -r .terraform").exits(0);
    workspace.stagectl("plan").exits(1).says("checksums");

    let mirror = repository(".tools/providers");
    let lock = format!(
        "terraform -- providers lock -fs-mirror={}",
        mirror.display()
    );
    workspace.stagectl(&lock).exits(0);
    workspace.stagectl("terraform -- validate").exits(0);
}

#[test]
fn of_two_runs_that_start_together_only_one_initializes() {
    let workspace = Workspace::empty();
    workspace.write("main.tf", format!("{LOCAL_BACKEND}{MARKER}"));
    // Each `init` leaves a line, and then waits for the test.
    workspace.start_program_with(
        "if [ $1 = init ]; then echo init >>../inits; \
         until [ -e ../go ]; do sleep 0.05; done; fi; exec",
    );
    let inits = || {
        let lines = std::fs::read_to_string(workspace.beside("inits"));
        lines.unwrap_or_default().lines().count()
    };
    let mut first = workspace.start("status");
    first.wait_until("the first init", |_| inits() == 1);
    let mut second = workspace.start("up --auto-approve");
    second.wait_until("the second run to wait or to initialize", |run| {
        run.output().contains("waiting for another run") || inits() == 2
    });
    std::fs::write(workspace.beside("go"), "").unwrap();
    first.finish().exits(0);
    second.finish().exits(0);
    assert_eq!(inits(), 1);
    assert!(workspace.state().holds("terraform_data.marker"));
}

#[test]
fn a_utf16_variable_or_backend_file_gives_the_one_error_that_names_its_encoding() {
    let as_utf16 = |text: &str| Vec::from_iter(text.encode_utf16().flat_map(u16::to_le_bytes));
    let mut workspace = Workspace::empty();
    let code = format!("{LOCAL_BACKEND}variable \"path\" {{ default = \"\" }}");
    workspace.write("main.tf", code);
    workspace.write(
        "saved.tfvars",
        as_utf16("\u{feff}path = \"a-private-name\"\r\n"),
    );
    // Terraform 1.9 reads variables only in the plan, and later versions in `init` too.
    for (program, flag) in [
        (Program::Terraform, "--backend-config"),
        (Program::Terraform, "--var-file"),
        (Program::OldestTerraform, "--var-file"),
    ] {
        workspace.use_program(program);
        let failed = workspace
            .stagectl(&format!("plan {flag} saved.tfvars"))
            .exits(1)
            .says("saved.tfvars")
            .says("must be UTF-8 encoded")
            .never_says("a-private-name");
        assert_eq!(failed.output().matches("Error: ").count(), 1);
    }
}

#[test]
fn a_folder_of_tofu_files_is_run_with_opentofu_although_terraform_is_installed() {
    let workspace = Workspace::empty();
    workspace.install("tofu", &format!("exec '{}' \"$@\"", tool("tofu").display()));
    workspace.write("main.tofu", MARKER);
    workspace.stagectl("stages").exits(0);
    workspace
        .stagectl("up --auto-approve")
        .exits(0)
        .says("OpenTofu");
    assert!(workspace.state().holds("terraform_data.marker"));
}
