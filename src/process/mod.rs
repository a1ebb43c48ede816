//! Supervises child processes, catches signals, keeps a run's private folder, and writes files.

mod abandoned;
pub mod file_lock;
mod follow;
pub mod foreground;
pub mod group;
pub mod private_folder;
pub mod signals;
pub mod supervise;
pub mod tunnel;
pub mod user_command;
pub mod whole_file;

use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use nix::unistd::Pid;

/// Says how a process ended, as in `exit code 2` or `signal 9`.
pub fn describe(status: ExitStatus) -> String {
    match (status.code(), status.signal()) {
        (Some(code), _) => format!("exit code {code}"),
        (None, signal) => format!("signal {}", signal.unwrap_or_default()),
    }
}

pub fn pid(child_id: u32) -> Option<Pid> {
    i32::try_from(child_id).ok().map(Pid::from_raw)
}
