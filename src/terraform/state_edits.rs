//! The one way in which stagectl edits a state: it pulls the state, changes its text, saves a
//! backup, and pushes. If no backup can be made, nothing is edited.

use std::collections::BTreeSet;
use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};

use super::disk::file_problem;
use super::state_text::StateText;
use super::{Driver, arguments, plan_file};
use crate::model::address::InstanceAddress;
use crate::model::problem::Result;
use crate::ports::terraform::Plan;
use crate::process::private_folder::create_private;

const UNCHANGED: &str = "the state was not edited";

/// Each edit returns the path of its backup.
impl Driver<'_> {
    pub(super) async fn remove_from_state(&self, addresses: &[InstanceAddress]) -> Result<PathBuf> {
        self.edit_state(|state| state.forget(addresses)).await
    }

    pub(super) async fn remove_identities(
        &self,
        addresses: &BTreeSet<InstanceAddress>,
    ) -> Result<PathBuf> {
        self.edit_state(|state| {
            for address in addresses {
                state.clear_identity(address)?;
            }
            Ok(())
        })
        .await
    }

    pub(super) async fn put_back(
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

    /// Only the provider can say what to store for an import, so Terraform makes this edit itself.
    pub(super) async fn import_into_state(
        &self,
        address: &InstanceAddress,
        id: &str,
    ) -> Result<PathBuf> {
        let pulled = self.pull_state().await?;
        let backup = self.back_up(&pulled).await;
        let _ = fs::remove_file(pulled);
        let backup = backup.map_err(|problem| problem.note(UNCHANGED))?;
        let import = arguments::import(&self.settings, address, id);
        self.run(import).await?;
        Ok(backup)
    }

    /// A plan holds the state from before it, but OpenTofu can encrypt its plans. Then that state
    /// is fetched before the apply, and kept beside the plan.
    pub(super) async fn keep_state_before(&self, plan: &Plan) -> Result<()> {
        if plan.based_on.is_some() {
            return Ok(());
        }
        fs::rename(self.pull_state().await?, kept_state(plan)).map_err(file_problem)
    }

    async fn edit_state(&self, edit: impl FnOnce(&mut StateText) -> Result<()>) -> Result<PathBuf> {
        let pulled = self.pull_state().await?;
        let edited = self.folder.fresh("edited.tfstate");
        let result = async {
            let prepared = async {
                write_edited(&pulled, &edited, edit)?;
                self.back_up(&pulled).await
            };
            let backup = prepared.await.map_err(|problem| problem.note(UNCHANGED))?;
            let pushed = self.run(arguments::push(&self.settings, &edited)).await;
            let place = format!("the state from before is in {}", backup.display());
            pushed.map_err(|problem| problem.note(place))?;
            Ok(backup)
        }
        .await;
        // Both are plain text, and the private folder is kept after some failures.
        for file in [pulled, edited] {
            let _ = fs::remove_file(file);
        }
        result
    }
}

fn write_edited(
    from: &Path,
    to: &Path,
    edit: impl FnOnce(&mut StateText) -> Result<()>,
) -> Result<()> {
    let mut state = StateText::parse(&fs::read_to_string(from).map_err(file_problem)?)?;
    edit(&mut state)?;
    let text = state.into_next()?;
    let mut file = create_private(to).map_err(file_problem)?;
    file.write_all(text.as_bytes()).map_err(file_problem)
}

fn kept_state(plan: &Plan) -> PathBuf {
    plan.file.with_extension("before.tfstate")
}

fn state_before(plan: &Plan) -> Result<String> {
    let text = match plan.based_on {
        Some(_) => plan_file::state_before(&plan.file),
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
        Some(old) if !earlier.holds(address) => old,
        _ => address,
    }
}
