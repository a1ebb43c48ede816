//! Chooses the name under which kubectl starts stagectl, so that a context outlives an upgrade.

use std::env;
use std::path::{Path, PathBuf};

use crate::model::problem::{Problem, Result};

const NAME: &str = "stagectl";

pub fn running() -> Result<PathBuf> {
    env::current_exe()
        .and_then(|program| program.canonicalize())
        .map_err(|error| Problem::failed(format!("cannot find stagectl itself: {error}")))
}

/// Package managers keep each version in a folder of its own, and remove that at an upgrade. What
/// lasts is their link to it, or else the name on `PATH`. So links are not followed.
pub fn lasting_name() -> Result<PathBuf> {
    let running = running()?;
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
    // Any other program of that name may be too old for this version's flags and `stages.toml`.
    if on_path.is_some_and(|path| is_running(&path) || is_shim(&path)) {
        return Ok(NAME.into());
    }
    Ok(running)
}

fn is_shim(path: &Path) -> bool {
    path.parent()
        .is_some_and(|folder| folder.ends_with("shims"))
}

fn names_version(path: &Path) -> bool {
    path.to_string_lossy().contains(env!("CARGO_PKG_VERSION"))
}
