//! Cuts Terraform's diff into the wanted sections. A diff can be as large as the state, so it
//! passes through in pieces.

use std::io::{self, BufRead};
use std::mem::take;

use crate::ports::terraform::{IsWanted, Section};

/// A piece ends with the first resource that takes it beyond this many bytes.
const PIECE_BYTES: usize = 1 << 20;

impl Section {
    /// The section that this line opens, if any.
    pub(super) fn opened_by(line: &str) -> Option<Self> {
        if line == "Changes to Outputs:" {
            return Some(Self::Outputs);
        }
        let may_be_in_a_resource = line.is_empty() || line.starts_with([' ', '-', '+', '.']);
        if !may_be_in_a_resource {
            return Some(Self::Prose);
        }
        // A resource's heading looks like `  # a.b["x y"] will be created`. The address can hold
        // spaces, so each space is tried as its end.
        let rest = line.strip_prefix("  # ")?;
        let mut ends = rest.match_indices(' ');
        ends.find_map(|(end, _)| rest[..end].parse().ok())
            .map(Self::Resource)
    }
}

/// Gathers the lines of the wanted sections.
struct Cutter<F> {
    is_wanted: F,
    is_gathering: bool,
    piece: String,
}

impl<F: Fn(&Section) -> bool> Cutter<F> {
    fn new(is_wanted: F) -> Self {
        Self {
            is_gathering: is_wanted(&Section::Prose),
            is_wanted,
            piece: String::new(),
        }
    }

    /// Adds a line. If it opens a section and the current piece is full, this returns that piece.
    fn push(&mut self, line: &str) -> Option<String> {
        let mut full = None;
        if let Some(section) = Section::opened_by(line) {
            self.is_gathering = (self.is_wanted)(&section);
            if self.piece.len() > PIECE_BYTES {
                full = Some(take(&mut self.piece));
            }
        }
        if self.is_gathering {
            self.piece.extend([line, "\n"]);
        }
        full
    }
}

pub fn cut(
    diff: impl BufRead,
    is_wanted: IsWanted<'_>,
    on_piece: impl Fn(String),
) -> io::Result<()> {
    let mut cutter = Cutter::new(is_wanted);
    for line in diff.split(b'\n') {
        let full = cutter.push(&String::from_utf8_lossy(&line?));
        if let Some(piece) = full {
            on_piece(piece);
        }
    }
    if !cutter.piece.is_empty() {
        on_piece(cutter.piece);
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pieces(diff: &str, is_wanted: impl Fn(&Section) -> bool) -> Vec<String> {
        let mut cutter = Cutter::new(is_wanted);
        let mut pieces = Vec::from_iter(diff.lines().filter_map(|line| cutter.push(line)));
        pieces.push(cutter.piece);
        pieces
    }

    #[test]
    fn comments_and_values_stay_with_their_resource() {
        let first = "  # a.b[\"x y\"] must be replaced\n  # (moved from a.old)\n\
                     -/+ resource {\n      # c.d is text\n    }\n\n";
        let second = "  # a.c will be created\n  + resource {}\n\n";
        let outputs = "Changes to Outputs:\n  + o = 1\n";
        let diff = format!(
            "\nSymbols:\n  + create\n\nActions:\n\n{first}{second}Plan: 2 to add.\n\n{outputs}"
        );
        let resource = |address: &str| Section::Resource(address.parse().unwrap());
        for (section, expected) in [
            (resource("a.b[\"x y\"]"), first),
            (resource("a.c"), second),
            (Section::Outputs, outputs),
        ] {
            assert_eq!(pieces(&diff, |other| *other == section), [expected]);
        }
        assert_eq!(pieces(&diff, |_| true), [diff]);
    }

    #[test]
    fn a_long_diff_is_cut_between_resources_and_loses_nothing() {
        let values = "      - a line of 32 characters\n".repeat(PIECE_BYTES / 50);
        let resource = format!("  # a.b will be destroyed\n{values}\n");
        let expected = [resource.repeat(2), resource.repeat(2), resource.clone()];
        assert!(pieces(&resource.repeat(5), |_| true) == expected);
    }
}
