//! The one untargeted plan that shows what a run has to do.

use std::collections::BTreeSet;

use crate::catalog::Class;
use crate::engine::Run;
use crate::engine::failure::{Attempts, Failure};
use crate::engine::order::reach;
use crate::model::address::ResourceAddress;
use crate::model::change::{Action, Change, Diagnostic};
use crate::model::event::Activity;
use crate::model::problem::Problem;
use crate::ports::terraform::{Plan, PlanMode, Scope};
use crate::workspace::Resource;

pub struct Survey {
    pub plan: Plan,
    /// The blocks that it did not reach, or planned against a cluster that was not there.
    pub unplanned: BTreeSet<ResourceAddress>,
    /// Why a release that it reports as gone is not believed to be.
    pub doubt: Option<Diagnostic>,
}

impl Survey {
    pub fn is_complete(&self) -> bool {
        self.plan.errors.is_empty() && self.unplanned.is_empty()
    }

    /// Leaves out the creations that a provider without its cluster makes up.
    pub fn changes(&self) -> impl Iterator<Item = &Change> {
        self.plan.changes.iter().filter(|change| {
            change.action != Action::Create || !self.unplanned.contains(&change.address.block())
        })
    }
}

impl Run<'_> {
    pub(in crate::engine) async fn survey(&self) -> Result<Survey, Problem> {
        let mut attempts = Attempts::new(self.project.config.max_attempts, false);
        loop {
            let plan = self
                .make_plan(Activity::Surveying, PlanMode::Normal, Scope::Whole)
                .await?;
            let errors: Vec<_> = plan
                .errors
                .iter()
                .filter(|error| !self.stages_may_cure(error, &plan))
                .cloned()
                .collect();
            if errors.is_empty() {
                let survey = self.assess(plan).await?;
                self.check_surveyed_replacements(&survey)?;
                return Ok(survey);
            }
            let failure = Failure {
                errors,
                ..Failure::default()
            };
            let may_be_misjudged = self.project.split.stages.len() > 1
                && (failure.errors.iter()).all(|error| self.may_miss_something(error))
                && !plan.changes.is_empty();
            let hint = "if an earlier stage cures this, apply it first with --through STAGE";
            (self.retry_after(failure, &mut attempts).await).map_err(|problem| {
                match may_be_misjudged {
                    true => problem.hint(hint),
                    false => problem,
                }
            })?;
        }
    }

    /// An error that no earlier step can cure stops the run now, as it would stop plain Terraform.
    fn stages_may_cure(&self, error: &Diagnostic, plan: &Plan) -> bool {
        let is_protected = error.summary.contains("nstance cannot be destroyed");
        if is_protected || self.class_of(error) == Class::Locked {
            return false;
        }
        let state = self.state();
        let positions = self.order.positions(&state, &self.project.catalog);
        let comes_early_and_is_new = |change: &Change| {
            (change.action == Action::Create || state.is_retried_by(change))
                && (positions.get(&change.address.block()))
                    .is_some_and(|at| *at < self.order.last())
        };
        if self.may_miss_something(error) && plan.changes.iter().any(comes_early_and_is_new) {
            return true;
        }
        let Some(address) = &error.address else {
            // It may lie beyond `--through`. If not, its own step meets it.
            return self.options.through.is_some() || self.lookups_behind(error).is_none();
        };
        let block = address.block();
        let lineage = self.project.workspace.with_ancestors([&block]);
        self.order.stage_of(&positions, &block) > self.last_stage_up()
            || self.provider_behind(address).is_some()
            || self.project.rests_on_objects([&block])
            || (plan.changes.iter()).any(|change| lineage.contains(&change.address.block()))
    }

    /// For an error in an expression, the data sources that it reads.
    pub(in crate::engine) fn lookups_behind(
        &self,
        error: &Diagnostic,
    ) -> Option<BTreeSet<ResourceAddress>> {
        if error.address.is_some() || self.class_of(error) != Class::Permanent {
            return None;
        }
        self.project.workspace.lookups_at(error.location.as_ref()?)
    }

    /// Whether the error may be about something that another resource is yet to make: what a data
    /// source looks up by name, or a file.
    fn may_miss_something(&self, error: &Diagnostic) -> bool {
        let lacks_file = || {
            ["no file exists", "no such file"]
                .iter()
                .any(|words| error.detail.contains(words))
        };
        match &error.address {
            Some(address) => !address.is_managed(),
            None => (self.lookups_behind(error))
                .is_some_and(|lookups| !lookups.is_empty() || lacks_file()),
        }
    }

    async fn assess(&self, plan: Plan) -> Result<Survey, Problem> {
        let (project, state) = (self.project, self.state());
        let mut cut_off: BTreeSet<_> = project
            .cluster_providers()
            .filter(|provider| self.awaits_its_cluster(provider, &plan))
            .cloned()
            .collect();
        let dropped = self
            .dropped_releases(&plan, &state)
            .into_iter()
            .map(|release| project.provider_of(release));
        let dropped: BTreeSet<_> = dropped.cloned().collect();
        let mut doubt = None;
        if !dropped.is_empty() && dropped.is_disjoint(&cut_off) && plan.errors.is_empty() {
            self.connect_from(&dropped, &plan).await?;
            doubt = self.doubt_about(&plan).await;
            cut_off.extend(dropped.into_iter().filter(|_| doubt.is_some()));
        } else {
            cut_off.extend(dropped);
        }
        let mut failed: BTreeSet<_> = plan
            .errors
            .iter()
            .flat_map(|error| self.blocks_at(error))
            .collect();
        if plan
            .errors
            .iter()
            .any(|error| self.blocks_at(error).is_empty())
        {
            cut_off.extend(project.cluster_providers().cloned());
        }
        let blocks = project.workspace.resources.keys();
        failed.extend(
            blocks
                .filter(|block| {
                    project
                        .cluster_provider(block)
                        .is_some_and(|provider| cut_off.contains(provider))
                })
                .cloned(),
        );
        let objects = state
            .managed()
            .filter(|instance| cut_off.contains(project.provider_of(instance)));
        failed.extend(objects.map(|instance| instance.address.block()));
        Ok(Survey {
            unplanned: reach(failed, &[&self.order.children]),
            plan,
            doubt,
        })
    }

    /// The blocks that an error is about. One about `count` or `for_each` has only a place.
    pub(in crate::engine) fn blocks_at(&self, error: &Diagnostic) -> BTreeSet<ResourceAddress> {
        if let Some(address) = &error.address {
            return [address.block()].into();
        }
        let is_expansion = self.class_of(error) == Class::UnknownExpansion;
        let Some(place) = error.location.as_ref().filter(|_| is_expansion) else {
            return BTreeSet::new();
        };
        let workspace = &self.project.workspace;
        let resources = workspace
            .resources
            .values()
            .map(|resource| &resource.location);
        let starts = resources.chain(workspace.modules.values().map(|call| &call.location));
        let start = starts
            .filter(|start| start.file == place.file && start.line <= place.line)
            .max_by_key(|start| start.line);
        let calls: Vec<_> = workspace
            .modules
            .iter()
            .filter(|(_, call)| Some(&call.location) == start)
            .collect();
        let is_meant = |(block, resource): &(&ResourceAddress, &Resource)| {
            Some(&resource.location) == start
                || calls.iter().any(|(path, _)| path.contains(&block.module))
        };
        workspace
            .resources
            .iter()
            .filter(is_meant)
            .map(|(block, _)| block.clone())
            .collect()
    }
}
