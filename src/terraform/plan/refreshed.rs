//! Reads the state as a plan's refresh found it.

use std::fs::File;
use std::io;
use std::path::Path;

use super::archive;
use super::json::{self, Entry};
use crate::model::problem::Problem;
use crate::model::state::State;
use crate::ports::terraform::Plan;
use crate::terraform::Driver;

impl Driver<'_> {
    pub(in crate::terraform) async fn refreshed_state(
        &self,
        plan: &Plan,
    ) -> Result<State, Problem> {
        if let Ok(state) = archive::refreshed(&plan.file, &self.keep_whole) {
            return Ok(state);
        }
        // OpenTofu can encrypt its plans, and then only `show` can read them.
        let json = self.plan_as_json(&plan.file).await?;
        from_json(&json).map_err(|error| Problem::failed(format!("cannot read the plan: {error}")))
    }
}

/// The output of `show -json` has the instances' values, but not their provider configurations.
fn from_json(file: &Path) -> io::Result<State> {
    let mut instances = Vec::new();
    json::read(File::open(file)?, |entry| {
        if let Entry::PriorResource(resource) = entry {
            let address = resource.address.parse().map_err(io::Error::other)?;
            let mut instance = json::instance(address, resource.values.parse()?);
            instance.deposed = resource.deposed_key.is_some();
            instances.push(instance);
        }
        Ok(())
    })?;
    Ok(State {
        instances: instances.into_iter().collect(),
        ..State::default()
    })
}
