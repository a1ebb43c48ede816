//! Runs Terraform in temporary folders, away from the user's resources and state: to evaluate
//! expressions, to read data sources, and to delete leftovers.

mod console;
mod data_sources;
mod folder;
mod shim;
mod sweep;
