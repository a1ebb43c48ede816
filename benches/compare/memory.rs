//! Measures stagectl's own memory, without Terraform's, on large states and long logs.

use serde_json::{Value, json};

use crate::figures::{row, table};
use crate::measure::{peak_memory, time};
use crate::rig::{Workspace, tool};

const STATE_BYTES: usize = 50_000_000;

pub fn run() {
    table("Peak memory", &["input", "command", "stagectl's own"]);
    let up = "up --auto-approve";
    let plan = "plan --destroy";
    let down = "down --auto-approve";
    // Terraform writes the whole state after each delete, so only few instances can be destroyed.
    for (blocks, each, commands) in [(1, 25, &[up, plan, down][..]), (200, 100, &[up, plan])] {
        let workspace = with_large_state(blocks, each);
        let megabytes = workspace.read("terraform.tfstate").len() / 1_000_000;
        let input = format!("{megabytes} MB state, {} instances", blocks * each);
        for command in commands {
            measure(&input, &workspace, command);
        }
    }
    for messages in [10_000, 1_000_000] {
        let input = format!("{messages} progress messages");
        measure(&input, &with_long_log(messages), up);
    }
}

fn measure(input: &str, workspace: &Workspace, command: &str) {
    let peak = peak_memory(workspace, command);
    row(&[
        input.into(),
        format!("`{command}`"),
        format!("{peak:.0} MB"),
    ]);
}

/// Terraform makes one instance, and the rest are copies of it.
fn with_large_state(blocks: usize, each: usize) -> Workspace {
    let mut workspace = Workspace::empty();
    workspace.take_no_shortcuts();
    let line = "a line of a file that is kept in the state, such as a chart's values\n";
    let payload = line.repeat(STATE_BYTES / (blocks * each * line.len()));
    let block = |index: usize, count: usize| {
        format!(
            "resource \"terraform_data\" \"r{index}\" {{\n  count = {count}\n  \
             triggers_replace = local.payload\n}}\n"
        )
    };
    workspace.write("payload", payload);
    workspace.write("payload.tf", "locals { payload = file(\"payload\") }\n");
    workspace.write("main.tf", block(0, 1));
    time(
        &workspace,
        "terraform init && terraform apply -auto-approve",
    );

    let mut state = workspace.read_json("terraform.tfstate");
    let mut resource = state["resources"][0].take();
    let copies = |original: &Value, member: &str, values: Vec<Value>| -> Value {
        let copy = |value| {
            let mut copy = original.clone();
            copy[member] = value;
            copy
        };
        values.into_iter().map(copy).collect()
    };
    let keys = (0..each).map(Value::from).collect();
    resource["instances"] = copies(&resource["instances"][0], "index_key", keys);
    let names = (0..blocks).map(|index| format!("r{index}").into());
    state["resources"] = copies(&resource, "name", names.collect());
    workspace.write("terraform.tfstate", state.to_string());
    let code = (0..blocks).map(|index| block(index, each));
    workspace.write("main.tf", String::from_iter(code));
    workspace
}

/// A workspace whose Terraform prints this many messages before a real apply. Half of them are
/// progress, and half are output.
fn with_long_log(messages: usize) -> Workspace {
    let workspace = Workspace::empty();
    workspace.write("main.tf", "resource \"terraform_data\" \"slow\" {}\n");
    let message = |kind: &str, number: usize| {
        let hook = json!({
            "resource": { "addr": "terraform_data.slow" },
            "action": "create",
            "elapsed_seconds": number,
            "output": format!("line {number}"),
        });
        format!("{}\n", json!({ "type": kind, "hook": hook }))
    };
    let kinds = ["apply_progress", "provision_progress"];
    let log = (0..messages).map(|number| message(kinds[number % 2], number));
    workspace.write(
        "messages",
        message("apply_start", 0) + &String::from_iter(log),
    );
    let real = tool("terraform");
    let script = format!("[ \"$1\" = apply ] && cat messages\nexec {real:?} \"$@\"");
    workspace.install("terraform", &script);
    workspace
}
