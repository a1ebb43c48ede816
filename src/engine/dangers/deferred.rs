//! Finds the objects in deferred blocks whose keys the code no longer gives.

use std::collections::{BTreeMap, BTreeSet};

use super::rules::expansion;
use crate::engine::access::Access;
use crate::engine::facts::step::Step;
use crate::model::change::{Action, Change};
use crate::model::problem::Result;
use crate::ports::terraform::Plan;
use crate::project::workspace::Wanted;

/// Returns only certain deletes. It evaluates one level of modules at a time.
pub async fn deletes(access: &Access<'_>, survey: &Plan, steps: &[&Step]) -> Result<Vec<Change>> {
    let project = access.project();
    let workspace = &project.workspace;
    let mut open = Vec::new();
    for step in steps {
        for instance in access.state().in_blocks(&step.deferred) {
            let address = &instance.address;
            let mut moves = workspace.moved.iter();
            let is_moved = moves.any(|moved| moved.destination(address).is_some());
            let resource = workspace.resources.get(&address.block());
            if resource.is_some_and(|resource| !resource.may_survive) && !is_moved {
                open.push(address.clone());
            }
        }
    }

    let mut found = Vec::new();
    let mut planned = None;
    let deepest = open.iter().map(|address| address.module.0.len()).max();
    for depth in 0..=deepest.unwrap_or(0) {
        let source = |address| expansion::source_of_key(workspace, address, depth);
        let asked = BTreeSet::from_iter(open.iter().filter_map(source));
        let mut answers = BTreeMap::new();
        if !asked.is_empty() {
            if planned.is_none() {
                // Without the plan's values, only keys that read no resource can be told.
                let read = access.terraform().planned(survey).await;
                planned = Some(read.map(|planned| planned.after).unwrap_or_default());
            }
            let wanted = Vec::from_iter(asked.iter().cloned().map(Wanted::InstanceKeys));
            let evaluated = access
                .evaluate(&wanted, planned.get_or_insert_default())
                .await;
            answers.extend(asked.into_iter().zip(evaluated.unwrap_or_default()));
            access.stop().check()?;
        }
        for address in std::mem::take(&mut open) {
            match expansion::keeps_key(workspace, &address, depth, &answers) {
                Some(true) => open.push(address),
                Some(false) => found.push(Change::new(address, Action::Delete)),
                None => {}
            }
        }
    }
    Ok(found)
}
