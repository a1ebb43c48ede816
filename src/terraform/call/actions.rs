//! Reads the messages about `action` blocks, which run during an apply and change no state.

use serde_json::Value;

use super::json_log::JsonLog;
use crate::model::event::Event;
use crate::ports::terraform::Applied;

pub fn planned(log: &mut JsonLog, invocation: &Value) -> Option<Event> {
    match invocation["action_addr"]["addr"].as_str() {
        Some(address) => log.invocations.push(address.to_owned()),
        None => log.unknown_change = Some("an action without an address".to_owned()),
    }
    None
}

/// Turns an action's progress into a line of output. A failure needs no line, since Terraform also
/// reports it as a diagnostic.
pub fn progressed(applied: &mut Applied, kind: &str, hook: &Value) -> Option<Event> {
    let source = hook["action"]["addr"].as_str()?.to_owned();
    let line = match kind {
        "action_start" => "started",
        "action_progress" => hook["message"].as_str()?.trim(),
        "action_complete" => {
            applied.invoked.push(source.clone());
            "done"
        }
        _ => return None,
    };
    let line = line.lines().collect::<Vec<_>>().join(" ");
    Some(Event::OutputReceived { source, line })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    const ADDRESS: &str = "module.m[0].action.local_command.tell";

    #[test]
    fn each_invocation_is_listed_and_one_without_an_address_is_an_unknown_change() {
        let mut log = JsonLog::default();
        let mut plan = |invocation: Value| {
            let message = json!({"type": "planned_action_invocation", "invocation": invocation});
            log.parse_line(&message.to_string());
        };
        plan(json!({"action_addr": {"addr": ADDRESS}}));
        plan(json!({"action_addr": {"addr": ADDRESS}}));
        plan(json!({}));
        assert_eq!(log.invocations, [ADDRESS; 2]);
        assert!(log.unknown_change.is_some());
    }

    #[test]
    fn only_an_action_that_completes_counts_as_invoked() {
        let mut log = JsonLog::default();
        for kind in ["start", "errored", "start", "complete"] {
            let hook = json!({"action": {"addr": ADDRESS}});
            log.parse_line(&json!({"type": format!("action_{kind}"), "hook": hook}).to_string());
        }
        assert_eq!(log.applied.invoked, [ADDRESS]);
    }
}
