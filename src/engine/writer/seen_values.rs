//! Remembers the plans whose values a person at a terminal has seen, and compares later ones with
//! them.
//!
//! Rendering a plan as JSON is slow, so that waits until there is another plan to compare it with.

use std::collections::{BTreeMap, BTreeSet};

use crate::engine::approval::values::{AgreedValues, Exemptions, Horizon};
use crate::engine::facts::{Facts, step};
use crate::model::address::InstanceAddress;
use crate::model::edits::Edited;
use crate::model::problem::Result;
use crate::model::some_of;
use crate::ports::terraform::{Plan, Scope, Terraform};

#[derive(Default)]
pub struct SeenValues {
    plans: Vec<Plan>,
    /// For each resource, the index of the plan from which its diff was last shown.
    resources: BTreeMap<InstanceAddress, usize>,
    /// The index of the plan whose outputs were last shown.
    outputs: Option<usize>,
}

impl SeenValues {
    pub fn has(&self, address: &InstanceAddress) -> bool {
        self.resources.contains_key(address)
    }

    pub fn remember_resources<'a>(
        &mut self,
        plan: &Plan,
        addresses: impl IntoIterator<Item = &'a InstanceAddress>,
    ) {
        for address in addresses {
            let index = self.index_of(plan);
            self.resources.insert(address.clone(), index);
        }
    }

    /// Remembers the plan's outputs. A targeted plan has only some outputs, so it never replaces an
    /// earlier plan here.
    pub fn remember_outputs(&mut self, plan: &Plan) {
        if self.outputs.is_none() || plan.request.scope == Scope::Whole {
            self.outputs = Some(self.index_of(plan));
        }
    }

    fn index_of(&mut self, plan: &Plan) -> usize {
        if self.plans.last().is_none_or(|last| last.file != plan.file) {
            self.plans.push(plan.clone());
        }
        self.plans.len() - 1
    }

    /// If the user must be asked about this plan although its changes were agreed, returns the
    /// reason.
    pub async fn reason_to_ask(
        &self,
        facts: Facts<'_>,
        terraform: &dyn Terraform,
        plan: &Plan,
    ) -> Option<String> {
        if facts.request.destroys {
            return None;
        }
        match self.changed_values(facts, terraform, plan).await {
            Ok(changed) if changed.is_empty() => None,
            Ok(changed) => Some(format!(
                "values have changed since they were shown: {}",
                some_of(changed)
            )),
            Err(problem) => Some(format!(
                "this plan cannot be compared with what was shown: {}",
                problem.title
            )),
        }
    }

    async fn changed_values(
        &self,
        facts: Facts<'_>,
        terraform: &dyn Terraform,
        plan: &Plan,
    ) -> Result<Vec<String>> {
        let mut by_plan = BTreeMap::<usize, BTreeSet<Edited>>::new();
        for change in &plan.changes {
            if step::sets_values(change.action)
                && let Some(index) = self.resources.get(&change.address)
            {
                let edited = Edited::Resource(change.address.clone());
                by_plan.entry(*index).or_default().insert(edited);
            }
        }
        if let Some(index) = self.outputs {
            for name in facts.project.workspace.outputs.keys() {
                let edited = Edited::Output(name.clone());
                by_plan.entry(index).or_default().insert(edited);
            }
        }
        by_plan.retain(|index, _| self.plans[*index].file != plan.file);

        let mut exemptions = Exemptions::new(facts.project, Horizon::SameRun);
        let mut changed = Vec::new();
        for (index, wanted) in by_plan {
            let (shown, now) =
                tokio::join!(terraform.edits(&self.plans[index]), terraform.edits(plan));
            let mut shown = shown?;
            shown.retain(|edited, _| wanted.contains(edited));
            let agreed = AgreedValues::new(String::new(), &shown, &mut exemptions);
            let differences = agreed.differences(&now?, &mut exemptions, &facts.done.blocks);
            changed.extend(differences.iter().map(ToString::to_string));
        }
        Ok(changed)
    }
}
