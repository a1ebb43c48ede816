//! Under `--env`, a downloaded module has the `path.module` of plain Terraform, and is that
//! environment's own.

use crate::rig::{Program, Workspace};

/// Where release 0.2.0 had the modules, in a CI runner's checkout.
const ON_A_RUNNER: &str = "/builds/my app/.terraform/stagectl/env/prod/modules";

const WITH_PATH: &str = r#"
resource "terraform_data" "script" {
  triggers_replace = { path = "${path.module}/run.sh", serial = 12345678901234567890123 }
  provisioner "local-exec" {
    when    = destroy
    command = "touch destroyed"
  }
}
module "inner" { source = "./inner" }
"#;

const INNER: &str = r#"
resource "terraform_data" "path" { input = path.module }
resource "terraform_data" "follower" {
  lifecycle { replace_triggered_by = [terraform_data.path] }
}
"#;

/// Packs these files as a module that `init` must download, and returns its source.
pub fn publish(workspace: &Workspace, name: &str, files: &[(&str, &str)]) -> String {
    for (file, text) in files {
        workspace.write(&format!("../{name}/{file}"), text);
    }
    let pack = format!(
        "python3 -c 'import shutil; shutil.make_archive(\"../{name}\", \"zip\", \"../{name}\")'"
    );
    workspace.run(&pack).exits(0);
    workspace
        .beside(&format!("{name}.zip"))
        .display()
        .to_string()
}

/// A workspace that plain Terraform has built, and that has got an `[env.prod]` since.
pub fn built_by_terraform(program: Program, files: &[(&str, &str)]) -> Workspace {
    let mut workspace = Workspace::empty();
    workspace.use_program(program);
    let source = publish(&workspace, "app", files);
    workspace.write(
        "main.tf",
        format!("module \"app\" {{ source = \"{source}\" }}"),
    );
    workspace.terraform("apply -auto-approve").exits(0);
    workspace.write("stages.toml", "[env.prod]");
    workspace
}

fn give_state_old_paths(workspace: &Workspace) {
    let state = workspace.read("terraform.tfstate");
    let old = state.replace(".terraform/modules", ON_A_RUNNER);
    assert_ne!(old, state);
    workspace.write("terraform.tfstate", old);
}

fn an_environment_changes_nothing_with(program: Program) {
    let files = [("main.tf", WITH_PATH), ("inner/main.tf", INNER)];
    let workspace = built_by_terraform(program, &files);
    let before = workspace.state().0["resources"].clone();
    workspace.run("rm -r .terraform").exits(0);
    workspace.stagectl("up --auto-approve --env prod").exits(0);
    assert!(!workspace.path("destroyed").exists());
    assert_eq!(workspace.state().0["resources"], before);

    workspace
        .stagectl("terraform --env prod -- init -upgrade")
        .exits(0);
    workspace
        .stagectl("terraform --env prod -- plan -detailed-exitcode")
        .exits(0);
    workspace.terraform("plan -detailed-exitcode").exits(0);
}

#[test]
fn a_new_environment_replaces_nothing_that_has_path_module_in_a_trigger() {
    an_environment_changes_nothing_with(Program::Terraform);
}

#[test]
#[ignore = "slow: the same with the other programs"]
fn a_new_environment_replaces_nothing_in_any_program() {
    for program in [Program::Tofu, Program::OldestTerraform, Program::OldestTofu] {
        an_environment_changes_nothing_with(program);
    }
}

#[test]
fn an_absolute_module_path_in_the_state_stops_up_until_it_is_updated() {
    let files = [("main.tf", WITH_PATH), ("inner/main.tf", INNER)];
    let workspace = built_by_terraform(Program::Terraform, &files);
    let ids = || {
        let state = workspace.state();
        let addresses = state.addresses().into_iter();
        Vec::from_iter(
            addresses.map(|address| state.instance(&address)["attributes"]["id"].clone()),
        )
    };
    let before = ids();
    give_state_old_paths(&workspace);
    workspace
        .stagectl("up --auto-approve --env prod")
        .exits(4)
        .says("module.app.terraform_data.script")
        .says("module.app.module.inner.terraform_data.follower")
        .says("--update-module-paths");
    assert_eq!(workspace.count_calls("apply"), 0);

    workspace
        .stagectl("up --auto-approve --env prod --update-module-paths")
        .exits(0);
    assert_eq!(ids(), before);
    assert!(!workspace.path("destroyed").exists());
    workspace.terraform("plan -detailed-exitcode").exits(0);
}

#[test]
#[ignore = "slow: variants of the stop for an absolute module path"]
fn an_old_module_path_stops_only_the_replacements_that_it_causes() {
    let module = r#"
        resource "terraform_data" "versioned" { triggers_replace = [path.module, "v-one"] }
        resource "terraform_data" "asked" { triggers_replace = path.module }
        resource "terraform_data" "keyed" { for_each = toset([path.module]) }
    "#;
    let workspace = built_by_terraform(Program::Terraform, &[("main.tf", module)]);
    give_state_old_paths(&workspace);
    workspace.edit("terraform.tfstate", "v-one", "v-zero");
    workspace
        .stagectl("plan --env prod")
        .says("a change of `path.module` would replace module.app.terraform_data.asked, ");

    let up = "up --auto-approve --env prod --replace module.app.terraform_data.asked";
    let stopped = workspace.stagectl(up).exits(4).says("state mv");
    workspace.paste(&stopped.advice());
    workspace
        .stagectl(up)
        .exits(0)
        .says("2 created, 0 updated, 2 deleted");
}

#[test]
fn runs_with_the_same_modules_overlap_and_one_with_other_modules_waits() {
    // The second provisioner reads the module's file only after the test has let it go on.
    let module = r#"
        resource "terraform_data" "reader" {
          provisioner "local-exec" {
            command = <<-END
              touch started-${terraform.workspace}
              until [ -e go-${terraform.workspace} ]; do sleep 0.05; done
            END
          }
          provisioner "local-exec" {
            command = "printf ${file("${path.module}/version")} > seen-${terraform.workspace}"
          }
        }
    "#;
    let mut workspace = Workspace::empty();
    workspace.use_program(Program::Tofu);
    let mut tables = String::new();
    for (name, version) in [("prod", "one"), ("qa", "one"), ("dev", "two")] {
        let source = publish(
            &workspace,
            version,
            &[("main.tf", module), ("version", version)],
        );
        tables += &format!("[env.{name}]\nworkspace = '{name}'\nvars = {{ app = '{source}' }}\n");
    }
    workspace.write("stages.toml", tables);
    workspace.write(
        "main.tf",
        "variable \"app\" {}\nmodule \"app\" { source = var.app }",
    );
    workspace.write("go-qa", "");
    workspace.write("go-dev", "");

    let mut prod = workspace.start("up --auto-approve --env prod");
    prod.wait_until("its provisioner", |_| {
        workspace.path("started-prod").exists()
    });
    workspace.stagectl("up --auto-approve --env qa").exits(0);
    let mut dev = workspace.start("up --auto-approve --env dev");
    dev.wait_for("which uses other modules");
    workspace.stagectl("status --env dev").exits(0);
    workspace.write("go-prod", "");
    prod.finish().exits(0);
    dev.finish().exits(0);
    let seen = ["prod", "qa", "dev"].map(|name| workspace.read(&format!("seen-{name}")));
    assert_eq!(seen, ["one", "one", "two"]);
}

#[test]
#[ignore = "slow: a variant of environments with other modules"]
fn an_environment_keeps_its_download_when_another_gets_new_files_from_the_same_source() {
    let workspace = Workspace::empty();
    let module = "output \"files\" { value = join(\",\", fileset(path.module, \"*.txt\")) }";
    let source = publish(&workspace, "app", &[("main.tf", module), ("a.txt", "")]);
    workspace.write(
        "main.tf",
        format!("module \"app\" {{ source = \"{source}\" }}\noutput \"files\" {{ value = module.app.files }}"),
    );
    workspace.write("stages.toml", "[env.prod]\n[env.dev]\nworkspace = 'dev'");
    workspace.stagectl("up --auto-approve --env prod").exits(0);
    publish(&workspace, "app", &[("b.txt", "")]);
    workspace.stagectl("up --auto-approve --env dev").exits(0);
    workspace.stagectl("output --env dev").says("a.txt,b.txt");
    workspace.stagectl("up --auto-approve --env prod").exits(0);
    assert_eq!(workspace.state().output("files"), "a.txt");
}
