//! Finds the names of environments in the text of a setting.

use std::ops::Range;

/// A name after one of these prefixes does not mean its environment: `non-prod` is not `prod`.
const NEGATIONS: [&str; 2] = ["non-", "pre-"];

/// Which of `names` the text holds as words of their own, by index.
///
/// `preprod` does not hold `prod`. Nor does `prod-eu`, if that is one of the names too.
pub fn held_in(text: &str, names: &[&str]) -> Vec<usize> {
    let text = normalized(text);
    let mut found: Vec<(usize, Range<usize>)> = Vec::new();
    for (index, name) in names.iter().enumerate() {
        for (start, name) in text.match_indices(&normalized(name)) {
            let end = start + name.len();
            let before = &text[..start];
            let is_word = !before.ends_with(char::is_alphanumeric)
                && !text[end..].starts_with(char::is_alphanumeric);
            let is_negated = NEGATIONS.iter().any(|word| before.ends_with(word));
            if is_word && !is_negated {
                found.push((index, start..end));
            }
        }
    }
    let is_in_longer_name = |span: &Range<usize>| {
        let mut spans = found.iter().map(|(_, other)| other);
        spans.any(|other| other != span && other.start <= span.start && span.end <= other.end)
    };
    let whole = found.iter().filter(|(_, span)| !is_in_longer_name(span));
    whole.map(|(index, _)| *index).collect()
}

/// Ignores case and the difference between `-` and `_`. The name of a database or a bucket often
/// cannot have an environment's capitals, dashes or underscores.
fn normalized(text: &str) -> String {
    text.to_lowercase().replace('_', "-")
}

/// Each word, and each run of words that `-` or `_` joins. `a-b/c` has `a`, `a-b`, `b` and `c`.
pub fn runs_of_words(text: &str) -> Vec<&str> {
    const JOINERS: [char; 2] = ['-', '_'];
    let mut runs = Vec::new();
    for piece in text.split(|c: char| !c.is_ascii_alphanumeric() && !JOINERS.contains(&c)) {
        let joints = Vec::from_iter(piece.match_indices(JOINERS).map(|(at, _)| at));
        for start in joints.iter().map(|at| at + 1).chain([0]) {
            for end in joints.iter().copied().chain([piece.len()]) {
                if start < end {
                    runs.push(&piece[start..end]);
                }
            }
        }
    }
    runs
}
