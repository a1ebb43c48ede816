//! Finds, reads, edits and locks the state, and manages the Terraform workspaces that hold states.

pub mod backend;
mod backend_check;
mod backup;
mod edits;
pub mod file;
pub mod json_stream;
pub mod local;
mod local_backend;
mod lock;
mod lost;
mod managed_state;
pub mod marks;
mod read;
pub mod text;
mod workspaces;
