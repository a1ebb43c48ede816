//! Where the program of `down` looks for leftovers, and whether a sweep's plan may be applied.

use std::collections::{BTreeMap, BTreeSet};

use super::approval::Item;
use super::order::{reach, stored_dependents};
use super::program::{Action, Kind, Program, Step};
use super::{Blocks, Facts, drain};
use crate::catalog::{Basis, leftovers::kinds};
use crate::model::address::{InstanceAddress, ProviderAddress};
use crate::model::change;
use crate::model::left::Leftover;
use crate::model::problem::{Problem, Result};
use crate::model::some_of;
use crate::model::state::Instance;
use crate::ports::cloud::Doomed;
use crate::ports::terraform::Plan;

const CLUSTER: &str = "aws_eks_cluster";
const NETWORK: &str = "aws_vpc";

/// One look into one region, once these clusters are gone.
#[derive(Clone, Debug, PartialEq)]
pub struct Sweep {
    pub provider: ProviderAddress,
    pub region: String,
    pub clusters: Vec<Cluster>,
    /// The IDs of those that the run destroys.
    pub networks: BTreeMap<InstanceAddress, String>,
    /// The clusters that the code names, which an earlier run may have destroyed.
    pub written: BTreeSet<String>,
    /// Whether those networks' leftovers count for any cluster that is gone.
    pub takes_any: bool,
    /// Otherwise it only names them.
    pub deletes: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Cluster {
    pub address: InstanceAddress,
    pub name: String,
    pub network: String,
}

/// A sweep's plan that has passed.
pub struct Checked<'p>(&'p Plan);

impl Checked<'_> {
    pub fn plan(&self) -> &Plan {
        self.0
    }
}

impl Sweep {
    /// The same when a run is resumed, since an approval has it.
    pub fn subject(&self) -> String {
        format!("leftovers in {} of provider {}", self.region, self.provider)
    }

    /// The sweep itself, and each leftover of a kind that lasts.
    pub fn items(&self, leftovers: &[Leftover]) -> Vec<Item> {
        let lasts = |it: &&Leftover| {
            !(kinds().iter()).any(|kind| kind.r#type == it.r#type && kind.comes_and_goes)
        };
        let named = leftovers.iter().filter(lasts);
        let named = named.map(|it| format!("{} {}", it.r#type, it.id));
        let all = named.chain([self.subject()]).filter(|_| self.deletes);
        all.map(|it| Item::new(&it, change::Action::Delete))
            .collect()
    }

    /// The clusters and networks that it looks after.
    pub fn covers(&self, address: &InstanceAddress) -> bool {
        self.networks.contains_key(address) || self.clusters.iter().any(|it| it.address == *address)
    }
}

/// A resource can be in another region than its provider's.
fn region(instance: &Instance) -> Option<&str> {
    instance.text("arn")?.split(':').nth(3)
}

/// Puts each sweep straight after its clusters: leftovers hold security groups as well as networks.
pub(super) fn add(facts: Facts<'_>, program: &mut Program) {
    for sweep in sweeps(facts, program) {
        let mut clusters = Blocks::from_iter(sweep.clusters.iter().map(|it| it.address.block()));
        if clusters.is_empty() {
            clusters.extend(program.changes().map(|it| it.address.block()));
            clusters.retain(|block| facts.project.catalog.is_cluster(block));
        }
        let steps = program.actions.iter().enumerate();
        let mut steps = steps.filter_map(|(index, (_, action))| match action {
            Action::Step(step) => Some((index, step)),
            _ => None,
        });
        let last = (steps.clone()).rfind(|(_, step)| !step.blocks.is_disjoint(&clusters));
        let first = steps.find(|(_, step)| step.kind == Kind::Destroy);
        let Some((index, step)) = last.or(first) else {
            continue;
        };
        let (stage, mut actions) = (Some(step.stage), vec![Action::Step(step.clone())]);
        if last.is_some() && sweep.deletes && step.kind == Kind::Destroy {
            actions = cut(facts, step, clusters);
        }
        actions.insert(usize::from(last.is_some()), Action::Sweep(sweep));
        let actions = actions.into_iter().map(|action| (stage, action));
        program.actions.splice(index..=index, actions);
    }
}

/// The clusters with what depends on them, and then the rest, if there is any.
fn cut(facts: Facts<'_>, step: &Step, clusters: Blocks) -> Vec<Action> {
    let stored = stored_dependents(facts.state.managed());
    let rest = &step.blocks - &reach(clusters, &[&stored, &facts.project.children]);
    if rest.is_empty() {
        return vec![Action::Step(step.clone())];
    }
    let (mut first, mut second) = (step.clone(), step.clone());
    (second.changes, first.changes) =
        (step.changes.iter().cloned()).partition(|it| rest.contains(&it.address.block()));
    (first.blocks, first.allowed) = (&step.blocks - &rest, &step.allowed - &rest);
    (first.is_whole, second.blocks) = (false, rest);
    vec![Action::Step(first), Action::Step(second)]
}

fn sweeps(facts: Facts<'_>, program: &Program) -> Vec<Sweep> {
    let Facts { project, state, .. } = facts;
    let (workspace, catalog) = (&project.workspace, &project.catalog);
    let has_presumed =
        (workspace.resources.keys()).any(|it| catalog.basis(it) == Some(Basis::Presumed));
    let mut regions = BTreeMap::<_, (BTreeMap<usize, Vec<Cluster>>, BTreeMap<_, _>)>::new();
    for (number, step) in program.steps().enumerate() {
        let doomed = step.changes.iter().filter_map(|it| state.find(&it.address));
        for instance in doomed.filter(|it| !drain::survives(project, it)) {
            let (address, r#type) = (&instance.address, &*instance.address.resource.r#type);
            let (Some(region), Some(id)) = (region(instance), instance.text("id")) else {
                continue;
            };
            let place = (project.provider_of(instance), region);
            if r#type == NETWORK {
                (regions.entry(place).or_default().1).insert(address.clone(), id.to_owned());
            } else if r#type == CLUSTER {
                let network = instance.attributes["vpc_config"][0]["vpc_id"].as_str();
                let by_step = &mut regions.entry(place).or_default().0;
                by_step.entry(number).or_default().push(Cluster {
                    address: address.clone(),
                    name: id.to_owned(),
                    network: network.unwrap_or_default().to_owned(),
                });
            }
        }
    }
    let mut sweeps = Vec::new();
    for ((provider, region), (mut by_step, networks)) in regions {
        if by_step.is_empty() {
            by_step.insert(0, Vec::new());
        }
        let written = (workspace.resources.iter())
            .filter(|(block, it)| block.resource.r#type == CLUSTER && it.provider == *provider)
            .filter(|(block, it)| block.is_managed() && !it.disabled)
            .filter_map(|(block, _)| workspace.text_at(block, &["name"]));
        let written = BTreeSet::from_iter(written);
        sweeps.extend(by_step.into_values().map(|clusters| Sweep {
            provider: provider.clone(),
            region: region.to_owned(),
            clusters,
            networks: networks.clone(),
            written: written.clone(),
            // A presumed cluster's name is not known, so any name could be its.
            takes_any: !has_presumed,
            deletes: facts.request.sweep || project.config.sweep,
        }));
    }
    sweeps
}

/// In the order of their deletion, as they were found.
pub fn doomed(leftovers: &[Leftover]) -> Vec<Doomed> {
    let doomed = |it: &Leftover| {
        let kind = kinds().iter().find(|kind| kind.r#type == it.r#type);
        Doomed {
            r#type: it.r#type,
            id: it.id.clone(),
            switches: kind.map_or(&[], |kind| &kind.switches),
        }
    };
    leftovers.iter().map(doomed).collect()
}

/// What the plan leaves out, its refresh has found gone.
pub fn check<'p>(plan: &'p Plan, agreed: &[Doomed]) -> Result<Checked<'p>> {
    let agreed = BTreeSet::from_iter(agreed.iter().map(Doomed::address));
    let beyond = plan.changes.iter().filter(|it| {
        let is_plain = it.moved_from.is_none() && !it.importing;
        !(it.action == change::Action::Delete && is_plain && agreed.contains(&it.address))
    });
    let beyond = Vec::from_iter(beyond.map(|it| Item::new(&it.address, it.action).to_string()));
    let beyond = [beyond, plan.invocations.clone()].concat();
    match beyond.is_empty() {
        true => Ok(Checked(plan)),
        false => Err(Problem::failed(format!(
            "the sweep's plan goes beyond its list: {}",
            some_of(beyond)
        ))
        .hint("it was not applied; please report this as a fault")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::decide::tests::plan;
    use crate::model::change::Action::{Create, Delete, Forget};
    use crate::model::change::Change;

    #[test]
    fn a_sweeps_plan_may_only_delete_what_was_agreed() {
        let agreed = [Doomed {
            r#type: "aws_instance",
            id: "i-1".to_owned(),
            switches: &[],
        }];
        for (address, action, passes) in [
            (r#"aws_instance.leftover["i-1"]"#, Delete, true),
            (r#"aws_instance.leftover["i-12"]"#, Delete, false),
            (r#"aws_lb.leftover["i-1"]"#, Delete, false),
            (r#"aws_instance.leftover["i-1"]"#, Create, false),
            (r#"aws_instance.leftover["i-1"]"#, Forget, false),
        ] {
            let plan = plan(vec![Change::new(address.parse().unwrap(), action)]);
            assert_eq!(
                check(&plan, &agreed).is_ok(),
                passes,
                "{action:?} {address}"
            );
        }
    }
}
