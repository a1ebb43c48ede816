//! The outputs with which `up` ends.

use std::collections::BTreeMap;

use super::json;
use super::text::{Cleaner, Palette, Tone, clip};
use crate::model::event::RunSummary;

const BYTES_PER_VALUE: usize = 1_000;
const MOST_BYTES: usize = 48_000;

/// Empty when there are none.
pub fn render(run: &RunSummary, cleaner: &Cleaner, palette: Palette) -> String {
    let mut lines = BTreeMap::new();
    for (name, value) in &run.outputs {
        // Before it is quoted, which would disguise a secret.
        let mut value = value.clone();
        json::clean(&mut value, cleaner);
        lines.insert(
            name,
            clip(cleaner.line(&value.to_string()), BYTES_PER_VALUE),
        );
    }
    lines.extend((run.sensitive_outputs.iter()).map(|name| (name, "(sensitive)".to_owned())));
    if lines.is_empty() {
        return String::new();
    }
    let lines = (lines.iter()).map(|(name, value)| format!("  {} = {value}\n", cleaner.line(name)));
    let title = palette.paint(Tone::Strong, "Outputs");
    format!("\n{title}\n{}", clip(lines.collect(), MOST_BYTES))
}
