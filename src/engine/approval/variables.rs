//! Names the variables that have changed since an approval was made.
//!
//! `variables_digest` alone decides whether the approval fits. These checksums only explain.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::outdated;
use crate::model::problem::Problem;
use crate::model::{hex, some_of};

const TITLE: &str = "the variables have changed since the approval was made";

/// A checksum of each variable that is given a value, by its name.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct VariableChecksums {
    plain: BTreeMap<String, String>,
    /// Each has one byte, so that it cannot confirm a guess. It has no salt, so that many
    /// approvals together tell no more than one.
    secret: BTreeMap<String, String>,
}

impl VariableChecksums {
    pub fn new(values: &BTreeMap<String, String>, secret: &BTreeSet<String>) -> Self {
        let mut checksums = Self::default();
        for (name, value) in values {
            let digest = Sha256::digest(format!("{name}={value}"));
            // An unmarked variable may hold a secret too, so its checksum is short as well.
            if secret.contains(name) {
                checksums.secret.insert(name.clone(), hex(&digest[..1]));
            } else {
                checksums.plain.insert(name.clone(), hex(&digest[..2]));
            }
        }
        checksums
    }

    fn get(&self, name: &str) -> Option<&String> {
        self.plain.get(name).or(self.secret.get(name))
    }

    fn names(&self) -> impl Iterator<Item = &String> {
        self.plain.keys().chain(self.secret.keys())
    }
}

/// The refusal of an approval whose `variables_digest` differs. `then` is None if the approval has
/// no checksums.
pub fn refusal(then: Option<&VariableChecksums>, now: Option<&VariableChecksums>) -> Problem {
    let (Some(then), Some(now)) = (then, now) else {
        return outdated(TITLE)
            .note("an older stagectl made it, and did not record which they were");
    };
    let mut names = Vec::new();
    let mut notes = Vec::new();
    for name in BTreeSet::from_iter(then.names().chain(now.names())) {
        let change = match (then.get(name), now.get(name)) {
            (old, new) if old == new => continue,
            (None, _) => "is given now, but was not for the approval",
            (_, None) => "was given for the approval, but is not now",
            _ => "has another value",
        };
        names.push(name);
        notes.push(format!("`{name}` {change}"));
    }
    if !names.is_empty() {
        return outdated(format!("{TITLE}: {}", some_of(names))).notes(notes);
    }
    let problem = outdated(TITLE).note(
        "each value seems to be the same, but the variable files and flags must match too, \
         comments and order included",
    );
    if now.secret.is_empty() {
        return problem;
    }
    problem.note(format!(
        "the approval cannot show every change of a secret, so check these too: {}",
        some_of(now.secret.keys())
    ))
}
