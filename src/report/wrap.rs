//! Wraps messages at a terminal's width.
//!
//! A command is never broken, since a user pastes it. If it is too long for a line, the terminal
//! continues it on the next one, and it is still copied as one line.

use console::measure_text_width;

use super::text::hang;

/// In a narrower terminal, lines are wrapped at this width all the same.
const LEAST_ROOM: usize = 20;
const PROGRAMS: [&str; 17] = [
    "aliyun",
    "aws",
    "az",
    "cd",
    "cp",
    "curl",
    "export",
    "gcloud",
    "git",
    "helm",
    "kubectl",
    "mv",
    "rm",
    "stagectl",
    "terraform",
    "tofu",
    "unset",
];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Message {
    /// A command in it starts with a known program, or stands in quotes.
    Prose,
    /// Whatever follows a colon may be a command.
    Hint,
}

/// Like `hang`, but wraps the cleaned text if `columns` is set.
pub fn paragraph(
    first: &str,
    rest: &str,
    text: &str,
    message: Message,
    columns: Option<usize>,
) -> String {
    let indents = [first, rest].map(measure_text_width);
    hang(first, rest, &break_lines(text, indents, message, columns))
}

/// `indents` has the widths of what will stand before the first line, and before each later one.
pub fn break_lines(
    text: &str,
    indents: [usize; 2],
    message: Message,
    columns: Option<usize>,
) -> String {
    let Some(columns) = columns else {
        return text.to_owned();
    };
    // The last column stays empty, because some terminals wrap a full line.
    let [first_room, room] =
        indents.map(|indent| columns.saturating_sub(indent + 1).max(LEAST_ROOM));
    let mut lines = Vec::<String>::new();
    for line in text.split('\n') {
        let is_code = line.starts_with([' ', '\t']) || line.ends_with('\\');
        let may_be_sentence =
            message == Message::Prose && lines.is_empty() && line.starts_with("stagectl ");
        if is_code || (is_command(line) && !may_be_sentence) {
            lines.push(line.to_owned());
            continue;
        }
        let mut current = String::new();
        for piece in pieces(line, message) {
            let room = if lines.is_empty() { first_room } else { room };
            if current.is_empty() {
                current = piece.to_owned();
            } else if measure_text_width(&current) + measure_text_width(piece) < room {
                current.extend([" ", piece]);
            } else {
                lines.push(std::mem::replace(&mut current, piece.to_owned()));
            }
        }
        lines.push(current);
    }
    lines.join("\n")
}

/// Splits a line where it may be broken: at spaces, but not within quotes or a closing command.
fn pieces(line: &str, message: Message) -> Vec<&str> {
    let mut pieces = Vec::new();
    let mut start = 0;
    let mut quote = None;
    for (at, character) in line.char_indices() {
        let after = &line[at + character.len_utf8()..];
        if quote.is_some() {
            quote = quote.filter(|opening| *opening != character);
        } else if matches!(character, '`' | '"') && after.contains(character) {
            quote = Some(character);
        } else if character == ' ' {
            let piece = &line[start..at];
            pieces.push(piece);
            start = at + 1;
            if piece.ends_with(':') && (message == Message::Hint || is_command(after)) {
                break;
            }
        }
    }
    pieces.push(&line[start..]);
    pieces
}

fn is_command(text: &str) -> bool {
    let word = text.split(' ').next().unwrap_or_default();
    let program = word.rsplit('/').next().unwrap_or_default();
    let is_name = |name: &str| name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    let sets_variable = word.split_once('=').is_some_and(|(name, _)| is_name(name));
    sets_variable || PROGRAMS.contains(&program)
}

#[cfg(test)]
mod tests {
    use super::Message::{Hint, Prose};
    use super::*;

    #[test]
    fn prose_is_wrapped_and_commands_stay_whole() {
        for (message, wrapped) in [
            (
                Prose,
                "the cluster is: not|drained, since it does|not answer",
            ),
            (Prose, "stagectl cannot put it|back"),
            (
                Prose,
                "to mend that, run|`stagectl up --env prod --only apps`|again",
            ),
            (
                Prose,
                "it is pending; run:|helm rollback web 3 --namespace shop",
            ),
            (Prose, "then run:|TF_DATA_DIR=.data tf state rm 'a.b[0]'"),
            (Prose, "then run:|/opt/bin/tofu state rm 'a.b[\"x y\"]'"),
            (
                Prose,
                "add this block:\n  from = module.a_long_name.of_a.resource",
            ),
            (Prose, "run it:\nstagectl up --env prod --only apps"),
            (
                Hint,
                "once the backend works|again, save it:|my-tf state push errored.tfstate",
            ),
            (Hint, "run: tf init"),
        ] {
            let text = wrapped.replace('|', " ");
            let at = |columns| break_lines(&text, [6, 6], message, columns);
            assert_eq!(at(Some(30)), wrapped.replace('|', "\n"));
            assert_eq!(at(None), text);
        }
    }
}
