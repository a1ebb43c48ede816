//! The exit codes.

use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use crate::model::problem::ProblemKind;
use crate::setup::reported_run::RunResult;

pub const DONE: u8 = 0;
pub const FAILED: u8 = 1;
pub const CHANGES_PENDING: u8 = 2;
pub const USAGE: u8 = 3;
pub const REFUSED: u8 = 4;
pub const DEADLINE: u8 = 124;
pub const INTERRUPTED: u8 = 130;

pub fn code(kind: ProblemKind) -> u8 {
    match kind {
        ProblemKind::Failed => FAILED,
        ProblemKind::Usage => USAGE,
        ProblemKind::Refused => REFUSED,
        ProblemKind::Deadline => DEADLINE,
        ProblemKind::Interrupted => INTERRUPTED,
    }
}

/// A child's exit code as a shell gives it: 128 plus the signal's number if a signal ended it.
pub fn code_of_child(status: ExitStatus) -> u8 {
    let code = status.code().or(status.signal().map(|signal| 128 + signal));
    code.and_then(|code| u8::try_from(code).ok())
        .unwrap_or(FAILED)
}

pub fn code_of_run(result: RunResult) -> u8 {
    match result {
        RunResult::Succeeded => DONE,
        RunResult::Failed(kind) => code(kind),
    }
}
