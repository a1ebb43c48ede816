//! The values that all other modules share. No I/O.

pub mod address;
mod certificates;
pub mod change;
pub mod differences;
pub mod drift;
pub mod edits;
pub mod event;
pub mod fields;
mod kinds;
pub mod leftovers;
pub mod places;
pub mod planned;
pub mod problem;
pub mod program_summary;
pub mod secrets;
pub mod spelling;
pub mod state;
pub mod status;
pub mod stop;
pub mod token;
pub mod variables;

pub use self::kinds::typed_kind;

/// Environment variables, passed as a value so that decisions stay pure.
pub type Environment = std::collections::BTreeMap<String, String>;

/// A digest as text.
pub fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

/// Quotes a word for a shell, so that the user can paste the advice that contains it.
pub fn quoted(word: impl std::fmt::Display) -> String {
    let text = word.to_string();
    shlex::try_quote(&text).map_or_else(|_| text.clone(), |quoted| quoted.into_owned())
}

/// Lists the first few items and counts the rest, as in `a, b, c, d, e and 4 more`.
pub fn some_of(items: impl IntoIterator<Item = impl ToString>) -> String {
    const SHOWN: usize = 5;
    let mut items = items.into_iter();
    let shown = Vec::from_iter(items.by_ref().take(SHOWN).map(|item| item.to_string()));
    match items.count() {
        0 => shown.join(", "),
        more => format!("{} and {more} more", shown.join(", ")),
    }
}

/// Settings that make a property test quick and the same on every run.
#[cfg(test)]
pub fn seeded() -> proptest::test_runner::Config {
    proptest::test_runner::Config {
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        ..Default::default()
    }
}
