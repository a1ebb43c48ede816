//! A log is passed on as it is read, so its length costs no memory.

use serde_json::json;

use crate::rig::Workspace;

const MAIN: &str = r#"
    variable "password" {
      default   = "hidden-password"
      sensitive = true
    }
    resource "terraform_data" "talker" {}"#;

const STAGES: &str = r#"
    [[stage]]
    name = "all"
    targets = ["terraform_data.talker"]
    after_up = [["note-peak"]]"#;

/// In a process namespace, the hook's parent has another ID in `/proc` than `$PPID`.
const NOTE_PEAK: &str = "read _ _ _ parent _ </proc/self/stat\n\
                         awk '/^VmHWM:/ { print $2 }' /proc/$parent/status >peak";

/// stagectl's greatest resident memory, after an apply that printed this many lines at once.
fn peak_kilobytes(lines: usize) -> usize {
    let workspace = Workspace::empty();
    workspace.write("main.tf", MAIN);
    workspace.write("stages.toml", STAGES);
    workspace.install("note-peak", NOTE_PEAK);
    let hook = json!({"resource": {"addr": "terraform_data.talker"}, "output": "hidden-password"});
    let message = json!({"type": "provision_progress", "hook": hook});
    workspace.write("messages", format!("{message}\n").repeat(lines));
    workspace.start_program_with("[ \"$1\" = apply ] && cat messages; exec");

    let up = workspace.stagectl("up --auto-approve").exits(0);
    let said = format!("{}{}", up.stdout, up.stderr);
    assert_eq!(said.matches("talker: (masked)").count(), lines);
    workspace.read("peak").trim().parse().unwrap()
}

#[test]
fn a_flood_of_output_is_shown_masked_and_is_not_kept() {
    let few = peak_kilobytes(10);
    let many = peak_kilobytes(50_000);
    assert!(many < few + 8_000, "{few} kB grew to {many} kB");
}
