//! Runs Terraform in temporary folders, away from the user's resources and state: to evaluate
//! expressions, to read data sources, to render charts, and to delete leftovers.

mod chart_files;
mod chart_templates;
mod charts;
mod console;
mod data_sources;
mod folder;
mod shim;
mod sweep;
