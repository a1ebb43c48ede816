//! Drains a cluster that `up` deletes, once the plan that deletes it has passed its checks.

use std::collections::BTreeSet;
use std::rc::Rc;

use super::rules::routes::{self, Gate, Verdict};
use super::rules::{Drain, Round, before_replace as rules};
use super::{act, observe};
use crate::engine::access::{Access, evidence, requests, tunnels};
use crate::engine::facts::request::Request;
use crate::engine::writer::Writer;
use crate::model::address::{Blocks, InstanceAddress, ProviderAddress, Providers};
use crate::model::change::{self, Change};
use crate::model::problem::Result;
use crate::ports::cluster::Layer;
use crate::ports::terraform::Plan;

/// Lists the objects in each cluster that these changes delete. If one of those clusters cannot be
/// drained, the run stops here, before any change.
pub async fn survey(
    access: &mut Access<'_>,
    writer: &Writer<'_>,
    changes: &[Change],
    undrained: &mut BTreeSet<String>,
) -> Result<Vec<Drain>> {
    let request = writer.request();
    let mut drains = Vec::new();
    for cluster in rules::clusters(writer.facts(access), changes) {
        let providers = providers_for(access, cluster);
        let job = async |access: &mut Access<'_>| {
            assess(access, request, cluster, &providers, changes).await
        };
        let verdict = requests::with_own_connections(access, &providers, job).await?;
        if let Some(drain) = observe::accept(access, request, cluster, verdict, undrained)? {
            drains.push(drain);
        }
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
    undrained: &mut BTreeSet<String>,
) -> Result<bool> {
    let request = writer.request();
    if request.destroys {
        return Ok(false);
    }
    let drained_before = drained.len();
    for cluster in rules::clusters(writer.facts(access), &plan.changes) {
        // On a later attempt, this address may already belong to the new cluster.
        if drained.contains(cluster) || writer.done().created.contains(cluster) {
            continue;
        }
        let providers = providers_for(access, cluster);
        let job = async |access: &mut Access<'_>| {
            let verdict = assess(access, request, cluster, &providers, &plan.changes).await?;
            let Some(drain) = observe::accept(access, request, cluster, verdict, undrained)? else {
                return Ok(());
            };
            access.pin(&[drain.provider.clone()].into());
            act::confirm(access, writer, &drain, &drain.objects).await?;
            access.note(format!("draining {cluster} before it is deleted"));
            act::run(access, writer, &drain, Round::Second).await?;
            drained.insert(cluster.clone());
            Ok(())
        };
        requests::with_own_connections(access, &providers, job).await?;
    }
    Ok(drained.len() > drained_before)
}

/// The providers that may lead to this cluster.
fn providers_for(access: &Access<'_>, cluster: &InstanceAddress) -> Providers {
    let project = access.project();
    let may_lead_there = |provider: &&ProviderAddress| {
        let owners = project.owners(provider);
        owners.is_empty() || owners.contains(&cluster.block())
    };
    project
        .cluster_providers()
        .filter(may_lead_there)
        .cloned()
        .collect()
}

async fn assess(
    access: &mut Access<'_>,
    request: &Request,
    cluster: &InstanceAddress,
    providers: &Providers,
    changes: &[Change],
) -> Result<Verdict<Drain>> {
    let project = Rc::clone(access.project());
    let state = Rc::clone(access.state());
    let Some(stored) = rules::stored_cluster(&state, cluster, changes) else {
        // The providers lead to the cluster's successor, which stays.
        return Ok(Verdict::Skip("no provider leads to it any more".to_owned()));
    };
    if let Some(reason) = routes::exemption(&project, request, stored) {
        return Ok(Verdict::Skip(reason));
    }
    let mut routes = Vec::new();
    for provider in providers {
        let gate = probe(access, provider).await?;
        let evidence = evidence::gather(access, &[provider.clone()].into()).await?;
        let seen = &evidence[provider];
        routes.push(routes::route(
            &project, &state, stored, provider, seen, gate,
        ));
    }
    let deleted = changes
        .iter()
        .filter(|change| change.action == change::Action::Delete);
    let deleted = Blocks::from_iter(deleted.map(|change| change.address.block()));
    let verdict = observe::list(access, request, cluster, &routes, &deleted).await?;
    let Verdict::Drain(drain) = &verdict else {
        return Ok(verdict);
    };
    Ok(match rules::objection(&project, &state, stored, changes) {
        None => verdict,
        Some(objection) => rules::without_drain(drain, objection),
    })
}

async fn probe(access: &mut Access<'_>, provider: &ProviderAddress) -> Result<Gate> {
    let tunnel_errors = tunnels::open(access, &[provider.clone()].into()).await?;
    if !tunnel_errors.is_empty() {
        return Ok(Gate::Closed("its tunnel is down".to_owned()));
    }
    let Some(cluster) = access.connections().cluster(provider) else {
        return Ok(observe::gate_without_probe(access, provider));
    };
    let Err(fault) = access.stop().unless_stopped(cluster.probe()).await? else {
        return Ok(observe::gate_without_probe(access, provider));
    };
    // A timeout may come from a firewall, and a refusal from a proxy, so neither proves it dead.
    let is_dead = matches!(fault.layer, Layer::Dns | Layer::Tcp) && !cluster.has_proxy();
    Ok(if is_dead {
        Gate::Dead
    } else {
        Gate::Closed(fault.to_string())
    })
}
