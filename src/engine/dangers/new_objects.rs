//! Works out which objects a run will create: from the plan, and else from the code.

use std::collections::{BTreeMap, BTreeSet};

use super::rules::expansion;
use super::rules::renames::Candidate;
use crate::engine::access::Access;
use crate::engine::facts::objects::{self, NAMING_ARGUMENTS, Object};
use crate::model::address::{Blocks, InstanceAddress};
use crate::model::change::{Action, Change};
use crate::model::problem::Result;
use crate::model::state::State;
use crate::ports::terraform::Plan;
use crate::project::workspace::Wanted;

/// Returns each of the `created` resources, and each new instance of the `deferred` blocks, with
/// its object. A resource whose name the server makes up has none.
pub async fn read(
    access: &Access<'_>,
    plan: &Plan,
    created: &[&Change],
    deferred: &Blocks,
    old: &[Candidate],
) -> Result<Vec<(Change, Option<Object>)>> {
    let planned = match access.terraform().planned(plan).await {
        Ok(planned) => planned.after,
        Err(problem) if plan.errors.is_empty() => return Err(problem),
        // The plan has failed too early to be rendered, which leaves only the code.
        Err(_) => State::default(),
    };
    let planned = objects::with_ids(planned);

    let mut changes = Vec::from_iter(created.iter().copied().cloned());
    for address in instances(access, deferred, &planned, old).await {
        let is_listed = changes.iter().any(|change| change.address == address);
        if !is_listed && access.state().find(&address).is_none() {
            changes.push(Change::new(address, Action::Create));
        }
    }
    let mut found = Vec::new();
    for change in changes {
        let object = match planned.find(&change.address) {
            Some(instance) => Object::written(&change.address, &instance.attributes),
            None => Some(Object::default()),
        };
        found.push((change, object));
    }

    let mut incomplete = Vec::from_iter(found.iter_mut());
    incomplete.retain(|(_, object)| object.as_ref().is_some_and(|object| !object.is_known()));
    let wanted = Vec::from_iter(
        incomplete
            .iter()
            .map(|(change, _)| Wanted::Arguments(change.address.clone(), &NAMING_ARGUMENTS)),
    );
    let evaluated = access.evaluate(&wanted, &planned).await.unwrap_or_default();
    let mut evaluated = evaluated.into_iter();
    for (change, object) in incomplete {
        let values = objects::with_marks(evaluated.next());
        let from_code = Object::written(&change.address, &values);
        let literal = Object::literal(&access.project().workspace, &change.address.block());
        *object = object
            .take()
            .zip(from_code)
            .map(|(planned, from_code)| planned.or(from_code).or(literal));
    }
    access.stop().check()?;
    Ok(found)
}

/// The instances that the code gives these blocks. It evaluates one level of modules at a time.
async fn instances(
    access: &Access<'_>,
    blocks: &Blocks,
    planned: &State,
    old: &[Candidate],
) -> Vec<InstanceAddress> {
    let workspace = &access.project().workspace;
    let mut addresses = Vec::from_iter(blocks.iter().map(|block| InstanceAddress {
        module: block.module.unkeyed(),
        resource: block.resource.clone(),
        key: None,
    }));
    let deepest = blocks.iter().map(|block| block.module.0.len()).max();
    for depth in 0..=deepest.unwrap_or(0) {
        let repeated = |address| expansion::repeated_at(workspace, address, depth);
        let asked = BTreeSet::from_iter(addresses.iter().filter_map(repeated));
        let wanted = Vec::from_iter(asked.iter().cloned().map(Wanted::InstanceKeys));
        let answers = access.evaluate(&wanted, planned).await.unwrap_or_default();
        let answers = BTreeMap::from_iter(asked.into_iter().zip(answers));
        addresses = expansion::expand(workspace, &addresses, depth, &answers, old);
    }
    addresses
}
