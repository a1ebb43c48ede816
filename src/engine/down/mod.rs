//! `down`: empties the clusters, then destroys the cloud resources stage by stage in reverse.

mod destroy;
mod drain;
mod freshen;
mod protection;
mod reach;
mod teardown;

use std::collections::BTreeSet;

pub use self::destroy::destroy_targets;
use self::drain::Round;
pub use self::drain::{Drain, held_by};
use self::teardown::{Phase, Teardown};
use super::approval::Item;
use super::hooks::Hook;
use super::{Run, some_of};
use crate::model::address::InstanceAddress;
use crate::model::change::{Action, Counts};
use crate::model::event::Event;
use crate::model::problem::{Problem, ProblemKind};
use crate::ports::terraform::Plan;

/// All that `down` finds out before it changes anything.
pub struct Prospect {
    pub teardown: Teardown,
    /// In-cluster objects whose cluster is out of reach for good.
    pub forgotten: Vec<InstanceAddress>,
    pub drains: Vec<Drain>,
}

impl Prospect {
    /// Everything that an approval must cover, but for the deletes.
    pub fn side_items(&self) -> Vec<Item> {
        let drained = self
            .drains
            .iter()
            .flat_map(|drain| drain.items(&drain.objects));
        self.forgotten_items().chain(drained).collect()
    }

    fn forgotten_items(&self) -> impl Iterator<Item = Item> {
        self.forgotten
            .iter()
            .map(|address| Item::new(address, Action::Forget))
    }
}

impl Run<'_> {
    fn teardown(&self) -> Teardown {
        Teardown::new(
            self.project,
            &self.order,
            &self.state(),
            self.options.through.unwrap_or(0),
        )
    }

    pub(super) async fn prospect(&self) -> Result<Prospect, Problem> {
        let teardown = self.teardown();
        self.check_protection(&teardown)?;
        let reached = self.reach_clusters(&teardown).await?;
        let state = self.state();
        let forgotten = teardown.instances(&state).filter(|instance| {
            self.project.is_in_cluster(instance)
                && reached.lost.contains(self.project.provider_of(instance))
        });
        let forgotten: BTreeSet<_> = forgotten.map(|instance| instance.address.clone()).collect();
        let drains = self.list_drains(&teardown, &reached.open).await?;
        // The refresh may have recorded moves.
        Ok(Prospect {
            teardown: self.teardown(),
            forgotten: forgotten.into_iter().collect(),
            drains,
        })
    }

    pub(super) async fn tear_down(&self) -> Result<(), Problem> {
        self.connections.stores_renewals.set(true);
        // First, since a provider finds its cluster under the new address only.
        let moves = self.pending_moves();
        if !moves.is_empty() {
            match self.settle_moves(moves).await {
                // The objects that stand in the way may be about to be forgotten.
                Err(problem)
                    if problem.kind == ProblemKind::Failed
                        && self.options.forget_unreachable.is_given()
                        && !self.overtaken.get() => {}
                settled => settled?,
            }
        }
        let prospect = self.prospect().await?;
        let state = self.state();
        let deleted = prospect
            .teardown
            .instances(&state)
            .filter(|instance| !prospect.forgotten.contains(&instance.address));
        let deletes = deleted.map(|instance| Item::new(&instance.address, Action::Delete));
        self.check_approved(&deletes.chain(prospect.side_items()).collect::<Vec<_>>())?;
        drop(state);

        self.forget(&prospect).await?;
        let moves = self.pending_moves();
        if !moves.is_empty() {
            self.settle_moves(moves).await?;
        }
        // Objects that have just moved are only now under their `prevent_destroy`.
        let teardown = self.teardown();
        self.check_protection(&teardown)?;
        let busy: Vec<_> = prospect
            .drains
            .iter()
            .filter(|drain| !drain.objects.is_empty())
            .collect();
        let rehearsed = match busy.is_empty() {
            true => None,
            false => self.rehearse(&teardown).await?,
        };
        for drain in busy {
            self.get_consent_to_drain(drain, &drain.objects).await?;
        }

        let phases = self.go_through_phases(&teardown, &prospect.drains, rehearsed);
        if let Err(problem) = phases.await {
            for instance in teardown.instances(&self.state()) {
                let stage = self
                    .order
                    .stage_of(&teardown.positions, &instance.address.block());
                self.journal.mark_unfinished(stage, problem.kind);
            }
            return Err(problem);
        }
        let state = self.state();
        let left: Vec<_> = teardown
            .instances(&state)
            .map(|instance| &instance.address)
            .collect();
        match left.is_empty() {
            true => Ok(()),
            false => Err(
                Problem::failed(format!("the state still holds {}", some_of(left)))
                    .hint("run this command again"),
            ),
        }
    }

    async fn forget(&self, prospect: &Prospect) -> Result<(), Problem> {
        let addresses = &prospect.forgotten;
        if addresses.is_empty() {
            return Ok(());
        }
        let items: Vec<_> = prospect.forgotten_items().collect();
        let title = "their cluster is out of reach, so these leave the state without being deleted"
            .to_owned();
        self.get_consent_for_list(
            title,
            addresses.iter().map(ToString::to_string).collect(),
            &items,
        )
        .await?;
        self.ports.stop.check()?;
        self.acted.set(true);
        let backup = self.ports.terraform.forget(addresses).await?;
        self.note(format!("the state from before is in {}", backup.display()));
        // Nothing is counted, but their stages have changed.
        for address in addresses {
            let stage = self
                .order
                .stage_of(&prospect.teardown.positions, &address.block());
            self.journal.count(stage, Counts::default());
        }
        self.read_state().await.map(drop)
    }

    async fn go_through_phases(
        &self,
        teardown: &Teardown,
        drains: &[Drain],
        mut rehearsed: Option<Plan>,
    ) -> Result<(), Problem> {
        let events = self.ports.events;
        let mut rounds = [Round::First, Round::Second].into_iter().peekable();
        let busy: BTreeSet<_> = teardown.phases.iter().map(|phase| phase.stage).collect();
        for idle in (self.options.through.unwrap_or(0)..self.project.split.stages.len())
            .rev()
            .filter(|stage| !busy.contains(stage))
        {
            self.journal.start(idle, events);
        }
        for (index, phase) in teardown.phases.iter().enumerate() {
            let (earlier, later) = (&teardown.phases[..index], &teardown.phases[index + 1..]);
            let count = |phases: &[Phase]| {
                phases
                    .iter()
                    .filter(|other| other.stage == phase.stage)
                    .count()
            };
            let (step, of) = (count(earlier) + 1, count(&teardown.phases));
            self.journal.start(phase.stage, events);
            for stage in phase.stages_beyond(earlier) {
                if self.has_hook(stage, Hook::BeforeDown) {
                    // The hook may change what Terraform reads.
                    rehearsed = None;
                    self.run_hook(stage, Hook::BeforeDown).await?;
                }
            }
            let is_due = |round: &Round| {
                !teardown.phases[index..]
                    .iter()
                    .any(|left| round.follows(left))
            };
            while let Some(round) = rounds.next_if(is_due) {
                for drain in drains {
                    self.drain(drain, round).await?;
                }
            }
            self.emit(Event::StepStarted {
                step,
                of,
                purpose: phase.wave.purpose().to_owned(),
            });
            let ends_all = later.is_empty() && self.options.through.is_none();
            self.destroy(teardown, index, ends_all, rehearsed.take())
                .await?;
            for stage in phase.stages_beyond(later) {
                self.run_hook(stage, Hook::AfterDown).await?;
            }
        }
        self.journal.finish(events);
        Ok(())
    }
}
