//! What the relay costs a workspace that has only small providers.

use crate::figures::{median, ratio, row, table};
use crate::measure::time;
use crate::rig::Workspace;

const RUNS: usize = 11;

/// Helm's provider has a large package and a small schema, which the relay first has to find out.
const CODE: &str = r#"
provider "helm" {}
resource "random_pet" "name" {}
resource "local_file" "note" {
  filename = "note"
  content  = random_pet.name.id
}
"#;

pub fn run() {
    let mut workspace = Workspace::empty();
    workspace.take_no_shortcuts();
    workspace.write("main.tf", CODE);
    let up = |relay: bool| {
        workspace.write("stages.toml", format!("[terraform]\nrelay = {relay}\n"));
        time(&workspace, "stagectl up --auto-approve").seconds
    };
    up(true);
    let (on, off): (Vec<_>, Vec<_>) = (0..RUNS).map(|_| (up(true), up(false))).unzip();
    table(
        "Small providers",
        &["case", "stagectl", "× `relay = false`"],
    );
    let seconds = format!("{:.2} s", median(on.iter().copied()));
    row(&["no change".into(), seconds, ratio(&on, &off)]);
}
