//! Generated HCL, with a record of the parts that cannot be known.
//!
//! Those parts are tracked here and never left to fail in `console`, where a `try()` of the user's
//! would turn the failure into a wrong value.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::rc::Rc;

/// If an unknown member is nested deeper than this, the whole object counts as unknown.
const MAX_DEPTH: usize = 8;

/// The parts of a value that cannot be known.
#[derive(Clone, Debug, Default)]
pub enum Gaps {
    #[default]
    None,
    /// These members of an object have gaps. The number is how deep they go.
    Members(Rc<BTreeMap<String, Gaps>>, usize),
    All,
}

/// An HCL expression that can be used as an operand without parentheses. Its gaps evaluate to null.
#[derive(Clone)]
pub struct Code {
    pub text: String,
    pub gaps: Gaps,
}

impl Gaps {
    pub fn member(&self, key: Option<&str>) -> Self {
        match (self, key) {
            (Self::None, _) => Self::None,
            (Self::Members(members, _), Some(key)) => members.get(key).cloned().unwrap_or_default(),
            _ => Self::All,
        }
    }
}

impl Code {
    pub fn known(text: impl Into<String>) -> Self {
        let text = text.into();
        let gaps = Gaps::None;
        Self { text, gaps }
    }

    pub fn unknown() -> Self {
        let text = "null".to_owned();
        let gaps = Gaps::All;
        Self { text, gaps }
    }

    pub fn string(text: &str) -> Self {
        Self::known(quote(text))
    }

    pub fn object(members: BTreeMap<String, Self>) -> Self {
        let mut texts = Vec::new();
        let mut gaps = BTreeMap::new();
        let mut depth = 0;
        for (name, member) in members {
            texts.push(format!("{} = {}", object_key(&name), member.text));
            let gap_depth = match member.gaps {
                Gaps::None => continue,
                Gaps::Members(_, inner) => inner + 1,
                Gaps::All => 1,
            };
            depth = depth.max(gap_depth);
            gaps.insert(name, member.gaps);
        }
        let gaps = match depth {
            0 => Gaps::None,
            1..=MAX_DEPTH => Gaps::Members(Rc::new(gaps), depth),
            _ => return Self::unknown(),
        };
        let text = format!("{{{}}}", texts.join(", "));
        Self { text, gaps }
    }

    pub fn tuple(items: Vec<Self>) -> Self {
        let texts: Option<Vec<String>> = items.into_iter().map(Self::whole).collect();
        texts.map(|texts| format!("[{}]", texts.join(", "))).into()
    }

    /// The text, if there is no gap.
    pub fn whole(self) -> Option<String> {
        matches!(self.gaps, Gaps::None).then_some(self.text)
    }

    /// Wraps the text in another expression. The gaps are kept, so `wrap` must leave the members of
    /// the value where they are.
    pub fn map(self, wrap: impl FnOnce(&str) -> String) -> Self {
        match self.gaps {
            Gaps::All => self,
            gaps => {
                let text = wrap(&self.text);
                Self { text, gaps }
            }
        }
    }
}

impl From<Option<String>> for Code {
    fn from(text: Option<String>) -> Self {
        text.map_or_else(Self::unknown, Self::known)
    }
}

pub fn quote(text: &str) -> String {
    let mut quoted = String::from('"');
    for character in text.chars() {
        match character {
            '"' | '\\' => quoted.extend(['\\', character]),
            _ if matches!(character, '$' | '%') || character.is_control() => {
                // Writing to a string cannot fail.
                let _ = write!(quoted, "\\u{:04x}", u32::from(character));
            }
            _ => quoted.push(character),
        }
    }
    quoted + "\""
}

/// Quotes a key only if it must, because an object type does not accept quoted keys.
fn object_key(name: &str) -> String {
    let is_name = name.starts_with(|first: char| first.is_alphabetic() || first == '_')
        && name
            .chars()
            .all(|c| c.is_alphabetic() || c.is_ascii_digit() || "_-".contains(c));
    if is_name && name != "for" {
        name.to_owned()
    } else {
        quote(name)
    }
}
