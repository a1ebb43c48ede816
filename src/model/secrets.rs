//! The credentials that this run knows, so that no output shows them.

use std::borrow::Cow;
use std::sync::{Arc, PoisonError, RwLock};

use secrecy::{ExposeSecret, SecretString};

/// Masking anything shorter would shred ordinary words, and so give the secret away.
const SHORTEST: usize = 8;

/// Clones share one set.
#[derive(Clone, Debug, Default)]
pub struct Secrets(Arc<RwLock<Vec<SecretString>>>);

impl Secrets {
    /// Takes each line by itself, since output re-indents text such as a PEM key.
    pub fn add(&self, secret: &str) {
        let mut known = self.0.write().unwrap_or_else(PoisonError::into_inner);
        for line in secret.lines().map(str::trim) {
            let is_new = !known.iter().any(|other| other.expose_secret() == line);
            if line.len() >= SHORTEST && !line.starts_with("-----") && is_new {
                known.push(line.into());
            }
        }
        // A secret that holds another must be masked first.
        known.sort_by_key(|secret| std::cmp::Reverse(secret.expose_secret().len()));
    }

    pub fn mask<'a>(&self, text: &'a str) -> Cow<'a, str> {
        let known = self.0.read().unwrap_or_else(PoisonError::into_inner);
        let mut text = Cow::Borrowed(text);
        for secret in known.iter().map(ExposeSecret::expose_secret) {
            if text.contains(secret) {
                text = Cow::Owned(text.replace(secret, "(masked)"));
            }
        }
        text
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_is_masked_however_it_is_indented() {
        let secrets = Secrets::default();
        secrets.add("-----BEGIN KEY-----\nfirstline00\nfirstline0011\n-----END KEY-----\n");
        assert_eq!(
            secrets.mask("  + firstline00\n  + firstline0011"),
            "  + (masked)\n  + (masked)"
        );
    }
}
