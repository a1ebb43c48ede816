//! Cuts Terraform's diff into its resources, so that one plan can be shown stage by stage.

use crate::model::address::InstanceAddress;

/// The address in a line such as `  # a.b["x y"] will be created`.
fn heading(line: &str) -> Option<InstanceAddress> {
    let rest = line.strip_prefix("  # ")?;
    rest.match_indices(' ')
        .find_map(|(end, _)| rest[..end].parse().ok())
}

/// Each resource's part and, without an address, that of the outputs. The prose is left out.
pub fn sections(diff: &str) -> Vec<(Option<InstanceAddress>, String)> {
    let mut sections: Vec<(Option<InstanceAddress>, String)> = Vec::new();
    let mut is_open = false;
    for line in diff.lines() {
        let address = heading(line);
        if address.is_some() || line == "Changes to Outputs:" {
            sections.push((address, String::new()));
            is_open = true;
        } else if !(line.is_empty() || line.starts_with([' ', '-', '+', '.'])) {
            is_open = false;
        }
        if let Some((_, text)) = sections.last_mut().filter(|_| is_open) {
            text.extend([line, "\n"]);
        }
    }
    sections
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn comments_and_values_stay_with_their_resource() {
        let first = "  # a.b[\"x y\"] must be replaced\n  # (moved from a.old)\n-/+ resource {\n      # c.d is text\n    }\n\n";
        let second = "  # a.c will be created\n  + resource {}\n\n";
        let outputs = "Changes to Outputs:\n  + o = 1\n";
        let diff = format!(
            "Symbols:\n  + create\n\nActions:\n\n{first}{second}Plan: 2 to add.\n\n{outputs}"
        );
        let expected = [("a.b[\"x y\"]", first), ("a.c", second), ("", outputs)];
        assert_eq!(
            sections(&diff),
            expected.map(|(address, text)| (address.parse().ok(), text.to_owned()))
        );
    }
}
