//! Brings up and tears down a Terraform workspace that holds a Kubernetes cluster and its contents.
//!
//! The product is the `stagectl` command; this library offers nothing but its entry point.

mod ci;
mod cli;
mod engine;
mod kubernetes;
mod model;
mod net;
mod ports;
mod process;
mod project;
mod report;
mod setup;
mod state_location;
mod terraform;

pub use cli::main;
