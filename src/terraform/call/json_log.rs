//! Reads the lines that a plan or an apply prints under `-json`.
//!
//! Unknown message types, extra fields and lines that are not JSON are tolerated. A change that
//! cannot be understood is not, since nothing could check it.

use std::collections::{BTreeSet, VecDeque};
use std::process::ExitStatus;

use serde::Deserialize;
use serde_json::Value;

use super::completeness::Summary;
use crate::model::address::{InstanceAddress, Mode};
use crate::model::change::{Action, Change, Diagnostic};
use crate::model::event::Event;
use crate::model::problem::Location;
use crate::ports::terraform::Applied;
use crate::process::describe;
use crate::process::supervise::Line;

/// Terraform's warnings about `-target`. They are hidden, since stagectl uses targets on purpose.
const EXPECTED_WARNINGS: [&str; 2] = [
    "Resource targeting is in effect",
    "Applied changes may be incomplete",
];

/// How many lines that are not JSON are kept for an error message.
const MOST_PLAIN_LINES: usize = 40;
/// Terraform's error for a file that is not UTF-8. It goes on with an error for nearly every
/// character, and those are left out. So are the lines that it quotes, whose secrets are not known.
const WRONG_ENCODING: &str = "Invalid character encoding";

/// What the log of one plan or apply has said so far.
#[derive(Debug, Default)]
pub struct JsonLog {
    pub changes: Vec<Change>,
    pub invocations: Vec<String>,
    pub vanished: BTreeSet<InstanceAddress>,
    pub refreshed_moves: Vec<(InstanceAddress, InstanceAddress)>,
    pub applied: Applied,
    pub unknown_change: Option<String>,
    pub ran_remotely: bool,
    summary: Option<Summary>,
    plain: PlainLines,
}

/// The lines that were not JSON: a crash, or an error from before `-json` took effect. Of a long
/// output, the start of the first error and the last lines are kept.
#[derive(Debug, Default)]
pub struct PlainLines(VecDeque<String>);

impl PlainLines {
    pub fn push(&mut self, line: &str) {
        let line = console::strip_ansi_codes(line);
        let line = line.trim_start_matches(['│', '╷', '╵']).trim();
        // TF_LOG's lines, and a message that was cut short, can hold any secret.
        let is_log = line
            .split(' ')
            .nth(1)
            .is_some_and(|level| ["[TRACE]", "[DEBUG]", "[INFO]", "[WARN]"].contains(&level));
        if line.is_empty() || is_log || line.starts_with('{') {
            return;
        }
        if self.0.len() == MOST_PLAIN_LINES {
            let starts_with_error = self.0[0].starts_with("Error: ");
            self.0.remove(if starts_with_error {
                MOST_PLAIN_LINES / 2
            } else {
                0
            });
        }
        self.0.push_back(line.to_owned());
    }

    pub fn into_diagnostic(self, status: ExitStatus) -> Diagnostic {
        let mut lines = Vec::from(self.0);
        let summary = match lines.iter().position(|line| line.starts_with("Error: ")) {
            Some(first) => {
                let summary = lines[first]["Error: ".len()..].to_owned();
                lines.drain(..=first);
                summary
            }
            None => format!("Terraform ended with {}", describe(status)),
        };
        if summary == WRONG_ENCODING {
            let next_error = lines.iter().position(|line| line.starts_with("Error: "));
            lines.truncate(next_error.unwrap_or(lines.len()));
            lines.retain(|line| !line.starts_with(char::is_numeric));
        }
        Diagnostic {
            summary,
            detail: lines.join("\n"),
            ..Diagnostic::default()
        }
    }
}

impl JsonLog {
    /// Records one line. Returns the event to show for it, and what it means to the supervisor.
    pub fn parse_line(&mut self, line: &str) -> (Option<Event>, Line) {
        let message = match serde_json::from_str::<Value>(line) {
            Ok(message) if message.is_object() => message,
            _ => {
                self.plain.push(line);
                return (None, self.classify_text(line));
            }
        };
        let event = match text(&message["type"]) {
            "planned_change" => self.record_change(&message["change"]),
            "planned_action_invocation" => super::actions::planned(self, &message["invocation"]),
            kind if kind.starts_with("action_") => {
                super::actions::progressed(&mut self.applied, kind, &message["hook"])
            }
            "resource_drift" => self.record_drift(&message["change"]),
            "diagnostic" => self.record_diagnostic(&message["diagnostic"]),
            "change_summary" => {
                self.summary = Summary::deserialize(&message["changes"]).ok();
                None
            }
            // A `log` message is never shown, since Terraform logs the whole state when it cannot
            // save it.
            "log" => return (None, self.classify_text(text(&message["@message"]))),
            kind => {
                self.record_time(kind, &message);
                self.record_progress(kind, &message["hook"])
            }
        };
        (event, Line::Ordinary)
    }

    pub fn is_complete_plan(&self) -> bool {
        self.summary
            .as_ref()
            .is_some_and(|summary| summary.confirms_plan(&self.changes))
    }

    pub fn is_complete_apply(&self) -> bool {
        self.summary
            .as_ref()
            .is_some_and(|summary| summary.confirms_apply(&self.applied))
    }

    /// A plan with changes exits with 2, but so does a crash. Only a complete log tells them apart.
    pub fn has_failure_to_show(&self, status: ExitStatus) -> bool {
        let is_plan_with_changes = status.code() == Some(2) && self.is_complete_plan();
        let ended_well = status.success() || is_plan_with_changes;
        !ended_well || !self.applied.errors.is_empty()
    }

    /// Makes sure that a failed call has an error to show.
    pub fn ensure_error(&mut self, succeeded: bool, status: ExitStatus) {
        if !succeeded && self.applied.errors.is_empty() {
            let plain = std::mem::take(&mut self.plain);
            self.applied.errors.push(plain.into_diagnostic(status));
        }
    }

    fn classify_text(&mut self, log: &str) -> Line {
        let log = console::strip_ansi_codes(log);
        self.ran_remotely |= log.trim_start().starts_with("Running plan in ");
        if log.trim_start().starts_with("Interrupt received") {
            Line::InterruptReceived
        } else {
            Line::Ordinary
        }
    }

    fn record_change(&mut self, change: &Value) -> Option<Event> {
        match (address(&change["resource"]), planned_action(change)) {
            // OpenTofu lists the opening of an ephemeral resource, which changes nothing.
            (Some(instance), _) if instance.resource.mode == Mode::Ephemeral => {}
            (Some(instance), Some(action)) => self.changes.push(Change {
                address: instance,
                action,
                moved_from: address(&change["previous_resource"]),
                importing: change["importing"].is_object(),
            }),
            _ => {
                let action = &change["action"];
                let address = text(&change["resource"]["addr"]);
                self.unknown_change = Some(format!("{action} for {address}"));
            }
        }
        None
    }

    fn record_drift(&mut self, change: &Value) -> Option<Event> {
        let ends = address(&change["previous_resource"]).zip(address(&change["resource"]));
        self.refreshed_moves.extend(ends);
        if action(&change["action"])? == Action::Delete {
            // If the plan moves the object, the state still has it under its old address.
            let stored = address(&change["previous_resource"]);
            self.vanished
                .insert(stored.or_else(|| address(&change["resource"]))?);
        }
        None
    }

    fn record_diagnostic(&mut self, reported: &Value) -> Option<Event> {
        let range = &reported["range"];
        let line = range["start"]["line"]
            .as_u64()
            .and_then(|line| usize::try_from(line).ok());
        let diagnostic = Diagnostic {
            summary: text(&reported["summary"]).to_owned(),
            detail: text(&reported["detail"]).to_owned(),
            address: text(&reported["address"]).parse().ok(),
            provider: text(&reported["address"]).parse().ok(),
            location: line.map(|line| Location {
                file: text(&range["filename"]).into(),
                line,
            }),
            code: reported["snippet"]["code"].as_str().map(str::to_owned),
            is_of_delete: false,
        };
        self.ran_remotely |= diagnostic
            .summary
            .starts_with("Saving a generated plan is currently not");
        if reported["severity"] == "error" {
            self.record_error(diagnostic);
            return None;
        }
        let expected = EXPECTED_WARNINGS.contains(&diagnostic.summary.as_str());
        (!expected).then_some(Event::TerraformWarned { diagnostic })
    }

    fn record_error(&mut self, mut error: Diagnostic) {
        let file_of = |error: &Diagnostic| error.location.clone().map(|location| location.file);
        let mut earlier = self.applied.errors.iter();
        if earlier.any(|other| other.summary == WRONG_ENCODING && file_of(other) == file_of(&error))
        {
            return;
        }
        if error.summary == WRONG_ENCODING {
            error.code = None;
        }
        self.applied.errors.push(error);
    }

    fn record_time(&mut self, kind: &str, message: &Value) {
        let address = address(&message["hook"]["resource"]);
        let (Some(address), Ok(time)) = (address, text(&message["@timestamp"]).parse()) else {
            return;
        };
        if kind == "apply_start" {
            self.applied.ended_at.remove(&address);
            self.applied.began_at.entry(address).or_insert(time);
        } else if matches!(kind, "apply_complete" | "apply_errored") {
            self.applied.ended_at.insert(address, time);
        }
    }

    fn record_progress(&mut self, kind: &str, hook: &Value) -> Option<Event> {
        let address = address(&hook["resource"]).filter(InstanceAddress::is_managed)?;
        if kind == "provision_progress" {
            let line = text(&hook["output"]).to_owned();
            let is_placeholder = line.ends_with("Suppressed by quiet=true");
            let source = address.to_string();
            return (!is_placeholder).then_some(Event::OutputReceived { source, line });
        }
        let action = action(&hook["action"])?;
        let seconds = hook["elapsed_seconds"].as_f64().unwrap_or_default() as u64;
        Some(match kind {
            "apply_start" => {
                self.applied.begun.insert(address.clone());
                Event::ResourceStarted { address, action }
            }
            "apply_progress" => Event::ResourceProgressed {
                address,
                action,
                seconds,
            },
            "apply_errored" => Event::ResourceFailed {
                address,
                action,
                seconds,
            },
            "apply_complete" => {
                self.applied.done.push((address.clone(), action));
                Event::ResourceFinished {
                    address,
                    action,
                    seconds,
                }
            }
            _ => return None,
        })
    }
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn address(resource: &Value) -> Option<InstanceAddress> {
    text(&resource["addr"]).parse().ok()
}

/// OpenTofu 1.12 has no word for the replacement of a resource with `destroy = false`. It prints
/// `noop`, or `move` or `import` if that happens too, and only the reason tells what it is.
fn planned_action(change: &Value) -> Option<Action> {
    let may_hide_action = matches!(text(&change["action"]), "noop" | "move" | "import");
    let is_reason_to_replace = matches!(
        text(&change["reason"]),
        "tainted"
            | "requested"
            | "replace_triggered_by"
            | "cannot_update"
            | "forgot_because_lifecycle_destroy_in_config"
    );
    if may_hide_action && is_reason_to_replace {
        return Some(Action::Replace);
    }
    action(&change["action"])
}

/// `noop` is left out on purpose. Terraform prints it for any action that its JSON log has no word
/// for, so it may hide a real change.
fn action(word: &Value) -> Option<Action> {
    Some(match text(word) {
        "create" => Action::Create,
        "read" => Action::Read,
        "update" => Action::Update,
        "replace" => Action::Replace,
        "delete" => Action::Delete,
        "remove" | "forget" => Action::Forget,
        "move" => Action::Move,
        "import" => Action::Import,
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use std::os::unix::process::ExitStatusExt;

    use proptest::prelude::*;
    use serde_json::json;

    use super::*;

    fn parse_failed_call(lines: &[String]) -> (JsonLog, Vec<Event>) {
        let mut log = JsonLog::default();
        let events = lines
            .iter()
            .filter_map(|line| log.parse_line(line).0)
            .collect();
        log.ensure_error(false, ExitStatus::from_raw(256));
        (log, events)
    }

    #[test]
    fn a_move_and_an_import_are_seen_under_another_action() {
        let change = json!({"type": "planned_change", "change": {"action": "update",
            "importing": {}, "resource": {"addr": "a.new"}, "previous_resource": {"addr": "a.old"}}});
        let (log, _) = parse_failed_call(&[change.to_string()]);
        assert_eq!(log.changes[0].moved_from, "a.old".parse().ok());
        assert!(log.changes[0].importing);
    }

    #[test]
    fn a_reason_to_replace_reveals_a_replacement_under_another_word() {
        for (action, reason, expected) in [
            ("noop", "cannot_update", Some(Action::Replace)),
            ("move", "tainted", Some(Action::Replace)),
            ("move", "", Some(Action::Move)),
            ("noop", "unknown", None),
            (
                "remove",
                "forgot_because_lifecycle_destroy_in_config",
                Some(Action::Forget),
            ),
        ] {
            let change = json!({"action": action, "reason": reason});
            assert_eq!(planned_action(&change), expected, "{change}");
        }
    }

    #[test]
    fn a_noop_action_is_an_unknown_change() {
        let change = json!({"type": "planned_change", "change": {"action": "noop",
            "resource": {"addr": "a.b"}}});
        assert_eq!(
            parse_failed_call(&[change.to_string()])
                .0
                .unknown_change
                .unwrap(),
            "\"noop\" for a.b"
        );
    }

    #[test]
    fn an_error_belongs_to_a_provider_or_to_a_resource() {
        let host = "registry.example/hashicorp";
        for (address, provider) in [
            (format!("provider[\"{host}/tls\"].x"), Some("tls.x")),
            (
                format!("module.m.provider[\"{host}/helm\"]"),
                Some("module.m.helm"),
            ),
            ("module.m.helm_release.provider[\"a\"]".to_owned(), None),
        ] {
            let reported = json!({"type": "diagnostic",
                "diagnostic": {"severity": "error", "address": address}});
            let error = parse_failed_call(&[reported.to_string()])
                .0
                .applied
                .errors
                .remove(0);
            assert_eq!(error.address.is_none(), provider.is_some());
            assert_eq!(
                error
                    .provider
                    .map(|provider| provider.to_string())
                    .as_deref(),
                provider
            );
        }
    }

    #[test]
    fn remote_execution_is_noticed() {
        let refusal = json!({"type": "diagnostic", "diagnostic": {"severity": "error",
            "summary": "Saving a generated plan is currently not supported"}});
        let notice = "\u{1b}[33mRunning plan in HCP Terraform. Output will stream here.";
        assert!(parse_failed_call(&[refusal.to_string()]).0.ran_remotely);
        assert!(parse_failed_call(&[notice.to_owned()]).0.ran_remotely);
        assert!(
            !parse_failed_call(&["Refreshing state".to_owned()])
                .0
                .ran_remotely
        );
    }

    #[test]
    fn a_logged_state_is_never_repeated() {
        let whole = json!({"type": "log", "@message": "Emergency state dump: hunter2"}).to_string();
        let cut = whole[..whole.len() - 1].to_owned();
        let traced = "2026-01-01T00:00:00Z [DEBUG] provider: hunter2".to_owned();
        let (log, events) = parse_failed_call(&[whole, cut, traced, "│ Error: no room".to_owned()]);
        assert!(events.is_empty());
        assert_eq!(log.applied.errors[0].text(), "no room\n");
    }

    proptest! {
        #![proptest_config(crate::model::seeded())]

        #[test]
        fn any_damaged_message_leaves_a_failure_with_an_error(
            at in 0..150_usize,
            junk in r#"["{}\[\]:,0-9é-]{0,3}"#,
        ) {
            let mut line = json!({"type": "apply_complete", "hook": {"action": "create",
                "elapsed_seconds": 1, "resource": {"addr": "a.b[0]"}}}).to_string();
            line.insert_str(at.min(line.len()), &junk);
            prop_assert_eq!(parse_failed_call(&[line]).0.applied.errors.len(), 1);
        }
    }
}
