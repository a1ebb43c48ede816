//! The exit codes.

use crate::model::problem::ProblemKind;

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
