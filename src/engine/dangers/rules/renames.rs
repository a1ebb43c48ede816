//! Pairs the objects that a run deletes with those that it creates under other addresses.
//!
//! Terraform takes the two for unrelated resources. It deletes the object with all that it holds,
//! and may run the create first, which fails since the object still exists.

use std::collections::BTreeSet;

use super::objects::Object;
use crate::engine::facts::{Facts, plans};
use crate::model::address::{Blocks, InstanceAddress, ProviderAddress};
use crate::model::change::{Action, Change};
use crate::model::planned::Planned;
use crate::model::problem::Problem;
use crate::model::some_of;
use crate::model::state::{Instance, State};
use crate::project::Project;
use crate::project::workspace::{Follow, Start};

/// An object that a run deletes, or one that it creates.
#[derive(Clone, Debug)]
pub struct Candidate {
    pub address: InstanceAddress,
    pub provider: ProviderAddress,
    pub object: Object,
    /// The address has an object both before and after the run.
    pub is_replaced: bool,
    /// The code imports the object at this address, which does not keep Terraform from deleting it.
    pub is_imported: bool,
}

#[derive(Clone, Debug)]
pub struct Rename {
    pub old: Candidate,
    pub new: Candidate,
}

impl Rename {
    fn describe(&self) -> String {
        let Self { old, new } = self;
        let doubt = if new.object.is_known() {
            ""
        } else {
            ", as far as its name is known yet"
        };
        format!(
            "{} goes from {} to {}{doubt}",
            old.object, old.address, new.address
        )
    }
}

/// The objects that these changes have yet to delete, in clusters that stay.
pub fn doomed_objects(facts: Facts<'_>, doomed: &[Change], planned: &[Change]) -> Vec<Candidate> {
    let mut found = Vec::new();
    for change in doomed {
        if let Some(stored) = facts.state.stored_for(change)
            && let Some(object) = Object::stored(stored)
            && !facts.done.changed.contains_key(&change.address)
        {
            found.push(Candidate {
                address: change.address.clone(),
                provider: facts.project.provider_of(stored).clone(),
                object,
                is_replaced: change.action == Action::Replace,
                is_imported: change.importing,
            });
        }
    }
    let mut providers = BTreeSet::from_iter(found.iter().map(|old| old.provider.clone()));
    providers.retain(|provider| !leads_to_new_cluster(facts, provider, planned));
    found.retain(|old| providers.contains(&old.provider));
    found
}

fn leads_to_new_cluster(facts: Facts<'_>, provider: &ProviderAddress, planned: &[Change]) -> bool {
    let project = facts.project;
    let owners = project.owners(provider);
    let created = planned.iter().filter(|change| change.action.creates());
    let created = created.map(|change| &change.address);
    let mut clusters = created
        .chain(&facts.done.created)
        .filter(|address| owners.contains(&address.block()));
    clusters.any(|cluster| {
        let read = project.trace_to_clusters(Start::Provider(provider), Follow::Values);
        !read.rules_out(cluster)
    })
}

/// Whether two resources that are both replaced may trade an object. That happens to the instances
/// of one block when the list behind its `count` shifts.
fn may_trade(one: &InstanceAddress, other: &InstanceAddress) -> bool {
    one != other && one.block() == other.block()
}

/// The creates, imports and replacements whose type can stand for one of the `old` objects.
pub fn suspect_creates<'c>(
    facts: Facts<'_>,
    old: &[Candidate],
    planned: &'c [Change],
) -> Vec<&'c Change> {
    let mut found = Vec::new();
    let adds_object = |change: &&Change| change.action.creates() || change.importing;
    for change in planned.iter().filter(adds_object) {
        let address = &change.address;
        let is_replaced = change.action == Action::Replace;
        let may_be_it = |old: &Candidate| {
            let are_both_replaced = is_replaced && old.is_replaced;
            old.object.fits_type(&address.resource.r#type)
                && (!are_both_replaced || may_trade(&old.address, address))
        };
        // A provider that cannot reach its cluster plans to create what the state has already.
        let is_new = is_replaced || facts.state.find(address).is_none();
        if is_new && old.iter().any(may_be_it) {
            found.push(change);
        }
    }
    found
}

/// The unplanned blocks whose type can stand for one of the `old` objects that is deleted for good.
pub fn suspect_blocks(facts: Facts<'_>, old: &[Candidate], unplanned: &Blocks) -> Blocks {
    let mut blocks = unplanned.clone();
    blocks.retain(|block| {
        let may_be_it =
            |old: &Candidate| !old.is_replaced && old.object.fits_type(&block.resource.r#type);
        block.is_managed()
            && facts.project.cluster_provider(block).is_some()
            && old.iter().any(may_be_it)
    });
    blocks
}

/// A new object with its provider. There is none if its cluster is new too.
pub fn new_object(
    facts: Facts<'_>,
    change: &Change,
    object: Object,
    planned: &[Change],
) -> Option<Candidate> {
    let Facts { project, state, .. } = facts;
    // If only a plan can tell the provider's key, the object may well be meant for another cluster.
    let provider = project.certain_cluster_provider(state, &change.address)?;
    if leads_to_new_cluster(facts, provider, planned) {
        return None;
    }
    Some(Candidate {
        address: change.address.clone(),
        provider: provider.clone(),
        object,
        is_replaced: change.action == Action::Replace,
        is_imported: change.importing,
    })
}

/// The pairs that are one object if their providers lead to one cluster. Where a part of the new
/// name is unknown, the pair counts only if it looks like the same block in a renamed module.
pub fn alike(project: &Project, old: &[Candidate], new: &[Candidate]) -> Vec<Rename> {
    let mut found = Vec::new();
    for old in old {
        let has_left_the_code = !project.is_configured(&old.address.block());
        for new in new {
            let is_same_code = has_left_the_code
                && old.address.resource == new.address.resource
                && old.address.key == new.address.key;
            let is_convincing = new.object.is_known() || is_same_code;
            // Names alone rule out nearly all pairs, and cost least to compare.
            let may_share_name = new.object.name.is_none() || new.object.name == old.object.name;
            if may_share_name
                && is_convincing
                && old.address != new.address
                && old.object.may_be(&new.object)
            {
                found.push(Rename {
                    old: old.clone(),
                    new: new.clone(),
                });
            }
        }
    }
    found
}

/// Whether the code alone shows that both providers lead to one cluster.
pub fn share_cluster_by_code(project: &Project, rename: &Rename) -> bool {
    let old = &rename.old.provider;
    let new = &rename.new.provider;
    old == new || (!project.owners(old).is_empty() && project.count_clusters([old, new]) == 1)
}

/// Keeps one pair for each address. Certain pairs go first, and then those that keep their keys.
pub fn one_to_one(mut pairs: Vec<Rename>) -> Vec<Rename> {
    let keys = |address: &InstanceAddress| {
        let of_modules = address.module.0.iter().map(|(_, key)| key.clone());
        Vec::from_iter(of_modules.chain([address.key.clone()]).flatten())
    };
    pairs.sort_by_key(|pair| {
        let changes_keys = keys(&pair.old.address) != keys(&pair.new.address);
        (!pair.new.object.is_known(), changes_keys)
    });
    let mut kept = Vec::<Rename>::new();
    for pair in pairs {
        let overlaps = |other: &Rename| {
            other.old.address == pair.old.address || other.new.address == pair.new.address
        };
        if !kept.iter().any(overlaps) {
            kept.push(pair);
        }
    }
    kept.sort_by(|one, other| one.old.address.cmp(&other.old.address));
    kept
}

pub fn warning(renames: &[Rename]) -> String {
    format!(
        "deleted under one address and created under another, so that all in it is lost: {}. \
         Unless the code says that it has moved, an unattended `up` stops here",
        some_of(renames.iter().map(|rename| &rename.old.object))
    )
}

/// `blocks` are the lines of code that keep the objects.
pub fn refusal(renames: &[Rename], blocks: &[String]) -> Problem {
    Problem::refused("this run would delete objects and create them again under other addresses")
        .notes(renames.iter().map(Rename::describe))
        .hint(format!(
            "to keep the objects, add this to the root module:\n{}",
            blocks.join("\n")
        ))
        .hint(
            "if they are meant to be made anew, run `up` at a terminal, or remove the old \
             resources in one run and add the new ones in the next",
        )
}

/// Whether the create of `new` can have failed on the object that the replacement of `replaced`
/// deletes. Helm's own records tell what a replaced release has met.
pub fn may_collide(replaced: &InstanceAddress, new: &InstanceAddress) -> bool {
    may_trade(replaced, new) || (replaced == new && !plans::is_release(new))
}

/// What to do about a create that has failed because its object exists, if the plan deletes that
/// very object. `state` is the one after the apply.
pub fn advice_against_import(
    state: &State,
    planned: &Planned,
    address: &InstanceAddress,
) -> Option<String> {
    let new = planned.after.find(address)?;
    let old = planned.deleted.iter().find(|old| {
        (old.address != *address || may_collide(address, address)) && is_namesake(old, new)
    })?;
    let old = &old.address;
    if state.find(old).is_none() {
        return Some(format!(
            "this run has deleted the object that was in the way, as {old}; once it is gone, the \
             next run creates {address}"
        ));
    }
    (old != address).then(|| {
        format!(
            "the state has that object as {old}, which the next run deletes; to keep it, move it \
             to {address} in the code"
        )
    })
}

fn is_namesake(old: &Instance, new: &Instance) -> bool {
    let object = |instance: &Instance| Object::written(&instance.address, &instance.attributes);
    if let (Some(old), Some(new)) = (object(old), object(new)) {
        return old.name.is_some() && old.name == new.name && old.may_be(&new);
    }
    // A cloud's resource has a `name`, or an ID that repeats the argument which names it.
    let has_same_name = old.text("name").is_some() && old.text("name") == new.text("name");
    let mut arguments = new.attributes.as_object().into_iter().flatten();
    let repeats_id = old
        .text("id")
        .is_some_and(|id| arguments.any(|(_, value)| value == id));
    old.address.resource.r#type == new.address.resource.r#type && (has_same_name || repeats_id)
}
