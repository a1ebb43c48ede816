//! The command with which a user's own Terraform call gets a run's folder, state and variables.

use std::ffi::OsString;
use std::process::Command;

use super::Settings;
use super::arguments::{early_variables, variable};

/// These have subcommands, after which the flags come.
const GROUPS: [&str; 3] = ["state", "workspace", "providers"];
const EVALUATING: [&str; 7] = [
    "plan", "apply", "destroy", "refresh", "import", "console", "test",
];
/// These take variables only in some programs and versions.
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
    let name = words.first().and_then(|it| it.to_str()).unwrap_or_default();
    let asks_for_help = words.iter().any(|it| it == "-help" || it == "--help");
    (EVALUATING.contains(&name) || LOADING.contains(&name))
        && !matches!(name, "init" | "get")
        && !asks_for_help
}

impl Settings {
    /// Our flags come before the user's, which therefore win.
    fn completed(&self, words: &[OsString]) -> Vec<OsString> {
        let name = words.first().and_then(|it| it.to_str()).unwrap_or_default();
        let is_operand = |word: &OsString| !word.as_encoded_bytes().starts_with(b"-");
        let has_second = GROUPS.contains(&name) && words.get(1).is_some_and(is_operand);
        let (command, rest) = words.split_at(words.len().min(1 + usize::from(has_second)));
        let is_saved_plan = name == "apply"
            && rest
                .last()
                .is_some_and(|it| is_operand(it) && self.directory.join(it).is_file())
            && rest.iter().nth_back(1).is_none_or(|it| it != "-var-file");
        let only_looks = |it: &OsString| it == "list" || it == "show" || it == "identities";
        let mut ours = match name {
            _ if is_saved_plan && !self.binary.applies_with_variables() => Vec::new(),
            "state" | "workspace" if !has_second => Vec::new(),
            "state" if !self.binary.opentofu && only_looks(&words[1]) => Vec::new(),
            _ if EVALUATING.contains(&name) => self.variables.iter().map(variable).collect(),
            _ if LOADING.contains(&name) => early_variables(self, name),
            _ => Vec::new(),
        };
        let backend = self.backend_config.iter().filter(|_| name == "init");
        ours.extend(backend.map(|setting| format!("-backend-config={setting}").into()));
        [command, &ours, rest].concat()
    }

    pub fn handover(&self, words: &[OsString]) -> Command {
        let mut command = Command::new(&self.binary.path);
        command
            .args(self.completed(words))
            .current_dir(&self.directory)
            .envs(&self.environment);
        // `init` would fail in a workspace that is yet to be created.
        if let Some(workspace) = self.workspace.as_ref().filter(|_| needs_init(words)) {
            command.env("TF_WORKSPACE", workspace);
        }
        command
    }
}
