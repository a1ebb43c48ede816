//! Brings up and tears down a Terraform workspace that holds a Kubernetes cluster and its contents.
//!
//! The product is the `stagectl` command; this library offers nothing but its entry point.

mod catalog;
mod cli;
mod cluster;
mod config;
mod engine;
mod gate;
mod gitlab;
mod model;
mod ports;
mod process;
mod report;
mod split;
mod terraform;
mod workspace;

pub use cli::main;
