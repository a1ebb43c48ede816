//! Finds out whether a change consists only of values that no apply can settle.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::sync::LazyLock;

use regex::{Captures, Regex};
use serde_json::Value;

use super::exemptions::{Exempt, Exemptions, overlap};
use super::pairing::can_pair;
use super::part::Part;
use crate::model::address::InstanceAddress;
use crate::model::edits::{Edit, Edited};

/// What stands in an `Edit` for a token, the plan's time or the folder of the modules.
const BLANK: char = '\0';

/// The attributes into which a provider copies an argument, each with that argument.
const COPIES: [(&str, &str); 3] = [
    ("tags_all", "tags"),
    ("effective_labels", "labels"),
    ("terraform_labels", "labels"),
];

/// The parts of a block's arguments that may be new in each plan, by the names that lead to them.
#[derive(Default)]
pub struct FreshParts {
    /// These come from a function such as `timestamp()`.
    pub from_functions: Vec<Vec<String>>,
    /// These come from a data source that may give another answer in each plan.
    pub from_lookups: Vec<Vec<String>>,
}

impl FreshParts {
    pub fn is_from_function(&self, path: &[&str]) -> bool {
        self.from_functions.iter().any(|part| overlap(part, path))
    }

    fn is_from_lookup(&self, path: &[&str]) -> bool {
        self.from_lookups.iter().any(|part| overlap(part, path))
    }
}

#[derive(Debug, Default)]
pub struct Unsettled {
    /// The attributes that change in every plan, each with the reason.
    pub attributes: BTreeMap<String, &'static str>,
    /// Some other argument is unknown, as it is when it reads a resource that changes.
    pub has_unknown_argument: bool,
}

/// Returns None if this update or replacement also changes a value that an apply would settle.
pub fn only_unsettled(
    address: &InstanceAddress,
    edit: &Edit,
    fresh: &FreshParts,
    exemptions: &mut Exemptions<'_>,
) -> Option<Unsettled> {
    let judge = Judge {
        exempt: exemptions.of(&Edited::Resource(address.clone())),
        fresh,
        found: RefCell::default(),
    };
    let mut whole = Part::of(edit);
    if edit.is_new() {
        whole.before = &edit.replaced;
    }
    let is_explained = judge.explains(whole, &[], false);
    is_explained.then(|| judge.found.into_inner())
}

struct Judge<'f> {
    exempt: Exempt,
    fresh: &'f FreshParts,
    found: RefCell<Unsettled>,
}

impl Judge<'_> {
    /// Whether all that changes in this part is unknown, or is new in each plan.
    fn explains(&self, part: Part<'_>, path: &[&str], is_in_secret: bool) -> bool {
        if part.is_unknown() {
            if self.fresh.is_from_function(path) {
                self.note(path, "from a function such as `timestamp()`");
            } else if self.is_written(path) {
                self.found.borrow_mut().has_unknown_argument = true;
            }
            return true;
        }
        if part.is_untouched() {
            return true;
        }
        let is_secret = is_in_secret || part.is_sensitive();
        match (part.before, part.after) {
            // A provider stores a zero for an argument that is not set, and plans null for it in a
            // replacement.
            (zero, Value::Null) if zero == false || zero == 0 => true,
            (Value::Object(_) | Value::Null, Value::Object(_)) => {
                let mut names = part.names().into_iter();
                names.all(|name| self.explains(part.at(name), &[path, &[name]].concat(), is_secret))
            }
            (Value::Array(old), Value::Array(new)) if old.len() == new.len() => {
                let fits = |old_index: usize, new_index: usize| {
                    let mut item = part.at(new_index);
                    item.before = &old[old_index];
                    self.explains(item, path, is_secret)
                };
                // The blocks of a set are sorted by their values, so a new value may move one.
                let may_be_set = old.iter().all(Value::is_object);
                (0..new.len()).all(|index| fits(index, index))
                    || (may_be_set && can_pair(old.len(), new.len(), &fits))
            }
            _ => self.explains_value(part, path, is_secret),
        }
    }

    fn explains_value(&self, part: Part<'_>, path: &[&str], is_secret: bool) -> bool {
        if let Some(reason) = self.exempt.reason(path) {
            self.note(path, reason);
            return true;
        }
        for (copy, argument) in COPIES {
            if let Some(members) = path.strip_prefix(&[copy])
                && self
                    .exempt
                    .reason(&[&[argument][..], members].concat())
                    .is_some()
            {
                return true;
            }
        }
        let (Some(old), Some(new)) = (part.before.as_str(), part.after.as_str()) else {
            return false;
        };
        if !differs_only_in_secrets(old, new, is_secret) {
            return false;
        }
        if self.fresh.is_from_lookup(path) {
            self.note(path, "a secret that is looked up anew");
            return true;
        }
        // A provider may repeat a fresh value in an attribute that it computes.
        !self.is_written(path) && new.contains(BLANK)
    }

    fn is_written(&self, path: &[&str]) -> bool {
        path.first()
            .is_some_and(|name| !self.exempt.is_computed(name))
    }

    fn note(&self, path: &[&str], reason: &'static str) {
        if let Some(attribute) = path.first() {
            let attributes = &mut self.found.borrow_mut().attributes;
            attributes.insert((*attribute).to_owned(), reason);
        }
    }
}

/// Whether the texts are the same, apart from the tokens in them. In a sensitive text, a token may
/// also be in base64, as it is in a registry's `.dockerconfigjson`.
fn differs_only_in_secrets(old: &str, new: &str, is_sensitive: bool) -> bool {
    static BASE64: LazyLock<Regex> =
        LazyLock::new(|| Regex::new("[A-Za-z0-9+/]{32,}=*").expect("the pattern is valid"));
    let is_word = |text: &str| !text.contains(char::is_whitespace) && !text.contains('"');
    if old.is_empty() || new.is_empty() {
        return false;
    }
    if is_sensitive && is_word(old) && is_word(new) {
        return true;
    }
    let pattern = BASE64.replace_all(new, |found: &Captures<'_>| {
        // A digest, such as an image's, has no capitals.
        if is_sensitive && found[0].contains(char::is_uppercase) {
            BLANK.to_string()
        } else {
            found[0].to_owned()
        }
    });
    let pieces = Vec::from_iter(pattern.split(BLANK));
    let [first, middle @ .., last] = &pieces[..] else {
        return false;
    };
    let inner = old.strip_prefix(*first);
    let Some(mut rest) = inner.and_then(|inner| inner.strip_suffix(*last)) else {
        return false;
    };
    for piece in middle {
        match rest.split_once(*piece) {
            Some((token, after)) if is_word(token) => rest = after,
            _ => return false,
        }
    }
    is_word(rest)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_new_token_in_a_text_does_not_hide_another_change_of_that_text() {
        let login = |auth: &str, password| {
            format!(
                r#"{{"auth":"{}","password":"{password}"}}"#,
                auth.repeat(20)
            )
        };
        let image = |digit: &str| format!("image: a@sha256:{}", digit.repeat(64));
        for (old, new, is_sensitive, expected) in [
            ("old-token", "\0", false, true),
            ("", "\0", true, false),
            ("short", "other", true, true),
            ("v1", "v2", false, false),
            ("token: old\nsize: 1", "token: \0\nsize: 1", true, true),
            ("token: old\nsize: 1", "token: \0\nsize: 2", true, false),
            ("token: old\nsize: 1", "token: \0", true, false),
            (
                login("Ab", "old").as_str(),
                login("Cd", "\0").as_str(),
                true,
                true,
            ),
            (image("a").as_str(), image("b").as_str(), true, false),
        ] {
            let found = differs_only_in_secrets(old, new, is_sensitive);
            assert_eq!(found, expected, "{old:?} {new:?}");
        }
    }
}
