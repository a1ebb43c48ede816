//! The secrets that this run knows, so that no output shows them.
//!
//! | what is known | it is masked |
//! |---|---|
//! | a secret of eight bytes or more | wherever it occurs |
//! | a shorter secret, or one that is also a name in the code | where it is a whole quoted string |
//! | a plain word inside a sensitive value, such as `production` | like a secret, but an output that only contains it stays whole |
//! | a part, such as one setting in a sensitive YAML document | in a diff like a secret, and elsewhere where it is a whole quoted string |

mod fingerprints;
mod lenient_json;
mod marked;
mod spellings;
#[cfg(test)]
mod tests;

use std::borrow::Cow;
use std::collections::HashSet;
use std::ops::Range;
use std::sync::{Arc, PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};

use self::fingerprints::Fingerprints;
pub use self::lenient_json::parse_leniently;
pub use self::marked::is_named_like_a_secret;

/// The shortest secret that is masked wherever it occurs. Masking a shorter one everywhere would
/// also hit ordinary words, and a reader could guess the secret from those.
const SHORTEST: usize = 8;

pub const MASK: &str = "(masked)";

/// Clones share one set.
#[derive(Clone, Debug, Default)]
pub struct Secrets(Arc<RwLock<Known>>);

#[derive(Debug, Default)]
struct Known {
    secrets: Fingerprints,
    /// Plain words inside a sensitive value. Each may be a weak password, or an ordinary setting.
    words: Fingerprints,
    /// Texts inside a sensitive value that may be harmless alone, such as a host or a namespace.
    parts: Fingerprints,
    /// The words of addresses, and the names of stages and of the environment.
    names: HashSet<String>,
}

impl Secrets {
    /// Adds a secret and each of its lines, since output re-indents text such as a PEM key.
    pub fn add(&self, secret: &str) {
        let mut known = self.write();
        for spelling in spellings::of(secret) {
            known.secrets.insert(&spelling);
        }
    }

    fn add_word(&self, word: &str) {
        let mut known = self.write();
        for spelling in spellings::of(word) {
            known.words.insert(&spelling);
        }
    }

    /// Adds a text that may be harmless alone, so it is masked only in a diff and between quotes.
    pub fn add_part(&self, part: &str) {
        let mut known = self.write();
        for spelling in spellings::of(part) {
            known.parts.insert(&spelling);
        }
    }

    /// Keeps an address or a name readable, even if one of its words is also a secret, such as the
    /// user name `postgres`. Nobody could review the delete of a masked address.
    pub fn add_name(&self, name: &str) {
        let words = name.split(|character| !is_in_word(character));
        self.write().names.extend(words.map(str::to_owned));
    }

    /// Whether all of this text is one secret, however short.
    pub fn is_secret(&self, text: &str) -> bool {
        let known = self.read();
        let bytes = text.as_bytes();
        (known.secrets.contains(bytes) || known.words.contains(bytes))
            && !known.names.contains(text)
    }

    pub fn mask<'a>(&self, text: &'a str) -> Cow<'a, str> {
        let known = self.read();
        let mut hidden = known.find_anywhere(&known.secrets, text);
        hidden.extend(known.find_anywhere(&known.words, text));
        hidden.extend(known.find_quoted(&known.parts, text));
        replace(text, hidden)
    }

    /// Masks a string in an output that the user has not marked as sensitive. Later jobs need such
    /// an output, so a host or a word that it shares with a sensitive value is no reason to mask.
    pub fn mask_output<'a>(&self, text: &'a str) -> Cow<'a, str> {
        if self.is_secret(text) {
            return Cow::Owned(MASK.to_owned());
        }
        self.mask_within_output(text)
    }

    /// The same for a key in an output, which may well equal a word, as in `{production = …}`.
    pub fn mask_within_output<'a>(&self, text: &'a str) -> Cow<'a, str> {
        let known = self.read();
        let mut hidden = known.find_anywhere(&known.secrets, text);
        hidden.extend(known.find_quoted(&known.words, text));
        replace(text, hidden)
    }

    /// Also masks the parts of secrets wherever they occur, because in a diff a provider can show
    /// its own copy of a sensitive document, setting by setting.
    pub fn mask_diff<'a>(&self, diff: &'a str) -> Cow<'a, str> {
        let known = self.read();
        let mut hidden = known.find_anywhere(&known.secrets, diff);
        hidden.extend(known.find_anywhere(&known.words, diff));
        hidden.extend(known.find_anywhere(&known.parts, diff));
        replace(diff, hidden)
    }

    fn read(&self) -> RwLockReadGuard<'_, Known> {
        self.0.read().unwrap_or_else(PoisonError::into_inner)
    }

    fn write(&self) -> RwLockWriteGuard<'_, Known> {
        self.0.write().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Known {
    fn find_anywhere(&self, wanted: &Fingerprints, text: &str) -> Vec<Range<usize>> {
        let mut found = wanted.find_long(text);
        found.retain(|range| !self.is_in_name(text, range) || self.is_quoted_value(text, range));
        found.extend(self.find_short(wanted, text));
        found
    }

    fn find_quoted(&self, wanted: &Fingerprints, text: &str) -> Vec<Range<usize>> {
        let mut found = wanted.find_long(text);
        found.retain(|range| self.is_quoted_value(text, range));
        found.extend(self.find_short(wanted, text));
        found
    }

    fn find_short(&self, wanted: &Fingerprints, text: &str) -> Vec<Range<usize>> {
        let mut found = Vec::new();
        if wanted.is_empty() {
            return found;
        }
        for (quote, _) in text.match_indices(['"', '\'']) {
            let start = quote + 1;
            for end in start + 1..start + SHORTEST {
                let range = start..end;
                if text.is_char_boundary(end)
                    && self.is_quoted_value(text, &range)
                    && wanted.contains(&text.as_bytes()[start..end])
                {
                    found.push(range);
                }
            }
        }
        found
    }

    /// Whether the range lies within one word, which is a name in the code.
    fn is_in_name(&self, text: &str, range: &Range<usize>) -> bool {
        /// Bounds the search for a word's ends in text that has none.
        const LONGEST_NAME: usize = 256;
        let rest_of_word = |character: &char| is_in_word(*character);
        let before = text[..range.start].chars().rev().take(LONGEST_NAME);
        let after = text[range.end..].chars().take(LONGEST_NAME);
        let start = range.start - before.take_while(rest_of_word).count();
        let end = range.end + after.take_while(rest_of_word).count();
        self.names.contains(&text[start..end])
    }

    /// Whether the range is all that stands between two quotes, which may be escaped.
    fn is_quoted_value(&self, text: &str, range: &Range<usize>) -> bool {
        let before = &text[..range.start];
        let after = text[range.end..].trim_start_matches('\\');
        let is_between = |quote| before.ends_with(quote) && after.starts_with(quote);
        // The key in `aws_instance.web["blue"]` is no secret: Terraform refuses sensitive keys.
        let is_instance_key = before
            .strip_suffix("[\"")
            .is_some_and(|address| address.ends_with(is_in_word));
        (is_between('"') || is_between('\'')) && !is_instance_key
    }
}

fn is_in_word(character: char) -> bool {
    character.is_ascii_alphanumeric() || matches!(character, '_' | '-')
}

/// Masks the ranges. Overlapping ranges share one mask, so that no piece of either secret shows.
fn replace(text: &str, mut hidden: Vec<Range<usize>>) -> Cow<'_, str> {
    if hidden.is_empty() {
        return Cow::Borrowed(text);
    }
    hidden.sort_by_key(|range| range.start);
    let mut masked = String::new();
    let mut done = 0;
    for range in hidden {
        if range.start >= done {
            masked.push_str(&text[done..range.start]);
            masked.push_str(MASK);
        }
        done = done.max(range.end);
    }
    masked.push_str(&text[done..]);
    Cow::Owned(masked)
}
