//! Reads `[drift]`, which says what counts as drift in the objects of releases.

use super::Source;
use super::checks::{Checked, each, text};
use super::values::Texts;
use crate::model::fields::Ignored;

pub fn ignored(source: &Source, entries: &Texts) -> Checked<Vec<Ignored>> {
    each(entries, |entry| {
        let written = text(source, entry)?;
        Ignored::parse(&written).ok_or_else(|| {
            let message = format!("`{written}` is not a kind, a name and perhaps a field");
            source.error(entry.span.clone(), message).hint(
                "write them as `drift` prints them, as in `Deployment shop/web spec.replicas`",
            )
        })
    })
}

pub fn manual_managers(source: &Source, entries: &Texts) -> Checked<Vec<String>> {
    each(entries, |entry| text(source, entry))
}
