//! Learns sensitive values before stagectl shows any text that may hold a copy of one.
//!
//! Terraform hides these values in a diff. It does not hide a provider's copy of one, nor what a
//! provisioner or a provider prints. The marks in a state cost no call, so they are read with every
//! state. The other two sources cost one call each, and are used only when there is text to show:
//!
//! - `console` gives the variables, which come from flags, files, the environment and defaults;
//! - `show -json` gives the values that a plan sets, and runs only if the plan's diff hides one.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use tokio::sync::Mutex;

use super::archive;
use crate::model::problem::Problem;
use crate::model::secrets::Secrets;
use crate::ports::terraform::Plan;
use crate::project::workspace::{Projection, Workspace};
use crate::terraform::Driver;
use crate::terraform::call::disk::file_problem;
use crate::terraform::state::marks;

#[derive(Default)]
pub struct SensitiveValues {
    pub secrets: Secrets,
    /// The code that makes `console` print the sensitive variables. It is None if the root module
    /// has none.
    variables: RefCell<Option<Rc<Projection>>>,
    /// These two hold the plans for which each source has been read. A diff is rendered while its
    /// plan is applied, and whichever of the two comes second waits on the mutex for the result.
    variables_known_for: Mutex<BTreeSet<PathBuf>>,
    marks_known_for: Mutex<BTreeSet<PathBuf>>,
}

impl Driver<'_> {
    pub fn mask_sensitive_values(&mut self, workspace: &Workspace, secrets: Secrets) {
        for block in workspace.resources.keys() {
            secrets.add_name(&block.to_string());
        }
        for output in workspace.outputs.keys() {
            secrets.add_name(output);
        }
        secrets.add_name(&self.workspace_name());
        self.sensitive.secrets = secrets;
    }

    pub(in crate::terraform) fn note_sensitive_variables(&self, workspace: &Workspace) {
        let variables = workspace.project_sensitive_variables();
        self.sensitive.variables.replace(variables.map(Rc::new));
    }

    /// Evaluates the sensitive variables anew each time, since a hook may have written a variable
    /// file.
    pub(in crate::terraform) async fn learn_sensitive_values(&self) {
        let Some(projection) = self.sensitive.variables.borrow().clone() else {
            return;
        };
        let files = projection.files.iter();
        let files: Vec<_> = files.map(|(name, text)| (&**name, &**text)).collect();
        // `console` fails if a variable is invalid. That failure is ignored, so that the user still
        // sees Terraform's own error about the variable.
        let printed = self.evaluate(&files, &projection.expression).await;
        let results = printed.ok().and_then(|printed| projection.read(&printed));
        for result in results.unwrap_or_default() {
            for value in result.values.values() {
                self.sensitive.secrets.add_variable(value);
            }
        }
    }

    /// Ignores a file that is missing, empty or encrypted. The code that parses the state reports
    /// any problem with it.
    pub(in crate::terraform) fn learn_from_state(&self, state: &Path) {
        if let Ok(file) = File::open(state) {
            let _ = marks::learn(file, &self.sensitive.secrets);
        }
    }

    /// Reads the state as the plan's refresh found it, which has the data sources' values. Fails
    /// if the plan is encrypted.
    pub(in crate::terraform) fn learn_from_refresh(&self, plan: &Path) -> io::Result<()> {
        archive::with_entry(plan, "tfstate", |state| {
            marks::learn(state, &self.sensitive.secrets)
        })
    }

    /// Learns every value that this plan's diff could hold a copy of. If this fails, the caller
    /// must not show the diff.
    pub(in crate::terraform) async fn learn_from_plan(&self, plan: &Path) -> Result<(), Problem> {
        let text = self.plan_as_text(plan).await?;
        self.learn_variables_for(plan).await;
        let mut known = self.sensitive.marks_known_for.lock().await;
        if known.contains(plan) {
            return Ok(());
        }
        let is_encrypted = self.learn_from_refresh(plan).is_err();
        if is_encrypted || hides_new_value(&text).map_err(file_problem)? {
            self.plan_as_json(plan).await?;
        }
        known.insert(plan.to_owned());
        Ok(())
    }

    async fn learn_variables_for(&self, plan: &Path) {
        let mut known = self.sensitive.variables_known_for.lock().await;
        if known.insert(plan.to_owned()) {
            self.learn_sensitive_values().await;
        }
    }

    /// Provisioners and actions can print more than fits in memory, so their output cannot be held
    /// back. Its secrets are therefore learnt before the apply starts.
    pub(in crate::terraform) async fn learn_before_apply(
        &self,
        plan: &Plan,
    ) -> Result<(), Problem> {
        let mut changes = plan.changes.iter();
        let runs_provisioner = changes.any(|change| self.provisioners.borrow().may_run_for(change));
        if runs_provisioner || !plan.invocations.is_empty() {
            return self.learn_from_plan(&plan.file).await;
        }
        self.learn_variables_for(&plan.file).await;
        Ok(())
    }

    /// Learns what a plan's warnings and errors could quote. The plan is rendered only if it has
    /// changes: otherwise it sets no new value, or it has failed and lacks the resources that its
    /// errors are about.
    pub(in crate::terraform) async fn learn_after_plan(&self, plan: &Path, has_changes: bool) {
        if has_changes && self.learn_from_plan(plan).await.is_ok() {
            return;
        }
        self.learn_variables_for(plan).await;
        let _ = self.learn_from_refresh(plan);
    }

    /// Learns what an apply's warnings and errors could quote, such as a password that it has just
    /// generated. The state is read here only for warnings, since the engine reads it anyway before
    /// it shows an error.
    pub(in crate::terraform) async fn learn_after_apply(&self, plan: &Path, has_warnings: bool) {
        let _ = self.learn_from_plan(plan).await;
        self.learn_from_state(&self.settings.directory.join("errored.tfstate"));
        if has_warnings {
            let _ = self.read_state().await;
        }
    }
}

fn hides_new_value(diff: &Path) -> io::Result<bool> {
    for line in BufReader::new(File::open(diff)?).split(b'\n') {
        if line_hides_new_value(&String::from_utf8_lossy(&line?)) {
            return Ok(true);
        }
    }
    Ok(false)
}

/// A value that is removed or unchanged does not count, since it is already known from the state.
fn line_hides_new_value(line: &str) -> bool {
    let hides_value = line.contains("(sensitive") || line.contains("(or was) sensitive");
    hides_value && !line.trim_start().starts_with("- ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_diff_that_hides_a_new_value_needs_show_json() {
        for (line, expected) in [
            ("      + input = (sensitive value)", true),
            ("      ~ input = (sensitive value)", true),
            ("  # At least one attribute is (or was) sensitive,", true),
            ("      - input = (sensitive value) -> null", false),
            (r#"  + resource "local_sensitive_file" "key" {"#, false),
        ] {
            assert_eq!(line_hides_new_value(line), expected, "{line}");
        }
    }
}
