//! Makes text from other programs safe to show, and formats the times, counts and verbs that all
//! output formats share.

use std::borrow::Cow;
use std::path::{Path, PathBuf};

use console::Style;
use serde_json::Value;

use crate::model::Environment;
use crate::model::change::Action;
use crate::model::secrets::Secrets;

/// Removes secrets, and any control code that a terminal or a log viewer would act on.
#[derive(Clone)]
pub struct Cleaner {
    secrets: Secrets,
    working_directory: Option<PathBuf>,
}

impl Cleaner {
    pub fn new(secrets: Secrets, environment: &Environment) -> Self {
        Self {
            secrets,
            working_directory: environment.get("PWD").map(PathBuf::from),
        }
    }

    /// Cleans the text, but keeps its line breaks and tabs.
    pub fn block(&self, text: &str) -> String {
        self.clean(text, Secrets::mask)
    }

    fn clean(&self, text: &str, mask: for<'a> fn(&Secrets, &'a str) -> Cow<'a, str>) -> String {
        let masked = mask(&self.secrets, text);
        let mut plain = console::strip_ansi_codes(&masked).into_owned();
        plain.retain(|c| matches!(c, '\n' | '\t') || !is_unsafe(c));
        // Secrets are masked again, because a colour code in the middle of one may have hidden it.
        mask(&self.secrets, &plain).into_owned()
    }

    pub fn line(&self, text: &str) -> String {
        self.block(text).trim_end().replace(['\n', '\t'], " ")
    }

    /// Cleans an output's value. A string that equals a secret is masked, even if that secret is
    /// too short to be masked within other text.
    pub fn output(&self, value: &Value) -> Value {
        match value {
            Value::String(text) => self.clean(text, Secrets::mask_output).into(),
            Value::Number(number) => match self.secrets.mask(&number.to_string()) {
                Cow::Owned(masked) => masked.into(),
                Cow::Borrowed(_) => value.clone(),
            },
            Value::Array(items) => items.iter().map(|item| self.output(item)).collect(),
            Value::Object(members) => members
                .iter()
                .map(|(name, member)| {
                    (
                        self.clean(name, Secrets::mask_within_output),
                        self.output(member),
                    )
                })
                .collect(),
            Value::Null | Value::Bool(_) => value.clone(),
        }
    }

    /// Shows a path, relative to the working directory if it lies inside that.
    pub fn path(&self, path: &Path) -> String {
        let base = self.working_directory.as_ref();
        let relative = base.and_then(|base| path.strip_prefix(base).ok());
        self.line(&relative.unwrap_or(path).to_string_lossy())
    }
}

/// Whether this is a control character, or one that breaks a line or changes the text's direction.
fn is_unsafe(character: char) -> bool {
    character.is_control() || matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

#[derive(Clone, Copy)]
pub enum Tone {
    Strong,
    Faint,
    Good,
    Caution,
    Bad,
}

/// How text looks on one stream.
#[derive(Clone, Copy, Default)]
pub struct Palette {
    pub coloured: bool,
    /// The width at which messages are wrapped. It is None for a pipe, a file and a job's log.
    pub columns: Option<usize>,
}

impl Palette {
    pub fn paint(self, tone: Tone, text: &str) -> String {
        let style = Style::new().force_styling(self.coloured);
        let style = match tone {
            Tone::Strong => style.bold(),
            Tone::Faint => style.dim(),
            Tone::Good => style.green(),
            Tone::Caution => style.yellow(),
            Tone::Bad => style.red(),
        };
        style.apply_to(text).to_string()
    }
}

/// Indents text: `first` goes before the first line, and `rest` before each later one. The result
/// ends with a line break.
pub fn hang(first: &str, rest: &str, text: &str) -> String {
    let mut result = String::new();
    for (index, line) in text.trim_end().split('\n').enumerate() {
        let prefix = if index == 0 { first } else { rest };
        result += format!("{prefix}{line}").trim_end();
        result.push('\n');
    }
    result
}

/// Cuts cleaned text after `bytes`, and appends a remark on how much was left out.
pub fn clip(text: String, bytes: usize) -> String {
    if text.len() <= bytes {
        return text;
    }
    let kept = &text[..text.floor_char_boundary(bytes)];
    let end = if text.ends_with('\n') { "\n" } else { "" };
    format!("{kept}... ({} more bytes){end}", text.len() - kept.len())
}

pub fn time(seconds: u64) -> String {
    match (seconds / 3600, seconds / 60 % 60, seconds % 60) {
        (0, 0, seconds) => format!("{seconds}s"),
        (0, minutes, seconds) => format!("{minutes}m{seconds:02}s"),
        (hours, minutes, _) => format!("{hours}h{minutes:02}m"),
    }
}

pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

pub struct Verb {
    pub base: &'static str,
    pub ongoing: &'static str,
    pub past: &'static str,
}

pub fn verb(action: Action) -> Verb {
    let (base, ongoing, past) = match action {
        Action::Create => ("create", "creating", "created"),
        Action::Read => ("read", "reading", "read"),
        Action::Update => ("update", "updating", "updated"),
        Action::Replace => ("replace", "replacing", "replaced"),
        Action::Delete => ("delete", "deleting", "deleted"),
        Action::Forget => ("forget", "forgetting", "forgot"),
        Action::Move => ("move", "moving", "moved"),
        Action::Invoke => ("invoke", "invoking", "invoked"),
        Action::Import => ("import", "importing", "imported"),
    };
    Verb {
        base,
        ongoing,
        past,
    }
}
