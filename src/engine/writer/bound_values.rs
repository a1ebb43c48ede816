//! Compares the plans of `up` with the values that its approval binds.

use std::collections::BTreeSet;

use super::Writer;
use crate::engine::access::Access;
use crate::engine::approval::other_values;
use crate::engine::approval::values::{Difference, Exemptions, Horizon};
use crate::engine::facts::step::{PlannedWork, Step, keep_shown};
use crate::engine::safety::check;
use crate::model::edits::{Edited, Edits};
use crate::model::problem::Result;
use crate::ports::terraform::Plan;
use crate::project::Project;

impl Writer<'_> {
    pub fn binds_values(&self) -> bool {
        !self.bound_values.is_empty()
    }

    /// Refuses the whole program, before any change, if the survey has other values.
    pub async fn check_survey_values(
        &self,
        access: &Access<'_>,
        survey: &Plan,
        steps: &[&Step],
    ) -> Result<()> {
        if !self.binds_values() || steps.is_empty() {
            return Ok(());
        }
        let Some(mut edits) = edits_so_far(access, survey).await? else {
            return Ok(());
        };
        keep_shown(&mut edits, steps);
        if !self.request.covers_everything() {
            // A partial run stores only some outputs, and its steps compare those.
            edits.retain(|edited, _| matches!(edited, Edited::Resource(_)));
        }
        self.refuse_differences(access.project(), &edits)
    }

    /// Refuses a program that would replace other objects than were reviewed. The survey's values
    /// say why each is replaced, and are read only if an ID does not fit.
    pub async fn check_replacements(
        &self,
        access: &Access<'_>,
        survey: &Plan,
        work: &PlannedWork<'_>,
    ) -> Result<()> {
        let facts = self.facts(access);
        if check::unreviewed_replacements(facts, work).is_empty() {
            return Ok(());
        }
        let edits = edits_so_far(access, survey).await?;
        check::replacements(facts, work, &edits.unwrap_or_default())
    }

    /// Refuses a refresh that would store an output with another value.
    pub async fn check_refreshed_outputs(&self, access: &Access<'_>, plan: &Plan) -> Result<()> {
        if access.project().workspace.outputs.is_empty() {
            return Ok(());
        }
        self.check_step_values(access, plan).await
    }

    /// Refuses a step's plan that has other values.
    pub async fn check_step_values(&self, access: &Access<'_>, plan: &Plan) -> Result<()> {
        if !self.binds_values() || !plan.has_changes {
            return Ok(());
        }
        let edits = access.terraform().edits(plan).await?;
        self.refuse_differences(access.project(), &edits)
    }

    pub fn differences(&self, project: &Project, edits: &Edits) -> BTreeSet<Difference> {
        let mut exemptions = Exemptions::new(project, Horizon::AnotherJob);
        self.bound_values
            .differences(edits, &mut exemptions, &self.done.blocks)
    }

    /// From now on, the values that `edits` gives these attributes are the agreed ones.
    pub fn accept_values(
        &mut self,
        project: &Project,
        edits: &Edits,
        differences: &BTreeSet<Difference>,
    ) {
        let mut exemptions = Exemptions::new(project, Horizon::AnotherJob);
        for difference in differences {
            self.bound_values
                .accept(difference, &edits[&difference.edited], &mut exemptions);
        }
    }

    fn refuse_differences(&self, project: &Project, edits: &Edits) -> Result<()> {
        let differences = self.differences(project, edits);
        if differences.is_empty() {
            return Ok(());
        }
        Err(other_values(&differences))
    }
}

/// The values that a plan sets. None for a plan that has failed too early to be rendered.
pub async fn edits_so_far(access: &Access<'_>, plan: &Plan) -> Result<Option<Edits>> {
    match access.terraform().edits(plan).await {
        Ok(edits) => Ok(Some(edits)),
        Err(problem) if plan.errors.is_empty() => Err(problem),
        Err(_) => access.stop().check().map(|()| None),
    }
}
