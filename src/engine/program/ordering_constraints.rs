//! Finds the changes that Terraform must order together.
//!
//! Step by step, Terraform would delete a role before the chart that uses it, break
//! `create_before_destroy`, and lose `replace_triggered_by`. So a change that another must precede
//! or accompany is *tied* to it, and put off to that one's step with all that depends on it.

use std::collections::{BTreeMap, BTreeSet};

use crate::engine::facts::survey::Survey;
use crate::model::address::{Blocks, ResourceAddress};
use crate::model::change::Action;
use crate::model::state::{Instance, State};
use crate::project::order::{self, Edges, Positions, link};
use crate::project::{Project, split};

/// What is known of each block's coming changes.
pub struct Outlook<'a> {
    project: &'a Project,
    survey: &'a Survey,
    state: &'a State,
    actions: BTreeMap<ResourceAddress, BTreeSet<Action>>,
    creates_first: Blocks,
    /// All that a provider with a gate, or its server, depends on.
    behind_providers: Blocks,
}

impl<'a> Outlook<'a> {
    pub fn new(project: &'a Project, state: &'a State, survey: &'a Survey) -> Self {
        let mut actions = BTreeMap::<_, BTreeSet<_>>::new();
        for change in survey.changes().filter(|it| it.action != Action::Move) {
            actions
                .entry(change.address.block())
                .or_default()
                .insert(change.action);
        }
        let mut creates_first = project.creates_first();
        let stored = state.managed().filter(|it| it.create_before_destroy);
        creates_first.extend(stored.map(|instance| instance.address.block()));
        let mut behind_providers = project.behind(project.gated_providers());
        let hosts = project.split.servers.values().flat_map(|it| &it.hosts);
        behind_providers.extend(project.workspace.with_ancestors(hosts));
        Self {
            project,
            survey,
            state,
            actions,
            creates_first,
            behind_providers,
        }
    }

    fn has(&self, block: &ResourceAddress, test: impl Fn(Action) -> bool) -> bool {
        self.actions
            .get(block)
            .is_some_and(|actions| actions.iter().copied().any(test))
    }

    fn is_unplanned(&self, block: &ResourceAddress) -> bool {
        self.survey.unplanned.contains(block)
    }

    pub fn may_change(&self, block: &ResourceAddress) -> bool {
        block.is_managed() && (self.actions.contains_key(block) || self.is_unplanned(block))
    }

    /// Whether it needs a server, or could not be planned.
    pub fn is_behind_gate(&self, block: &ResourceAddress) -> bool {
        let project = self.project;
        let mut stored = self
            .state
            .managed()
            .filter(|it| it.address.block() == *block);
        self.is_unplanned(block)
            || project.gated_provider(block).is_some()
            || !project.is_configured(block)
                && stored.any(|it| project.is_in_cluster(it) || project.is_in_server(it))
    }

    fn deletes(&self, block: &ResourceAddress) -> bool {
        let is_forgotten = self.has(block, |action| action == Action::Forget);
        self.has(block, Action::deletes) || !self.project.is_configured(block) && !is_forgotten
    }

    /// Whether the survey deletes every instance of a cluster, and makes no new one.
    fn is_given_up(&self, block: &ResourceAddress) -> bool {
        let is_deleted = |instance: &Instance| {
            let mut changes = self.survey.changes();
            changes.any(|change| change.address == instance.address && change.action.deletes())
        };
        let mut instances = self
            .state
            .managed()
            .filter(|it| it.address.block() == *block);
        self.project.catalog.is_cluster(block)
            && !self.has(block, Action::creates)
            && instances.all(is_deleted)
    }

    /// Whether an unplanned block can be planned only once this dependency has changed.
    fn is_opened_by(&self, block: &ResourceAddress, dependency: &ResourceAddress) -> bool {
        let catalog = &self.project.catalog;
        let resource = &dependency.resource;
        self.is_unplanned(block)
            && (self.behind_providers.contains(dependency) && !self.is_given_up(dependency)
                || catalog.is_grant(resource) && self.has(dependency, Action::creates))
    }

    /// Whether the change to one of a block's dependencies must not come before its own.
    ///
    /// A delete or replacement waits for a dependent's delete. A delete, or a replacement under
    /// `create_before_destroy`, also waits for its update. An update waits for a dependent's delete,
    /// unless it is slow or a provider depends on it.
    fn holds_back(&self, block: &ResourceAddress, dependency: &ResourceAddress) -> bool {
        let catalog = &self.project.catalog;
        let builds = |it| {
            self.has(it, |action| {
                matches!(action, Action::Update | Action::Create)
            })
        };
        if !self.deletes(dependency) {
            // Terraform deletes before it updates, but credentials must be read after slow work.
            return self.deletes(block)
                && builds(dependency)
                && !self.behind_providers.contains(dependency)
                && !catalog.is_slow_block(dependency);
        }
        let outlasts_updates = self.has(dependency, |action| action == Action::Delete)
            || self.creates_first.contains(dependency);
        let brings_crd = catalog.needs_crd(&block.resource)
            && catalog.can_install_crd(&dependency.resource)
            && self.has(dependency, Action::creates);
        // An unplanned block may turn out to be deleted too.
        !self.is_opened_by(block, dependency)
            && (self.deletes(block)
                || builds(block) && outlasts_updates
                || self.is_unplanned(block) && !brings_crd)
    }

    /// From each block to those that must not go before it.
    fn ties(&self) -> Edges {
        let project = self.project;
        let mut ties = Edges::new();
        // An object goes with a server that is replaced, in no order that matters.
        let is_lost = |it: &Instance| {
            let hosts = || project.hosts(project.provider_of(it));
            (project.is_in_cluster(it) || project.is_in_server(it))
                && hosts().iter().any(|it| self.has(it, Action::creates))
        };
        let changing = self
            .state
            .managed()
            .filter(|it| self.may_change(&it.address.block()));
        let changing = Vec::from_iter(changing.filter(|it| !is_lost(it)));
        let mut stored = order::reversed(&order::stored_dependents(changing.iter().copied()));
        for block in Blocks::from_iter(changing.iter().map(|it| it.address.block())) {
            // A plan's refresh adds the code's dependencies to the stored ones.
            let resource = project.workspace.resources.get(&block);
            let mut all = project
                .workspace
                .with_ancestors(resource.iter().flat_map(|it| &it.parents));
            all.extend(stored.remove(&block).unwrap_or_default());
            for dependency in all.iter().filter(|it| it.is_managed()) {
                if self.holds_back(&block, dependency) {
                    link(&mut ties, &block, dependency);
                }
                // What has stopped depending on it is still changed after its delete.
                let builds = self.has(&block, |action| {
                    action.creates() || action == Action::Update
                });
                if builds && self.has(dependency, Action::deletes) {
                    link(&mut ties, dependency, &block);
                }
            }
            let triggers = resource.iter().flat_map(|it| &it.replace_triggered_by);
            for trigger in triggers.filter(|trigger| self.may_change(trigger)) {
                link(&mut ties, &block, trigger);
            }
        }
        // The old object of a `create_before_destroy` outlasts the creation of a new dependent too.
        let replaced = self
            .creates_first
            .iter()
            .filter(|it| self.has(it, Action::deletes));
        let stored = self.state.blocks();
        for block in replaced {
            let dependents = order::transitive_closure([block.clone()], &[&project.children]);
            let new = (&dependents - &stored).into_iter();
            for dependent in new.filter(|it| self.has(it, Action::creates)) {
                link(&mut ties, &dependent, block);
            }
        }
        ties
    }

    /// A replacement inherits `create_before_destroy` only from a dependent in the same plan. One
    /// with nothing of its own to wait for joins the replacement's step; any other is tied to it.
    fn keep_inheritance(&self, positions: &mut Positions, ties: &mut Edges) {
        let project = self.project;
        let resources = &self.project.workspace.resources;
        let is_written = |it: &&_| {
            resources
                .get(*it)
                .is_some_and(|it| it.create_before_destroy)
        };
        let replaced = self
            .actions
            .keys()
            .filter(|it| self.has(it, |it| it == Action::Replace));
        for block in replaced.filter(|it| self.creates_first.contains(it) && !is_written(it)) {
            let dependents = order::transitive_closure([block.clone()], &[&project.children]);
            let givers = dependents.iter().filter(is_written);
            let givers = givers.filter(|giver| !self.is_opened_by(giver, block));
            let Some(giver) = givers.min_by_key(|giver| positions.get(giver)) else {
                continue;
            };
            let own = positions[block];
            let mut lineage = project.workspace.with_ancestors([giver]);
            lineage.retain(|it| positions.get(it).is_some_and(|at| *at > own));
            if !lineage.iter().any(|it| self.may_change(it)) {
                positions.extend(lineage.into_iter().map(|it| (it, own)));
            }
            link(ties, giver, block);
        }
    }

    /// Puts changes off as far as their ties demand, and gives the edges from each block to those
    /// that cannot come after it.
    pub fn put_off(&self, positions: &mut Positions) -> Edges {
        let mut ties = self.ties();
        self.keep_inheritance(positions, &mut ties);
        for (parent, children) in &self.project.children {
            children
                .iter()
                .for_each(|child| link(&mut ties, parent, child));
        }
        order::raise(positions, &[&ties]);
        order::reversed(&ties)
    }

    /// Ties can bring a new server into the step of its own objects, which must be cut again.
    pub fn recut(&self, blocks: Blocks) -> Vec<Blocks> {
        let project = self.project;
        let providers =
            BTreeSet::from_iter(blocks.iter().filter_map(|it| project.gated_provider(it)));
        let mut inputs = providers
            .into_iter()
            .flat_map(|it| project.inputs(it).cloned().chain(project.hosts(it)));
        if !inputs.any(|input| blocks.contains(&input) && self.has(&input, Action::creates)) {
            return vec![blocks];
        }
        let (configured, orphans): (Blocks, Blocks) =
            blocks.into_iter().partition(|it| project.is_configured(it));
        let steps = split::cut(&project.workspace, &project.catalog, &configured);
        let mut pieces: Vec<_> = steps.into_iter().map(|step| step.resources).collect();
        if let Some(last) = pieces.last_mut() {
            last.extend(orphans);
        }
        pieces
    }
}
