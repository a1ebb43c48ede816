//! Rewrites Terraform's diff so that GitLab and GitHub colour it. They read a line's sign only in
//! its first column, and know `!` for a change.

const HEREDOC_START: &str = "<<-EOT";

pub fn with_signs_first(diff: &str) -> String {
    let mut text = String::new();
    // Within a string of several lines, this is the column of the `EOT` that will end it.
    let mut heredoc = None;
    for line in diff.lines() {
        let content = line.trim_start_matches(' ');
        let column = line.len() - content.len();
        let sign = match content.split(' ').next() {
            Some("+") => Some('+'),
            Some("-") => Some('-'),
            Some("~") => Some('!'),
            _ => None,
        };
        // A string's own dashes, such as those of a YAML list, stand further right than a sign.
        let sign = sign.filter(|_| heredoc.is_none_or(|end| column <= end + 2));
        match sign {
            Some(sign) => text += &format!("{sign}{}{}\n", &line[..column], &content[1..]),
            // The sign `+/-` would give a replacement the colour of a create.
            None if line.starts_with("+/- ") => text += &format!("- {line}\n"),
            None => text.extend([line, "\n"]),
        }
        if heredoc.is_some_and(|end| column <= end) && !content.is_empty() {
            heredoc = None;
        }
        if heredoc.is_none() && line.contains(HEREDOC_START) {
            heredoc = Some(if sign.is_some() { column + 2 } else { column });
        }
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn signs_move_to_the_first_column_and_the_dashes_of_a_string_do_not() {
        let lines = [
            ("  # a.b will be updated", "  # a.b will be updated"),
            ("  ~ resource {", "!   resource {"),
            ("      ~ input = <<-EOT", "!       input = <<-EOT"),
            ("            - kept", "            - kept"),
            ("          - - old", "-           - old"),
            ("          + - new", "+           - new"),
            ("        EOT", "        EOT"),
            ("              - id = 1", "-               id = 1"),
            ("-/+ resource {", "-/+ resource {"),
            ("+/- resource {", "- +/- resource {"),
        ];
        let diff = lines.map(|(line, _)| line).join("\n");
        let expected = lines.map(|(_, line)| line).join("\n");
        assert_eq!(with_signs_first(&diff), expected + "\n");
    }
}
