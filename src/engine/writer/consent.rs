//! Gets and keeps the user's consent, be it from a prompt, an approval file or `--auto-approve`.

use std::collections::BTreeSet;

use tokio::time::Instant;

use super::Writer;
use super::seen_values::SeenValues;
use crate::engine::access::Access;
use crate::engine::approval::{Item, Proposal};
use crate::engine::safety::check;
use crate::model::address::{Blocks, InstanceAddress};
use crate::model::problem::{Problem, Result};
use crate::model::some_of;
use crate::ports::terraform::Plan;

/// What the user was shown before saying yes to the whole program.
#[derive(Default)]
pub struct Answer {
    pub seen: SeenValues,
    /// The deferred blocks in clusters that this run does not create.
    pub in_old_clusters: Blocks,
}

impl Writer<'_> {
    /// Whether the run has yet to show its whole program and ask for it.
    pub fn is_question_due(&self) -> bool {
        let asks_once = self.request.prompts() && !self.request.asks_each_step;
        asks_once && !self.request.only_plans && self.answer.is_none()
    }

    pub fn has_answer(&self) -> bool {
        self.answer.is_some()
    }

    /// Makes the run ask its question again before the next action.
    pub fn withdraw_answer(&mut self) {
        self.answer = None;
    }

    /// Records that the user has said yes to the whole program. `shown` holds the plan whose diff
    /// was printed, and the resources that were printed from it.
    pub fn take_answer(
        &mut self,
        proposal: Proposal,
        shown: Option<(&Plan, BTreeSet<&InstanceAddress>)>,
        in_old_clusters: Blocks,
    ) {
        let mut seen = SeenValues::default();
        if let Some((plan, resources)) = shown {
            seen.remember_resources(plan, resources);
            seen.remember_outputs(plan);
        }
        self.agreed = proposal;
        self.answer = Some(Answer {
            seen,
            in_old_clusters,
        });
    }

    pub fn is_agreed(&self, items: &[Item]) -> bool {
        items
            .iter()
            .all(|item| self.agreed.covers(item) || check::is_own(&self.done, item))
    }

    /// Fails unless the person at the terminal says yes.
    pub async fn ask(&mut self, access: &Access<'_>, question: &str) -> Result<()> {
        let asked = Instant::now();
        let agrees = access
            .stop()
            .unless_stopped(access.ports().host.confirm(question))
            .await;
        self.journal.discount(asked.elapsed());
        if agrees? {
            Ok(())
        } else {
            Err(Problem::refused(
                "the answer was not yes, so the run stops here",
            ))
        }
    }

    /// Gets consent for these items. Under an approval, the approval must cover them. At a
    /// terminal, the user is asked `question`, unless the yes to the whole program already covers
    /// the items.
    pub async fn agree(
        &mut self,
        access: &Access<'_>,
        items: &[Item],
        question: Option<&str>,
    ) -> Result<()> {
        check::approved(self.facts(access), items)?;
        let is_answered = self.has_answer() && self.is_agreed(items);
        if let Some(question) = question
            && self.request.prompts()
            && !is_answered
        {
            self.ask(access, question).await?;
        }
        self.agreed.changes.extend(items.iter().cloned());
        access.stop().check()
    }

    /// Gets consent for the items of a list. The list is printed and the question is asked only if
    /// the items are not agreed yet. Returns whether the list was printed.
    pub async fn agree_to_list(
        &mut self,
        access: &Access<'_>,
        items: &[Item],
        (title, lines): (String, Vec<String>),
        question: &str,
    ) -> Result<bool> {
        let is_new = !self.is_agreed(items);
        if is_new {
            access.list(title, lines);
        }
        self.agree(access, items, is_new.then_some(question))
            .await?;
        Ok(is_new)
    }

    pub(super) fn require_consent(&self, access: &Access<'_>, items: &[Item]) -> Result<()> {
        if self.request.only_plans {
            return Err(Problem::failed("`plan` changes nothing"));
        }
        check::approved(self.facts(access), items)?;
        if self.is_agreed(items) {
            return Ok(());
        }
        let title = format!("you have not agreed to {}", some_of(items));
        Err(Problem::refused(title).hint("it was not carried out; please report this as a fault"))
    }
}
