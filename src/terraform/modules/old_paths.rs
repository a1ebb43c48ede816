//! Gathers the evidence that a state holds `path.module` as release 0.2.0 gave it: in the
//! environment's own data directory.

use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::path::Path;

use super::shared_folder::SharedFolder;
use crate::model::change::Change;
use crate::model::edits::{ENVIRONMENTS_FOLDER, ModulePathEdits, ModulePathUse};
use crate::model::problem::Result;
use crate::ports::terraform::Plan;
use crate::ports::tokens::Tokens;
use crate::terraform::Driver;
use crate::terraform::call::disk::file_problem;
use crate::terraform::plan::edits;

impl Driver<'_> {
    /// Looks through the state's text, so that no plan has to be rendered for a state that has no
    /// old path.
    pub(in crate::terraform) fn look_for_old_module_paths(&self, state: &Path) {
        if self.modules.shared.borrow().is_none() {
            return;
        }
        let Ok(file) = File::open(state) else {
            return;
        };
        let mut pieces = BufReader::new(file).split(b'"').map_while(io::Result::ok);
        let is_stored =
            pieces.any(|piece| String::from_utf8_lossy(&piece).contains(ENVIRONMENTS_FOLDER));
        self.modules.is_old_path_stored.set(is_stored);
    }

    pub(in crate::terraform) fn find_module_path_use(&self) -> ModulePathUse {
        match &*self.modules.shared.borrow() {
            Some(shared) => ModulePathUse {
                is_old_path_stored: self.modules.is_old_path_stored.get(),
                passed_on_by: shared.passing_path_on.clone(),
                has_written_files: SharedFolder::of(&self.settings)
                    .is_some_and(|folder| !folder.is_as_downloaded()),
            },
            None => ModulePathUse::default(),
        }
    }

    pub(in crate::terraform) async fn read_module_path_edits(
        &self,
        plan: &Plan,
    ) -> Result<ModulePathEdits> {
        let plain = self.settings.plain_data_directory.as_ref();
        let folder = plain
            .unwrap_or(&self.settings.data_directory)
            .join("modules");
        let json = self.plan_as_json(&plan.file).await?;
        Ok(ModulePathEdits {
            absolute_folder: format!("{}/", self.settings.directory.join(&folder).display()),
            folder: format!("{}/", folder.display()),
            edits: edits::read_verbatim(&json).map_err(file_problem)?,
        })
    }

    pub(in crate::terraform) async fn plan_in_own_data_directory(
        &self,
        plan: &Plan,
        suspects: &[&Change],
        tokens: &Tokens,
    ) -> Result<Option<Vec<Change>>> {
        let destroyed = &self.modules.destroyed_with_old_path;
        let is_cleared = |suspect: &&Change| destroyed.borrow().contains(&suspect.address);
        if suspects.iter().all(is_cleared) {
            return Ok(None);
        }
        let own = self.settings.data_directory.as_path();
        let other = self
            .create_plan_in(Some(own), &plan.request, tokens)
            .await?;
        self.stop.check()?;
        if !other.errors.is_empty() {
            return Ok(None);
        }
        for change in &other.changes {
            if change.action.deletes() {
                destroyed.borrow_mut().insert(change.address.clone());
            }
        }
        Ok(Some(other.changes))
    }
}
