//! Drains a cluster that `up` deletes, once the plan that deletes it has passed its checks.

use std::rc::Rc;

use super::{Run, cluster_access, drain};
use crate::decide::drain::{Drain, Round};
use crate::decide::program::Action;
use crate::decide::undrained::{self, Gate, Verdict};
use crate::decide::{self, Blocks, Providers, guard, outgoing};
use crate::model::address::{InstanceAddress, ProviderAddress};
use crate::model::change::{self, Change};
use crate::model::problem::Result;
use crate::ports::cluster::Layer;
use crate::ports::terraform::Plan;
use crate::reader::{Reader, sighting, tunnels};

/// Lists what the clusters hold that the run will delete. If one of them cannot be drained, the run
/// stops here, before any change.
pub async fn survey(run: &mut Run<'_>) -> Result<()> {
    let surveys = run.findings.survey.iter();
    let surveyed = Vec::from_iter(surveys.flat_map(|survey| survey.changes()).cloned());
    let is_refused = run.preview.is_none() && guard::check(run.facts(), surveyed.iter()).is_err();
    if is_refused || outgoing::clusters(run.facts(), &surveyed).is_empty() {
        return Ok(());
    }
    // The program has only the changes that `--through`, `--only` and `--target` leave.
    let program = decide::program(run.facts(), &run.findings)?;
    let changes = Vec::from_iter(program.changes().cloned());
    for cluster in outgoing::clusters(run.facts(), &changes) {
        let providers = providers_for(run, cluster);
        let job = async |run: &mut Run<'_>| assess(run, cluster, &providers, &changes).await;
        let verdict = cluster_access::with_own_connections(run, &providers, job).await?;
        let drain = drain::accept(run, cluster, verdict)?;
        run.findings.drains.extend(drain);
    }
    Ok(())
}

/// Drains the clusters that the plan deletes, and says whether there was one. Call this only for a
/// plan that has passed every check, and has consent.
pub async fn drain_for(run: &mut Run<'_>, plan: &Plan) -> Result<bool> {
    if run.request.destroys {
        return Ok(false);
    }
    let mut has_drained = false;
    for cluster in outgoing::clusters(run.facts(), &plan.changes) {
        let is_drain = |action: &Action| matches!(action, Action::Drain(drain, _) if drain.cluster == *cluster);
        // By a later attempt, the address may be that of the new cluster.
        if run.done.actions.iter().any(is_drain) || run.done.created.contains(cluster) {
            continue;
        }
        let providers = providers_for(run, cluster);
        let job = async |run: &mut Run<'_>| {
            let verdict = assess(run, cluster, &providers, &plan.changes).await?;
            let Some(drain) = drain::accept(run, cluster, verdict)? else {
                return Ok(false);
            };
            run.reader.connections.pin(&[drain.provider.clone()].into());
            drain::announce(run, &drain, &drain.objects).await?;
            run.reader
                .note(format!("draining {cluster} before it is deleted"));
            drain::run(run, &drain, Round::Second).await?;
            run.done.actions.push(Action::Drain(drain, Round::Second));
            Ok(true)
        };
        has_drained |= cluster_access::with_own_connections(run, &providers, job).await?;
    }
    Ok(has_drained)
}

/// The providers that may lead to this cluster.
fn providers_for(run: &Run<'_>, cluster: &InstanceAddress) -> Providers {
    let project = &run.reader.project;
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
    run: &mut Run<'_>,
    cluster: &InstanceAddress,
    providers: &Providers,
    changes: &[Change],
) -> Result<Verdict<Drain>> {
    let project = Rc::clone(&run.reader.project);
    let state = Rc::clone(&run.reader.state);
    let Some(stored) = outgoing::stored_cluster(&state, cluster, changes) else {
        // The providers lead to the cluster's successor, which stays.
        return Ok(Verdict::Skip("no provider leads to it any more".to_owned()));
    };
    if let Some(reason) = undrained::exemption(&project, &run.request, stored) {
        return Ok(Verdict::Skip(reason));
    }
    let mut routes = Vec::new();
    for provider in providers {
        let gate = probe(&mut run.reader, provider).await?;
        let sightings = sighting::of_all(&mut run.reader, &[provider.clone()].into()).await?;
        let seen = &sightings[provider];
        routes.push(undrained::route(
            &project, &state, stored, provider, seen, gate,
        ));
    }
    let deleted = changes
        .iter()
        .filter(|change| change.action == change::Action::Delete);
    let deleted = Blocks::from_iter(deleted.map(|change| change.address.block()));
    let verdict = drain::list(&mut run.reader, &run.request, cluster, &routes, &deleted).await?;
    let Verdict::Drain(drain) = &verdict else {
        return Ok(verdict);
    };
    Ok(
        match outgoing::objection(&project, &state, stored, changes) {
            None => verdict,
            Some(objection) => outgoing::without_drain(drain, objection),
        },
    )
}

async fn probe(reader: &mut Reader<'_>, provider: &ProviderAddress) -> Result<Gate> {
    if !tunnels::open(reader, &[provider.clone()].into())
        .await?
        .is_empty()
    {
        return Ok(Gate::Closed("its tunnel is down".to_owned()));
    }
    let Some(cluster) = reader.connections.cluster(provider) else {
        return Ok(drain::gate_without_probe(reader, provider));
    };
    let Err(fault) = reader.ports.stop.unless_stopped(cluster.probe()).await? else {
        return Ok(drain::gate_without_probe(reader, provider));
    };
    // A time-out may be a firewall's doing, and a refusal a proxy's.
    let is_dead = matches!(fault.layer, Layer::Dns | Layer::Tcp) && !cluster.has_proxy();
    Ok(if is_dead {
        Gate::Dead
    } else {
        Gate::Closed(fault.to_string())
    })
}
