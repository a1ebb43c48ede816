//! Shows what `status` finds.

use super::json;
use super::text::{Cleaner, counted};
use crate::model::Environment;
use crate::model::secrets::Secrets;
use crate::model::status::{GateState, ReleaseStatus, Status};

pub fn render(
    status: &Status,
    as_json: bool,
    environment: &Environment,
    secrets: Secrets,
) -> String {
    let cleaner = Cleaner::new(secrets, environment);
    if as_json {
        return format!("{:#}\n", json::versioned(status, None, &cleaner));
    }
    let mut lines = Vec::new();
    if let Some(name) = &status.environment {
        lines.push(format!("environment: {name}"));
    }
    lines.extend([
        format!("workspace: {}", status.workspace),
        format!("state: {}", status.state),
        format!("lock: {}", status.lock.describe(jiff::Timestamp::now())),
        String::new(),
    ]);
    for stage in &status.stages {
        lines.push(match stage.resources.len() {
            0 => format!("{}: nothing in the state", stage.name),
            count => format!("{}: {}", stage.name, counted(count, "resource")),
        });
        lines.extend(
            stage
                .tainted
                .iter()
                .map(|address| format!("  tainted: {address}")),
        );
        for release in &stage.releases {
            lines.extend(release_lines(release));
        }
        for gate in &stage.gates {
            let state = match gate.state {
                GateState::Open => "open",
                GateState::Closed => "closed",
                GateState::Unverified => "unverified",
            };
            let reason = gate
                .reason
                .as_ref()
                .map(|reason| format!(" ({reason})"))
                .unwrap_or_default();
            lines.push(format!("  gate {}: {state}{reason}", gate.provider));
            if let Some(endpoint) = &gate.endpoint {
                lines.push(format!("    endpoint: {endpoint}"));
            }
        }
    }
    lines.iter().map(|line| cleaner.line(line) + "\n").collect()
}

fn release_lines(release: &ReleaseStatus) -> Vec<String> {
    let mut line = format!(
        "  release {} ({}): {}",
        release.release, release.address, release.status
    );
    if let Some(revision) = release.revision {
        line += &format!(" at revision {revision}");
    }
    if let Some(since) = release.since {
        line += &format!(", since {since}");
    }
    if let Some(reason) = &release.reason {
        line += &format!(" ({reason})");
    }
    let mut lines = vec![line];
    if let Some(rollback) = &release.rollback {
        let lead = if release.status == "failed" {
            "to roll it back"
        } else {
            "if no Helm is at work on it, roll it back"
        };
        lines.push(format!("    {lead}: {rollback}"));
    }
    lines
}
