//! The checks before a build: which a program needs, and what their verdicts come to.

mod check;
mod sold;
#[cfg(test)]
mod tests;
mod values;

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use crate::engine::facts::step::PlannedWork;
use crate::model::address::{Blocks, InstanceAddress, ModulePath, ResourceAddress, Target};
use crate::model::planned::{HIDDEN, Planned, UNKNOWN, holds};
use crate::model::problem::Problem;
use crate::model::state::Instance;
use crate::ports::terraform::Plan;
use crate::project::Project;
use crate::project::catalog::checks::{CHECKS, Test, rules_for};

pub use self::check::{Check, Verdict};

/// What the verdicts of a run come to.
pub struct Conclusion {
    /// How many checks ran, and why the others did not.
    pub note: Option<String>,
    pub warnings: Vec<String>,
    pub refusal: Option<Problem>,
}

/// The blocks of a checked type that the program's steps may change.
pub fn blocks(project: &Project, work: &PlannedWork<'_>) -> Blocks {
    let is_checked = |block: &&ResourceAddress| {
        rules_for(&block.resource).next().is_some()
            && project
                .workspace
                .resources
                .get(block)
                .is_some_and(|it| !it.disabled)
    };
    let allowed = work.steps.iter().flat_map(|step| &step.allowed);
    allowed.filter(is_checked).cloned().collect()
}

/// For a first build's plan: these blocks, and those that could make what they name. A module with
/// `count` or `for_each` is taken whole, since its keys are not known yet.
pub fn targets(project: &Project, blocks: &Blocks) -> Vec<Target> {
    let rules = blocks.iter().flat_map(|block| rules_for(&block.resource));
    let made_by = rules
        .filter_map(|it| it.lookup())
        .flat_map(|it| &it.made_by);
    let types = BTreeSet::from_iter(made_by.map(|(r#type, _)| r#type));
    let all = project.workspace.resources.keys();
    let makers = all.filter(|it| it.is_managed() && types.contains(&it.resource.r#type));
    let target = |block: &ResourceAddress| {
        let mut calls =
            (1..=block.module.0.len()).map(|to| ModulePath(block.module.0[..to].into()));
        match calls.find(|path| {
            project
                .workspace
                .modules
                .get(path)
                .is_some_and(|it| it.keyed)
        }) {
            Some(path) => Target::Module(path.unkeyed()),
            None => Target::Resource(InstanceAddress {
                module: block.module.unkeyed(),
                resource: block.resource.clone(),
                key: None,
            }),
        }
    };
    Vec::from_iter(BTreeSet::from_iter(blocks.iter().chain(makers).map(target)))
}

/// The instances of these blocks that the plan creates or replaces.
pub fn created<'p>(plan: &'p Plan, blocks: &Blocks) -> Vec<&'p InstanceAddress> {
    let created = plan.changes.iter().filter(|it| it.action.creates());
    let addresses = created.map(|change| &change.address);
    Vec::from_iter(addresses.filter(|it| blocks.contains(&it.block())))
}

/// Gives each subnet that is yet to be made its address as its ID, so that an expression that
/// chooses among subnets can be evaluated.
pub fn name_subnets(planned: &mut Planned) {
    edit(planned, |instance| {
        let r#type = &instance.address.resource.r#type;
        let is_subnet = CHECKS.subnets.values().any(|it| it.types.contains(r#type));
        if is_subnet && instance.address.is_managed() && instance.attributes["id"] == UNKNOWN {
            instance.attributes["id"] = instance.address.to_string().into();
        }
    });
}

/// The arguments that the checks read and the plan leaves unknown. The code may tell more: that one
/// is not set at all, or which subnets it holds.
pub fn open_arguments(
    planned: &Planned,
    created: &[&InstanceAddress],
) -> BTreeSet<(InstanceAddress, String)> {
    let mut open = BTreeSet::new();
    for instance in created.iter().filter_map(|it| planned.after.find(it)) {
        for place in rules_for(&instance.address.resource).flat_map(|rule| rule.places()) {
            let name = place.split('/').nth(1).unwrap_or_default();
            let is_unknown = holds(&values::at(&instance.attributes, place), UNKNOWN);
            if is_unknown && !holds(&instance.attributes[name], HIDDEN) {
                open.insert((instance.address.clone(), name.to_owned()));
            }
        }
    }
    open
}

pub fn fill_in(planned: &mut Planned, found: &[((InstanceAddress, String), Value)]) {
    edit(planned, |instance| {
        for ((_, name), value) in found.iter().filter(|((it, _), _)| *it == instance.address) {
            instance.attributes[name] = value.clone();
        }
    });
}

fn edit(planned: &mut Planned, change: impl FnMut(&mut Instance)) {
    let mut instances = Vec::from_iter(std::mem::take(&mut planned.after.instances));
    instances.iter_mut().for_each(change);
    planned.after.instances = instances.into_iter().collect();
}

pub fn checks<'c>(
    project: &'c Project,
    plan: &'c Plan,
    planned: &'c Planned,
    created: &[&InstanceAddress],
) -> Vec<Check<'c>> {
    let instances = created.iter().filter_map(|it| planned.after.find(it));
    let all = instances.flat_map(|resource| {
        rules_for(&resource.address.resource).map(move |rule| Check {
            project,
            plan,
            planned,
            rule,
            resource,
        })
    });
    all.filter(Check::applies).collect()
}

/// What comes before the resource in this run, and could turn the cloud's "no" into a "yes".
fn cure(work: &PlannedWork<'_>, check: &Check<'_>) -> Option<&'static str> {
    let workspace = &check.project.workspace;
    let block = check.resource.address.block();
    if work.behind_hook.contains(&block) {
        return Some("a hook");
    }
    let is_script = |it: &ResourceAddress| *it != block && workspace.has_provisioner(it);
    let is_about_a_name = matches!(check.rule.test, Test::Exists(_) | Test::Free(_));
    (is_about_a_name && workspace.with_ancestors([&block]).iter().any(is_script))
        .then_some("a provisioner")
}

pub fn conclude(work: &PlannedWork<'_>, verdicts: Vec<(&Check<'_>, Verdict)>) -> Conclusion {
    let mut refusal = Problem::failed("the cloud cannot create what is planned");
    let total = verdicts.len();
    let mut warnings = Vec::new();
    let mut skipped = BTreeMap::<String, usize>::new();
    for (check, verdict) in verdicts {
        let no = match verdict {
            Verdict::Yes => continue,
            Verdict::Skipped(why) => {
                *skipped.entry(why).or_default() += 1;
                continue;
            }
            Verdict::No(no) => no,
        };
        let finding = format!("{}: {}", check.resource.address, no.finding);
        let cure = cure(work, check);
        if no.is_certain && !check.rule.only_warns && cure.is_none() {
            refusal.notes.push(finding);
            let new = no
                .advice
                .into_iter()
                .filter(|it| !refusal.hints.contains(it));
            refusal.hints.extend(Vec::from_iter(new));
        } else {
            let unless = cure.map(|it| format!(", unless {it} of this run changes that"));
            let finding = finding + &unless.unwrap_or_default();
            warnings.push([vec![finding], no.advice].concat().join("; "));
        }
    }
    let ran = total - skipped.values().sum::<usize>();
    let reasons = skipped
        .iter()
        .map(|(why, count)| format!("; {count} skipped: {why}"));
    let reasons: String = reasons.collect();
    Conclusion {
        note: (total > 0).then(|| format!("{ran} of {total} checks before the build ran{reasons}")),
        warnings,
        refusal: (!refusal.notes.is_empty()).then(|| {
            refusal
                .note("nothing was changed")
                .hint("if a check is mistaken, turn them off with --no-preflight")
        }),
    }
}
