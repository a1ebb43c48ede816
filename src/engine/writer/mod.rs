//! The one way to change a state, a cluster or a cloud.
//!
//! Each write is a value, and `Writer::perform` alone carries one out. So no write can skip the
//! check for consent, be missing from the report, or leave an outdated plan in the cache. A shared
//! reference to the `Writer` can only look at what the run has done so far.

mod bound_values;
mod cluster_write;
mod consent;
pub mod journal;
pub mod permit;
mod plan_write;
mod review;
mod seen_values;
mod state_edit;
mod write;

use std::collections::BTreeSet;

use self::consent::Answer;
use self::journal::Journal;
use self::permit::Permit;
use self::seen_values::SeenValues;
use self::write::{Effect, Reach, Write};
use super::access::Access;
use super::approval::values::AgreedValues;
use super::approval::{Item, Proposal};
use super::facts::answers::{self, Comparison, Given, Reading};
use super::facts::request::Request;
use super::facts::step::sets_values;
use super::facts::{Done, Facts};
use crate::model::address::{Blocks, InstanceAddress};
use crate::model::problem::Result;
use crate::ports::terraform::Applied;

pub use self::bound_values::edits_so_far;
pub use self::cluster_write::{ClusterChange, ClusterWrite};
pub use self::plan_write::PlanWrite;
pub use self::state_edit::{RemoveState, StateEdit};

pub struct Writer<'a> {
    request: &'a Request,
    done: Done,
    journal: Journal<'a>,
    /// What the user has agreed to so far.
    agreed: Proposal,
    /// None until the user has said yes to the whole program at a terminal.
    answer: Option<Answer>,
    /// The values that the user has been shown under `--ask-each-step`.
    seen_in_steps: SeenValues,
    /// The values of the approval, with those that this run's hooks have changed since.
    bound_values: AgreedValues,
}

impl<'a> Writer<'a> {
    pub fn new(access: &Access<'a>, request: &'a Request) -> Self {
        let bound_values = request.approval().map(|approval| approval.values.clone());
        Self {
            request,
            done: Done::default(),
            journal: Journal::new(&access.project().split, access.ports().events),
            agreed: Proposal::default(),
            answer: None,
            seen_in_steps: SeenValues::default(),
            bound_values: bound_values.unwrap_or_default(),
        }
    }

    /// Carries out a write. The user must already have agreed to `items`, through `agree`. A write
    /// that only completes what was agreed, such as storing a refresh, has no items.
    pub async fn perform<W: Write>(
        &mut self,
        access: &mut Access<'_>,
        write: W,
        items: &[Item],
    ) -> Result<W::Output> {
        self.require_consent(access, items)?;
        if !write.is_due_after_stop() {
            access.stop().check()?;
        }
        let result = write.send(access, &Permit::new()).await;

        let effect = match &result {
            Ok(output) => write.effect(access, output),
            Err(_) => Effect::Failed,
        };
        let (name, subject) = write.describe();
        self.journal
            .add_write(name, subject, effect.outcome(access.stop()));
        if effect.may_have_changed_anything() {
            self.done.has_acted |= write.counts_as_acting();
            self.done.has_changed_objects |= write.reach() != Reach::StateAlone;
            match write.reach() {
                Reach::StateAlone | Reach::StateAndObjects => access.drop_cached_plans(),
                Reach::ObjectsAlone => access.drop_refreshed_plan(),
            }
            if let Ok(output) = &result {
                write.record(output, access, &mut self.done, &mut self.journal);
            }
        }
        result
    }

    pub fn request(&self) -> &'a Request {
        self.request
    }

    pub fn done(&self) -> &Done {
        &self.done
    }

    pub fn facts<'f>(&'f self, access: &'f Access<'_>) -> Facts<'f> {
        Facts {
            project: access.project(),
            request: self.request,
            state: access.state(),
            done: &self.done,
        }
    }

    pub fn journal(&self) -> &Journal<'a> {
        &self.journal
    }

    pub fn journal_mut(&mut self) -> &mut Journal<'a> {
        &mut self.journal
    }

    /// Notes that these blocks have had their step.
    pub fn finish_step(&mut self, blocks: Blocks) {
        self.done.blocks.extend(blocks);
    }

    /// Lets a later plan change a resource again that this run has changed.
    pub fn allow_another_change(&mut self, address: &InstanceAddress) {
        self.done.changed.remove(address);
    }

    /// Notes whether a resource's update does without the ephemeral value that the resource reads.
    pub fn note_plain_update(&mut self, address: &InstanceAddress, is_plain: bool) {
        if is_plain {
            self.done.plain_updates.insert(address.clone());
        } else {
            self.done.plain_updates.remove(address);
        }
    }

    /// Notes which data sources make up a value, so that their readers share a step.
    pub fn note_made_up_answers(&mut self, comparison: Comparison) {
        self.done.made_up_answers = comparison;
    }

    /// Notes which answers an apply has used. Call it once the state has been read again.
    pub fn note_given_answers(&mut self, access: &Access<'_>, applied: &Applied) {
        let reading = answers::reading(access.project(), access.state());
        if reading.is_empty() {
            return;
        }
        let done = applied
            .done
            .iter()
            .filter(|(_, action)| sets_values(*action));
        let changed = BTreeSet::from_iter(done.map(|(address, _)| address.clone()));
        for earlier in &mut self.done.given_answers {
            earlier.changed = &earlier.changed - &changed;
        }
        self.done.given_answers.push(Given { changed, reading });
    }

    /// Lets later readers get the answers that have changed between these readings around a hook.
    pub fn excuse_answers(&mut self, before: &Reading, after: &Reading) {
        for given in &mut self.done.given_answers {
            given.excuse(before, after);
        }
    }

    /// After a new survey, each block may need a step again.
    pub fn forget_steps(&mut self) {
        self.done.blocks.clear();
    }
}
