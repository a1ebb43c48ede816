//! Builds Terraform commands for the user to paste, which reach the same state as this run.

use std::fs;
use std::path::Path;

use serde_json::Value;

use crate::ci;
use crate::model::problem::Problem;
use crate::model::quoted;
use crate::process::private_folder::PrivateFolder;
use crate::terraform::settings::variable_name;
use crate::terraform::{Settings, Variables};

/// The start of a Terraform command, up to its subcommand.
pub fn command(settings: &Settings) -> String {
    let mut words = Vec::new();
    if settings.data_directory != settings.directory.join(".terraform") {
        words.push(format!(
            "TF_DATA_DIR={}",
            quoted(settings.data_directory.display())
        ));
    }
    let workspace = settings.workspace_name();
    if workspace != "default" || settings.environment.contains_key("TF_WORKSPACE") {
        words.push(format!("TF_WORKSPACE={}", quoted(workspace)));
    }
    let program = if settings.binary.opentofu {
        "tofu"
    } else {
        "terraform"
    };
    words.push(program.to_owned());
    if needs_chdir(settings) {
        words.push(format!("-chdir={}", quoted(settings.directory.display())));
    }
    words.join(" ")
}

/// A command with the run's variables, for a subcommand that reads the configuration. Their values
/// may be secret, so placeholders stand for them.
pub fn command_with_variables(
    settings: &Settings,
    folder: &PrivateFolder,
    subcommand: &str,
) -> String {
    let flags = settings.variables.iter().map(|given| match given {
        // This file is the copy of a pipe, and is removed when the run ends.
        Variables::File(file) if folder.holds(file) => " -var-file=FILE".to_owned(),
        Variables::File(file) => format!(" -var-file={}", quoted(file.display())),
        Variables::Pair(pair) => {
            format!(" -var {}=VALUE", quoted(variable_name(pair)))
        }
    });
    format!(
        "{} {subcommand}{}",
        command(settings),
        String::from_iter(flags)
    )
}

fn needs_chdir(settings: &Settings) -> bool {
    std::env::current_dir().is_ok_and(|current| current != settings.directory)
}

/// The command that pushes `errored.tfstate` and then removes it. `state push` leaves the file
/// behind, and a run refuses to start while it is there.
pub fn save_errored_state(settings: &Settings, folder: &PrivateFolder) -> String {
    let name = "errored.tfstate";
    let file = if needs_chdir(settings) {
        quoted(settings.directory.join(name).display())
    } else {
        name.to_owned()
    };
    if is_encrypted(&settings.directory.join(name)) {
        let push = command_with_variables(settings, folder, "state push");
        return format!(
            "{} && printf %s \"$state\" | {push} - && rm {file}",
            decrypt(settings, folder)
        );
    }
    format!("{} state push {name} && rm {file}", command(settings))
}

fn is_encrypted(state: &Path) -> bool {
    let content = fs::read(state).unwrap_or_default();
    serde_json::from_slice::<Value>(&content).is_ok_and(|state| state["encrypted_data"].is_string())
}

/// OpenTofu encrypts `errored.tfstate`, but its `state push` takes only plain text. This shell
/// command decrypts the file into `$state`, by pulling it from a local backend in a separate data
/// directory.
fn decrypt(settings: &Settings, folder: &PrivateFolder) -> String {
    let backend = r#"{"terraform":{"backend":{"local":{"path":"errored.tfstate"}}}}"#;
    let file = quoted(
        settings
            .directory
            .join("zz_errored_override.tf.json")
            .display(),
    );
    let mut local_backend = settings.clone();
    local_backend.data_directory = settings.data_directory.join("errored");
    local_backend.workspace = Some("default".to_owned());
    local_backend
        .environment
        .insert("TF_WORKSPACE".to_owned(), "default".to_owned());
    let [init, pull] = ["init", "state pull"]
        .map(|subcommand| command_with_variables(&local_backend, folder, subcommand));
    let add_override = format!(
        "trap {} EXIT; echo '{backend}' >{file}",
        quoted(format!("rm {file}"))
    );
    format!("state=$({add_override} && {init} >&2 && {pull})")
}

/// If a hint tells the user to run Terraform, this first adds the variables that lead to GitLab's
/// managed state. Terraform does not derive them from the job's variables, as stagectl does.
pub fn complete(settings: &Settings, mut problem: Problem) -> Problem {
    let starts = [':', '|'].map(|before| format!("{before} {} ", command(settings)));
    let runs_terraform = |hint: &String| starts.iter().any(|start| hint.contains(start));
    if let Some(first) = problem.hints.iter().position(runs_terraform)
        && let Some(export) = ci::export_line(&settings.environment)
    {
        problem.hints.splice(
            first..first,
            [
                format!("point Terraform at GitLab's state: {export}"),
                "outside this job, use your own user name and access token, and run `init` next"
                    .to_owned(),
            ],
        );
    }
    problem
}
