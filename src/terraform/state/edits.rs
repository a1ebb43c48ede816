//! The one way in which stagectl edits a state: it pulls the state, changes its text, saves a
//! backup, and pushes. If no backup can be made, nothing is edited.

use std::collections::BTreeSet;
use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};

use super::text::StateText;
use crate::model::address::InstanceAddress;
use crate::model::problem::Result;
use crate::process::private_folder::create_private;
use crate::terraform::Driver;
use crate::terraform::call::arguments;
use crate::terraform::call::disk::file_problem;

const UNCHANGED: &str = "the state was not edited";

/// Each edit returns the path of its backup.
impl Driver<'_> {
    pub(in crate::terraform) async fn remove_from_state(
        &self,
        addresses: &[InstanceAddress],
    ) -> Result<PathBuf> {
        self.edit_state(|state| state.forget(addresses)).await
    }

    pub(in crate::terraform) async fn remove_identities(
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

    /// Only the provider can say what to store for an import, so Terraform makes this edit itself.
    pub(in crate::terraform) async fn import_into_state(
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

    pub(in crate::terraform) async fn edit_state(
        &self,
        edit: impl FnOnce(&mut StateText) -> Result<()>,
    ) -> Result<PathBuf> {
        let pulled = self.pull_state().await?;
        let edited = self.folder.fresh("edited.tfstate");
        let result = match write_edited(&pulled, &edited, edit) {
            Ok(()) => self.back_up_and_push(&pulled, &edited).await,
            Err(problem) => Err(problem.note(UNCHANGED)),
        };
        // Both files hold secrets in plain text, and the private folder is kept after some
        // failures.
        for file in [pulled, edited] {
            let _ = fs::remove_file(file);
        }
        result
    }

    async fn back_up_and_push(&self, pulled: &Path, edited: &Path) -> Result<PathBuf> {
        let backup = self.back_up(pulled).await;
        let backup = backup.map_err(|problem| problem.note(UNCHANGED))?;
        let pushed = self.run(arguments::push(&self.settings, edited)).await;
        let place = format!("the state from before is in {}", backup.display());
        pushed.map_err(|problem| problem.note(place))?;
        Ok(backup)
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
