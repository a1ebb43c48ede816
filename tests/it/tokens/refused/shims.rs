//! A version manager's shim works in the scratch folders too.

use super::UP;
use crate::rig::{tool, with_cloud};
use crate::samples::CONFIG_MAP;

/// Looks upwards from the working folder, as asdf does. Like mise, it trusts no copy of the file.
const FROM_WORKING_FOLDER: &str = r#"folder=$(pwd -P); accept() { ! test -L "$1"; }"#;

/// Looks upwards from the `-chdir` folder, as tenv does.
const FROM_CHDIR: &str = r#"folder=$(pwd -P); accept() { true; }
case $1 in -chdir=*) folder=${1#-chdir=} ;; esac"#;

fn shim(start: &str) -> String {
    let real = tool("terraform");
    format!(
        r#"{start}
while [ -n "$folder" ]; do
  [ -f "$folder/.pinned" ] && accept "$folder/.pinned" && exec {real:?} "$@"
  folder=${{folder%/*}}
done
echo "no version is set"; exit 1"#
    )
}

#[test]
fn the_checks_before_a_build_run_through_a_shim() {
    with_cloud("preflight/ack", |workspace, _| {
        for (start, file) in [
            (FROM_WORKING_FOLDER, "../.pinned"),
            (FROM_CHDIR, "../.pinned"),
            (FROM_CHDIR, ".pinned"),
        ] {
            workspace.install("terraform", &shim(start));
            workspace.write(file, "1.15.5");
            let up = workspace.stagectl(&format!("{UP} --var disk=cloud_efficiency"));
            up.exits(1).says("is not sold");
            workspace.remove(file);
        }
    });
}

#[test]
#[ignore = "slow: a whole cluster for one message"]
fn an_unverified_gate_shows_what_the_shim_says_but_not_what_console_says() {
    with_cloud("gate-token", |workspace, _| {
        workspace.write("app.tf", CONFIG_MAP);
        workspace.write("variables.tf", "variable \"password\" {}");
        workspace.set_env("TF_VAR_password", "correct-horse");
        let refusal =
            r#"case $1 in -chdir=*) echo "no version is set $TF_VAR_password" >&2; exit 1 ;; esac"#;
        workspace.start_program_with(&format!("{refusal}\nexec"));
        let up = workspace.stagectl(&format!("{UP} --no-preflight"));
        let up = up.exits(0).says("no version is set");
        up.never_says("correct-horse");

        workspace.edit("app.tf", "name = \"app\"", "name = \"other\"");
        let quote = r#"[ "$2" = console ] && { echo "Error: $TF_VAR_password" >&2; exit 1; }"#;
        workspace.start_program_with(&format!("{quote}\nexec"));
        let up = workspace.stagectl(UP).says("failed in `console`");
        up.never_says("correct-horse");
    });
}
