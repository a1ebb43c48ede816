//! Refresh-only plans: they read fresh credentials, and record moves.

use std::collections::BTreeSet;
use std::iter::zip;

use crate::engine::Run;
use crate::engine::failure::{Attempts, Failure};
use crate::model::address::{InstanceAddress, Key, ResourceAddress, Target};
use crate::model::change::Diagnostic;
use crate::model::event::Activity;
use crate::model::problem::Problem;
use crate::ports::terraform::{Plan, PlanMode, Scope};
use crate::split;
use crate::workspace::Moved;

/// A pending move fails every targeted plan that lacks one of its ends, and the error lists the
/// missing ones. They must never be added to a destroy plan, which would destroy them.
pub fn unsettled_moves(errors: &[Diagnostic]) -> Vec<Target> {
    let errors = errors.iter().filter(|error| {
        error
            .summary
            .starts_with("Moved resource instances excluded")
    });
    let quoted = errors
        .flat_map(|error| error.detail.lines())
        .filter_map(|line| line.trim().strip_prefix("-target="));
    quoted
        .filter_map(|text| serde_json::from_str::<String>(text).ok()?.parse().ok())
        .collect()
}

/// For a move that leaves the instance in its block. Where neither end has a key, any will do.
fn changes_key(moved: &Moved, instance: &InstanceAddress) -> bool {
    fn keys(target: &Target) -> Vec<&Option<Key>> {
        let (module, own) = match target {
            Target::Module(module) => (module, None),
            Target::Resource(resource) => (&resource.module, Some(&resource.key)),
        };
        module.0.iter().map(|(_, key)| key).chain(own).collect()
    }
    let stored = Target::Resource(instance.clone());
    let ends: Vec<_> = zip(keys(&moved.from), keys(&moved.to)).collect();
    ends.iter().any(|(from, to)| from != to)
        && zip(ends, keys(&stored))
            .all(|((from, to), key)| from == key || from.is_none() && to.is_none())
}

impl Run<'_> {
    /// Plans a refresh of these blocks and their ancestors. Writes nothing.
    pub(in crate::engine) async fn refresh(
        &self,
        blocks: &BTreeSet<ResourceAddress>,
    ) -> Result<Plan, Problem> {
        let known = self
            .state()
            .instances
            .iter()
            .map(|instance| instance.address.clone())
            .collect();
        let allowed = |block: &ResourceAddress| blocks.contains(block);
        let mut targets = split::targets(&self.project.workspace, blocks, &allowed, &known).list;
        if targets.is_empty() {
            // Their modules have no instances. A target without keys is valid and matches nothing.
            targets.extend(
                blocks
                    .iter()
                    .filter_map(|block| block.to_string().parse().ok()),
            );
        }
        self.refresh_targets(targets).await
    }

    pub(in crate::engine) async fn refresh_targets(
        &self,
        mut targets: Vec<Target>,
    ) -> Result<Plan, Problem> {
        let plan = |targets| {
            self.make_plan(
                Activity::Refreshing,
                PlanMode::RefreshOnly,
                Scope::Targets(targets),
            )
        };
        let first = plan(targets.clone()).await?;
        let moved = unsettled_moves(&first.errors);
        if moved.is_empty() {
            return Ok(first);
        }
        targets.extend(moved);
        plan(targets).await
    }

    /// Applies a refresh, unless it would drop a Helm release that is not known to be gone.
    pub(in crate::engine) async fn store_refresh(&self, plan: &Plan) -> Result<(), Problem> {
        let state = self.state();
        let dropped = self.dropped_releases(plan, &state).into_iter();
        let providers = dropped
            .map(|release| self.project.provider_of(release).clone())
            .collect::<BTreeSet<_>>();
        let mut failure = Failure::default();
        if !providers.is_empty() {
            self.connect(&providers, &self.ports.terraform.refreshed(plan).await?)
                .await?;
            // Boxed, because a check may renew credentials, and a renewal can be stored.
            failure
                .doubts
                .extend(Box::pin(self.doubt_about(plan)).await);
        }
        if failure.doubts.is_empty() {
            failure.errors = self.ports.terraform.apply(plan).await?.errors;
            if failure.errors.is_empty() {
                return self.read_state().await.map(drop);
            }
        }
        self.retry_after(failure, &mut Attempts::new(1, false))
            .await
    }

    /// Records pending moves in the state, and changes nothing else.
    pub(in crate::engine) async fn settle_moves(&self, ends: Vec<Target>) -> Result<(), Problem> {
        let plan = self.refresh_targets(ends).await?;
        if !plan.errors.is_empty() {
            return Err(self
                .explain(
                    "the pending moves cannot be recorded".to_owned(),
                    &plan.errors,
                    None,
                )
                .await);
        }
        if self.prompts() {
            self.show_diff(&plan).await?;
            self.get_consent(&[], "Record these moves in the state?")
                .await?;
        }
        self.store_refresh(&plan).await?;
        self.note("recorded the pending moves in the state");
        Ok(())
    }

    /// Takes the pending moves as made, in memory only.
    pub(in crate::engine) async fn assume_moves(&self, ends: Vec<Target>) -> Result<(), Problem> {
        let plan = self.refresh_targets(ends).await?;
        if plan.errors.is_empty() {
            self.state
                .replace(self.ports.terraform.refreshed(&plan).await?.into());
        }
        Ok(())
    }

    /// The objects in the state that a `moved` block has yet to move.
    pub(in crate::engine) fn pending_moves(&self) -> Vec<Target> {
        let state = self.state();
        let moved = &self.project.workspace.moved;
        let pending = state.managed().filter(|instance| {
            let block = instance.address.block();
            let is_configured = self.project.workspace.resources.contains_key(&block);
            let mut moves = moved.iter().filter(|moved| moved.from.touches(&block));
            moves.any(|moved| match moved.to.touches(&block) {
                true => changes_key(moved, &instance.address),
                false => !is_configured,
            })
        });
        pending
            .map(|instance| Target::Resource(instance.address.clone()))
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_change_of_key_is_pending_only_for_the_old_key() {
        for (from, to, instance, expected) in [
            ("module.m", "module.m[0]", "module.m.a.b[1]", true),
            ("module.m", "module.m[0]", "module.m[0].a.b", false),
            ("module.m", "module.m[0]", "module.m[1].a.b", false),
            ("a.b[0]", "a.b", "a.b[0]", true),
            ("a.b[0]", "a.b", "a.b", false),
            ("module.m.a.b", "module.m.a.b[0]", "module.m[2].a.b", true),
            (
                "module.m",
                "module.m.module.n",
                "module.m.module.n.a.b",
                false,
            ),
        ] {
            let moved = Moved {
                from: from.parse().unwrap(),
                to: to.parse().unwrap(),
            };
            let found = changes_key(&moved, &instance.parse().unwrap());
            assert_eq!(found, expected, "{moved:?} {instance}");
        }
    }

    #[test]
    fn the_missing_ends_are_read_from_terraform_s_error() {
        let error = Diagnostic {
            summary: "Moved resource instances excluded by targeting".to_owned(),
            detail: "add these:\n  -target=\"module.m[\\\"k\\\"].a.b\"\n  -target=\"a.c\"\n\nNote"
                .to_owned(),
            ..Diagnostic::default()
        };
        let ends: Vec<_> = unsettled_moves(&[error])
            .iter()
            .map(Target::to_string)
            .collect();
        assert_eq!(ends, ["module.m[\"k\"].a.b", "a.c"]);
    }
}
