//! Brings up and tears down a Terraform workspace that holds a Kubernetes cluster and its contents.
//!
//! The product is the `stagectl` command; this library offers nothing but its entry point.

mod catalog;
mod ci;
mod cli;
mod cluster;
mod config;
mod decide;
mod diagnose;
mod gate;
mod model;
mod ports;
mod process;
mod reader;
mod report;
mod run;
mod split;
mod state_location;
mod terraform;
mod workspace;

pub use cli::main;
