//! Makes, reads and applies saved plans.
//!
//! A saved plan is read in three ways. `archive` opens the plan's own file, which costs no call.
//! `diff` reads the text that `show` prints. `json` reads the output of `show -json`, for `drift`,
//! `edits`, `instance_values`, `marks`, `planned` and `refreshed`.

mod apply;
mod archive;
mod conditions;
mod create;
mod diff;
pub mod drift;
pub mod edits;
pub mod instance_values;
mod json;
mod marks;
mod override_file;
pub mod planned;
mod refreshed;
mod render;
mod restore;
mod sensitive;

pub use self::sensitive::SensitiveValues;
