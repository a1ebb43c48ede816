//! Finds any of very many texts in one pass, and keeps only a digest of each.
//!
//! Most of a large state can be sensitive. An Aho-Corasick automaton has a node for each byte of
//! its patterns, so it would be several times the state's size, and would have to be built again
//! for each new token. Here a text takes a few words of memory however long it is. A digest
//! collision can only mask too much, never too little.

use std::collections::{BTreeSet, HashSet};
use std::fmt;
use std::hash::{DefaultHasher, Hasher};
use std::ops::Range;

use super::SHORTEST;

/// A text of at least this many bytes is looked up by its first `HEAD` bytes.
const HEAD: usize = SHORTEST + u64::BITS as usize - 1;

/// The table takes 8 MiB at most, and usually less, since only written pages take memory.
const SLOT_BITS: u32 = 20;

#[derive(Default)]
pub struct Fingerprints {
    digests: HashSet<u64>,
    /// The index is the hash of a text's first eight bytes. Each entry has one bit for each length
    /// from `SHORTEST` to `HEAD`, which is set if a known text starts that way and has that length.
    lengths: Vec<u64>,
    /// The digest of a long text's head, and the text's length.
    long: BTreeSet<(u64, usize)>,
}

impl Fingerprints {
    pub fn is_empty(&self) -> bool {
        self.digests.is_empty()
    }

    pub fn contains(&self, text: &[u8]) -> bool {
        self.digests.contains(&digest(text))
    }

    pub fn insert(&mut self, text: &str) {
        let text = text.as_bytes();
        self.digests.insert(digest(text));
        let Some(start) = text.first_chunk() else {
            return;
        };
        if self.lengths.is_empty() {
            self.lengths = vec![0; 1 << SLOT_BITS];
        }
        self.lengths[slot(start)] |= 1 << (text.len().min(HEAD) - SHORTEST);
        if let Some(head) = text.get(..HEAD) {
            self.long.insert((digest(head), text.len()));
        }
    }

    /// Every occurrence of a text of `SHORTEST` bytes or more. They may overlap.
    pub fn find_long(&self, text: &str) -> Vec<Range<usize>> {
        let mut found = Vec::new();
        if self.lengths.is_empty() {
            return found;
        }
        let bytes = text.as_bytes();
        let mut end_of_long = 0;
        for start in 0..bytes.len() {
            let rest = &bytes[start..];
            let Some(first) = rest.first_chunk() else {
                break;
            };
            let mut bits = self.lengths[slot(first)];
            while bits != 0 {
                let length = SHORTEST + bits.trailing_zeros() as usize;
                bits &= bits - 1;
                let Some(candidate) = rest.get(..length) else {
                    break;
                };
                if length < HEAD {
                    if self.contains(candidate) {
                        found.push(start..start + length);
                    }
                } else if start >= end_of_long {
                    // A long text that repeats itself would otherwise be hashed at each byte.
                    for length in self.long_texts_at(rest) {
                        end_of_long = start + length;
                        found.push(start..end_of_long);
                    }
                }
            }
        }
        found.retain(|range| text.get(range.clone()).is_some());
        found
    }

    /// The lengths of the long texts with which `rest` starts, the shortest first.
    fn long_texts_at(&self, rest: &[u8]) -> impl Iterator<Item = usize> {
        let head = digest(&rest[..HEAD]);
        let candidates = self.long.range((head, 0)..=(head, rest.len()));
        candidates
            .map(|(_, length)| *length)
            .filter(|length| self.contains(&rest[..*length]))
    }
}

/// Prints no digests, because a short secret could be guessed from its digest.
impl fmt::Debug for Fingerprints {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} fingerprints", self.digests.len())
    }
}

fn digest(text: &[u8]) -> u64 {
    let mut hasher = DefaultHasher::new();
    hasher.write(text);
    hasher.finish()
}

/// Fibonacci hashing, which is cheap enough for every byte of a diff.
fn slot(start: &[u8; SHORTEST]) -> usize {
    let mixed = u64::from_le_bytes(*start).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    (mixed >> (u64::BITS - SLOT_BITS)) as usize
}
