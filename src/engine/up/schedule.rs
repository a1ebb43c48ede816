//! Turns the split's steps into the legs of one walk.
//!
//! Step by step, Terraform would delete a role before the chart that uses it, break
//! `create_before_destroy`, and lose `replace_triggered_by`. So a change that another must precede
//! or accompany is put off to that one's step, together with all that depends on it.

use std::collections::{BTreeMap, BTreeSet};

use super::Survey;
use crate::engine::Project;
use crate::engine::order::{Edges, Order, Positions, raise};
use crate::model::address::ResourceAddress;
use crate::model::change::Action;
use crate::model::state::{Instance, State};
use crate::split;

type Blocks = BTreeSet<ResourceAddress>;

/// One plan and its apply.
#[derive(Clone, Debug)]
pub struct Leg {
    pub stage: usize,
    pub purpose: String,
    /// None makes it untargeted.
    pub wanted: Option<Blocks>,
    /// What its plan may change.
    pub allowed: Blocks,
    /// The earlier stages whose resources it may build or update.
    pub put_off: BTreeSet<usize>,
}

impl Leg {
    pub fn whole(stage: usize, positions: &Positions) -> Self {
        Self {
            stage,
            purpose: "all changes".to_owned(),
            wanted: None,
            allowed: positions.keys().cloned().collect(),
            put_off: BTreeSet::new(),
        }
    }
}

/// What is known of each block's coming changes.
struct Outlook<'a> {
    project: &'a Project,
    survey: &'a Survey,
    state: &'a State,
    actions: BTreeMap<ResourceAddress, BTreeSet<Action>>,
    /// Those under `create_before_destroy`.
    creates_first: Blocks,
    /// All that a cluster provider depends on.
    behind_providers: Blocks,
}

impl<'a> Outlook<'a> {
    fn new(project: &'a Project, state: &'a State, survey: &'a Survey) -> Self {
        let mut actions = BTreeMap::<_, BTreeSet<_>>::new();
        for change in survey.changes() {
            actions
                .entry(change.address.block())
                .or_default()
                .insert(change.action);
        }
        let workspace = &project.workspace;
        let resources = workspace.resources.iter();
        let configured = resources.filter(|(_, resource)| resource.create_before_destroy);
        // Terraform passes the setting on to all that such a resource depends on.
        let mut creates_first = workspace.with_ancestors(configured.map(|(block, _)| block));
        let stored = state
            .managed()
            .filter(|instance| instance.create_before_destroy);
        creates_first.extend(stored.map(|instance| instance.address.block()));
        let providers = project
            .cluster_providers()
            .filter_map(|provider| workspace.providers.get(provider));
        Self {
            project,
            survey,
            state,
            actions,
            creates_first,
            behind_providers: workspace.with_ancestors(providers.flat_map(|block| &block.parents)),
        }
    }

    fn has(&self, block: &ResourceAddress, test: impl Fn(Action) -> bool) -> bool {
        self.actions
            .get(block)
            .is_some_and(|actions| actions.iter().copied().any(test))
    }

    fn is_orphan(&self, block: &ResourceAddress) -> bool {
        !self.project.workspace.resources.contains_key(block)
    }

    fn deletes(&self, block: &ResourceAddress) -> bool {
        self.has(block, Action::deletes)
            || self.is_orphan(block) && !self.has(block, |action| action == Action::Forget)
    }

    fn is_unplanned(&self, block: &ResourceAddress) -> bool {
        self.survey.unplanned.contains(block)
    }

    fn may_build(&self, block: &ResourceAddress) -> bool {
        block.is_managed()
            && !self.is_orphan(block)
            && (self.is_unplanned(block)
                || self.has(block, |action| action.creates() || action == Action::Update))
    }

    /// Whether the survey deletes every instance of a cluster, and makes no new one.
    fn is_given_up(&self, block: &ResourceAddress) -> bool {
        let is_deleted = |instance: &Instance| {
            let mut changes = self.survey.changes();
            changes.any(|change| change.address == instance.address && change.action.deletes())
        };
        self.project.catalog.is_cluster(block)
            && !self.has(block, Action::creates)
            && (self.state.managed())
                .filter(|instance| instance.address.block() == *block)
                .all(is_deleted)
    }

    /// Whether the change to one of a block's stored dependencies must not come before its own.
    fn holds_back(&self, block: &ResourceAddress, dependency: &ResourceAddress) -> bool {
        let catalog = &self.project.catalog;
        let updates = |block| self.has(block, |action| action == Action::Update);
        if !self.deletes(dependency) {
            // Terraform deletes before it updates, but credentials must be read after slow work.
            return self.deletes(block)
                && updates(dependency)
                && !self.behind_providers.contains(dependency)
                && !catalog.is_slow(&dependency.resource);
        }
        let outlasts_updates = self.has(dependency, |action| action == Action::Delete)
            || self.creates_first.contains(dependency);
        // An unplanned block may turn out to be deleted too. But what keeps it from being planned
        // has to go first.
        let is_made_anew = self.has(dependency, Action::creates);
        let opens_gate = || {
            self.behind_providers.contains(dependency) && !self.is_given_up(dependency)
                || catalog.is_grant(&dependency.resource) && is_made_anew
        };
        if self.is_unplanned(block) && opens_gate() {
            return false;
        }
        let brings_crd = catalog.needs_crd(&block.resource)
            && catalog.can_install_crd(&dependency.resource)
            && is_made_anew;
        self.deletes(block)
            || updates(block) && outlasts_updates
            || self.is_unplanned(block) && !brings_crd
    }

    /// From each block to those that must not go before it.
    fn ties(&self) -> Edges {
        let (project, mut ties) = (self.project, Edges::new());
        for instance in self.state.managed() {
            // An object goes with a cluster that is replaced, in no order that matters.
            let owners = || project.owners(project.provider_of(instance));
            if project.is_in_cluster(instance)
                && owners()
                    .iter()
                    .any(|owner| self.has(owner, Action::creates))
            {
                continue;
            }
            let block = instance.address.block();
            let held_back = instance
                .dependencies
                .iter()
                .map(|dependency| &**dependency)
                .filter(|dependency| {
                    dependency.is_managed() && self.holds_back(&block, dependency)
                });
            let triggers = project
                .workspace
                .resources
                .get(&block)
                .into_iter()
                .flat_map(|resource| &resource.replace_triggered_by);
            let triggers = triggers.filter(|trigger| {
                self.actions.contains_key(*trigger) || self.is_unplanned(trigger)
            });
            let tied: Blocks = held_back.chain(triggers).cloned().collect();
            ties.entry(block).or_default().extend(tied);
        }
        ties
    }

    /// Ties can bring a new cluster into the step of its own objects, which must be cut again.
    fn recut(&self, blocks: Blocks) -> Vec<Blocks> {
        let project = self.project;
        let providers: BTreeSet<_> = blocks
            .iter()
            .filter_map(|block| project.cluster_provider(block))
            .collect();
        let mut inputs = providers
            .into_iter()
            .flat_map(|provider| project.inputs(provider));
        if !inputs.any(|input| blocks.contains(input) && self.has(input, Action::creates)) {
            return vec![blocks];
        }
        let (orphans, configured): (Blocks, Blocks) =
            blocks.into_iter().partition(|block| self.is_orphan(block));
        let steps = split::cut(&project.workspace, &project.catalog, &configured);
        let mut pieces: Vec<_> = steps.into_iter().map(|step| step.resources).collect();
        if let Some(last) = pieces.last_mut() {
            last.extend(orphans);
        }
        pieces
    }
}

pub fn legs(
    project: &Project,
    order: &Order<'_>,
    state: &State,
    survey: Option<&Survey>,
    through: Option<usize>,
) -> Vec<Leg> {
    let outlook = survey.map(|survey| Outlook::new(project, state, survey));
    let untied = order.positions(state, &project.catalog);
    let mut positions = untied.clone();
    if let Some(outlook) = &outlook {
        raise(&mut positions, &[&outlook.ties(), &order.children]);
    }
    let mut steps = vec![Blocks::new(); order.last() + 1];
    for (block, position) in positions {
        steps[position].insert(block);
    }

    let (mut legs, mut allowed) = (Vec::new(), Blocks::new());
    for (position, blocks) in steps.into_iter().enumerate() {
        let has_grown = blocks.iter().any(|block| untied[block] != position);
        let pieces = match &outlook {
            Some(outlook) if has_grown => outlook.recut(blocks),
            _ => vec![blocks],
        };
        for wanted in pieces {
            allowed.extend(wanted.iter().cloned());
            let stage = order.stage(position);
            let built = wanted
                .iter()
                .filter(|block| outlook.iter().any(|outlook| outlook.may_build(block)));
            let homes = built.map(|block| order.stage_of(&untied, block));
            legs.push(Leg {
                stage,
                purpose: purpose(project, &wanted),
                put_off: homes.filter(|home| *home < stage).collect(),
                wanted: Some(wanted),
                allowed: allowed.clone(),
            });
        }
    }
    match through {
        Some(last) => legs.retain(|leg| leg.stage <= last),
        // Untargeted, it also settles outputs and whatever no target reaches.
        None => legs
            .last_mut()
            .into_iter()
            .for_each(|last| last.wanted = None),
    }
    let complete = outlook.filter(|outlook| outlook.survey.is_complete());
    let has_work = |block: &ResourceAddress| {
        block.is_managed()
            && complete
                .as_ref()
                .is_none_or(|outlook| outlook.has(block, |action| action != Action::Move))
    };
    legs.retain(|leg| {
        leg.wanted
            .as_ref()
            .is_none_or(|wanted| wanted.iter().any(has_work))
    });
    legs
}

fn purpose(project: &Project, blocks: &Blocks) -> String {
    match blocks
        .iter()
        .any(|block| project.cluster_provider(block).is_some())
    {
        true => "in-cluster objects".to_owned(),
        false => "cloud resources".to_owned(),
    }
}
