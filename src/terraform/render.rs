//! Renders a saved plan with `show`, at most once in each format however many readers it has.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use super::disk::file_problem;
use super::{Driver, arguments, marks};
use crate::model::problem::Problem;

impl Driver<'_> {
    /// Returns the private file with the plan's diff. Its sensitive values may not be known yet.
    pub(super) async fn plan_as_text(&self, plan: &Path) -> Result<PathBuf, Problem> {
        let _turn = self.rendering.lock().await;
        let file = plan.with_extension("txt");
        if !file.exists() {
            let output = self.render(plan, "-no-color").await?;
            fs::rename(output, &file).map_err(file_problem)?;
        }
        Ok(file)
    }

    /// Returns the private file with the plan's JSON. That has sensitive values in the clear, so
    /// they are learnt before any reader, such as a `check_plan` hook, can repeat one.
    pub(super) async fn plan_as_json(&self, plan: &Path) -> Result<PathBuf, Problem> {
        let _turn = self.rendering.lock().await;
        let file = plan.with_extension("json");
        if !file.exists() {
            let output = self.render(plan, "-json").await?;
            File::open(&output)
                .and_then(|json| marks::learn(json, &self.sensitive.secrets))
                .map_err(|error| Problem::failed(format!("cannot read the plan: {error}")))?;
            fs::rename(output, &file).map_err(file_problem)?;
        }
        Ok(file)
    }

    async fn render(&self, plan: &Path, format: &str) -> Result<PathBuf, Problem> {
        let arguments = arguments::show(&self.settings, plan, format);
        Box::pin(self.capture_relayed(arguments)).await
    }
}
