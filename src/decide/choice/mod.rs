//! `--only` and `--target`: the part of a workspace that a run may change.

mod advice;
pub mod down;
pub mod up;

use std::collections::BTreeSet;

use self::advice::Lacking;
use super::order::Positions;
use super::program::{Action, Program};
use super::{Facts, Findings};
use crate::config::{Hook, suggest};
use crate::model::address::{InstanceAddress, Mode, ResourceAddress, ResourceName, Target};
use crate::model::change::{self, Change};
use crate::model::problem::{Problem, Result};
use crate::model::some_of;

/// Holds stages or targets, never both. An empty one chooses everything.
#[derive(Clone, Debug, Default)]
pub struct Choice {
    pub stages: BTreeSet<usize>,
    pub targets: BTreeSet<Target>,
}

impl Choice {
    pub fn is_made(&self) -> bool {
        !self.stages.is_empty() || !self.targets.is_empty()
    }

    pub fn has_stage(&self, stage: usize) -> bool {
        self.stages.is_empty() || self.stages.contains(&stage)
    }

    /// Whether it has any instance of a block that is in this stage.
    pub fn has_block(&self, stage: usize, block: &ResourceAddress) -> bool {
        self.has_stage(stage)
            && (self.targets.is_empty() || self.targets.iter().any(|it| it.touches(block)))
    }

    /// For an instance of a block that it has.
    pub fn has_instance(&self, address: &InstanceAddress) -> bool {
        self.targets.is_empty() || self.targets.iter().any(|it| it.covers(address))
    }

    /// Cuts a step's targets down to the keys that were chosen.
    pub fn narrow(&self, targets: Vec<Target>) -> Vec<Target> {
        let mut narrowed = Vec::new();
        for wide in targets {
            let overlaps = |it: &&Target| {
                let (one, other) = (without_keys(it), without_keys(&wide));
                contains(&one, &other) || contains(&other, &one)
            };
            let chosen = Vec::from_iter(self.targets.iter().filter(overlaps));
            if chosen.iter().all(|it| without_keys(it) == **it)
                || chosen.iter().any(|it| contains(it, &wide))
            {
                narrowed.push(wide);
            } else {
                narrowed.extend(chosen.into_iter().filter(|it| contains(&wide, it)).cloned());
            }
        }
        narrowed
    }
}

fn without_keys(target: &Target) -> Target {
    match target {
        Target::Module(module) => Target::Module(module.path().unkeyed()),
        Target::Resource(resource) => Target::Resource(InstanceAddress {
            module: resource.module.path().unkeyed(),
            resource: resource.resource.clone(),
            key: None,
        }),
    }
}

fn contains(outer: &Target, inner: &Target) -> bool {
    match inner {
        Target::Resource(resource) => outer.covers(resource),
        // No resource has an empty name, so only a module can cover this one.
        Target::Module(module) => outer.covers(&InstanceAddress {
            module: module.clone(),
            resource: ResourceName {
                mode: Mode::Managed,
                r#type: String::new(),
                name: String::new(),
            },
            key: None,
        }),
    }
}

pub fn has_block(facts: Facts<'_>, homes: &Positions, block: &ResourceAddress) -> bool {
    (facts.request.choice).has_block(facts.project.stage_of(homes, block), block)
}

fn has(facts: Facts<'_>, homes: &Positions, address: &InstanceAddress) -> bool {
    has_block(facts, homes, &address.block()) && facts.request.choice.has_instance(address)
}

/// No targeted plan can be made before all pending moves are recorded, so those are no one's.
fn is_work(change: &Change) -> bool {
    change.address.is_managed() && change.action != change::Action::Move
}

/// Refuses a plan that changes what was not chosen.
pub fn check(facts: Facts<'_>, changes: &[Change]) -> Result<()> {
    if !facts.request.choice.is_made() {
        return Ok(());
    }
    let homes = facts.project.positions(facts.state);
    let others = (changes.iter()).filter(|it| is_work(it) && !has(facts, &homes, &it.address));
    let others = Vec::from_iter(others.map(|change| &change.address));
    if others.is_empty() {
        return Ok(());
    }
    let title = format!("the plan also changes {}", some_of(&others));
    let problem = Problem::refused(title).note("that was not chosen, so the plan was not applied");
    if facts.request.destroys {
        let stored = others
            .iter()
            .filter_map(|address| facts.state.find(address));
        return Err(down::advise(
            facts,
            &homes,
            &Vec::from_iter(stored),
            problem,
        ));
    }
    // This plan does not show what a wider one would do to the rest of the state.
    let stored = facts.state.managed().map(|instance| &instance.address);
    let lacking = Lacking {
        bystanders: stored.filter(|address| !others.contains(address)).collect(),
        instances: others,
        blocks: Vec::new(),
    };
    Err(problem.hint(lacking.hint(facts, &homes)))
}

/// Terraform would take such a target for one that has nothing to do.
fn matches_nothing(facts: Facts<'_>, target: &Target) -> Problem {
    let stored = facts.state.managed().map(|it| it.address.to_string());
    let workspace = &facts.project.workspace;
    let written = workspace.resources.keys().map(ToString::to_string);
    let modules = workspace.modules.keys().map(ToString::to_string);
    let (mut known, name) = (
        Vec::from_iter(stored.chain(written).chain(modules)),
        target.to_string(),
    );
    known.retain(|other| *other != name);
    let hint = match suggest(&name, known.iter().map(String::as_str)) {
        Some(nearest) => format!("did you mean `{nearest}`?"),
        None => format!(
            "see what the state holds: {} state list",
            facts.request.command
        ),
    };
    Problem::usage(format!("--target {target} matches no resource")).hint(hint)
}

/// Hooks and waits are written for a whole stage, so a run with targets leaves them out. It opens
/// only the stages in which it has a step.
pub fn trim(facts: Facts<'_>, program: &mut Program) {
    if facts.request.choice.is_made() && program.steps().next().is_none() {
        program.invocations.clear();
    }
    if facts.request.choice.targets.is_empty() {
        return;
    }
    let busy = BTreeSet::from_iter(program.steps().map(|step| step.stage));
    program.actions.retain(|(_, action)| match action {
        Action::Hook(..) | Action::Wait(_) => false,
        Action::Begin(stage) => busy.contains(stage),
        _ => true,
    });
}

pub fn warnings(facts: Facts<'_>, findings: &Findings, program: &Program) -> Vec<String> {
    let (project, request) = (facts.project, facts.request);
    let mut warnings = match request.destroys {
        true => down::warnings(facts),
        false => Vec::from_iter(up::pending_before(facts, findings, &program.positions)),
    };
    if request.choice.targets.is_empty() {
        return warnings;
    }
    let hooks = match request.destroys {
        true => [Hook::BeforeDown, Hook::AfterDown],
        false => [Hook::BeforeUp, Hook::AfterUp],
    };
    for stage in BTreeSet::from_iter(program.steps().flat_map(|step| &step.stages)) {
        let own = hooks
            .iter()
            .filter(|it| !project.commands(*stage, **it).is_empty());
        let mut skipped = Vec::from_iter(own.map(|hook| hook.name()));
        let has_waits = project
            .declared(*stage)
            .is_some_and(|it| !it.waits.is_empty());
        skipped.extend((has_waits && !request.destroys).then_some("the waits"));
        if !skipped.is_empty() {
            let (skipped, name) = (some_of(skipped), &project.split.stages[*stage].name);
            warnings.push(format!("--target leaves out {skipped} of stage {name}"));
        }
    }
    warnings
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_step_s_targets_are_cut_down_to_the_chosen_keys() {
        let parse = |text: &str| Vec::from_iter(text.split(' ').map(|it| it.parse().unwrap()));
        for (chosen, wide, narrow) in [
            ("a.b", "a.b c.d", "a.b c.d"),
            ("a.b[0] a.b[2]", "a.b c.d", "a.b[0] a.b[2] c.d"),
            ("a.b[0] a.b", "a.b", "a.b"),
            ("module.m[0]", "module.m", "module.m[0]"),
            ("module.m[0].a.b", "module.m", "module.m[0].a.b"),
            (
                "module.m[0]",
                "module.m[0].a.b module.m[1].a.b",
                "module.m[0].a.b",
            ),
            ("module.m", "module.m[1].a.b", "module.m[1].a.b"),
        ] {
            let choice = Choice {
                targets: parse(chosen).into_iter().collect(),
                ..Choice::default()
            };
            assert_eq!(choice.narrow(parse(wide)), parse(narrow), "{chosen}");
        }
    }
}
