//! Makes plans, and keeps the one that a later request may use again.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{BuildHasher, RandomState};

use jiff::Timestamp;

use super::tunnels::rules::needed;
use super::{Access, tunnels};
use crate::engine::facts::later_steps::may_reach_ambient_cluster;
use crate::engine::facts::repeats::{self, Frozen};
use crate::engine::facts::{moves, plans, targets};
use crate::model::address::{Blocks, ModulePath, Providers, Target};
use crate::model::change::Diagnostic;
use crate::model::event::{Activity, Event};
use crate::model::problem::{Problem, Result};
use crate::model::state::Version;
use crate::ports::terraform::{Plan, PlanMode, PlanRequest, Scope};
use crate::project::catalog::Class;
use crate::project::workspace::{CallSite, Pins};

/// How often one plan is tried while its tunnel keeps ending.
const MAX_PLANS: u32 = 3;

impl Access<'_> {
    pub async fn plan(&mut self, mode: PlanMode, scope: Scope) -> Result<Plan> {
        let activity = match mode {
            PlanMode::RefreshOnly => Activity::Refreshing,
            _ => Activity::Planning,
        };
        self.plan_as(activity, mode, scope).await
    }

    pub async fn plan_as(
        &mut self,
        activity: Activity,
        mode: PlanMode,
        scope: Scope,
    ) -> Result<Plan> {
        let replace = if mode == PlanMode::Normal {
            self.to_replace.clone()
        } else {
            Vec::new()
        };
        let request = PlanRequest {
            mode,
            scope,
            replace,
            frozen: Blocks::new(),
            pinned: BTreeMap::new(),
        };
        self.plan_for(activity, request).await
    }

    /// Gives these calls one result in the plans of all steps from now on.
    pub fn pin_values(&mut self, sites: &BTreeSet<CallSite>) {
        if sites.is_empty() {
            return;
        }
        let pins = self.pins.get_or_insert_with(|| {
            // The standard library takes this hasher's 128-bit key from the operating system.
            let random = RandomState::new();
            Pins {
                sites: BTreeSet::new(),
                time: format!("{:.0}", Timestamp::now()),
                seed: format!("{:?}", [random.hash_one(0), random.hash_one(1)]),
            }
        });
        pins.sites.extend(sites.iter().cloned());
    }

    fn pinning_overrides(&self) -> BTreeMap<ModulePath, String> {
        match &self.pins {
            Some(pins) => self.project.workspace.pinning_overrides(pins),
            None => BTreeMap::new(),
        }
    }

    /// Plans a refresh that gives the outputs the values that the steps have had.
    pub async fn plan_outputs(&mut self) -> Result<Plan> {
        let request = PlanRequest {
            mode: PlanMode::RefreshOnly,
            scope: Scope::Whole,
            replace: Vec::new(),
            frozen: Blocks::new(),
            pinned: self.pinning_overrides(),
        };
        self.plan_for(Activity::Refreshing, request).await
    }

    /// Makes a step's plan, which leaves these blocks as they are.
    pub async fn plan_frozen(&mut self, scope: Scope, frozen: &Frozen) -> Result<Plan> {
        let mut request = PlanRequest {
            mode: PlanMode::Normal,
            scope,
            replace: self.to_replace.clone(),
            frozen: Blocks::new(),
            pinned: self.pinning_overrides(),
        };
        request.replace.extend(frozen.replace.iter().cloned());
        for declaration in &frozen.blocks {
            request
                .frozen
                .extend(self.project.workspace.blocks_of(declaration));
        }
        // If a `fileset()` may list the override file, only a plan without that file can show it.
        let has_file = !request.pinned.is_empty() || !request.frozen.is_empty();
        let mut bare = None;
        if has_file && self.project.workspace.has_computed_fileset() {
            let without_file = PlanRequest {
                frozen: Blocks::new(),
                pinned: BTreeMap::new(),
                ..request.clone()
            };
            bare = Some(Box::pin(self.plan_for(Activity::Planning, without_file)).await?);
        }
        let plan = Box::pin(self.plan_for(Activity::Planning, request)).await?;
        if let Some(bare) = &bare {
            repeats::check_nothing_added(bare, &plan)?;
        }
        Ok(plan)
    }

    async fn plan_for(&mut self, activity: Activity, request: PlanRequest) -> Result<Plan> {
        if let Some(cached) = self.cached_plan.take_if(|cached| cached.request == request)
            && !plans::is_old(&cached, cached.made.elapsed())
        {
            return Ok(cached);
        }
        repeats::check_filesets(&self.project, &request)?;
        let mut plan = self.plan_through_tunnels(activity, &request).await?;
        let destroys = matches!(request.mode, PlanMode::Destroy { .. });
        for error in &mut plan.errors {
            error.is_of_delete = destroys;
        }
        for stored in std::mem::take(&mut plan.vanished) {
            let address = self.moves.get(&stored).cloned().unwrap_or(stored);
            plan.vanished.insert(address);
        }
        if !plan.errors.is_empty() {
            self.name_providers(&mut plan.errors);
            return Ok(plan);
        }
        if request.mode == PlanMode::Normal {
            plan.vanished
                .extend(plans::silently_dropped(&self.project, &self.state, &plan));
        }
        if let Some(planned_on) = &plan.based_on {
            self.check_state_is_unchanged(planned_on)?;
        }
        Ok(plan)
    }

    /// An encrypted plan does not tell which state it was made from, so that is checked before its
    /// apply. Terraform itself refuses the plan if the state is written after this check.
    pub async fn check_encrypted_plan(&mut self, plan: &Plan) -> Result<()> {
        if plan.based_on.is_none()
            && let Some(version) = self.ports.terraform.version_before_apply(plan).await?
        {
            self.check_state_is_unchanged(&version)?;
        }
        Ok(())
    }

    /// An error from an expression in a provider's block has only a file and a line. This adds
    /// which provider that is.
    fn name_providers(&self, errors: &mut [Diagnostic]) {
        for error in errors {
            if error.address.is_none() && error.provider.is_none() {
                let workspace = &self.project.workspace;
                error.provider = error
                    .location
                    .iter()
                    .find_map(|at| workspace.provider_at(at))
                    .cloned();
            }
        }
    }

    fn check_state_is_unchanged(&mut self, planned_on: &Version) -> Result<()> {
        let last_read = &self.state.version;
        let is_still_unwritten = last_read.lineage.is_empty() && planned_on.serial == 0;
        if planned_on == last_read || is_still_unwritten {
            return Ok(());
        }
        self.state_changed_elsewhere = true;
        Err(
            Problem::failed("someone else has changed the state during this run")
                .note("nothing more was applied, since two runs at once can undo each other's work")
                .hint("once the other run has ended, run this command again"),
        )
    }

    /// If a tunnel ends during a plan, the plan is made again. If the tunnel stays down or keeps
    /// ending, the plan gets an error that says so.
    async fn plan_through_tunnels(
        &mut self,
        activity: Activity,
        request: &PlanRequest,
    ) -> Result<Plan> {
        let was_started = |index| self.tunnels.was_started(index);
        let providers = needed(&self.project, &self.state, request, was_started);
        let mut tries = 0;
        loop {
            let mut down = tunnels::open(self, &providers).await?;
            self.emit(Event::ActivityStarted { activity });
            let mut tokens = self.tokens(None);
            // A step's plan keeps the kubeconfig, since a `host` may turn out to be null.
            tokens.may_go_astray = matches!(activity, Activity::Surveying)
                && may_reach_ambient_cluster(&self.project, &self.state);
            let mut plan = self.ports.terraform.plan(request, &tokens).await?;
            // An interrupted plan is incomplete, whatever it says.
            self.ports.stop.check()?;
            let ended = tunnels::ended(self, &providers);
            tries += 1;
            if ended.is_empty() || !down.is_empty() || tries == MAX_PLANS {
                if down.is_empty() {
                    down.extend(
                        ended
                            .iter()
                            .map(|provider| tunnels::down_error(self, provider)),
                    );
                }
                plan.errors.splice(..0, down);
                return Ok(plan);
            }
            self.note("a tunnel ended during that plan, so it is made anew");
        }
    }

    /// Plans with these targets. If Terraform refuses because they leave out a pending `moved`
    /// block, it plans again with that block's addresses added.
    pub async fn plan_with_moves(
        &mut self,
        mode: PlanMode,
        mut targets: Vec<Target>,
    ) -> Result<Plan> {
        let first = self.plan(mode, Scope::Targets(targets.clone())).await?;
        let ends = moves::missing_targets(&first.errors);
        if ends.is_empty() {
            return Ok(first);
        }
        targets.extend(ends);
        self.plan(mode, Scope::Targets(targets)).await
    }

    /// Plans a refresh of these blocks and their ancestors.
    pub async fn refresh(&mut self, blocks: &Blocks) -> Result<Plan> {
        let targets = targets::to_refresh(&self.project, &self.state, blocks);
        self.plan_with_moves(PlanMode::RefreshOnly, targets).await
    }

    /// Plans a refresh of the blocks that give these providers their credentials. If another
    /// instance of such a block fails, as the lookup of a deleted cluster does, only the instances
    /// that these providers read are refreshed.
    pub async fn refresh_for(&mut self, providers: &Providers, sources: &Blocks) -> Result<Plan> {
        let plan = self.refresh(sources).await?;
        if plan.errors.is_empty() || self.project.has_error(&plan.errors, Class::Locked) {
            return Ok(plan);
        }
        match targets::to_refresh_for(&self.project, &self.state, providers, sources) {
            Some(targets) => self.plan_with_moves(PlanMode::RefreshOnly, targets).await,
            None => Ok(plan),
        }
    }

    /// A plan holds what its data sources read when it was made. So it must not be applied after
    /// anything that can change their answers: an apply, a hook, a wait or a repair.
    pub fn drop_cached_plans(&mut self) {
        self.cached_plan = None;
        if let Some((providers, _)) = self.renewal.take() {
            for provider in providers {
                self.connections.known.remove(&provider);
            }
        }
    }

    /// The next request for the same plan gets this one, unless it has got old.
    pub fn cache_plan(&mut self, plan: Plan) {
        self.cached_plan = Some(plan);
    }

    /// Call this after a change outside Terraform. Only a plan without a refresh is still valid.
    pub fn drop_refreshed_plan(&mut self) {
        self.cached_plan.take_if(|plan| plan.is_refreshed());
    }

    /// Whether applying a plan without changes would still update the dependencies in the state.
    /// The state inside the plan file decides. If that is encrypted, the code decides.
    pub async fn would_store_dependencies(&self, plan: &Plan) -> bool {
        if !plans::has_stale_dependencies(&self.project, &self.state) {
            return false;
        }
        if plan.based_on.is_none() {
            return true;
        }
        let planned = self.ports.terraform.refreshed(plan).await;
        planned.is_ok_and(|planned| plans::differ_in_dependencies(&self.state, &planned))
    }
}
