//! Gets the user's agreement before anything changes.

use super::Run;
use super::approval::{Approval, Item, outdated};
use crate::model::change::Action;
use crate::model::event::Event;
use crate::model::problem::Problem;

#[derive(Clone, Debug, Default)]
pub enum Consent {
    #[default]
    Prompt,
    Automatic,
    Approved(Box<Approval>),
}

impl Run<'_> {
    pub(super) fn prompts(&self) -> bool {
        matches!(self.options.consent, Consent::Prompt)
    }

    /// An approval from before the first state fits any, so that a first run can be resumed.
    pub(super) fn check_lineage(&self) -> Result<(), Problem> {
        match &self.options.consent {
            Consent::Approved(approval)
                if !approval.lineage.is_empty() && approval.lineage != self.lineage() =>
            {
                Err(outdated("the approval was made for another state"))
            }
            _ => Ok(()),
        }
    }

    /// Refuses what an approval file does not cover. Asks nobody.
    pub(super) fn check_approved(&self, items: &[Item]) -> Result<(), Problem> {
        let Consent::Approved(approval) = &self.options.consent else {
            return Ok(());
        };
        let beyond: Vec<_> = items
            .iter()
            .filter(|item| !approval.proposal.covers(item) && !self.is_own(item))
            .collect();
        match beyond.is_empty() {
            true => Ok(()),
            false => Err(outdated("the plan goes beyond the approval").notes(beyond)),
        }
    }

    /// Whether the user has already said yes to all of these at the prompt.
    pub(super) fn has_agreed_to(&self, items: &[Item]) -> bool {
        items
            .iter()
            .all(|item| self.agreed.borrow().covers(item) || self.is_own(item))
    }

    pub(super) async fn get_consent(&self, items: &[Item], question: &str) -> Result<(), Problem> {
        self.check_approved(items)?;
        if self.prompts()
            && !self
                .ports
                .stop
                .unless_stopped(self.ports.host.confirm(question))
                .await?
        {
            return Err(Problem::refused(
                "the answer was not yes, so this was not carried out",
            ));
        }
        self.agreed
            .borrow_mut()
            .changes
            .extend(items.iter().cloned());
        Ok(())
    }

    /// Lists objects that no plan shows, and gets consent for them.
    pub(super) async fn get_consent_for_list(
        &self,
        title: String,
        objects: Vec<String>,
        items: &[Item],
    ) -> Result<(), Problem> {
        self.emit(Event::ObjectsListed { title, objects });
        self.get_consent(items, "Go ahead with this list?").await
    }

    /// Consent to create something covers this run's further tries at it: the replacement of a
    /// tainted first try, and the update of a resource that shows a change in every plan.
    fn is_own(&self, item: &Item) -> bool {
        matches!(
            item.action,
            Action::Create | Action::Update | Action::Replace
        ) && item
            .address
            .parse()
            .is_ok_and(|address| self.created.borrow().contains(&address))
    }
}
