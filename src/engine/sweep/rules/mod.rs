//! What a sweep looks for, and which of its findings it may delete.

pub mod leftovers;

use std::collections::{BTreeMap, BTreeSet};

use crate::engine::approval::Item;
use crate::engine::facts::Facts;
use crate::engine::facts::step::Step;
use crate::engine::safety::guard;
use crate::model::address::{InstanceAddress, ProviderAddress};
use crate::model::change;
use crate::model::leftovers::Leftover;
use crate::model::state::Instance;
use crate::ports::cloud::Doomed;
use crate::project::catalog::Basis;
use crate::project::catalog::leftovers::kinds;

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

impl Sweep {
    /// The same when a run is resumed, since an approval has it.
    pub fn subject(&self) -> String {
        format!("leftovers in {} of provider {}", self.region, self.provider)
    }

    /// The sweep itself, and each leftover of a kind that lasts.
    pub fn items(&self, leftovers: &[Leftover]) -> Vec<Item> {
        let lasts = |it: &&Leftover| {
            !kinds()
                .iter()
                .any(|kind| kind.r#type == it.r#type && kind.comes_and_goes)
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

/// The sweeps that follow these steps of a teardown.
pub fn sweeps<'s>(facts: Facts<'_>, steps: impl Iterator<Item = &'s Step>) -> Vec<Sweep> {
    let Facts { project, state, .. } = facts;
    let workspace = &project.workspace;
    let catalog = &project.catalog;
    let has_presumed = workspace
        .resources
        .keys()
        .any(|it| catalog.basis(it) == Some(Basis::Presumed));
    let mut regions = BTreeMap::<_, (BTreeMap<usize, Vec<Cluster>>, BTreeMap<_, _>)>::new();
    for (number, step) in steps.enumerate() {
        let doomed = step.changes.iter().filter_map(|it| state.find(&it.address));
        for instance in doomed.filter(|it| !guard::survives(project, it)) {
            let (address, r#type) = (&instance.address, &*instance.address.resource.r#type);
            let (Some(region), Some(id)) = (region(instance), instance.text("id")) else {
                continue;
            };
            let place = (project.provider_of(instance), region);
            if r#type == NETWORK {
                regions
                    .entry(place)
                    .or_default()
                    .1
                    .insert(address.clone(), id.to_owned());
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
        let written = workspace
            .resources
            .iter()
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::safety::check;
    use crate::engine::tests::decisions::plan;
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
                check::sweep(&plan, &agreed).is_ok(),
                passes,
                "{action:?} {address}"
            );
        }
    }
}
