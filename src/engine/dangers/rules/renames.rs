//! Pairs the objects that a run deletes with those that it creates under other addresses.
//!
//! Terraform takes the two for unrelated resources. It deletes the object with all that it holds,
//! and may run the create first, which fails since the object still exists.

use std::collections::BTreeSet;

use super::blocks::Advice;
use crate::engine::facts::objects::Object;
use crate::engine::facts::request::Request;
use crate::engine::facts::{Facts, plans};
use crate::model::address::{Blocks, InstanceAddress, ModuleInstance, ProviderAddress, Target};
use crate::model::change::{Action, Change};
use crate::model::planned::Planned;
use crate::model::problem::{Loss, Problem};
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

/// The module of an old address, and that of a new one.
pub type ModulePair = (ModuleInstance, ModuleInstance);

fn modules_of(old: &Candidate, new: &Candidate) -> ModulePair {
    (old.address.module.clone(), new.address.module.clone())
}

fn is_same_block(old: &Candidate, new: &Candidate) -> bool {
    old.address.resource == new.address.resource && old.address.key == new.address.key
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

/// The pairs that are one object if their providers lead to one cluster. Where the new kind or
/// name is unknown, the pair counts only if it looks like the same block in a renamed module.
pub fn alike(project: &Project, old: &[Candidate], new: &[Candidate]) -> Vec<Rename> {
    let mut found = Vec::new();
    for old in old {
        let has_left_the_code = !project.is_configured(&old.address.block());
        for new in new {
            let is_same_code = has_left_the_code && is_same_block(old, new);
            let is_named = new.object.kind.is_some() && new.object.name.is_some();
            let is_convincing = is_named || is_same_code;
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

/// The modules in which the same block has two names, and which share no named object. An example
/// is one tenant's module that takes the place of another's.
pub fn told_apart(old: &[Candidate], new: &[Candidate]) -> BTreeSet<ModulePair> {
    let mut differing = BTreeSet::new();
    let mut sharing = BTreeSet::new();
    for old in old {
        for new in new.iter().filter(|new| new.object.name.is_some()) {
            if new.object.name != old.object.name {
                if is_same_block(old, new) {
                    differing.insert(modules_of(old, new));
                }
            } else if old.object.may_be(&new.object) {
                sharing.insert(modules_of(old, new));
            }
        }
    }
    &differing - &sharing
}

/// Whether the pair rests only on an unknown name, in modules that have been told apart.
pub fn is_ruled_out(rename: &Rename, told_apart: &BTreeSet<ModulePair>) -> bool {
    rename.new.object.name.is_none() && told_apart.contains(&modules_of(&rename.old, &rename.new))
}

/// Whether one entry of `allow_recreate` has both addresses. An entry without keys has all keys.
pub fn is_routine(project: &Project, rename: &Rename) -> bool {
    let has = |target: &Target, address: &InstanceAddress| {
        let unkeyed = InstanceAddress {
            module: address.module.path().unkeyed(),
            resource: address.resource.clone(),
            key: None,
        };
        target.covers(address) || target.covers(&unkeyed)
    };
    let mut entries = project.config.allow_recreate.iter();
    entries.any(|entry| {
        has(&entry.value, &rename.old.address) && has(&entry.value, &rename.new.address)
    })
}

/// Whether the run has to stop before it deletes an object that it would create again.
pub fn is_refused(request: &Request) -> bool {
    !request.prompts() && !request.only_plans && !request.allow_recreate
}

/// The in-cluster objects that these changes import only to replace them.
pub fn replaced_imports(facts: Facts<'_>, changes: &[Change]) -> Vec<InstanceAddress> {
    let mut found = Vec::new();
    for change in changes {
        let address = &change.address;
        let is_replaced = change.importing && change.action == Action::Replace;
        let is_in_cluster = facts.project.cluster_provider(&address.block()).is_some();
        if is_replaced && is_in_cluster && !facts.request.replace.contains(address) {
            found.push(address.clone());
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

/// Introduces the blocks. They would hand one object's state to another if a guess is wrong, so a
/// guess is worded as a condition.
pub fn title_of_blocks(renames: &[Rename]) -> String {
    let mut conditions = BTreeSet::new();
    for Rename { old, new } in renames {
        if new.object.is_known() {
            continue;
        }
        let (from, to) = modules_of(old, new);
        let is_of_modules = from != to && !from.0.is_empty() && !to.0.is_empty();
        conditions.insert(if is_of_modules {
            format!("{to} is {from}")
        } else {
            format!("{} is {}", new.address, old.address)
        });
    }
    if conditions.is_empty() {
        return "to keep the objects, add this to the root module".to_owned();
    }
    format!(
        "to keep the objects, and only if {} under a new name, add this to the root module",
        some_of(conditions)
    )
}

const NEEDS_FLAG: &str = "an unattended `up` needs --allow-recreate";

pub fn warning(renames: &[Rename], advice: &Advice) -> String {
    let mut text = format!(
        "deleted under one address and created under another, so that all in it is lost: {}. \
         Unless the code says that it has moved, {NEEDS_FLAG}. The blocks for that are near the \
         top of this plan, under \"to keep the objects\"",
        some_of(renames.iter().map(Rename::describe))
    );
    if !advice.still_deleted.is_empty() {
        text += &format!(
            ". With them, the run still deletes {}",
            some_of(&advice.still_deleted)
        );
    }
    text
}

pub fn refusal(renames: &[Rename], advice: &Advice) -> Problem {
    let still_deleted = advice.still_deleted.iter();
    Problem::refused("this run would delete objects and create them again under other addresses")
        .notes(renames.iter().map(Rename::describe))
        .notes(still_deleted.map(|address| format!("with the blocks below, the run still deletes {address}")))
        .hint(format!("{}:\n{}", title_of_blocks(renames), advice.lines.join("\n")))
        .hint("if they are meant to be made anew, run `up` at a terminal, or with --allow-recreate")
        .hint("if that is routine within a block, list it in `allow_recreate` under [up] in stages.toml")
        .avoiding(Loss::Recreated)
}

const MATCH_THE_OBJECT: &str = "make the code match the object, for example its namespace";

pub fn import_warning(imports: &[InstanceAddress]) -> String {
    format!(
        "the import of {} would delete the object and create it again, so {NEEDS_FLAG}. To keep \
         it, {MATCH_THE_OBJECT}",
        some_of(imports)
    )
}

pub fn import_refusal(imports: &[InstanceAddress]) -> Problem {
    let describe = |address| format!("the import of {address} would delete the object");
    Problem::refused("this run would import objects, and then delete them and create them again")
        .notes(imports.iter().map(describe))
        .hint(format!(
            "{MATCH_THE_OBJECT}; `stagectl plan` shows what forces the replacement"
        ))
        .hint("if they are meant to be made anew, run `up` at a terminal, or with --allow-recreate")
        .avoiding(Loss::Recreated)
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
