//! Chooses the name under which kubectl starts stagectl, so that a context outlives an upgrade.

use std::env;
use std::path::{Path, PathBuf};

use crate::model::problem::{Problem, Result};

const NAME: &str = "stagectl";

/// Package managers keep each version in a folder of its own, and remove that at an upgrade. What
/// lasts is their link to it, or else the name on `PATH`. So links are not followed.
pub fn lasting_name() -> Result<PathBuf> {
    let running = env::current_exe()
        .and_then(|program| program.canonicalize())
        .map_err(|error| Problem::failed(format!("cannot find stagectl itself: {error}")))?;
    let is_running = |path: &PathBuf| path.canonicalize().is_ok_and(|real| real == running);
    let on_path = which::which(NAME).ok();
    let as_started = env::args_os()
        .next()
        .and_then(|name| which::which(name).ok());
    for path in on_path.iter().chain(&as_started).chain([&running]) {
        if is_running(path) && !names_version(path) {
            return Ok(path.clone());
        }
    }
    // A version manager, such as asdf or mise, has put a shim or this version's folder on `PATH`.
    if on_path.is_some() {
        return Ok(NAME.into());
    }
    Ok(running)
}

fn names_version(path: &Path) -> bool {
    path.to_string_lossy().contains(env!("CARGO_PKG_VERSION"))
}
