//! Each hook runs at its moment, stops the run when it fails, and is ended at its time limit.

use nix::sys::signal::kill;
use nix::unistd::Pid;

use crate::rig::{Workspace, isolated, wait_until};

const UP: &str = "up --auto-approve";
const DOWN: &str = "down --auto-approve";
const HOOKS: [&str; 5] = [
    "before_up",
    "check_plan",
    "after_up",
    "before_down",
    "after_down",
];

fn workspace_with(keys: &str) -> Workspace {
    let workspace = Workspace::empty();
    workspace.write(
        "infra/main.tf",
        "resource \"terraform_data\" \"one\" {}\nresource \"terraform_data\" \"two\" {}\n",
    );
    let stages = format!(
        "[terraform]\ndir = \"infra\"\n[[stage]]\nname = \"first\"\ntargets = \"terraform_data.one\"\n{keys}\n[[stage]]\nname = \"second\"\n"
    );
    workspace.write("stages.toml", stages);
    workspace
}

fn held(workspace: &Workspace) -> usize {
    let state = std::fs::read_to_string(workspace.path("infra/terraform.tfstate"));
    state
        .unwrap_or_default()
        .matches("\"mode\": \"managed\"")
        .count()
}

#[test]
fn hooks_run_in_order_beside_the_file_with_their_variables_and_no_shell() {
    isolated(|| {
        let workspace = workspace_with(
            &HOOKS
                .map(|hook| format!("{hook} = [[\"record\", \"$HOME; x\"]]\n"))
                .concat(),
        );
        workspace.install(
            "record",
            r#"held=$(cat infra/terraform.tfstate 2>/dev/null | grep -c '"mode": "managed"')
echo "$STAGECTL_STAGE $STAGECTL_HOOK $held $1" >> log; echo "said by $STAGECTL_HOOK"
if [ -n "$STAGECTL_PLAN_JSON" ]; then cmp - "$STAGECTL_PLAN_JSON" && grep -q '"resource_changes"' "$STAGECTL_PLAN_JSON"; fi"#,
        );
        let log = || {
            let log = workspace
                .read("log")
                .replace("first ", "")
                .replace(" $HOME; x\n", ", ");
            workspace.remove("log");
            log
        };
        workspace.stagectl("plan").exits(0);
        assert_eq!(log(), "check_plan 0, ");
        workspace.stagectl(UP).exits(0).says("said by after_up");
        assert_eq!(log(), "before_up 0, check_plan 0, after_up 1, ");
        workspace.stagectl(UP).exits(0);
        assert_eq!(log(), "before_up 2, after_up 2, ");
        workspace.stagectl(DOWN).exits(0);
        assert_eq!(
            log(),
            "check_plan 2, before_down 1, check_plan 1, after_down 0, "
        );
    });
}

#[test]
fn a_hook_that_fails_or_overruns_stops_the_run_where_it_stands() {
    isolated(|| {
        for (hook, left) in HOOKS.into_iter().zip([0, 0, 1, 1, 0]) {
            let overrun = "sleep 600 & echo $! > child; wait";
            for (script, limit, words) in [
                ("exit 7", "10m", "exit code 7"),
                (overrun, "1s", "did not finish within 1 s"),
            ] {
                let workspace = workspace_with(&format!(
                    "hook_timeout = \"{limit}\"\n{hook} = [[\"sh\", \"-c\", \"{script}\"]]"
                ));
                let is_veto = hook == "check_plan" && script != overrun;
                let mut command = UP;
                if hook.ends_with("down") {
                    workspace
                        .run("terraform -chdir=infra apply -auto-approve")
                        .exits(0);
                    command = DOWN;
                }
                workspace
                    .stagectl(command)
                    .exits(if is_veto { 4 } else { 1 })
                    .says(&format!("the {hook} hook of stage first"))
                    .says(words);
                assert_eq!(held(&workspace), left, "{hook}: {script}");
                if let Ok(child) = std::fs::read_to_string(workspace.path("child")) {
                    let child = Pid::from_raw(child.trim().parse().unwrap());
                    wait_until("the hook's child has ended", || kill(child, None).is_err());
                }
            }
        }
    });
}
