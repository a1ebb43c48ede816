//! Tells a pipeline's drift job how to have its findings repaired.

use crate::ci::manual_run;
use crate::engine::safety::typed_losses;
use crate::model::drift::Drift;
use crate::model::event::{Event, Events};
use crate::model::problem::Loss;
use crate::model::state::Version;
use crate::setup::Invocation;

/// Prints the value that stands for `--repair`, if this is a CI job and the flag would help.
pub fn print(drift: &Drift, state: &Version, invocation: &Invocation) {
    let mut findings = drift.drifted.iter();
    let needs_flag = findings.any(|found| found.object.is_some() && found.left.is_none());
    if needs_flag && let Some(place) = manual_run::where_to_type(&invocation.environment, false) {
        let word = typed_losses::word_for(&Loss::Drift, invocation.environment_name(), state);
        let notices = invocation.notices();
        for message in [
            format!("to give one deployment --repair, type {word}"),
            place,
        ] {
            notices.emit(Event::Noted { message });
        }
    }
}
