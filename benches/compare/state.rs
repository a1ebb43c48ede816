//! Compares CPU time with plain Terraform's, where the state has 50 MB.

use crate::figures::{row, table};
use crate::measure::time;
use crate::profile;
use crate::rig::Workspace;

/// The resource stores the payload twice, as its input and as its output.
const CODE: &str = r#"
resource "terraform_data" "large" {
  input = file("payload")
}
resource "terraform_data" "small" {
  input = "first"
}
"#;

/// The second step's plan, diff and apply each carry all that the first has stored.
const STAGES: &str = r#"
[[stage]]
name = "large"
targets = ["terraform_data.large"]

[[stage]]
name = "small"
"#;

pub fn run() {
    let [ours, theirs] = [(); 2].map(|()| {
        let mut workspace = Workspace::empty();
        workspace.take_no_shortcuts();
        workspace.write("main.tf", CODE);
        workspace.write("stages.toml", STAGES);
        let line = |number| format!("line {number:06} of a file that is kept in the state\n");
        workspace.write("payload", String::from_iter((0..520_000).map(line)));
        workspace
    });
    let columns = ["case", "state", "CPU time", "× plain `apply`", "its calls"];
    table("A large state", &columns);
    for case in ["first build", "one small change"] {
        let plain = time(&theirs, "terraform init && terraform apply -auto-approve");
        let up = time(&ours, "stagectl up --auto-approve -v");
        row(&[
            case.to_owned(),
            format!("{} MB", ours.read("terraform.tfstate").len() / 1_000_000),
            format!("{:.1} s", up.cpu_seconds),
            format!("{:.2}", up.cpu_seconds / plain.cpu_seconds),
            profile::of_latest(&ours),
        ]);
        for workspace in [&ours, &theirs] {
            workspace.write("main.tf", CODE.replace("first", "second"));
        }
    }
}
