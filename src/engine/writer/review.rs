//! Finds what in a step's plan the person at the terminal has not seen yet.

use super::Writer;
use super::consent::Answer;
use crate::engine::access::Access;
use crate::engine::approval::Item;
use crate::engine::safety::check;
use crate::model::address::InstanceAddress;
use crate::model::problem::Result;
use crate::model::some_of;
use crate::ports::terraform::{Plan, Section};

impl Writer<'_> {
    /// Prints what has not been seen of a step's plan, and gives the question to ask about it, if
    /// any.
    pub async fn review_plan(
        &mut self,
        access: &Access<'_>,
        plan: &Plan,
    ) -> Result<Option<String>> {
        if self.has_answer() {
            self.review_against_answer(access, plan).await
        } else if self.request.prompts() {
            self.review_each_step(access, plan).await
        } else {
            Ok(None)
        }
    }

    /// A refresh stores the outputs that it reaches. If one differs from what the user said yes to,
    /// this prints the refresh, and gives the question to ask about it.
    pub async fn review_refresh(
        &mut self,
        access: &Access<'_>,
        plan: &Plan,
    ) -> Result<Option<&'static str>> {
        let Some(answer) = &self.answer else {
            return Ok(None);
        };
        if !plan.has_changes {
            return Ok(None);
        }
        let facts = self.facts(access);
        let Some(reason) = answer
            .seen
            .reason_to_ask(facts, access.terraform(), plan)
            .await
        else {
            return Ok(None);
        };
        access.terraform().show(plan, &|_| true).await?;
        access.note(reason);
        if let Some(answer) = &mut self.answer {
            answer.seen.remember_outputs(plan);
        }
        Ok(Some("Store these outputs in the state?"))
    }

    async fn review_against_answer(
        &mut self,
        access: &Access<'_>,
        plan: &Plan,
    ) -> Result<Option<String>> {
        let Some(answer) = &self.answer else {
            return Ok(None);
        };
        let is_unseen = |address: &InstanceAddress| !answer.seen.has(address);
        let mut unseen = Vec::new();
        for change in &plan.changes {
            let is_own = check::is_own(&self.done, &Item::new(&change.address, change.action));
            if change.address.is_managed() && !is_own && is_unseen(&change.address) {
                unseen.push(&change.address);
            }
        }
        let reason = self.reason_to_ask(access, answer, plan, &unseen).await;
        let asks = reason.is_some();
        if asks || !unseen.is_empty() {
            let is_wanted = |section: &Section| {
                asks || matches!(section, Section::Resource(address) if is_unseen(address))
            };
            access.terraform().show(plan, &is_wanted).await?;
        }

        let mut shown = Vec::from_iter(plan.changes.iter().map(|change| &change.address));
        shown.retain(|address| asks || is_unseen(address));
        if let Some(answer) = &mut self.answer {
            answer.seen.remember_resources(plan, shown);
            if asks {
                answer.seen.remember_outputs(plan);
            }
        }
        let Some(reason) = reason else {
            return Ok(None);
        };
        access.note(reason);
        Ok(Some(match &self.request.environment {
            Some(environment) => format!("Apply this plan in {environment}?"),
            None => "Apply this plan?".to_owned(),
        }))
    }

    async fn reason_to_ask(
        &self,
        access: &Access<'_>,
        answer: &Answer,
        plan: &Plan,
        unseen: &[&InstanceAddress],
    ) -> Option<String> {
        let mut beyond = Item::of_plan(plan);
        beyond.retain(|item| !self.is_agreed(std::slice::from_ref(item)));
        if !beyond.is_empty() {
            return Some(format!(
                "this goes beyond what was shown: {}",
                some_of(beyond)
            ));
        }
        let mut in_old_clusters = unseen.to_vec();
        in_old_clusters.retain(|address| answer.in_old_clusters.contains(&address.block()));
        if !in_old_clusters.is_empty() {
            return Some(format!(
                "this could not be planned before the first question, and changes a cluster that \
                 already existed: {}",
                some_of(in_old_clusters)
            ));
        }
        answer
            .seen
            .reason_to_ask(self.facts(access), access.terraform(), plan)
            .await
    }

    /// Under `--ask-each-step`, the user is asked again about agreed changes only if their values
    /// differ. That can happen when a plan has failed, or has expired at the prompt, and is made
    /// again.
    async fn review_each_step(
        &mut self,
        access: &Access<'_>,
        plan: &Plan,
    ) -> Result<Option<String>> {
        // Other workspaces may read the outputs, so a plan that changes only outputs needs a yes
        // too. The exception is a run that has already changed objects, whose outputs just follow.
        let items = Item::of_plan(plan);
        let changes_only_outputs = items.is_empty() && !self.done.has_changed_objects;
        if self.is_agreed(&items) && !changes_only_outputs {
            let reason = self
                .seen_in_steps
                .reason_to_ask(self.facts(access), access.terraform(), plan)
                .await;
            let Some(reason) = reason else {
                return Ok(None);
            };
            access.note(reason);
        }
        let addresses = plan.changes.iter().map(|change| &change.address);
        self.seen_in_steps.remember_resources(plan, addresses);
        self.seen_in_steps.remember_outputs(plan);
        access.terraform().show(plan, &|_| true).await?;
        Ok(Some("Apply this plan?".to_owned()))
    }
}
