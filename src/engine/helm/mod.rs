//! Keeps the state true to Helm's own records, where the Helm provider does not. Nothing here ever
//! uninstalls a release.

pub mod failed_installs;
pub mod reinstall;
pub mod restore;
pub mod rules;
