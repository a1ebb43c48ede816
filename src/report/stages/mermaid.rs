//! Draws a split as a Mermaid flowchart.

use super::listed;
use crate::project::split::Split;
use crate::report::text::counted;

pub fn render(split: &Split) -> String {
    let mut lines = vec!["flowchart TD".to_owned()];
    let mut arrows = Vec::new();
    let mut number = 0;
    for (index, stage) in split.stages.iter().enumerate() {
        lines.push(format!("  subgraph stage{index}[{}]", label(&stage.name)));
        for step in &stage.steps {
            number += 1;
            let size = counted(step.resources.len(), "block");
            lines.push(format!("    step{number}[{}]", label(&size)));
            let gate = if step.gates.is_empty() {
                String::new()
            } else {
                format!("|{}|", label(&format!("gate: {}", listed(&step.gates))))
            };
            if number > 1 {
                arrows.push(format!("  step{} -->{gate} step{number}", number - 1));
            } else if !gate.is_empty() {
                arrows.push(format!("  start((start)) -->{gate} step1"));
            }
        }
        lines.push("  end".to_owned());
    }
    lines.extend(arrows);
    lines.join("\n") + "\n"
}

/// Mermaid reads HTML and Markdown in labels, so special characters are written as entity codes.
fn label(text: &str) -> String {
    let escaped: String = text
        .chars()
        .map(|character| match character {
            ' ' | '-' | '.' | ',' | ':' => character.to_string(),
            _ if character.is_alphanumeric() => character.to_string(),
            _ => format!("#{};", u32::from(character)),
        })
        .collect();
    format!("\"{escaped}\"")
}
