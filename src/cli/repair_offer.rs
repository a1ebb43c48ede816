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
    if drift.repair_digests.is_empty() {
        return;
    }
    if let Some(place) = manual_run::where_to_type(&invocation.environment, false) {
        let loss = Loss::Drift(drift.repair_digests.clone());
        let word = typed_losses::word_for(&loss, invocation.environment_name(), state);
        let notices = invocation.notices();
        for message in [
            format!("to have a deployment make these repairs, type {word}"),
            place,
        ] {
            notices.emit(Event::Noted { message });
        }
    }
}
