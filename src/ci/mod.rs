//! Support for GitLab CI and GitHub Actions: running in a job, commenting on a merge request, and
//! generating a pipeline. Other code calls this module, and never a vendor's submodule.

pub mod comment;
mod github;
mod gitlab;
mod job;
pub mod manual_run;
pub mod pipeline;

pub use gitlab::{LISTING_NEEDS_TOKEN, listing_token};
pub use gitlab::{export_line, leaves_state_unnamed, root_dir, time_left, variables};
pub use job::{Job, Pause, SummaryFile, Vendor, is_token, outputs_file, summary_file};
