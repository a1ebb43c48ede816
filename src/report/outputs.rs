//! Shows the root module's outputs at the end of `up`.

use std::collections::BTreeMap;

use super::text::{Cleaner, Palette, Tone, clip};
use crate::model::event::RunSummary;

const BYTES_PER_VALUE: usize = 1_000;
const MOST_BYTES: usize = 48_000;

/// Returns an empty string if there are no outputs.
pub fn render(run: &RunSummary, cleaner: &Cleaner, palette: Palette) -> String {
    let mut lines = BTreeMap::new();
    for (name, value) in &run.outputs {
        let text = cleaner.output(value).to_string();
        lines.insert(name, clip(text, BYTES_PER_VALUE));
    }
    lines.extend(
        run.sensitive_outputs
            .iter()
            .map(|name| (name, "(sensitive)".to_owned())),
    );
    if lines.is_empty() {
        return String::new();
    }
    let lines = lines
        .iter()
        .map(|(name, value)| format!("  {} = {value}\n", cleaner.line(name)));
    let title = palette.paint(Tone::Strong, "Outputs");
    format!("\n{title}\n{}", clip(lines.collect(), MOST_BYTES))
}
