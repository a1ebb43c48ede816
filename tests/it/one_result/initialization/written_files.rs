//! What an environment's resources write into a downloaded module stays that environment's own.

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::modules::{built_by_terraform, publish};
use crate::rig::{Program, Workspace};

/// Overwrites a file that the module ships, and adds another. An apply waits while `hold` exists.
const WRITER: &str = r#"
resource "terraform_data" "writer" {
  provisioner "local-exec" {
    command = <<-END
      printf ${terraform.workspace} | tee ${path.module}/shipped > ${path.module}/added
      touch started
      while [ -e hold ]; do sleep 0.05; done
      cat ${path.module}/shipped ${path.module}/added > seen-${terraform.workspace}
    END
  }
}
"#;

const ENVIRONMENTS: &str = "[env.prod]\n[env.dev]\nworkspace = 'dev'";

fn with_module(module: &str) -> Workspace {
    let workspace = Workspace::empty();
    let source = publish(&workspace, "app", &[("main.tf", module), ("shipped", "")]);
    workspace.write(
        "main.tf",
        format!("module \"app\" {{ source = \"{source}\" }}"),
    );
    workspace.write("stages.toml", ENVIRONMENTS);
    workspace
}

/// What the environment that ran last has in its module's two files.
fn written(workspace: &Workspace) -> [String; 2] {
    ["shipped", "added"].map(|file| workspace.read(&format!(".terraform/modules/app/{file}")))
}

#[test]
fn environments_that_write_into_a_module_take_turns_and_keep_their_files() {
    let workspace = with_module(WRITER);
    workspace.write("hold", "");
    let mut prod = workspace.start("up --auto-approve --env prod");
    prod.wait_until("its provisioner", |_| workspace.path("started").exists());
    let mut dev = workspace.start("up --auto-approve --env dev");
    dev.wait_for("waiting for another run in this checkout");
    workspace.remove("hold");
    prod.finish().exits(0);
    dev.finish().exits(0);
    assert_eq!(workspace.read("seen-default"), "defaultdefault");
    assert_eq!(workspace.read("seen-dev"), "devdev");

    // The owners are still known in a checkout that comes from a cache.
    workspace
        .run("sh -c 'cp -a .terraform cached && rm -r .terraform && mv cached .terraform'")
        .exits(0);
    for (command, expected) in [
        ("status --env prod", "default"),
        ("status --env dev", "dev"),
        ("plan --env prod", "default"),
    ] {
        workspace.stagectl(command).exits(0);
        assert_eq!(written(&workspace), [expected; 2], "{command}");
    }
}

#[test]
fn a_file_that_is_left_in_the_download_is_not_restored_over_a_newer_one() {
    let module = r#"
        resource "local_file" "out" {
          filename = "${path.module}/shipped"
          content  = "new"
        }
        resource "terraform_data" "follower" { triggers_replace = local_file.out.id }
    "#;
    let workspace = with_module(module);
    workspace.stagectl("up --auto-approve --env prod").exits(0);
    let before = workspace.state().0["resources"].clone();
    workspace.stagectl("up --auto-approve --env prod").exits(0);
    assert_eq!(workspace.state().0["resources"], before);
}

#[test]
fn the_files_of_plain_terraform_pass_only_to_the_environment_with_its_state() {
    let module = WRITER.replace("| tee ${path.module}/shipped", "");
    let workspace =
        built_by_terraform(Program::Terraform, &[("main.tf", &module), ("shipped", "")]);
    workspace.write("stages.toml", ENVIRONMENTS);
    workspace.stagectl("plan --env dev").exits(0);
    assert!(!workspace.path(".terraform/modules/app/added").exists());
    workspace.stagectl("status --env prod").exits(0);
    assert_eq!(written(&workspace), ["", "default"]);
}

/// Ends the process that a provisioner has left running.
struct LeftRunning<'w>(&'w Workspace);

impl Drop for LeftRunning<'_> {
    fn drop(&mut self) {
        let written = std::fs::read_to_string(self.0.path("pid")).unwrap_or_default();
        if let Ok(pid) = written.trim().parse() {
            let _ = kill(Pid::from_raw(pid), Signal::SIGKILL);
        }
    }
}

#[test]
#[ignore = "slow: a variant of environments that take turns"]
fn terraform_holds_the_modules_but_a_process_that_it_leaves_running_does_not() {
    let module = WRITER.replace(
        "touch started",
        "nohup sleep 900 >/dev/null 2>&1 & echo $! > pid; touch started",
    );
    let workspace = with_module(&module);
    let _sleeper = LeftRunning(&workspace);
    workspace.write("hold", "");
    let mut prod = workspace.start("terraform --env prod -- apply -auto-approve");
    prod.wait_until("its provisioner", |_| workspace.path("started").exists());
    let mut dev = workspace.start("plan --env dev");
    dev.wait_for("waiting for another run in this checkout");
    workspace.remove("hold");
    prod.finish().exits(0);
    dev.finish().exits(0);
    assert_eq!(workspace.read("seen-default"), "defaultdefault");
}

#[test]
#[ignore = "slow: a variant of environments that take turns"]
fn a_hook_s_run_shares_the_files_of_its_environment_and_never_waits_for_its_parent() {
    let workspace = with_module(WRITER);
    let program = env!("CARGO_BIN_EXE_stagectl");
    let main = workspace.read("main.tf");
    workspace.write(
        "nested.sh",
        format!("{program} status --env prod && ! {program} plan --env dev 2> refused"),
    );
    let nested = r#"
        resource "terraform_data" "nested" {
          depends_on = [module.app]
          provisioner "local-exec" { command = "unset TF_WORKSPACE; sh nested.sh" }
        }
    "#;
    workspace.write("main.tf", main + nested);
    workspace.stagectl("up --auto-approve --env prod").exits(0);
    assert!(
        workspace
            .read("refused")
            .contains("the run that started this one")
    );
    assert_eq!(written(&workspace), ["default"; 2]);
}
