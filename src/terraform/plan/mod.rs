//! Makes, reads and applies saved plans.
//!
//! A saved plan is read in three ways. `archive` opens the plan's own file, which costs no call.
//! `diff` reads the text that `show` prints. `json` reads the output of `show -json`, for `drift`,
//! `edits`, `instance_values`, `marks`, `planned`, `refreshed` and `releases`.

mod apply;
pub(super) mod archive;
mod conditions;
mod create;
mod diff;
pub mod drift;
pub mod edits;
mod fold;
pub mod instance_values;
mod json;
mod marks;
mod override_file;
pub mod planned;
mod refreshed;
pub mod releases;
mod render;
mod restore;
mod sensitive;

pub use self::sensitive::SensitiveValues;
