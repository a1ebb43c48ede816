//! Gets from a command's flags to a run that is ready to start: the settings, where the state is,
//! the locks, and the real implementations of the engine's ports.
//!
//! Every command starts from an [`Invocation`]. A command that needs the engine goes on to
//! [`Invocation::with_access`] in `run.rs`. `state/` says which state an environment uses.
//!
//! Nothing here knows the argument parser or the exit codes. `cli` passes plain structs in.

pub mod consent;
mod host;
mod invocation;
pub mod job_log;
pub mod kubeconfig;
mod kubeconfig_lock;
pub mod passthrough;
pub mod pipeline;
pub mod project;
pub mod reported_run;
mod repository;
pub mod run;
pub mod selection;
mod settings;
mod source;
pub mod starter;
pub mod state;

pub use invocation::{GlobalFlags, Invocation};
