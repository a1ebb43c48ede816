//! Suggests the flags that get past a refusal. They never make a run delete more than what stands
//! in the way.

use std::collections::BTreeSet;

use crate::engine::facts::Facts;
use crate::model::address::{InstanceAddress, ResourceAddress};
use crate::model::quoted;
use crate::project::order::Positions;

/// What must be added to a selection before the run can go ahead.
pub struct SelectionGap<'a> {
    pub instances: Vec<&'a InstanceAddress>,
    /// Blocks that cannot be planned yet, and whose keys are therefore not known.
    pub blocks: Vec<&'a ResourceAddress>,
    /// The other instances that a wider selection would delete.
    pub bystanders: Vec<&'a InstanceAddress>,
}

impl SelectionGap<'_> {
    /// Whether a run of these stages deletes nothing outside this gap.
    pub fn fits(
        &self,
        facts: Facts<'_>,
        homes: &Positions,
        has_stage: impl Fn(usize) -> bool,
    ) -> bool {
        let mut bystanders = self.bystanders.iter();
        !bystanders.any(|address| has_stage(facts.project.stage_of(homes, &address.block())))
    }

    pub fn hint(&self, facts: Facts<'_>, homes: &Positions) -> String {
        let project = facts.project;
        if !facts.request.selection.targets.is_empty() {
            return format!("to choose that too, add: {}", self.targets(facts));
        }
        let mut stages = BTreeSet::new();
        for address in &self.instances {
            stages.insert(project.stage_of(homes, &address.block()));
        }
        for block in &self.blocks {
            stages.insert(project.stage_of(homes, block));
        }
        if !self.fits(facts, homes, |stage| stages.contains(&stage)) {
            return format!(
                "to change only that first, run this command without --only, and with: {}",
                self.targets(facts)
            );
        }
        let names = stages
            .iter()
            .map(|stage| &project.split.stages[*stage].name);
        let flags = Vec::from_iter(names.map(|name| format!("--only {}", quoted(name))));
        format!("to choose that too, add: {}", flags.join(" "))
    }

    fn targets(&self, facts: Facts<'_>) -> String {
        let mut targets = BTreeSet::new();
        for &address in &self.instances {
            let is_same_resource = |other: &&InstanceAddress| {
                other.module == address.module && other.resource == address.resource
            };
            let mut target = address.clone();
            // Without its key, an address stands for all instances of the resource.
            if !self.bystanders.iter().any(is_same_resource) {
                target.key = None;
            }
            targets.insert(target.to_string());
        }
        for block in &self.blocks {
            // Within a module that has keys, an address without them would match nothing.
            let mut modules = facts.project.workspace.modules.iter();
            let keyed = modules.find(|(path, call)| call.keyed && path.contains(&block.module));
            targets.insert(keyed.map_or(block.to_string(), |(path, _)| path.to_string()));
        }
        let flags = targets
            .iter()
            .map(|target| format!("--target {}", quoted(target)));
        Vec::from_iter(flags).join(" ")
    }
}
