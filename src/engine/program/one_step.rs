//! Finds the changes that give another result unless they are in one apply.
//!
//! Those are the readers of a made-up value that cannot be pinned. They are also two calls of
//! one module's block, if the first is a change in every plan and the second is an update: freezing
//! the first would hide the second.

use crate::engine::facts::made_up::Source;
use crate::engine::facts::step::{Step, sets_values};
use crate::engine::facts::survey::Survey;
use crate::engine::facts::{Facts, made_up, repeats};
use crate::model::address::{Blocks, ResourceAddress};
use crate::model::change::Action;
use crate::model::problem::{Problem, Result};
use crate::model::some_of;
use crate::project::order::{self, Edges, Positions};
use crate::project::split;

/// The groups of blocks that must each share a step.
pub struct Groups<'a> {
    facts: Facts<'a>,
    /// It is None for a first build, in which every block is created.
    survey: Option<&'a Survey>,
    homes: &'a Positions,
    groups: Vec<Group>,
}

struct Group {
    blocks: Blocks,
    /// What they read. It is None for two calls of one block.
    source: Option<Source>,
}

impl<'a> Groups<'a> {
    pub fn find(facts: Facts<'a>, survey: Option<&'a Survey>, homes: &'a Positions) -> Self {
        let mut found = Self {
            facts,
            survey,
            homes,
            groups: Vec::new(),
        };
        let changing = found.changing();
        for (source, readers) in made_up::readers(facts) {
            let mut blocks = &readers & &changing;
            blocks.retain(|block| {
                let mut changes = survey.into_iter().flat_map(Survey::changes);
                found.is_unplanned(block)
                    || changes.any(|change| {
                        change.address.block() == *block
                            && made_up::is_used_by(facts.done, &source, change)
                    })
            });
            if blocks.len() > 1 && blocks.iter().any(|block| found.is_in_run(block)) {
                let source = Some(source);
                found.groups.push(Group { blocks, source });
            }
        }
        found.add_calls_of_one_block(&changing);
        found
    }

    /// The managed blocks that are created, updated or replaced, or may turn out to be.
    pub fn changing(&self) -> Blocks {
        self.blocks_that(sets_values)
    }

    /// Whether a step may have to apply some of its blocks first, for a `count` or `for_each`.
    pub fn may_meet_unknown_count(&self) -> bool {
        let mut resources = self.facts.project.workspace.resources.iter();
        resources.any(|(block, resource)| {
            self.is_unplanned(block) && !resource.expansion_parents.is_empty()
        })
    }

    /// The managed blocks that have such a change, or may turn out to.
    fn blocks_that(&self, test: fn(Action) -> bool) -> Blocks {
        let mut blocks = self.surveyed(test);
        for (block, resource) in &self.facts.project.workspace.resources {
            if self.is_unplanned(block) && block.is_managed() && !resource.disabled {
                blocks.insert(block.clone());
            }
        }
        blocks
    }

    fn is_unplanned(&self, block: &ResourceAddress) -> bool {
        self.survey
            .is_none_or(|survey| survey.unplanned.contains(block))
    }

    fn surveyed(&self, test: fn(Action) -> bool) -> Blocks {
        let changes = self.survey.into_iter().flat_map(Survey::changes);
        let changes = changes.filter(|change| test(change.action));
        changes.map(|change| change.address.block()).collect()
    }

    pub fn is_in_run(&self, block: &ResourceAddress) -> bool {
        let stage = self.facts.project.stage_of(self.homes, block);
        self.facts.request.covers_block(stage, block)
    }

    fn add_calls_of_one_block(&mut self, changing: &Blocks) {
        let project = self.facts.project;
        let workspace = &project.workspace;
        let homes = self.homes;
        let mut updated = self.surveyed(|action| action == Action::Update);
        updated.retain(|block| !block.module.0.is_empty() && self.is_in_run(block));
        let mut pairs = Vec::new();
        for later in updated {
            let Some(declaration) = workspace.declaration_of(&later) else {
                continue;
            };
            for earlier in &workspace.blocks_of(&declaration) & changing {
                if homes.get(&earlier) < homes.get(&later) && self.is_in_run(&earlier) {
                    pairs.push((earlier, later.clone()));
                }
            }
        }
        let candidates = pairs.iter().map(|(earlier, _)| earlier.clone());
        let recurring = repeats::likely_among(project, candidates.collect());
        for (earlier, later) in pairs {
            if !recurring.contains(&earlier) {
                continue;
            }
            // Targets keep a block out of a plan, unless something in the plan depends on it.
            let dependents = order::transitive_closure([earlier.clone()], &[&project.children]);
            let comes_later = |block: &ResourceAddress| homes.get(block) > homes.get(&earlier);
            if dependents.intersection(changing).any(comes_later) {
                let blocks = [earlier, later].into();
                let source = None;
                self.groups.push(Group { blocks, source });
            }
        }
    }

    /// The edges from each block to the blocks that must not be changed before it.
    pub fn constraints(&self) -> Edges {
        let mut edges = Edges::new();
        for group in &self.groups {
            let mut members = group.blocks.iter();
            let Some(first) = members.next() else {
                continue;
            };
            for other in members {
                order::link(&mut edges, first, other);
                order::link(&mut edges, other, first);
            }
        }
        edges
    }

    /// Mends the steps into which the groups have drawn other blocks. Refuses the run if a group is
    /// not in one step after that.
    pub fn settle(&self, steps: Vec<Step>) -> Result<Vec<Step>> {
        if self.groups.is_empty() {
            return Ok(steps);
        }
        let project = self.facts.project;
        let members = self.groups.iter().flat_map(|group| group.blocks.clone());
        let drawn_in = order::transitive_closure(members, &[&project.children]);
        let mut settled = Vec::new();
        for step in steps {
            settled.extend(self.split_again(step, &drawn_in));
        }
        // The waits and hooks of a stage come after its last change, even without a survey.
        let changing = &drawn_in & &self.changing();
        for step in &mut settled {
            for block in step.blocks.intersection(&changing) {
                step.stages.insert(project.stage_of(self.homes, block));
            }
        }
        self.check(&settled)?;
        Ok(settled)
    }

    /// If a new server or CRD has been drawn into the step of an object that needs it, that object
    /// and its dependents go into later steps.
    fn split_again(&self, mut step: Step, drawn_in: &Blocks) -> Vec<Step> {
        let project = self.facts.project;
        let created = &(drawn_in & &step.blocks) & &self.blocks_that(Action::creates);
        let mut waiting = step.blocks.clone();
        waiting.retain(|block| self.is_unplanned(block) && self.awaits_any(block, &created));
        let later = &order::transitive_closure(waiting, &[&project.children]) & &step.blocks;
        if later.is_empty() {
            return vec![step];
        }
        step.blocks = &step.blocks - &later;
        step.allowed = &step.allowed - &later;
        let mut steps = vec![step.clone()];
        for piece in split::cut(&project.workspace, &project.catalog, &later) {
            step.allowed.extend(piece.resources.iter().cloned());
            step.blocks = piece.resources;
            steps.push(step.clone());
        }
        steps
    }

    /// Whether the block can be planned only after one of these, which the split had put before it.
    fn awaits_any(&self, block: &ResourceAddress, created: &Blocks) -> bool {
        let project = self.facts.project;
        let catalog = &project.catalog;
        let Some(provider) = project.gated_provider(block) else {
            return false;
        };
        let mut needed = project.behind([provider]);
        needed.extend(project.hosts(provider));
        if catalog.needs_crd(&block.resource) {
            let mut ancestors = project.workspace.with_ancestors([block]);
            ancestors.retain(|ancestor| catalog.can_install_crd(&ancestor.resource));
            needed.extend(ancestors);
        }
        let mut needed = needed.intersection(created);
        needed.any(|first| self.homes.get(first) < self.homes.get(block))
    }

    fn check(&self, steps: &[Step]) -> Result<()> {
        let replaced = self.surveyed(|action| action == Action::Replace);
        for group in &self.groups {
            // A lookup may give the same answer again. If it does not, the later step stops.
            if group.source.is_none()
                && group.blocks.is_disjoint(&replaced)
                && repeats::certain_among(self.facts.project, group.blocks.clone()).is_empty()
            {
                continue;
            }
            let mut outside = group.blocks.clone();
            outside.retain(|block| !self.is_in_run(block));
            if !outside.is_empty() {
                let cause = format!("this run leaves out {}", some_of(outside));
                return Err(group.refusal(&cause, "run `up` for all of them at once"));
            }
            let mut steps = steps.iter();
            let first = steps.find(|step| !step.allowed.is_disjoint(&group.blocks));
            if first.is_some_and(|step| !step.allowed.is_superset(&group.blocks)) {
                let cause =
                    "one of them needs a server or a CRD that exists only after another is applied";
                return Err(group.refusal(cause, group.way_on()));
            }
        }
        Ok(())
    }
}

impl Group {
    fn refusal(&self, cause: &str, way_on: &str) -> Problem {
        let names = some_of(&self.blocks);
        let problem = Problem::refused(format!("these changes cannot share a step: {names}"));
        let problem = problem.note(match &self.source {
            Some(source) => format!("they read {source}, which has another value in each apply"),
            None => "they are calls of one block, which would be changed twice".to_owned(),
        });
        let problem = problem.note(cause).hint(way_on);
        match &self.source {
            Some(source) => source.offer_exception(problem),
            None => problem,
        }
    }

    fn way_on(&self) -> &'static str {
        match &self.source {
            Some(source) if source.is_ephemeral => {
                "store the value once, as in a secret manager, and read it back with an ephemeral resource; or use a `resource` in place of the `ephemeral` block"
            }
            Some(_) => made_up::KEEP_IT,
            None => "give one of the calls a copy of the module's folder",
        }
    }
}
