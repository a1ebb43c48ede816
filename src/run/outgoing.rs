//! Drains a cluster that `up` deletes, between that plan's last check and its apply.
//!
//! A broken cluster is a common reason to replace one. So a drain that cannot be made or finished
//! is only warned of, and the run goes on as plain Terraform would.

use std::mem::take;
use std::rc::Rc;

use super::{Run, drain};
use crate::decide::drain::{Drain, Round};
use crate::decide::identity::{Claim, Sightings};
use crate::decide::program::Action;
use crate::decide::{Blocks, Providers, guard, outgoing};
use crate::model::address::InstanceAddress;
use crate::model::change;
use crate::model::problem::{ProblemKind, Result};
use crate::ports::terraform::Plan;
use crate::reader::{Reader, sighting};

fn surveyed(run: &Run<'_>) -> Vec<change::Change> {
    let surveys = run.findings.survey.iter();
    surveys.flat_map(|it| it.changes()).cloned().collect()
}

/// Lists what the clusters hold that the survey would delete.
pub async fn survey(run: &mut Run<'_>) -> Result<()> {
    let changes = surveyed(run);
    if run.preview.is_none() && guard::check(run.facts(), changes.iter()).is_err() {
        return Ok(());
    }
    let deleted = (changes.iter()).filter(|it| it.action == change::Action::Delete);
    let deleted = Blocks::from_iter(deleted.map(|it| it.address.block()));
    for cluster in outgoing::clusters(run.facts(), &changes) {
        if let Some(reason) = outgoing::objection(run.facts(), cluster, &changes) {
            warn(&run.reader, cluster, reason);
            continue;
        }
        let mut providers = Providers::from_iter(run.reader.project.cluster_providers().cloned());
        providers.retain(|it| {
            let owners = run.reader.project.owners(it);
            owners.is_empty() || owners.contains(&cluster.block())
        });
        let list = async |run: &mut Run<'_>| {
            let open = open(&mut run.reader, &providers).await?;
            let goes = |it: &InstanceAddress| it == cluster;
            let drains = drain::list_those(&mut run.reader, &run.request, &goes, &deleted, &open);
            run.findings.drains.extend(drains.await?);
            Ok(())
        };
        apart(run, cluster, list).await?;
    }
    Ok(())
}

/// Call this only for a plan that has passed every check, and has consent.
pub async fn drain_for(run: &mut Run<'_>, plan: &Plan) -> Result<()> {
    if !run.request.destroys {
        let surveyed = surveyed(run);
        for cluster in outgoing::clusters(run.facts(), &plan.changes) {
            if !outgoing::is_deleted(cluster, &surveyed) {
                warn(&run.reader, cluster, "the survey did not show that it goes");
            }
        }
    }
    for drain in run.findings.drains.clone() {
        let action = Action::Drain(drain.clone(), Round::Second);
        if run.request.destroys
            || !outgoing::is_deleted(&drain.cluster, &plan.changes)
            || run.done.actions.contains(&action)
        {
            continue;
        }
        // By a later attempt, the address may be that of the new cluster.
        run.done.actions.push(action);
        match outgoing::objection(run.facts(), &drain.cluster, &plan.changes) {
            Some(reason) => warn(&run.reader, &drain.cluster, reason),
            None => apart(run, &drain.cluster, async |run| empty(run, &drain).await).await?,
        }
    }
    Ok(())
}

async fn empty(run: &mut Run<'_>, drain: &Drain) -> Result<()> {
    let (reader, provider) = (&mut run.reader, &drain.provider);
    let open = open(reader, &[provider.clone()].into()).await?;
    let claim = Claim::of(&reader.project, &reader.state, provider);
    let mut reached = open.values().flat_map(|seen| claim.clusters(seen));
    if !reached.any(|it| it.address == drain.cluster) {
        warn(
            reader,
            &drain.cluster,
            "no provider is known to reach it any more",
        );
        return Ok(());
    }
    reader.connections.pin(&[provider.clone()].into());
    reader.note(format!("draining {} before it is deleted", drain.cluster));
    drain::run(run, drain, Round::Second).await
}

/// Those of the providers that work with what the state has, and with fresh credentials.
async fn open(reader: &mut Reader<'_>, providers: &Providers) -> Result<Sightings> {
    let mut open = Providers::new();
    if reader.renew(providers).await.is_err() {
        reader.connect(providers, &Rc::clone(&reader.state)).await?;
    }
    for provider in providers {
        if reader.probe_once(provider).await?.is_none() {
            open.insert(provider.clone());
        }
    }
    sighting::of_all(reader, &open).await
}

/// Runs a job with connections of its own, so that no later step finds one to the old cluster.
async fn apart<'a>(
    run: &mut Run<'a>,
    cluster: &InstanceAddress,
    job: impl AsyncFnOnce(&mut Run<'a>) -> Result<()>,
) -> Result<()> {
    let own = (take(&mut run.reader.connections), run.reader.renewal.take());
    let result = job(run).await;
    (run.reader.connections, run.reader.renewal) = own;
    match result {
        Err(problem) if problem.kind == ProblemKind::Failed && !run.reader.is_overtaken => {
            let reason = [vec![problem.title], problem.notes].concat().join("; ");
            run.reader.warn(format!(
                "{cluster} is not drained in full, and load balancers made from within it may stay behind: {reason}"
            ));
            run.reader.ports.stop.check()
        }
        other => other,
    }
}

fn warn(reader: &Reader<'_>, cluster: &InstanceAddress, reason: &str) {
    reader.warn(format!(
        "{cluster} is not drained, since {reason}; load balancers made from within it may stay behind"
    ));
}
