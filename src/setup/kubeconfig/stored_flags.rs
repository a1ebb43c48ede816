//! Keeps a context's `--var`, `--var-file` and `--backend-config` flags in a private file.
//!
//! Their values may be secrets, so they cannot go into the kubeconfig. People share that file,
//! `kubectl config view` prints a plugin's arguments, and every user of the machine can see the
//! arguments while the plugin runs.

use std::fs;
use std::path::Path;

use super::private_files::write_private;
use crate::model::problem::{Problem, Result};
use crate::terraform::is_stream;

/// Each use of those flags as its name and its value, in their order on the command line.
pub type Flags = Vec<(String, String)>;

pub fn save(file: &Path, flags: &Flags) -> Result<()> {
    for (_, value) in flags {
        if is_stream(Path::new(value)) {
            let title = format!("{value} can be read only once, but each renewal needs it");
            return Err(Problem::usage(title).hint("give a plain file, or use TF_VAR_*"));
        }
    }
    write_private(file, &serde_json::json!(flags).to_string())
        .map_err(|error| Problem::failed(format!("cannot write {}: {error}", file.display())))
}

pub fn load(file: &Path) -> Result<Flags> {
    let unreadable = |reason: String| {
        let file = file.display();
        Problem::failed(format!(
            "cannot read this context's flags from {file}: {reason}"
        ))
        .hint("run `stagectl kubeconfig` again on this machine")
    };
    let content = fs::read(file).map_err(|error| unreadable(error.to_string()))?;
    // The parser's error is left out, because it could quote a secret value.
    serde_json::from_slice(&content).map_err(|_| unreadable("the file is damaged".to_owned()))
}
