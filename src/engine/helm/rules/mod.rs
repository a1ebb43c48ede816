//! Decides how a Helm release whose first install did not finish is tried again.
//!
//! stagectl never uninstalls it to try again. Helm adopts any object that has a release's labels,
//! such as a volume claim with data, and an uninstall deletes those too. Only Helm's record of the
//! install is deleted. The next install then takes over the objects, and runs the chart's install
//! hooks, which an upgrade would skip.
//!
//! With `atomic = true`, Helm itself uninstalls a release whose install fails. So the record of
//! such a release stays, and the run stops.

pub mod failed_installs;
pub mod pending;
pub mod reinstall;

use serde_json::Value;

use crate::ports::cluster::Release;

const ATOMIC_UNINSTALLS: &str = "with `atomic = true`, Helm uninstalls a release whose install \
    fails, and deletes the objects that it has adopted, such as a volume claim";

/// What Helm's own records say about a release.
#[derive(Clone, Copy, Debug)]
pub enum Record<'a> {
    /// This is its newest revision.
    Found(&'a Release),
    Gone,
    Unreadable,
}

/// `values` are a release's planned values, if the plan could be read. They lack an `atomic` that
/// is unknown or sensitive, and that may be true.
pub fn may_be_atomic(values: Option<&Value>) -> bool {
    values.is_none_or(|values| values["atomic"] != false)
}

#[cfg(test)]
fn release(revision: u32, status: &str) -> Release {
    Release {
        revision,
        status: status.to_owned(),
        ..Release::default()
    }
}
