//! Shows what `status` finds.

use serde::Serialize;

use super::json;
use super::text::{Cleaner, counted};
use crate::model::Environment;
use crate::model::secrets::Secrets;
use crate::model::status::{GateState, StageStatus};

pub fn render(
    stages: &[StageStatus],
    as_json: bool,
    environment: &Environment,
    secrets: Secrets,
) -> String {
    #[derive(Serialize)]
    struct Status<'a> {
        stages: &'a [StageStatus],
    }
    let cleaner = Cleaner::new(secrets, environment);
    if as_json {
        return format!(
            "{:#}\n",
            json::versioned(&Status { stages }, None, &cleaner)
        );
    }
    let mut lines = Vec::new();
    for stage in stages {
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
        }
    }
    lines.iter().map(|line| cleaner.line(line) + "\n").collect()
}
