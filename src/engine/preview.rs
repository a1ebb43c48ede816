//! `plan`: shows what `up` or `down` would do, per stage, and writes no state.

use std::collections::BTreeSet;

use super::Run;
use super::approval::{Item, Proposal};
use super::diff::Section;
use super::down::{Drain, destroy_targets};
use super::order::Positions;
use super::step::unsettled_moves;
use super::up::{Route, Survey};
use crate::catalog::Class;
use crate::model::address::ResourceAddress;
use crate::model::change::{Action, Change, Counts, Diagnostic};
use crate::model::event::{Activity, Event, Outcome};
use crate::model::problem::Problem;
use crate::model::state::Instance;
use crate::ports::terraform::{Plan, PlanMode, Scope};

/// What there is to show.
struct Preview<'p> {
    positions: &'p Positions,
    changes: Vec<Change>,
    deferred: BTreeSet<ResourceAddress>,
    reason: String,
    /// The plan whose diff shows the changes.
    plan: Option<Plan>,
}

impl Run<'_> {
    pub(super) async fn preview_up(&self) -> Result<Proposal, Problem> {
        self.check_before_up().await?;
        let survey = self.survey().await?;
        let positions = self.order.positions(&self.state(), &self.project.catalog);
        let is_covered = |block: &ResourceAddress| {
            self.order.stage_of(&positions, block) <= self.last_stage_up()
        };
        let is_shown =
            |block: &ResourceAddress| is_covered(block) && !survey.unplanned.contains(block);
        let mut changes: Vec<_> = survey
            .plan
            .changes
            .iter()
            .filter(|change| is_shown(&change.address.block()))
            .cloned()
            .collect();

        // Without a change that could cure it, `up` would only meet the same error.
        let is_ours = |error: &&Diagnostic| {
            let blocks = self.blocks_at(error);
            blocks.is_empty() || blocks.iter().any(is_covered)
        };
        let errors: Vec<_> = survey
            .plan
            .errors
            .iter()
            .chain(&survey.doubt)
            .filter(is_ours)
            .cloned()
            .collect();
        if !errors.is_empty() && changes.is_empty() {
            return Err(self
                .explain("Terraform could not plan".to_owned(), &errors, None)
                .await);
        }
        // These hold up no block that could be listed as deferred.
        for error in errors
            .iter()
            .filter(|error| self.lookups_behind(error).is_some())
        {
            self.warn("this error stops `up`, unless the changes before it cure it");
            self.emit(Event::TerraformWarned {
                diagnostic: error.clone(),
            });
        }
        let mut plan = Some(survey.plan.clone());
        if !survey.plan.errors.is_empty() {
            plan = self.plan_without_deferred(&survey, &changes).await?;
            changes = plan
                .iter()
                .flat_map(|plan| &plan.changes)
                .filter(|change| is_shown(&change.address.block()))
                .cloned()
                .collect();
        }
        // Deferred objects that the survey did get to are still worth approving by name.
        let named = survey
            .changes()
            .filter(|change| change.action.deletes() || change.action == Action::Update);
        let named: Vec<_> = named
            .filter(|change| {
                is_covered(&change.address.block()) && !is_shown(&change.address.block())
            })
            .cloned()
            .collect();
        changes.extend(named);
        if let Err(problem) = self.guard_clusters(&changes) {
            self.warn(format!(
                "{}, so `up` needs --allow-cluster-destroy",
                problem.title
            ));
        }

        let is_real = |block: &&ResourceAddress| {
            block.is_managed()
                && self
                    .project
                    .workspace
                    .resources
                    .get(*block)
                    .is_none_or(|resource| !resource.disabled)
        };
        let deferred: BTreeSet<_> = survey
            .unplanned
            .iter()
            .filter(is_real)
            .filter(|block| is_covered(block))
            .cloned()
            .collect();
        let reason = match errors.first() {
            Some(error)
                if !changes.iter().any(|change| {
                    change.action.creates()
                        && self.project.catalog.is_cluster(&change.address.block())
                }) =>
            {
                format!(
                    "they can be planned only after the changes before them ({})",
                    error.summary
                )
            }
            _ => {
                "their provider is configured from resources that are yet to be created".to_owned()
            }
        };
        let proposal = Proposal {
            changes: Item::all_of(&changes).into_iter().collect(),
            deferred: deferred.iter().map(ToString::to_string).collect(),
            changes_outputs: survey.plan.has_changes && self.options.through.is_none(),
        };
        if self.options.through.is_some() {
            self.warn_of_left_out(&self.itinerary(Some(survey), Route::Walk));
        }
        self.show(
            Preview {
                positions: &positions,
                changes,
                deferred,
                reason,
                plan,
            },
            0..=self.last_stage_up(),
        )
        .await?;
        Ok(proposal)
    }

    /// A plan that has failed has no diff to show, so what it got to is planned again by itself.
    async fn plan_without_deferred(
        &self,
        survey: &Survey,
        changes: &[Change],
    ) -> Result<Option<Plan>, Problem> {
        use crate::model::address::Target;
        let addresses = changes
            .iter()
            .flat_map(|change| change.moved_from.iter().chain([&change.address]));
        let mut targets: Vec<_> = addresses.cloned().map(Target::Resource).collect();
        if targets.is_empty() {
            return Ok(None);
        }
        let plan = |targets| {
            self.make_plan(
                Activity::Planning,
                PlanMode::Normal,
                Scope::Targets(targets),
            )
        };
        let mut narrowed = plan(targets.clone()).await?;
        let moves = unsettled_moves(&narrowed.errors);
        if !moves.is_empty() {
            targets.extend(moves);
            narrowed = plan(targets).await?;
        }
        match narrowed.errors.is_empty() {
            true => Ok(Some(narrowed)),
            false => Err(self
                .explain(
                    "Terraform could not plan".to_owned(),
                    &survey.plan.errors,
                    None,
                )
                .await),
        }
    }

    pub(super) async fn preview_down(&self) -> Result<Proposal, Problem> {
        let moves = self.pending_moves();
        if !moves.is_empty() {
            self.assume_moves(moves).await?;
        }
        let prospect = self.prospect().await?;
        let state = self.state();
        let is_kept = |instance: &&Instance| !prospect.forgotten.contains(&instance.address);
        let doomed: Vec<_> = prospect
            .teardown
            .instances(&state)
            .filter(is_kept)
            .collect();
        let delete = |address| Change {
            address,
            action: Action::Delete,
            moved_from: None,
            importing: false,
        };
        let changes: Vec<_> = doomed
            .iter()
            .map(|instance| delete(instance.address.clone()))
            .collect();
        let mut items: BTreeSet<_> = Item::all_of(&changes)
            .into_iter()
            .chain(prospect.side_items())
            .collect();

        let mut plan = None;
        if !doomed.is_empty() {
            let scope = self
                .options
                .through
                .map_or(Scope::Whole, |_| Scope::Targets(destroy_targets(doomed)));
            let made = self
                .make_plan(
                    Activity::Planning,
                    PlanMode::Destroy { refresh: false },
                    scope,
                )
                .await?;
            // Objects with a pending move will be deleted under their new addresses.
            items.extend(Item::all_of(
                made.changes
                    .iter()
                    .filter(|change| change.moved_from.is_some()),
            ));
            match made.errors.first() {
                Some(_) if self.has_error(&made.errors, Class::Locked) => {
                    return Err(self
                        .explain("the state is locked".to_owned(), &made.errors, None)
                        .await);
                }
                Some(error) => self.warn(format!(
                    "the deletes are listed from the state, without a diff: {}",
                    error.summary
                )),
                None => plan = Some(made),
            }
        }
        if !prospect.forgotten.is_empty() {
            let objects = prospect.forgotten.iter().map(ToString::to_string).collect();
            self.emit(Event::ObjectsListed {
                title: "to leave the state without being deleted".to_owned(),
                objects,
            });
        }
        for drain in prospect
            .drains
            .iter()
            .filter(|drain| !drain.objects.is_empty())
        {
            self.emit(Event::ObjectsListed {
                title: drain.title(),
                objects: Drain::lines(&drain.objects),
            });
        }
        let preview = Preview {
            positions: &prospect.teardown.positions,
            changes,
            deferred: BTreeSet::new(),
            reason: String::new(),
            plan,
        };
        self.show(
            preview,
            (self.options.through.unwrap_or(0)..self.project.split.stages.len()).rev(),
        )
        .await?;
        Ok(Proposal {
            changes: items,
            ..Proposal::default()
        })
    }

    async fn show(
        &self,
        preview: Preview<'_>,
        stages: impl Iterator<Item = usize>,
    ) -> Result<(), Problem> {
        let stage_of = |block: &ResourceAddress| self.order.stage_of(preview.positions, block);
        let plan = preview.plan.filter(|plan| plan.has_changes);
        let shown: BTreeSet<_> = preview
            .changes
            .iter()
            .map(|change| &change.address)
            .collect();
        let stage_of_section = |section: &Section| match section {
            Section::Resource(address) if shown.contains(address) => {
                Some(stage_of(&address.block()))
            }
            Section::Outputs => Some(self.order.stage(self.order.last())),
            _ => None,
        };
        for stage in stages {
            self.journal.start(stage, self.ports.events);
            let changes: Vec<_> = preview
                .changes
                .iter()
                .filter(|change| stage_of(&change.address.block()) == stage)
                .cloned()
                .collect();
            if !changes.is_empty() {
                self.journal.count(
                    stage,
                    Counts::of(changes.iter().map(|change| change.action)),
                );
                self.emit(Event::PlanMade {
                    changes: changes.clone(),
                });
            }
            if let Some(plan) = &plan {
                self.show_part_of_diff(plan, |section| stage_of_section(section) == Some(stage))
                    .await?;
            }
            if let Some(plan) = plan.as_ref().filter(|_| !changes.is_empty()) {
                self.check_plan([stage], plan).await?;
            }
            let resources: Vec<_> = preview
                .deferred
                .iter()
                .filter(|block| stage_of(block) == stage)
                .map(ToString::to_string)
                .collect();
            if resources.is_empty() {
                self.journal.finish(self.ports.events);
            } else {
                self.emit(Event::ResourcesDeferred {
                    resources,
                    reason: preview.reason.clone(),
                });
                self.journal.close(Outcome::Deferred, self.ports.events);
            }
        }
        Ok(())
    }
}
