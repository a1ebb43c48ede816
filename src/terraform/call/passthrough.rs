//! Builds the command for a Terraform call of the user's own, with a run's folder, state and
//! variables.

use std::ffi::OsString;
use std::process::Command;

use super::arguments::{early_variables, variable};
use crate::terraform::Settings;

/// These subcommands have a second word, such as `state list`, and their flags come after it.
const GROUPS: [&str; 3] = ["state", "workspace", "providers"];
/// These subcommands evaluate the configuration, and always take variables.
const EVALUATING: [&str; 7] = [
    "plan", "apply", "destroy", "refresh", "import", "console", "test",
];
/// These subcommands only load the configuration. Whether they take variables depends on the
/// program and its version.
const LOADING: [&str; 12] = [
    "init",
    "get",
    "show",
    "state",
    "taint",
    "untaint",
    "output",
    "workspace",
    "providers",
    "force-unlock",
    "graph",
    "validate",
];

/// Whether this call works on the state, and so needs `init` before it.
pub fn needs_init(words: &[OsString]) -> bool {
    let name = subcommand(words);
    let reads_configuration = EVALUATING.contains(&name) || LOADING.contains(&name);
    let is_setup = matches!(name, "init" | "get");

    reads_configuration && !is_setup && !needs_only_modules(words) && !asks_for_help(words)
}

/// These calls work on the lock file or a mirror. They are often what mends a failing `init`.
pub fn needs_only_modules(words: &[OsString]) -> bool {
    let is_about_packages = words
        .get(1)
        .is_some_and(|word| word == "lock" || word == "mirror");
    subcommand(words) == "providers" && is_about_packages && !asks_for_help(words)
}

/// Whether this call evaluates the configuration, and so `path.module`.
pub fn evaluates(words: &[OsString]) -> bool {
    EVALUATING.contains(&subcommand(words))
}

/// Whether this is an `init` with the run's backend settings, and none of the user's own.
pub fn initializes_run_backend(words: &[OsString]) -> bool {
    let is_about_backend = |word: &OsString| word.to_string_lossy().contains("-backend");
    subcommand(words) == "init" && !words.iter().any(is_about_backend) && !asks_for_help(words)
}

fn asks_for_help(words: &[OsString]) -> bool {
    words.iter().any(|word| word == "-help" || word == "--help")
}

fn subcommand(words: &[OsString]) -> &str {
    words
        .first()
        .and_then(|word| word.to_str())
        .unwrap_or_default()
}

fn is_operand(word: &OsString) -> bool {
    !word.as_encoded_bytes().starts_with(b"-")
}

impl Settings {
    /// Adds the run's flags. They come before the user's, so the user's flags win.
    fn with_run_flags(&self, words: &[OsString]) -> Vec<OsString> {
        let name = subcommand(words);
        let has_second_word = GROUPS.contains(&name) && words.get(1).is_some_and(is_operand);
        let command_length = if has_second_word { 2 } else { 1 };
        let (command, rest) = words.split_at(command_length.min(words.len()));
        let is_saved_plan = name == "apply" && self.ends_with_plan_file(rest);
        let is_read_only =
            |word: &OsString| word == "list" || word == "show" || word == "identities";
        let mut ours = match name {
            _ if is_saved_plan && !self.binary.applies_with_variables() => Vec::new(),
            "state" | "workspace" if !has_second_word => Vec::new(),
            "state" if !self.binary.opentofu && is_read_only(&words[1]) => Vec::new(),
            _ if EVALUATING.contains(&name) => self.variables.iter().map(variable).collect(),
            _ if LOADING.contains(&name) => early_variables(self, name),
            _ => Vec::new(),
        };
        if name == "init" {
            for setting in &self.backend_config {
                ours.push(format!("-backend-config={setting}").into());
            }
        }
        [command, &ours, rest].concat()
    }

    fn ends_with_plan_file(&self, arguments: &[OsString]) -> bool {
        let Some((last, earlier)) = arguments.split_last() else {
            return false;
        };
        let is_variable_file = earlier.last().is_some_and(|flag| flag == "-var-file");
        is_operand(last) && !is_variable_file && self.directory.join(last).is_file()
    }

    pub fn passthrough_command(&self, words: &[OsString]) -> Command {
        let mut command = Command::new(&self.binary.path);
        command
            .args(self.with_run_flags(words))
            .current_dir(&self.directory)
            .envs(&self.environment);
        // `init` would fail in a workspace that is yet to be created.
        if let Some(workspace) = &self.workspace
            && needs_init(words)
        {
            command.env("TF_WORKSPACE", workspace);
        }
        command
    }
}
