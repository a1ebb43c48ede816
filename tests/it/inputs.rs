//! Variables and backend settings reach every call, however they are given.

use crate::rig::{Program, STAGECTL, Workspace, isolated};

const UP: &str = "up --auto-approve";

/// A workspace of two stages, each of which stores the variable.
fn workspace() -> Workspace {
    let workspace = Workspace::empty();
    let main = r#"variable "size" { default = "default" }
        resource "terraform_data" "a" { input = var.size }
        resource "terraform_data" "b" { input = var.size }
        output "sizes" { value = "${terraform_data.a.output} ${terraform_data.b.output}" }"#;
    workspace.write("main.tf", main);
    let stages = "[[stage]]\nname = \"one\"\ntargets = \"terraform_data.a\"";
    workspace.write("stages.toml", stages);
    workspace
}

#[test]
fn a_variable_file_that_can_be_read_once_serves_every_step() {
    isolated(|| {
        let workspace = workspace();
        let up = format!("'{STAGECTL}' {UP} --var-file");
        for (size, script) in [
            ("piped", format!("cat given | {up} /dev/stdin")),
            ("redirected", format!("{up} /dev/fd/7 7< given")),
            (
                "named",
                format!("mkfifo fifo; cat given > fifo & {up} fifo"),
            ),
        ] {
            workspace.write("given", format!("size = \"{size}\""));
            workspace.install("job", &script);
            workspace.run("job").exits(0);
            assert_eq!(workspace.state().output("sizes"), &format!("{size} {size}"));
        }
    });
}

#[test]
fn tf_cli_args_reach_only_the_calls_that_take_them_under_every_terraform() {
    isolated(|| {
        let mut workspace = workspace();
        workspace.write("terraform.tfvars", "size = \"file\"");
        workspace.set_env("TF_CLI_ARGS", "-input=false -lock-timeout=1s");
        for program in Program::ALL {
            workspace.use_program(program);
            let size = format!("{program:?}'s");
            for variable in ["TF_CLI_ARGS_plan", "TF_CLI_ARGS_apply"] {
                workspace.set_env(variable, format!("-var \"size={size}\""));
            }
            workspace
                .stagectl(UP)
                .exits(0)
                .says("terraform_data.b will be");
            assert_eq!(workspace.state().output("sizes"), &format!("{size} {size}"));
        }
        workspace.set_env("TF_CLI_ARGS_plan", "");
        workspace.stagectl(UP).exits(3).says("TF_CLI_ARGS_apply");
    });
}

#[test]
fn only_an_ephemeral_variable_may_have_another_value_at_apply() {
    isolated(|| {
        let mut workspace = workspace();
        let user = r#"variable "token" { ephemeral = true }
            resource "terraform_data" "user" {
              provisioner "local-exec" { command = "echo ${var.token} > used" }
            }"#;
        workspace.write("user.tf", user);
        workspace.set_env("TF_CLI_ARGS_plan", "-var token=read -var size=1");
        workspace.set_env("TF_CLI_ARGS_apply", "-var token=write -var size=2");
        workspace.stagectl(UP).exits(1).says("size");
        workspace.set_env("TF_CLI_ARGS_apply", "-var token=write");
        workspace.stagectl(UP).exits(0);
        assert_eq!(workspace.read("used"), "write\n");
    });
}

#[test]
fn another_backend_in_tf_cli_args_is_not_served_from_the_old_one() {
    isolated(|| {
        let mut workspace = workspace();
        workspace.write("backend.tf", "terraform {\n  backend \"local\" {}\n}");
        workspace.set_env("TF_CLI_ARGS_init", "-backend-config=path=prod.tfstate");
        workspace.stagectl(UP).exits(0);
        let prod = workspace.read("prod.tfstate");

        workspace.set_env("TF_CLI_ARGS_init", "-backend-config=path=test.tfstate");
        let down = workspace.stagectl("down --auto-approve");
        down.exits(1).says("Backend configuration changed");
        assert_eq!(workspace.read("prod.tfstate"), prod);
    });
}

#[test]
fn an_output_that_has_just_become_sensitive_stays_out_of_the_dotenv_file() {
    isolated(|| {
        let workspace = workspace();
        workspace.stagectl(UP).exits(0);
        workspace.write("sizes_override.tf", "output \"sizes\" { sensitive = true }");
        let up = workspace.stagectl(&format!("{UP} --through one --dotenv run.env"));
        up.exits(0);
        assert_eq!(workspace.read("run.env"), "");
    });
}
