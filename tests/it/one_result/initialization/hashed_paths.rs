//! A `path.module` of release 0.2.0 that has been hashed replaces nothing unattended.

use super::modules::publish;
use crate::rig::Workspace;

const UP: &str = "up --auto-approve --env prod";

const HASHED: &str = r#"
variable "release" {}
resource "terraform_data" "hashed" { triggers_replace = [sha1(path.module), var.release] }
resource "terraform_data" "follower" { triggers_replace = terraform_data.hashed.id }
"#;

/// Applies as 0.2.0 did: with the modules in the environment's data directory, below `checkout`.
fn built_with_old_paths(module: &str, checkout: &str) -> Workspace {
    let workspace = Workspace::empty();
    let source = publish(&workspace, "app", &[("main.tf", module)]);
    workspace.write(
        "main.tf",
        format!("module \"app\" {{\n source = \"{source}\"\n release = \"v-one\"\n}}"),
    );
    workspace.write("stages.toml", "[env.prod]");
    let script = format!(
        "export TF_DATA_DIR=\"$(pwd -P){checkout}/.terraform/stagectl/env/prod\"\n\
         terraform init && terraform apply -auto-approve"
    );
    workspace.write("old.sh", script);
    workspace.run("sh old.sh").exits(0);
    workspace
}

fn id(workspace: &Workspace, name: &str) -> serde_json::Value {
    let address = format!("module.app.terraform_data.{name}");
    workspace.state().instance(&address)["attributes"]["id"].clone()
}

#[test]
fn a_hashed_path_stops_up_until_it_is_updated_and_a_real_change_does_not() {
    let workspace = built_with_old_paths(HASHED, "");
    let ids = || [id(&workspace, "hashed"), id(&workspace, "follower")];
    let before = ids();
    workspace
        .stagectl(UP)
        .exits(4)
        .says("module.app.terraform_data.hashed");
    workspace
        .stagectl(&format!("{UP} --update-module-paths"))
        .exits(0);
    assert_eq!(ids(), before);

    workspace.edit("main.tf", "v-one", "v-two");
    workspace
        .stagectl(UP)
        .exits(0)
        .says("2 created, 0 updated, 2 deleted");
}

#[test]
fn a_plain_path_of_another_checkout_is_updated_only_once_a_hashed_one_is_decided() {
    let plain = "resource \"terraform_data\" \"plain\" { triggers_replace = path.module }";
    let workspace = built_with_old_paths(&format!("{HASHED}{plain}"), "/elsewhere");
    let before = workspace.read("terraform.tfstate");
    let kept = id(&workspace, "plain");
    let update = format!("{UP} --update-module-paths");
    workspace
        .stagectl(&update)
        .exits(4)
        .says("may be hashed or encoded in module.app.terraform_data.hashed");
    assert_eq!(workspace.read("terraform.tfstate"), before);
    workspace
        .stagectl(&format!(
            "{update} --replace module.app.terraform_data.hashed"
        ))
        .exits(0);
    assert_eq!(id(&workspace, "plain"), kept);
}

/// The plan with the old paths lacks the written file too, so it is no evidence of an old path.
#[test]
fn a_trigger_that_reads_a_written_file_is_never_edited_as_an_old_path() {
    let module = r#"
        resource "terraform_data" "writer" {
          input = path.module
          provisioner "local-exec" { command = "echo new >${path.module}/written" }
        }
        resource "terraform_data" "hashed" {
          triggers_replace = try(file("${path.module}/late"), "none")
        }"#;
    let workspace = Workspace::empty();
    let source = publish(&workspace, "app", &[("main.tf", module)]);
    workspace.write(
        "main.tf",
        format!("module \"app\" {{ source = \"{source}\" }}"),
    );
    workspace.write("stages.toml", "[env.prod]");
    workspace.stagectl(UP).exits(0);
    let before = workspace.read("terraform.tfstate");

    workspace.write(".terraform/modules/app/late", "new");
    let up = workspace.stagectl(&format!("{UP} --update-module-paths"));
    up.exits(4).says("--replace");
    assert_eq!(workspace.read("terraform.tfstate"), before);
}
