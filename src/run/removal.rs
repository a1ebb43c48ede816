//! Removes the emptied workspace or managed state of an environment that comes from a pattern.

use super::{Run, writer};
use crate::model::problem::Result;

/// All else is gone by now, so a state that stays is a warning and no failure.
pub async fn remove_state(run: &mut Run<'_>) -> Result<()> {
    run.reader.read_state().await?;
    let (state, name) = (&run.reader.state, run.request.state.clone());
    if state.managed().next().is_some() {
        (run.reader).warn(format!("the state is not empty, so it stays: {name}"));
        return Ok(());
    }
    match writer::consent(run, &[], None).await?.remove_state().await {
        Ok(()) => run.reader.note(format!("removed the empty state: {name}")),
        Err(problem) => {
            let cause = problem.diagnostics.first();
            let cause = cause.map_or(&problem.title, |it| &it.summary);
            (run.reader).warn(format!("the empty state could not be removed: {cause}"));
        }
    }
    Ok(())
}
