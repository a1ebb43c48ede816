//! Takes one leg of `up` from its plan, through its gates, to its apply.
//!
//! The plan comes before the gates. It shows which providers have work to do, and it holds the
//! very credentials that the apply will use. If a gate then has to wait, the plan is made again.

use std::cell::RefCell;
use std::collections::BTreeSet;

use super::Survey;
use super::itinerary::Itinerary;
use super::schedule::Leg;
use crate::catalog::Class;
use crate::engine::Run;
use crate::engine::failure::{Attempts, Failure};
use crate::engine::order::Positions;
use crate::engine::step::{Attempt, beyond_step, is_old, unsettled_moves};
use crate::model::address::{
    InstanceAddress, ModulePath, ProviderAddress, ResourceAddress, Target,
};
use crate::model::change::Diagnostic;
use crate::model::event::Activity;
use crate::model::problem::Problem;
use crate::ports::terraform::{Plan, PlanMode, Scope};
use crate::split;

/// How often one leg applies what an unknown `count` or `for_each` needs, and plans again.
const MOST_EXPANSIONS: u32 = 8;

/// What the legs of one run share.
pub struct Walk {
    positions: Positions,
    /// Addresses from plans, which show the keys of modules that are not in the state yet.
    planned: RefCell<BTreeSet<InstanceAddress>>,
    knows_all_keys: bool,
}

impl Walk {
    pub fn new(positions: Positions, survey: Option<&Survey>) -> Self {
        let planned = survey
            .iter()
            .flat_map(|survey| &survey.plan.changes)
            .map(|change| change.address.clone());
        let knows_all_keys = survey.is_some_and(|survey| survey.plan.errors.is_empty());
        Self {
            positions,
            planned: RefCell::new(planned.collect()),
            knows_all_keys,
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Ending {
    Unchanged,
    Applied,
    /// Its plan has changed the itinerary, and was not applied.
    Rescheduled,
}

impl Run<'_> {
    pub(super) async fn run_leg(
        &self,
        leg: &Leg,
        walk: &Walk,
        itinerary: &mut Itinerary<'_>,
        ready: Option<Plan>,
    ) -> Result<Ending, Problem> {
        self.run_leg_within(leg, walk, itinerary, ready, MOST_EXPANSIONS)
            .await
    }

    async fn run_leg_within(
        &self,
        leg: &Leg,
        walk: &Walk,
        itinerary: &mut Itinerary<'_>,
        mut ready: Option<Plan>,
        mut expansions: u32,
    ) -> Result<Ending, Problem> {
        let mut attempts = Attempts::new(self.project.config.max_attempts, false);
        let (mut ending, mut settled, mut gated) = (Ending::Unchanged, false, false);
        loop {
            let plan = match ready.take().filter(|plan| !is_old(plan)) {
                Some(plan) => plan,
                None => match self.plan_leg(leg, walk).await? {
                    Some(plan) => plan,
                    None => return Ok(ending),
                },
            };
            let moves = unsettled_moves(&plan.errors);
            if !moves.is_empty() && !std::mem::replace(&mut settled, true) {
                self.settle_moves(moves).await?;
                continue;
            }
            if let Some(producers) = self.producers_for(&plan, leg).filter(|_| expansions > 0) {
                expansions -= 1;
                self.note(
                    "a count or for_each is unknown until apply, so what it reads is applied first",
                );
                let first = self.run_leg_within(&producers, walk, itinerary, None, expansions);
                match Box::pin(first).await? {
                    Ending::Unchanged => {}
                    Ending::Applied => {
                        ending = Ending::Applied;
                        continue;
                    }
                    Ending::Rescheduled => return Ok(Ending::Rescheduled),
                }
            }
            if plan.errors.is_empty() {
                beyond_step(
                    plan.changes
                        .iter()
                        .filter(|change| !leg.allowed.contains(&change.address.block())),
                )?;
                self.guard_clusters(&plan.changes)?;
                if itinerary.revise(&plan.changes) {
                    self.note("this plan deletes what a later step still uses, so that is put off");
                    return Ok(Ending::Rescheduled);
                }
            }

            let providers = self.gates_for(&plan, leg);
            self.connect_from(&providers, &plan).await?;
            let waited = self.pass_gates(&providers).await?;
            let doubt = if plan.errors.is_empty() {
                self.doubt_about(&plan).await
            } else {
                None
            };
            let is_spoiled = waited || !plan.errors.is_empty() || doubt.is_some();
            if is_spoiled && !providers.is_empty() && !std::mem::replace(&mut gated, true) {
                continue;
            }

            let failure = if !plan.errors.is_empty() || doubt.is_some() {
                Failure {
                    errors: plan.errors,
                    doubts: doubt.into_iter().collect(),
                    plan: None,
                }
            } else if plan.has_changes {
                ending = Ending::Applied;
                match self.carry_out(plan, &walk.positions).await? {
                    Attempt::Done => return Ok(ending),
                    Attempt::PlanAnew => continue,
                    Attempt::Failed(failure) => *failure,
                }
            } else {
                return Ok(ending);
            };
            let retry = self.retry_after(failure, &mut attempts).await;
            self.settle_left_out(retry).await?;
            gated = false;
        }
    }

    /// None when the leg has no instance to plan.
    async fn plan_leg(&self, leg: &Leg, walk: &Walk) -> Result<Option<Plan>, Problem> {
        let plan = |scope| self.make_plan(Activity::Planning, PlanMode::Normal, scope);
        let Some(wanted) = &leg.wanted else {
            return plan(Scope::Whole).await.map(Some);
        };
        let (mut targets, unkeyed) = self.leg_targets(wanted, leg, walk);
        if !unkeyed.is_empty() && !walk.knows_all_keys {
            // A plan lists instances even when it fails. This one is read, and never applied.
            let outermost = unkeyed.iter().filter(|path| {
                !unkeyed
                    .iter()
                    .any(|other| other != *path && other.contains(path))
            });
            let scout = plan(Scope::Targets(
                outermost
                    .map(|path| Target::Module(path.unkeyed()))
                    .collect(),
            ))
            .await?;
            walk.planned
                .borrow_mut()
                .extend(scout.changes.iter().map(|change| change.address.clone()));
            // An error before or within the leg may have hidden keys, and is the leg's own.
            let is_own = |error: &&Diagnostic| {
                let blocks = self.blocks_at(error);
                blocks.iter().any(|block| leg.allowed.contains(block))
                    || blocks.is_empty()
                        && scout.changes.is_empty()
                        && self.class_of(error) == Class::Locked
            };
            let mut errors: Vec<_> = scout.errors.iter().filter(is_own).cloned().collect();
            if !unsettled_moves(&scout.errors).is_empty() {
                errors.clone_from(&scout.errors);
            }
            if !errors.is_empty() {
                return Ok(Some(Plan { errors, ..scout }));
            }
            targets = self.leg_targets(wanted, leg, walk).0;
        }
        match targets.is_empty() {
            true => Ok(None),
            false => plan(Scope::Targets(targets)).await.map(Some),
        }
    }

    /// Also gives the modules that had to be entered by key.
    fn leg_targets(
        &self,
        wanted: &BTreeSet<ResourceAddress>,
        leg: &Leg,
        walk: &Walk,
    ) -> (Vec<Target>, BTreeSet<ModulePath>) {
        let mut known = walk.planned.borrow().clone();
        known.extend(
            self.state()
                .managed()
                .map(|instance| instance.address.clone()),
        );
        let targets = split::targets(
            &self.project.workspace,
            wanted,
            &|block| leg.allowed.contains(block),
            &known,
        );
        (targets.list, targets.unkeyed)
    }

    /// A leg of what the plan's unknown `count` and `for_each` expressions read.
    fn producers_for(&self, plan: &Plan, leg: &Leg) -> Option<Leg> {
        let workspace = &self.project.workspace;
        let unknown = plan
            .errors
            .iter()
            .filter(|error| self.class_of(error) == Class::UnknownExpansion);
        let blocked: BTreeSet<_> = unknown
            .flat_map(|error| self.blocks_at(error))
            .filter(|block| leg.allowed.contains(block))
            .collect();
        let producers = blocked
            .iter()
            .filter_map(|block| workspace.resources.get(block))
            .flat_map(|resource| &resource.expansion_parents);
        // Inside a module that cannot be expanded, a producer is itself still blocked.
        let wanted: BTreeSet<_> = producers
            .filter(|producer| workspace.with_ancestors([*producer]).is_disjoint(&blocked))
            .cloned()
            .collect();
        (!wanted.is_empty()).then(|| Leg {
            stage: leg.stage,
            purpose: String::new(),
            allowed: workspace.with_ancestors(&wanted),
            wanted: Some(wanted),
            put_off: BTreeSet::new(),
        })
    }

    /// The providers that this plan has work for, or may have failed on.
    fn gates_for(&self, plan: &Plan, leg: &Leg) -> BTreeSet<ProviderAddress> {
        let state = self.state();
        let changed = plan
            .changes
            .iter()
            .filter(|_| plan.errors.is_empty())
            .map(|change| &change.address);
        let dropped = self
            .dropped_releases(plan, &state)
            .into_iter()
            .map(|release| &release.address);
        let failed = plan
            .errors
            .iter()
            .filter_map(|error| error.address.as_ref());
        let mut providers: BTreeSet<_> = changed
            .chain(dropped)
            .chain(failed)
            .filter_map(|address| self.provider_behind(address))
            .collect();
        let is_transient = |error| {
            matches!(
                self.class_of(error),
                Class::Transient | Class::TransientAfterGrant
            )
        };
        if plan
            .errors
            .iter()
            .any(|error| error.address.is_none() && is_transient(error))
        {
            let blocks = leg.wanted.as_ref().unwrap_or(&leg.allowed);
            providers.extend(
                blocks
                    .iter()
                    .filter_map(|block| self.project.cluster_provider(block))
                    .cloned(),
            );
        }
        // Under `single_step` the cluster comes in the same apply, and there is nothing to ask yet.
        providers.retain(|provider| !self.awaits_its_cluster(provider, plan));
        providers
    }

    /// Whether this plan has yet to create the provider's cluster, or something else that it reads.
    pub(in crate::engine) fn awaits_its_cluster(
        &self,
        provider: &ProviderAddress,
        plan: &Plan,
    ) -> bool {
        let created: BTreeSet<_> = plan
            .changes
            .iter()
            .filter(|change| change.action.creates())
            .map(|change| change.address.block())
            .collect();
        let owners = self.project.owners(provider);
        let mut inputs = self.project.inputs(provider).chain(&owners);
        let is_new_cluster = || {
            created
                .iter()
                .any(|block| self.project.catalog.is_cluster(block))
        };
        let depends_on_new_cluster = || {
            let parents = self
                .project
                .workspace
                .providers
                .get(provider)
                .into_iter()
                .flat_map(|block| &block.parents);
            self.project
                .workspace
                .with_ancestors(parents)
                .iter()
                .any(|block| created.contains(block) && self.project.catalog.is_cluster(block))
        };
        inputs.any(|input| created.contains(input)) || is_new_cluster() && depends_on_new_cluster()
    }
}
