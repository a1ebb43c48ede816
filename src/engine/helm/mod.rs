//! Keeps the state true to Helm's own records, where the Helm provider does not. Nothing here ever
//! uninstalls a release.

pub mod failed_installs;
pub mod pending;
pub mod reinstall;
pub mod restore;
mod rules;

use self::rules::Record;
use crate::engine::access::releases::Presence;

/// Keeps of a lookup only what the rules go by.
fn record_of(presence: &Presence) -> Record<'_> {
    match presence {
        Presence::Installed(release, _) => Record::Found(release),
        Presence::Gone => Record::Gone,
        Presence::Unanswered(_) | Presence::Unverifiable => Record::Unreadable,
    }
}
