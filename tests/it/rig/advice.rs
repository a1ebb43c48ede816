//! Does what a failed run tells its user to do.

use super::{Finished, Workspace};

const PROGRAMS: [&str; 6] = ["terraform ", "tofu ", "TF_", "export ", "cp ", "state="];

impl Finished {
    /// The commands at the end of the run's hints, in order.
    pub fn advice(&self) -> Vec<String> {
        let output = self.output();
        let output = console::strip_ansi_codes(&output);
        let hints = output
            .lines()
            .filter_map(|line| line.strip_prefix("hint: "));
        hints
            .filter_map(|hint| Some(hint.split_once(": ")?.1))
            .filter(|rest| PROGRAMS.iter().any(|program| rest.starts_with(program)))
            .map(String::from)
            .collect()
    }
}

impl Workspace {
    /// Pastes commands into one shell and answers `yes` to any question. All must succeed.
    #[track_caller]
    pub fn paste(&self, commands: &[String]) {
        let script = commands.join(" && ");
        let script = shlex::try_join(["sh", "-c", &format!("echo yes | ({script})")]).unwrap();
        if !commands.is_empty() {
            self.run(&script).exits(0);
        }
    }
}
