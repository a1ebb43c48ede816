//! What would stop one apply stops a run before any change, and nothing else stops it half-way.

mod first_build;
mod newer_engines;
mod provisioners;
mod skipped_gates;
mod unplanned_conditions;

use crate::rig::Workspace;

const UP: &str = "up --auto-approve";
const DOWN: &str = "down --auto-approve";

/// A workspace with this code, whose first stage holds `terraform_data.network`. Text that is
/// appended to its `stages.toml` belongs to the second stage.
fn in_two_stages(code: &str) -> Workspace {
    let stages = r#"
        [[stage]]
        name = "network"
        targets = ["terraform_data.network"]

        [[stage]]
        name = "apps"
    "#;
    let workspace = Workspace::empty();
    workspace.write("main.tf", code);
    workspace.write("stages.toml", stages);
    workspace
}
