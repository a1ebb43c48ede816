//! The log commands, the summary and the outputs of a step in GitHub Actions.

use std::borrow::Cow;
use std::hash::{BuildHasher, RandomState};
use std::sync::LazyLock;

use regex::Regex;

use crate::ci::job::variable;
use crate::model::Environment;

/// The runner drops a step's whole summary if it is larger than 1 MiB. This limit is lower, because
/// the runner's masking of secrets can add a little.
pub const SUMMARY_BYTES: usize = 1_000_000;

pub const TOKENS: [&str; 3] = [
    "GITHUB_TOKEN",
    "ACTIONS_ID_TOKEN_REQUEST_TOKEN",
    "ACTIONS_RUNTIME_TOKEN",
];

/// The token of `::stop-commands::`. It is random, since any output that contains it could turn
/// commands on again. The hasher's keys come from the system's random source.
static PAUSE: LazyLock<String> = LazyLock::new(|| {
    let [first, second] = [0, 1].map(|half| RandomState::new().hash_one(half));
    format!("{first:016x}{second:016x}")
});

/// The patterns that start a command, each with its escaped form.
///
/// The runner accepts `::` after any white space, and the older `##[` anywhere in a line. It is
/// written in .NET, which can ignore invisible characters when it compares text. So the patterns
/// allow any character but printable ASCII in between.
static COMMANDS: LazyLock<[(Regex, &str); 2]> = LazyLock::new(|| {
    [
        (r"(?mR)^([^!-~\r\n]*):([^ -~\r\n]*:)", r"${1}\u003a${2}"),
        (r"(#[^ -~\r\n]*#[^ -~\r\n]*)\[", r"${1}\u005b"),
    ]
    .map(|(pattern, escaped)| (Regex::new(pattern).expect("a valid pattern"), escaped))
});

pub fn is_job(environment: &Environment) -> bool {
    variable(environment, "GITHUB_ACTIONS") == Some("true")
}

pub fn summary_file(environment: &Environment) -> Option<&str> {
    variable(environment, "GITHUB_STEP_SUMMARY")
}

pub fn outputs_file(environment: &Environment) -> Option<&str> {
    variable(environment, "GITHUB_OUTPUT")
}

pub fn pause() -> String {
    format!("::stop-commands::{}\n", *PAUSE)
}

pub fn resume() -> String {
    format!("::{}::\n", *PAUSE)
}

pub fn group_start(title: &str) -> String {
    let title = escape(title).replace('%', "%25");
    let title = title.replace('\r', "%0D").replace('\n', "%0A");
    format!("{}::group::{title}\n{}", resume(), pause())
}

pub fn group_end() -> String {
    format!("{}::endgroup::\n{}", resume(), pause())
}

/// Escapes all that the runner would take for a command. A pause is not enough: the runner reads
/// stdout and stderr in no fixed order, so a pause on one cannot cover the other. The escapes are
/// those of JSON, so JSON keeps its value.
pub fn escape(text: &str) -> Cow<'_, str> {
    let mut text = Cow::Borrowed(text);
    for (command, escaped) in COMMANDS.iter() {
        if let Cow::Owned(changed) = command.replace_all(&text, *escaped) {
            text = Cow::Owned(changed);
        }
    }
    text
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn only_what_the_runner_would_obey_is_escaped() {
        for (text, expected) in [
            ("::error::x", r"\u003a:error::x"),
            ("a\n \t::error::x", "a\n \t\\u003a:error::x"),
            ("a\r::error::x", "a\r\\u003a:error::x"),
            ("\u{a0}:\u{200b}:error::", "\u{a0}\\u003a\u{200b}:error::"),
            ("a ##[error]x ###[b]", r"a ##\u005berror]x ###\u005bb]"),
            ("#\u{ad}#[error]", "#\u{ad}#\\u005berror]"),
            (
                "arn:aws:iam::1:role\n:\n: # [a]",
                "arn:aws:iam::1:role\n:\n: # [a]",
            ),
        ] {
            assert_eq!(escape(text), expected);
        }
    }

    #[test]
    fn escaped_json_keeps_its_value() {
        let value = json!({"##[a]": ["\\##[error]\n::error::x"]});
        let text = format!("{value:#}");
        assert!(!escape(&text).contains("##["));
        assert_eq!(
            serde_json::from_str::<Value>(&escape(&text)).unwrap(),
            value
        );
    }

    #[test]
    fn the_title_of_a_group_is_one_line() {
        let start = group_start("a%0A\n::error::b");
        let lines = Vec::from_iter(start.lines());
        assert_eq!(lines.len(), 3);
        assert_eq!(lines[1], r"::group::a%250A%0A\u003a:error::b");
    }
}
