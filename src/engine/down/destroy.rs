//! Takes one phase of `down` from its gates, through its plan, to its apply.

use std::collections::BTreeSet;

use super::teardown::{Teardown, Wave};
use crate::catalog::Class;
use crate::engine::failure::{Attempts, Failure};
use crate::engine::releases::is_release;
use crate::engine::step::{Attempt, beyond_step, is_old, unsettled_moves};
use crate::engine::{Run, some_of};
use crate::model::address::{InstanceAddress, Target};
use crate::model::change::{Action, Diagnostic};
use crate::model::event::Activity;
use crate::model::problem::Problem;
use crate::model::state::Instance;
use crate::ports::terraform::{Plan, PlanMode, Scope};

/// Exact addresses: a module's would also have Terraform refresh its in-cluster members.
pub fn destroy_targets<'s>(instances: impl IntoIterator<Item = &'s Instance>) -> Vec<Target> {
    let resources = instances.into_iter().map(|instance| InstanceAddress {
        key: None,
        ..instance.address.clone()
    });
    resources
        .collect::<BTreeSet<_>>()
        .into_iter()
        .map(Target::Resource)
        .collect()
}

fn says_not_found(error: &Diagnostic) -> bool {
    let text = error.text().to_lowercase();
    ["not found", "notfound", "404", "does not exist"]
        .iter()
        .any(|words| text.contains(words))
}

impl Run<'_> {
    pub(super) async fn destroy(
        &self,
        teardown: &Teardown,
        index: usize,
        mut untargeted: bool,
        mut rehearsed: Option<Plan>,
    ) -> Result<(), Problem> {
        let (project, phase) = (self.project, &teardown.phases[index]);
        // A refresh plans the configuration too, and loses a cluster that is tainted or to be
        // replaced. In an untargeted plan it would also dial clusters that are gone by now, so
        // where a cloud provider needs its data sources read, the plan stays targeted.
        let has_clusters = project.cluster_providers().next().is_some();
        let others = project
            .workspace
            .providers
            .keys()
            .filter(|provider| !project.catalog.is_cluster_provider(provider));
        untargeted &= !has_clusters || self.data_sources(&others.cloned().collect()).is_empty();
        let mut refresh = phase.wave == Wave::Cloud && !(untargeted && has_clusters);
        let mut attempts = Attempts::new(project.config.max_attempts, true);
        let (mut settled, mut has_failed) = (false, false);
        loop {
            let before = self.state();
            let doomed: Vec<_> = phase.instances(&before).collect();
            if doomed.is_empty() {
                return Ok(());
            }
            self.open_gates(&doomed, has_failed).await?;
            if !refresh {
                self.renew_other_providers(&doomed).await?;
            }
            let scope = if untargeted {
                Scope::Whole
            } else {
                Scope::Targets(destroy_targets(doomed.iter().copied()))
            };
            // Without a refresh, the same targets and the same state give the same plan.
            let still_holds = |plan: &Plan| {
                let is_current = plan.based_on.as_ref() == Some(&self.state().version);
                is_current && !refresh && !untargeted && !is_old(plan)
            };
            let plan = match rehearsed.take().filter(still_holds) {
                Some(plan) => plan,
                None => {
                    let mode = PlanMode::Destroy { refresh };
                    self.make_plan(Activity::Planning, mode, scope).await?
                }
            };
            let moves = unsettled_moves(&plan.errors);
            if !moves.is_empty() && !std::mem::replace(&mut settled, true) {
                self.settle_moves(moves).await?;
                continue;
            }
            let failure = if plan.errors.is_empty() {
                check_destroy_plan(&plan, teardown, index, &doomed)?;
                match self.carry_out(plan, &teardown.positions).await? {
                    Attempt::Done => return Ok(()),
                    Attempt::PlanAnew => continue,
                    Attempt::Failed(failure) => *failure,
                }
            } else if refresh && !self.has_error(&plan.errors, Class::Locked) {
                // After a failed `up`, the configuration may not be plannable at all.
                self.warn(format!(
                    "planning without a refresh, which failed: {}",
                    plan.errors[0].summary
                ));
                (refresh, has_failed) = (false, true);
                continue;
            } else {
                Failure {
                    errors: plan.errors,
                    ..Failure::default()
                }
            };
            let is_first_failure = !std::mem::replace(&mut has_failed, true);
            let may_be_gone = !refresh
                && failure.errors.iter().any(says_not_found)
                && !self.has_error(&failure.errors, Class::StateNotSaved)
                && self.ports.stop.check().is_ok();
            if may_be_gone {
                let goes_on = if phase.wave == Wave::Cloud {
                    refresh = is_first_failure;
                    untargeted &= !refresh;
                    is_first_failure
                } else {
                    let state = self.state();
                    let left = phase.instances(&state);
                    self.drop_vanished(left.filter(|left| !is_release(&left.address)))
                        .await?
                };
                if goes_on {
                    self.note(
                        "something was deleted outside Terraform, so this step is planned again",
                    );
                    continue;
                }
            }
            let retry = self.retry_after(failure, &mut attempts).await;
            retry.map_err(|problem| match may_be_gone && phase.wave != Wave::Cloud {
                true => problem.hint(format!(
                    "for an object that is really gone: {} state rm ADDRESS",
                    self.ports.terraform.command()
                )),
                false => problem,
            })?;
        }
    }

    /// A drain cannot be undone. So before it, the first plan must be possible and pass its checks:
    /// the variables are there, the lock is free, and no hook objects. Returns that plan if the
    /// phase could use it.
    pub(super) async fn rehearse(&self, teardown: &Teardown) -> Result<Option<Plan>, Problem> {
        let Some(phase) = teardown.phases.first() else {
            return Ok(None);
        };
        let state = self.state();
        let doomed: Vec<_> = phase.instances(&state).collect();
        if phase.wave != Wave::Cloud {
            self.renew_other_providers(&doomed).await?;
        }
        let scope = Scope::Targets(destroy_targets(doomed));
        let plan = |refresh| {
            self.make_plan(
                Activity::Planning,
                PlanMode::Destroy { refresh },
                scope.clone(),
            )
        };
        let mut made = plan(false).await?;
        let moves = unsettled_moves(&made.errors);
        if !moves.is_empty() {
            self.settle_moves(moves).await?;
            made = plan(false).await?;
        }
        // A cloud provider may need its own data sources read, as the phase itself would do.
        if !made.errors.is_empty()
            && phase.wave == Wave::Cloud
            && !self.has_error(&made.errors, Class::Locked)
        {
            made = plan(true).await?;
        }
        if !made.errors.is_empty() {
            return Err(self
                .explain(
                    "the teardown cannot be planned, so nothing was drained".to_owned(),
                    &made.errors,
                    None,
                )
                .await);
        }
        self.check_plan(phase.stages.iter().copied(), &made).await?;
        Ok(Some(made).filter(|_| phase.wave != Wave::Cloud))
    }
}

/// The plan may delete only this phase and earlier ones, and must delete all of this one.
fn check_destroy_plan(
    plan: &Plan,
    teardown: &Teardown,
    index: usize,
    doomed: &[&Instance],
) -> Result<(), Problem> {
    let is_due = |address: &InstanceAddress| {
        teardown.phases[..=index]
            .iter()
            .any(|phase| phase.blocks.contains(&address.block()))
    };
    // OpenTofu forgets a resource whose lifecycle says `destroy = false`.
    beyond_step(plan.changes.iter().filter(|change| {
        !matches!(change.action, Action::Delete | Action::Forget) || !is_due(&change.address)
    }))?;
    let planned: BTreeSet<_> = plan
        .changes
        .iter()
        .flat_map(|change| change.moved_from.iter().chain([&change.address]))
        .collect();
    // A refresh finds cloud resources that are already gone. Nothing is refreshed in a cluster.
    let trusts_refresh = teardown.phases[index].wave == Wave::Cloud;
    let missing: Vec<_> = doomed
        .iter()
        .map(|instance| &instance.address)
        .filter(|address| !trusts_refresh && !planned.contains(address))
        .collect();
    if missing.is_empty() {
        return Ok(());
    }
    let title = format!("the plan shows no delete for {}", some_of(missing));
    let reason = "it was not applied, since it could drop those objects from the state and leave \
                  them running";
    Err(Problem::failed(title)
        .note(reason)
        .hint("run this command again"))
}
