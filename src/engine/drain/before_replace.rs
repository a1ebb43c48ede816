//! Drains a cluster that `up` deletes, once the plan that deletes it has passed its checks. Each
//! decision is in `rules::before_replace`.

use std::collections::BTreeSet;
use std::rc::Rc;

use super::rules::before_replace::{self as rules, Approach};
use super::rules::{Drain, Round, Undrained};
use super::{act, observe};
use crate::engine::access::{Access, requests};
use crate::engine::facts::Facts;
use crate::engine::writer::Writer;
use crate::model::address::{InstanceAddress, Providers};
use crate::model::change::Change;
use crate::model::problem::Result;
use crate::ports::terraform::Plan;

/// Lists the objects in each cluster that these changes delete. If one of those clusters cannot be
/// drained, the run stops here, before any change.
pub async fn survey(
    access: &mut Access<'_>,
    writer: &Writer<'_>,
    changes: &[Change],
    undrained: &mut Undrained,
) -> Result<Vec<Drain>> {
    let mut drains = Vec::new();
    for cluster in rules::clusters(writer.facts(access), changes) {
        let providers = rules::providers(writer.facts(access), cluster);
        let job = async |access: &mut Access<'_>| {
            assess(access, writer, cluster, &providers, changes, undrained).await
        };
        drains.extend(requests::with_own_connections(access, &providers, job).await?);
    }
    Ok(drains)
}

/// Drains the clusters that the plan deletes, and returns whether it drained any. Call this only
/// for a plan that has passed every check and has consent.
pub async fn run(
    access: &mut Access<'_>,
    writer: &mut Writer<'_>,
    plan: &Plan,
    drained: &mut BTreeSet<InstanceAddress>,
    undrained: &mut Undrained,
) -> Result<bool> {
    let changes = &plan.changes;
    let drained_before = drained.len();
    for cluster in rules::due(writer.facts(access), changes, drained) {
        let providers = rules::providers(writer.facts(access), cluster);
        let job = async |access: &mut Access<'_>| {
            let drain = assess(access, writer, cluster, &providers, changes, undrained).await?;
            if let Some(drain) = drain {
                access.pin(&[drain.provider.clone()].into());
                act::confirm(access, writer, &drain, &drain.objects).await?;
                access.note(format!("draining {cluster} before it is deleted"));
                act::run(access, writer, &drain, Round::Second, undrained).await?;
                drained.insert(cluster.clone());
            }
            Ok(())
        };
        requests::with_own_connections(access, &providers, job).await?;
    }
    Ok(drained.len() > drained_before)
}

/// Gathers what the rules need to know of one cluster, and returns its drain if it gets one.
async fn assess(
    access: &mut Access<'_>,
    writer: &Writer<'_>,
    cluster: &InstanceAddress,
    providers: &Providers,
    changes: &[Change],
    undrained: &mut Undrained,
) -> Result<Option<Drain>> {
    let project = Rc::clone(access.project());
    let state = Rc::clone(access.state());
    let request = writer.request();
    let facts = Facts {
        project: &project,
        request,
        state: &state,
        done: writer.done(),
    };
    for approach in rules::approaches(facts, cluster, changes) {
        let verdict = match approach {
            Approach::Decided(verdict) => *verdict,
            Approach::LookInto(stored) => {
                let routes = observe::probe_routes(access, stored, providers).await?;
                let deleted = rules::deleted_for_good(changes);
                let found = observe::list(access, request, cluster, &routes, &deleted).await?;
                rules::decide(facts, stored, changes, undrained, found)
            }
        };
        if let Some(drain) = observe::accept(access, request, cluster, verdict, undrained)? {
            observe::accept_guard(access, request, rules::check_guard(facts, &drain, changes))?;
            return Ok(Some(drain));
        }
    }
    Ok(None)
}
