//! Warns before a change of a cluster's version or of a node pool, and names the
//! PodDisruptionBudgets that hold such a change up. Nothing here fails a run.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::rc::Rc;
use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::rules::{Dangers, Disruption, upgrades};
use crate::engine::access::poll::Poll;
use crate::engine::access::{Access, Ports, evidence, requests};
use crate::engine::facts::step::Step;
use crate::engine::writer::Writer;
use crate::model::address::{ProviderAddress, Providers};
use crate::model::problem::{Problem, Result};
use crate::model::some_of;
use crate::ports::cluster::Cluster;
use crate::ports::terraform::Plan;

/// The time before the first look at the budgets during an apply, and between later ones.
const FIRST_PAUSE: Duration = Duration::from_secs(4);
const PAUSE: Duration = Duration::from_secs(15);

pub async fn warn_of_upgrades(
    access: &mut Access<'_>,
    writer: &Writer<'_>,
    survey: &Plan,
    steps: &[&Step],
    dangers: &mut Dangers,
) -> Result<()> {
    dangers.disruptions.clear();
    if !upgrades::is_any_in(writer.facts(access), steps) {
        return Ok(());
    }
    let terraform = access.terraform();
    let (edits, planned) = match (
        terraform.edits(survey).await,
        terraform.planned(survey).await,
    ) {
        (Ok(edits), Ok(planned)) => (edits, planned),
        (Err(problem), _) | (_, Err(problem)) => {
            access.stop().check()?;
            access.warn(format!(
                "the changes of clusters and node pools were not checked: {}",
                problem.title
            ));
            return Ok(());
        }
    };
    let review = upgrades::review(writer.facts(access), steps, &edits, &planned);
    for warning in review.warnings {
        access.warn(warning);
    }
    for (provider, changed) in review.evicting {
        let (cluster, budgets) = match ask(access, &provider).await {
            Ok(answer) => answer,
            Err(problem) if access.state_changed_elsewhere() => return Err(problem),
            Err(problem) => {
                access.stop().check()?;
                access.warn(format!(
                    "PodDisruptionBudgets were not checked before the change of {}: {}",
                    some_of(&changed),
                    problem.title
                ));
                continue;
            }
        };
        for budget in &budgets {
            access.warn(format!(
                "{budget} allows no disruption, so the change of {} may be unable to drain a node",
                some_of(&changed)
            ));
        }
        dangers.disruptions.push(Disruption {
            provider,
            cluster,
            changed,
            budgets,
        });
    }
    Ok(())
}

/// Returns the provider's cluster, and its budgets that allow no disruption.
async fn ask(
    access: &mut Access<'_>,
    provider: &ProviderAddress,
) -> Result<(Rc<dyn Cluster>, Vec<String>)> {
    let providers = Providers::from([provider.clone()]);
    let job = async |access: &mut Access<'_>| {
        let cluster = access.verified(provider).await?;
        evidence::check(access, &providers).await?;
        let listing = access.stop().unless_stopped(cluster.exhausted_budgets());
        match listing.await? {
            Ok(budgets) => Ok((cluster, budgets)),
            Err(fault) => Err(Problem::failed(fault.to_string())),
        }
    };
    if access.connections().is_connected(provider) {
        job(access).await
    } else {
        requests::with_own_connections(access, &providers, job).await
    }
}

/// The clusters in which this plan's apply may drain nodes.
pub fn budgets_to_watch(access: &Access<'_>, plan: &Plan, dangers: &Dangers) -> Vec<Disruption> {
    let named = plan.named();
    let mut watched = dangers.disruptions.clone();
    for disruption in &mut watched {
        disruption.changed.retain(|address| named.contains(address));
        if let Some(newer) = access.connections().verified(&disruption.provider) {
            disruption.cluster = newer;
        }
    }
    watched.retain(|disruption| !disruption.changed.is_empty());
    watched
}

/// Runs the apply, and reports meanwhile each budget that allows no disruption.
pub async fn name_budgets_beside<T>(
    ports: Ports<'_>,
    watched: Vec<Disruption>,
    apply: impl Future<Output = T>,
) -> T {
    if watched.is_empty() {
        return apply.await;
    }
    // The watch never ends, so the apply is never dropped.
    tokio::select! {
        biased;
        result = apply => result,
        never = watch(ports, watched) => match never {},
    }
}

async fn watch(ports: Ports<'_>, mut watched: Vec<Disruption>) -> Infallible {
    let mut open = BTreeMap::<String, Poll>::new();
    sleep(FIRST_PAUSE).await;
    loop {
        let mut holding = BTreeMap::new();
        for disruption in &mut watched {
            // An upgrade can outlast the token, or take the API away. The last answer then stands.
            let lacking = match disruption.cluster.exhausted_budgets().await {
                Ok(budgets) => {
                    disruption.budgets = budgets;
                    "allows no disruption"
                }
                Err(_) => "allowed no disruption when the cluster last answered",
            };
            if !disruption.budgets.is_empty() {
                holding.insert(
                    format!("node drains for {}", some_of(&disruption.changed)),
                    format!("{} {lacking}", some_of(&disruption.budgets)),
                );
            }
        }
        for (_, poll) in open.extract_if(.., |name, _| !holding.contains_key(name)) {
            poll.report_ready(ports.events);
        }
        for (name, lacking) in holding {
            // The provider enforces the timeout, so this poll has none.
            let poll = open
                .entry(name.clone())
                .or_insert_with(|| Poll::new(name, Instant::now(), Duration::MAX));
            poll.report_lacking(ports.events, lacking);
        }
        sleep(PAUSE).await;
    }
}
