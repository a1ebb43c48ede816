//! Shows Terraform's diff, which arrives without colour.

use super::text::{Palette, Tone};

pub fn paint(diff: &str, palette: Palette) -> String {
    let mut painted = String::from("\n");
    for line in diff.trim_matches('\n').lines() {
        painted += &match tone(line) {
            Some(tone) => palette.paint(tone, line),
            None => line.to_owned(),
        };
        painted.push('\n');
    }
    painted + "\n"
}

/// Keeps only the lines that say what happens to each resource, and the totals.
pub fn outline(diff: &str) -> String {
    let headings = diff.lines().filter(|line| is_heading(line));
    headings.flat_map(|line| [line, "\n"]).collect()
}

fn is_heading(line: &str) -> bool {
    line.starts_with("  # ") || line.starts_with("Plan: ")
}

fn tone(line: &str) -> Option<Tone> {
    match line.split_whitespace().next()? {
        _ if is_heading(line) => Some(Tone::Strong),
        _ if line.ends_with("# forces replacement") => Some(Tone::Bad),
        "+" => Some(Tone::Good),
        "~" => Some(Tone::Caution),
        "-" | "-/+" | "+/-" => Some(Tone::Bad),
        "#" => Some(Tone::Faint),
        _ => None,
    }
}
