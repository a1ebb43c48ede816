//! Learns sensitive values before any text that may hold a copy is shown.
//!
//! Terraform hides them in a diff, but not a provider's copy of one, nor what a provisioner or a
//! provider says. A state's marks cost no call, so they are read with every state. The other
//! sources cost one each, and are asked only when there is text to show:
//!
//! - `console` for the variables, which come from flags, files, the environment and defaults;
//! - `show -json` for the values that a plan sets, if its diff hides any.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::path::{Path, PathBuf};

use tokio::sync::Mutex;

use super::disk::file_problem;
use super::{Driver, marks, plan_file};
use crate::model::address::ResourceAddress;
use crate::model::problem::Problem;
use crate::model::secrets::Secrets;
use crate::ports::terraform::Plan;
use crate::project::workspace::{Projection, Workspace};

#[derive(Default)]
pub struct SensitiveValues {
    pub secrets: Secrets,
    /// None if the root module has no sensitive variable.
    variables: Option<Projection>,
    with_provisioners: BTreeSet<ResourceAddress>,
    /// The plans for which each source has been asked. A diff is rendered beside its apply, and
    /// whichever comes second waits here for the answer.
    variables_known_for: Mutex<BTreeSet<PathBuf>>,
    marks_known_for: Mutex<BTreeSet<PathBuf>>,
}

impl Driver<'_> {
    pub fn mask_sensitive_values(&mut self, workspace: &Workspace, secrets: Secrets) {
        let mut with_provisioners = BTreeSet::new();
        for block in workspace.resources.keys() {
            secrets.add_name(&block.to_string());
            if workspace.has_provisioner(block) {
                with_provisioners.insert(block.clone());
            }
        }
        for output in workspace.outputs.keys() {
            secrets.add_name(output);
        }
        secrets.add_name(&self.workspace_name());
        self.sensitive = SensitiveValues {
            secrets,
            variables: workspace.project_sensitive_variables(),
            with_provisioners,
            ..SensitiveValues::default()
        };
    }

    /// Asks for the variables anew each time, since a hook may have written a variable file.
    pub(super) async fn learn_sensitive_values(&self) {
        let Some(projection) = &self.sensitive.variables else {
            return;
        };
        let files = projection.files.iter();
        let files: Vec<_> = files.map(|(name, text)| (&**name, &**text)).collect();
        // It fails on variables that Terraform refuses too, and that error must still be shown.
        let printed = self.evaluate(&files, &projection.expression).await;
        let results = printed.ok().and_then(|printed| projection.read(&printed));
        for result in results.unwrap_or_default() {
            for value in result.values.values() {
                self.sensitive.secrets.add_variable(value);
            }
        }
    }

    /// A file that is missing, empty or encrypted has nothing to learn, and its reader says so.
    pub(super) fn learn_from_state(&self, state: &Path) {
        if let Ok(file) = File::open(state) {
            let _ = marks::learn(file, &self.sensitive.secrets);
        }
    }

    /// Reads the state as the plan's refresh found it, which has the data sources' values. Fails
    /// if the plan is encrypted.
    pub(super) fn learn_from_refresh(&self, plan: &Path) -> io::Result<()> {
        plan_file::with_entry(plan, "tfstate", |state| {
            marks::learn(state, &self.sensitive.secrets)
        })
    }

    /// Learns all that a diff of this plan can hold a copy of. If this fails, show no diff.
    pub(super) async fn learn_from_plan(&self, plan: &Path) -> Result<(), Problem> {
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

    /// Provisioners and actions can say more than fits in memory, so nothing of it may wait.
    pub(super) async fn learn_before_apply(&self, plan: &Plan) -> Result<(), Problem> {
        let mut blocks = plan.changes.iter().map(|change| change.address.block());
        let provisions = blocks.any(|block| self.sensitive.with_provisioners.contains(&block));
        if provisions || !plan.invocations.is_empty() {
            return self.learn_from_plan(&plan.file).await;
        }
        self.learn_variables_for(&plan.file).await;
        Ok(())
    }

    /// For the warnings and errors of a plan. A plan without changes sets no new value, and a
    /// failed one lacks the resources that its errors are about.
    pub(super) async fn learn_after_plan(&self, plan: &Path, has_changes: bool) {
        if has_changes && self.learn_from_plan(plan).await.is_ok() {
            return;
        }
        self.learn_variables_for(plan).await;
        let _ = self.learn_from_refresh(plan);
    }

    /// For the warnings and errors of an apply, which can quote a password that it has just made.
    /// Errors are shown only after the engine has read the state.
    pub(super) async fn learn_after_apply(&self, plan: &Path, has_warnings: bool) {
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

/// A value that is removed, or does not change, is known from the state.
fn line_hides_new_value(line: &str) -> bool {
    let hides_value = line.contains("(sensitive") || line.contains("(or was) sensitive");
    hides_value && !line.trim_start().starts_with("- ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_diff_that_hides_a_new_value_calls_for_the_plan_s_json() {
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
