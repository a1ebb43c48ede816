//! Renders a saved plan with `show`, at most once in each format however many readers it has.

use std::fs::{self, File};
use std::io::BufReader;
use std::path::{Path, PathBuf};

use super::{diff, fold, marks};
use crate::model::change::Action;
use crate::model::event::Event;
use crate::model::problem::Problem;
use crate::ports::terraform::{IsWanted, Plan};
use crate::terraform::Driver;
use crate::terraform::call::arguments;
use crate::terraform::call::disk::file_problem;

impl Driver<'_> {
    /// Shows the wanted sections of the plan's diff, with all sensitive values masked.
    pub(in crate::terraform) async fn show_diff(
        &self,
        plan: &Plan,
        is_wanted: IsWanted<'_>,
    ) -> Result<(), Problem> {
        self.learn_from_plan(&plan.file).await?;
        let file = File::open(self.plan_as_text(&plan.file).await?).map_err(file_problem)?;
        let releases = plan
            .changes
            .iter()
            .filter(|change| change.address.is_release());
        let actions = Vec::from_iter(releases.map(|change| change.action));
        let folds = self.folds_releases && !actions.is_empty();
        let mut changed_values = fold::ChangedValues::new();
        if folds && (actions.contains(&Action::Update) || actions.contains(&Action::Replace)) {
            let json = self.plan_as_json(&plan.file).await?;
            changed_values = fold::changed_values(&json).map_err(file_problem)?;
        }
        let emit = |mut diff: String| {
            if folds {
                diff = fold::fold(&diff, &changed_values);
            }
            let diff = self.sensitive.secrets.mask_diff(&diff).into_owned();
            self.events.emit(Event::DiffRendered { diff });
        };
        diff::cut(BufReader::new(file), is_wanted, emit).map_err(file_problem)
    }

    /// Returns the private file with the plan's diff. Its sensitive values may not be known yet.
    pub(in crate::terraform) async fn plan_as_text(&self, plan: &Path) -> Result<PathBuf, Problem> {
        let _guard = self.rendering.lock().await;
        let file = plan.with_extension("txt");
        if !file.exists() {
            let output = self.render(plan, "-no-color").await?;
            fs::rename(output, &file).map_err(file_problem)?;
        }
        Ok(file)
    }

    /// Returns the private file with the plan's JSON. That has sensitive values in the clear, so
    /// they are learnt before any reader, such as a `check_plan` hook, can repeat one.
    pub(in crate::terraform) async fn plan_as_json(&self, plan: &Path) -> Result<PathBuf, Problem> {
        let _guard = self.rendering.lock().await;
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
