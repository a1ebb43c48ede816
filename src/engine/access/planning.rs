//! Makes plans, and keeps the one that a later request may use again.

use super::tunnels::rules::needed;
use super::{Access, tunnels};
use crate::engine::facts::{moves, plans, targets};
use crate::model::address::{Blocks, Target};
use crate::model::event::{Activity, Event};
use crate::model::problem::{Problem, Result};
use crate::ports::terraform::{Plan, PlanMode, PlanRequest, Scope};

/// How often one plan is tried while its tunnel keeps ending.
const MOST_PLANS: u32 = 3;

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
        let mut replace = self.to_replace.clone();
        replace.retain(|_| mode == PlanMode::Normal);
        let request = PlanRequest {
            mode,
            scope,
            replace,
        };
        if let Some(cached) = self.cached_plan.take_if(|cached| cached.request == request)
            && !plans::is_old(&cached, cached.made.elapsed())
        {
            return Ok(cached);
        }
        let mut plan = self.plan_through_tunnels(activity, &request).await?;
        let destroys = matches!(mode, PlanMode::Destroy { .. });
        plan.errors
            .iter_mut()
            .for_each(|error| error.is_of_delete = destroys);
        let stored = std::mem::take(&mut plan.vanished).into_iter();
        plan.vanished
            .extend(stored.map(|it| self.moves.get(&it).cloned().unwrap_or(it)));
        if !plan.errors.is_empty() {
            // An expression that fails within a provider's block has only a place.
            for error in plan.errors.iter_mut().filter(|it| it.address.is_none()) {
                let own = error
                    .location
                    .iter()
                    .find_map(|at| self.project.workspace.provider_at(at));
                error.provider = error.provider.take().or(own.cloned());
            }
            return Ok(plan);
        }
        if request.mode == PlanMode::Normal {
            plan.vanished
                .extend(plans::passed_over(&self.project, &self.state, &plan));
        }
        let known = &self.state.version;
        let is_first = |serial| known.lineage.is_empty() && serial == 0;
        if plan
            .based_on
            .as_ref()
            .is_some_and(|found| found != known && !is_first(found.serial))
        {
            self.state_changed_elsewhere = true;
            return Err(Problem::failed("someone else has changed the state during this run")
                .note("nothing more was applied, since two runs at once can undo each other's work")
                .hint("once the other run has ended, run this command again"));
        }
        Ok(plan)
    }

    /// A plan that was made while a tunnel was down is made again, and in the end given an error.
    async fn plan_through_tunnels(
        &mut self,
        activity: Activity,
        request: &PlanRequest,
    ) -> Result<Plan> {
        let providers = needed(&self.project, &self.state, request, |it| {
            self.tunnels.was_started(it)
        });
        let mut tries = 0;
        loop {
            let mut down = tunnels::open(self, &providers).await?;
            self.emit(Event::ActivityStarted { activity });
            let mut plan = self.ports.terraform.plan(request).await?;
            // An interrupted plan is incomplete, whatever it says.
            self.ports.stop.check()?;
            let ended = tunnels::ended(self, &providers);
            tries += 1;
            if ended.is_empty() || !down.is_empty() || tries == MOST_PLANS {
                if down.is_empty() {
                    down.extend(ended.iter().map(|it| tunnels::is_down(self, it)));
                }
                plan.errors.splice(..0, down);
                return Ok(plan);
            }
            self.note("a tunnel ended during that plan, so it is made anew");
        }
    }

    /// Plans with these targets and, if Terraform asks for them, the ends of pending moves.
    pub async fn plan_with_moves(
        &mut self,
        mode: PlanMode,
        mut targets: Vec<Target>,
    ) -> Result<Plan> {
        let first = self.plan(mode, Scope::Targets(targets.clone())).await?;
        let ends = moves::unsettled(&first.errors);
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

    /// A plan holds what its data sources read when it was made. So it must not be applied after
    /// anything that can change their answers: an apply, a hook, a wait or a repair.
    pub fn drop_cached_plans(&mut self) {
        self.cached_plan = None;
        for provider in self.renewal.take().into_iter().flat_map(|(all, _)| all) {
            self.connections.known.remove(&provider);
        }
    }

    /// The next request for the same plan gets this one, unless it has got old.
    pub fn cache_plan(&mut self, plan: Plan) {
        self.cached_plan = Some(plan);
    }

    /// After a change behind Terraform's back, only a plan that has read nothing is still good.
    pub fn drop_refreshed_plan(&mut self) {
        self.cached_plan.take_if(|plan| plan.is_refreshed());
    }

    /// Whether the apply of a plan without changes would still store other dependencies. The state
    /// inside the plan has the last word, unless the plan is encrypted.
    pub async fn would_store_dependencies(&self, plan: &Plan) -> bool {
        if !plans::has_stale_edges(&self.project, &self.state) {
            return false;
        }
        if plan.based_on.is_none() {
            return true;
        }
        let planned = self.ports.terraform.refreshed(plan).await;
        planned.is_ok_and(|planned| plans::differ_in_edges(&self.state, &planned))
    }
}
