//! Puts objects that an apply has dropped from the state back, as they were before its plan.

use std::collections::BTreeSet;
use std::fs;
use std::path::PathBuf;

use super::archive;
use crate::model::address::InstanceAddress;
use crate::model::problem::Result;
use crate::model::state::Version;
use crate::ports::terraform::Plan;
use crate::terraform::Driver;
use crate::terraform::call::disk::file_problem;
use crate::terraform::state::file;
use crate::terraform::state::text::StateText;

impl Driver<'_> {
    /// Returns the path of the state's backup.
    pub(in crate::terraform) async fn put_back(
        &self,
        plan: &Plan,
        addresses: &BTreeSet<InstanceAddress>,
    ) -> Result<PathBuf> {
        let earlier = StateText::parse(&state_before(plan)?)?;
        self.edit_state(|state| {
            for address in addresses {
                state.put_back(&earlier, stored_address(&earlier, plan, address))?;
            }
            Ok(())
        })
        .await
    }

    /// A plan holds the state from before it, but OpenTofu can encrypt its plans. Then that state
    /// is fetched before the apply, and kept beside the plan.
    pub(in crate::terraform) async fn keep_state_before(&self, plan: &Plan) -> Result<()> {
        if plan.based_on.is_some() || kept_state(plan).exists() {
            return Ok(());
        }
        fs::rename(self.pull_state().await?, kept_state(plan)).map_err(file_problem)
    }

    /// The version of the state that is kept beside an encrypted plan.
    pub(in crate::terraform) async fn kept_version(&self, plan: &Plan) -> Result<Version> {
        self.keep_state_before(plan).await?;
        let kept = file::read(&kept_state(plan), &|_| false).map_err(file_problem)?;
        Ok(kept.version)
    }
}

fn kept_state(plan: &Plan) -> PathBuf {
    plan.file.with_extension("before.tfstate")
}

fn state_before(plan: &Plan) -> Result<String> {
    let text = match plan.based_on {
        Some(_) => archive::state_before(&plan.file),
        None => fs::read_to_string(kept_state(plan)),
    };
    text.map_err(file_problem)
}

/// An object that the plan was to move may still have its old address in the earlier state. It is
/// put back under that one, and the next plan moves it.
fn stored_address<'a>(
    earlier: &StateText,
    plan: &'a Plan,
    address: &'a InstanceAddress,
) -> &'a InstanceAddress {
    let mut changes = plan.changes.iter();
    let change = changes.find(|change| change.address == *address);
    match change.and_then(|change| change.moved_from.as_ref()) {
        Some(old) if !earlier.contains(address) => old,
        _ => address,
    }
}
