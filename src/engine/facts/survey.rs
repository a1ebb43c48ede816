//! Reads the one untargeted plan that shows what `up` has to do.

use super::{Facts, plans};
use crate::model::address::{Blocks, Providers, ResourceAddress};
use crate::model::change::{Action, Change, Diagnostic};
use crate::model::state::State;
use crate::ports::terraform::Plan;
use crate::project::Project;
use crate::project::catalog::Class;
use crate::project::order::transitive_closure;
use crate::project::workspace::Resource;

pub struct Survey {
    pub plan: Plan,
    /// The blocks that it did not reach, or planned against a cluster that was not there.
    pub unplanned: Blocks,
    /// Why a release that it reports as gone is not believed to be.
    pub unconfirmed_release: Option<Diagnostic>,
    /// It spans several steps, and a provider with work is turned away. An earlier step may let it in.
    pub is_shut_out: bool,
    /// It has no changes, but its apply would store other dependencies.
    pub stores_edges: bool,
}

impl Survey {
    pub fn new(
        project: &Project,
        state: &State,
        plan: Plan,
        unconfirmed_release: Option<Diagnostic>,
    ) -> Self {
        let providers = || project.gated_providers();
        let awaiting = providers().filter(|it| plans::awaits_its_server(project, it, &plan));
        let mut cut_off: Providers = awaiting.cloned().collect();
        let dropped = project.providers_of(plans::dropped_releases(&plan, state));
        if unconfirmed_release.is_some()
            || !plan.errors.is_empty()
            || !dropped.is_disjoint(&cut_off)
        {
            cut_off.extend(dropped);
        }
        let all = &project.workspace.resources;
        let mut failed = Blocks::new();
        for error in &plan.errors {
            let blocks = blocks_at(project, error);
            if blocks.is_empty() {
                // Nothing tells what it has held up, so all that is yet to be made may be missing.
                cut_off.extend(providers().cloned());
                let mut known = state.blocks();
                known.extend(plan.changes.iter().map(|change| change.address.block()));
                let unseen = all.iter().filter(|(_, resource)| !resource.disabled);
                let unseen = unseen.map(|(block, _)| block);
                failed.extend(
                    unseen
                        .filter(|it| it.is_managed() && !known.contains(it))
                        .cloned(),
                );
            }
            failed.extend(blocks);
        }
        let is_cut_off = |it: &&_| {
            project
                .gated_provider(it)
                .is_some_and(|it| cut_off.contains(it))
        };
        failed.extend(all.keys().filter(is_cut_off).cloned());
        let objects = state
            .managed()
            .filter(|it| cut_off.contains(project.provider_of(it)));
        failed.extend(objects.map(|instance| instance.address.block()));
        Self {
            unplanned: transitive_closure(failed, &[&project.children]),
            plan,
            unconfirmed_release,
            is_shut_out: false,
            stores_edges: false,
        }
    }

    pub fn is_complete(&self) -> bool {
        self.plan.errors.is_empty() && self.unplanned.is_empty()
    }

    pub fn spans_steps(&self, project: &Project, state: &State) -> bool {
        let positions = project.positions(state);
        let work = self
            .changes()
            .filter(|it| it.address.is_managed() && it.action != Action::Move);
        let mut all = work.map(|change| positions.get(&change.address.block()));
        all.next()
            .is_some_and(|first| all.any(|other| other != first))
    }

    /// Leaves out the creations that a provider without its cluster makes up.
    pub fn changes(&self) -> impl Iterator<Item = &Change> {
        self.plan.changes.iter().filter(|change| {
            change.action != Action::Create || !self.unplanned.contains(&change.address.block())
        })
    }

    /// Takes in the deletes that it could not see, from a step's plan. Says whether there were any.
    pub fn revise(&mut self, planned: &[Change]) -> bool {
        let unforeseen = planned.iter().filter(|change| {
            change.action.deletes()
                && self.unplanned.contains(&change.address.block())
                && !self.plan.changes.contains(change)
        });
        let unforeseen: Vec<_> = unforeseen.cloned().collect();
        let is_news = !unforeseen.is_empty();
        self.plan.changes.extend(unforeseen);
        is_news
    }
}

/// The errors that no earlier step can cure. They stop the run now, as they would stop Terraform.
pub fn incurable(facts: Facts<'_>, plan: &Plan) -> Vec<Diagnostic> {
    let project = facts.project;
    let request = facts.request;
    let state = facts.state;
    let positions = project.positions(state);
    let first_new = plan
        .changes
        .iter()
        .filter(|change| change.action == Action::Create || state.is_retried_by(change))
        .filter_map(|change| positions.get(&change.address.block()))
        .min();
    let is_built_before = |position: usize| first_new.is_some_and(|new| *new < position);
    let changes = |blocks: &Blocks| {
        plan.changes
            .iter()
            .any(|it| blocks.contains(&it.address.block()))
    };
    let is_curable = |error: &Diagnostic| {
        let is_protected = error.summary.contains("nstance cannot be destroyed");
        if is_protected || project.class_of(error) == Class::Locked {
            return false;
        }
        if may_miss_something(project, error) && is_built_before(project.last_position()) {
            return true;
        }
        let blocks = blocks_at(project, error);
        let Some(first) = blocks.iter().min_by_key(|block| positions.get(block)) else {
            // It may lie beyond `--through`. If not, its own step meets it.
            return !request.covers_everything() || lookups_behind(project, error).is_none();
        };
        // A provider may need a server that an earlier step builds, with nothing to say so.
        let may_lack_server = error.provider.is_some() && is_built_before(positions[first]);
        may_lack_server
            || project.class_of(error) == Class::UnknownExpansion
            || !blocks
                .iter()
                .any(|it| request.covers_block(project.stage_of(&positions, it), it))
            || error
                .address
                .iter()
                .any(|it| project.provider_behind(state, it).is_some())
            || project.gated_provider(first).is_some()
            || project.rests_on_objects(&blocks)
            || changes(&match &error.provider {
                Some(provider) => project.behind([provider]),
                None => project.workspace.with_ancestors(&blocks),
            })
    };
    let errors = plan.errors.iter().filter(|error| !is_curable(error));
    errors.cloned().collect()
}

/// For an error in an expression, the data sources that it reads.
pub fn lookups_behind(project: &Project, error: &Diagnostic) -> Option<Blocks> {
    if error.address.is_some() || project.class_of(error) != Class::Permanent {
        return None;
    }
    project.workspace.lookups_at(error.location.as_ref()?)
}

/// Whether the error may be about something that another resource is yet to make: what a data
/// source looks up by name, or a file.
pub fn may_miss_something(project: &Project, error: &Diagnostic) -> bool {
    let lacks_file = ["no file exists", "no such file"]
        .iter()
        .any(|it| error.detail.contains(it));
    match &error.address {
        Some(address) => !address.is_managed(),
        None => lookups_behind(project, error).is_some_and(|it| !it.is_empty() || lacks_file),
    }
}

/// The blocks that an error holds up. One about `count` or `for_each` has only a place.
pub fn blocks_at(project: &Project, error: &Diagnostic) -> Blocks {
    if let Some(address) = &error.address {
        return [address.block()].into();
    }
    let workspace = &project.workspace;
    let is_expansion = project.class_of(error) == Class::UnknownExpansion;
    let start = error
        .location
        .as_ref()
        .filter(|_| is_expansion)
        .and_then(|place| {
            let resources = workspace.resources.values().map(|it| &it.location);
            let starts = resources.chain(workspace.modules.values().map(|call| &call.location));
            let before =
                starts.filter(|start| start.file == place.file && start.line <= place.line);
            before.max_by_key(|start| start.line)
        });
    let calls = workspace.modules.iter();
    let calls = Vec::from_iter(calls.filter(|(_, call)| Some(&call.location) == start));
    let is_meant = |(block, resource): &(&ResourceAddress, &Resource)| {
        Some(&resource.location) == start
            || Some(&resource.provider) == error.provider.as_ref()
            || calls.iter().any(|(path, _)| path.contains(&block.module))
    };
    let meant = workspace.resources.iter().filter(is_meant);
    meant.map(|(block, _)| block.clone()).collect()
}
