//! Refuses a `--replace` that would replace nothing, which Terraform lets pass.

use super::Survey;
use crate::config::suggest;
use crate::engine::Run;
use crate::model::address::InstanceAddress;
use crate::model::change::Action;
use crate::model::problem::Problem;

impl Run<'_> {
    pub(super) fn check_replacements(&self) -> Result<(), Problem> {
        if self.options.replace.is_empty() {
            return Ok(());
        }
        let state = self.state();
        let positions = self.order.positions(&state, &self.project.catalog);
        let has_moves = !self.pending_moves().is_empty();
        for address in &self.options.replace {
            let block = address.block();
            let mut moves = self.project.workspace.moved.iter();
            let may_arrive = has_moves && moves.any(|moved| moved.to.touches(&block));
            if state.find(address).is_none() && !may_arrive {
                return Err(self.not_in_state(address));
            }
            let stage = self.order.stage_of(&positions, &block);
            if stage > self.last_stage_up() {
                let name = &self.project.split.stages[stage].name;
                return Err(Problem::usage(format!(
                    "--replace {address} is in stage {name}, which --through leaves out"
                ))
                .hint("leave one of the two flags out"));
            }
        }
        Ok(())
    }

    /// Only a plan shows where pending moves lead.
    pub(super) fn check_surveyed_replacements(&self, survey: &Survey) -> Result<(), Problem> {
        let changes = &survey.plan.changes;
        for address in &self.options.replace {
            let mut own = changes.iter().filter(|change| change.address == *address);
            if own.any(|change| change.action.creates() || change.action == Action::Delete) {
                continue;
            }
            let mut all = changes.iter();
            if let Some(moved) = all.find(|change| change.moved_from.as_ref() == Some(address)) {
                return Err(
                    Problem::usage(format!("--replace {address} is being moved"))
                        .hint(format!("name it by its new address, `{}`", moved.address)),
                );
            }
            if survey.is_complete() && self.state().find(address).is_none() {
                return Err(self.not_in_state(address));
            }
        }
        Ok(())
    }

    fn not_in_state(&self, address: &InstanceAddress) -> Problem {
        let state = self.state();
        let known = state.managed().map(|instance| instance.address.to_string());
        let known: Vec<_> = known.collect();
        let nearest = suggest(&address.to_string(), known.iter().map(String::as_str));
        let list = || {
            let terraform = self.ports.terraform.command();
            format!("see what it holds: {terraform} state list")
        };
        Problem::usage(format!("--replace {address} is not in the state"))
            .hint(nearest.map_or_else(list, |address| format!("did you mean `{address}`?")))
    }
}
