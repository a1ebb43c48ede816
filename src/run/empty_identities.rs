//! Takes empty identities out of the state, and leaves their objects in it.

use std::collections::BTreeSet;

use super::{Run, writer};
use crate::model::address::InstanceAddress;
use crate::model::problem::Result;
use crate::model::some_of;

pub async fn clear(run: &mut Run<'_>, addresses: &BTreeSet<InstanceAddress>) -> Result<()> {
    let names = some_of(addresses);
    let question = format!("Clear the empty identity of {names} in the state?");
    // The consent to create something covers this run's further tries at it.
    let question = (!addresses.is_subset(&run.done.created)).then_some(question);
    let writer = writer::consent(run, &[], question.as_deref()).await?;
    let stored = addresses.iter().map(|it| run.reader.stored_address(it));
    let backup = writer.clear_identities(&stored.cloned().collect()).await?;
    run.done.has_acted = true;
    run.reader.note(format!(
        "cleared the empty identity of {names}; the state from before is in {}",
        backup.display()
    ));
    run.reader.read_state().await
}
