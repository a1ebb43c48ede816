//! Waits for what can come after a cluster's gate has opened: the right to write, and a load
//! balancer's address.

use std::collections::BTreeMap;
use std::rc::Rc;

use tokio::time::Instant;

use super::rules::GRANT_TIME;
use crate::engine::access::Access;
use crate::engine::access::poll::{Ending, PAUSE, Poll};
use crate::model::address::{InstanceAddress, ProviderAddress};
use crate::model::event::Event;
use crate::model::problem::Result;
use crate::ports::cluster::{Cluster, Layer, Readiness};
use crate::ports::terraform::Plan;

/// Waits until each provider may write the resource types that the plan creates, since a new grant
/// can allow reading well before writing. Returns whether it had to wait.
pub async fn await_write_access(access: &mut Access<'_>, plan: &Plan) -> Result<bool> {
    let project = Rc::clone(&access.project);
    let state = Rc::clone(&access.state);
    let started = Instant::now();
    let timeout = GRANT_TIME.min(project.config.gate_timeout);

    // One resource stands for all those of its provider and type.
    let mut samples = BTreeMap::new();
    for change in plan.changes.iter().filter(|change| change.action.creates()) {
        let address = &change.address;
        for provider in project.possible_providers(&state, address) {
            samples.insert((provider, &address.resource.r#type), address);
        }
    }

    let mut has_waited = false;
    for ((provider, r#type), address) in samples {
        let Some(cluster) = access.connections.verified(provider) else {
            continue;
        };
        let is_first_check = access
            .connections
            .checked_writes
            .insert((provider.clone(), r#type.clone()));
        if !is_first_check {
            continue;
        }
        // Finding the namespace costs a Terraform call, so the cluster-wide right is tried first.
        let cluster_wide = access
            .stop()
            .unless_stopped(cluster.may_write(r#type, None))
            .await?;
        if cluster_wide.is_ok() {
            continue;
        }
        let namespace = planned_namespace(access, plan, address).await;
        let mut poll = Poll::at_gate(provider, started, timeout);
        poll_write_access(access, &mut poll, provider, &*cluster, r#type, &namespace).await?;
        has_waited |= poll.has_waited();
    }
    Ok(has_waited)
}

async fn poll_write_access(
    access: &Access<'_>,
    poll: &mut Poll,
    provider: &ProviderAddress,
    cluster: &dyn Cluster,
    r#type: &str,
    namespace: &str,
) -> Result<()> {
    let stop = access.stop();
    while let Err(fault) = stop
        .unless_stopped(cluster.may_write(r#type, Some(namespace)))
        .await?
    {
        if poll.time_left().is_zero() || fault.layer != Layer::Forbidden {
            // The apply may still succeed, and if it does not, Terraform reports why.
            access.emit(Event::GateUnverified {
                provider: provider.clone(),
                reason: fault.to_string(),
            });
            return Ok(());
        }
        poll.report_lacking(access.ports.events, fault.to_string());
        stop.sleep(PAUSE).await?;
    }
    if poll.has_waited() {
        poll.report_ready(access.ports.events);
    }
    Ok(())
}

async fn planned_namespace(access: &Access<'_>, plan: &Plan, address: &InstanceAddress) -> String {
    let values = access.ports.terraform.planned_values(plan, address).await;
    let places = ["/namespace", "/metadata/0/namespace"].iter();
    let mut found = places.filter_map(|place| values.as_ref()?.pointer(place)?.as_str());
    found.next().unwrap_or("default").to_owned()
}

/// Waits until these Services and Ingresses have their addresses, and returns whether they do.
pub async fn await_addresses(
    access: &mut Access<'_>,
    objects: Vec<InstanceAddress>,
) -> Result<bool> {
    let project = Rc::clone(&access.project);
    let state = Rc::clone(&access.state);
    let started = Instant::now();
    let timeout = project.config.gate_timeout;
    for object in objects.iter().filter_map(|address| state.find(address)) {
        let provider = project.provider_of(object);
        let metadata = &object.attributes["metadata"][0];
        let r#type = &object.address.resource.r#type;
        let kind = r#type
            .trim_start_matches("kubernetes_")
            .trim_end_matches("_v1");
        let name = format!("{kind}/{}", metadata["name"].as_str().unwrap_or_default());
        let check = async |access: &mut Access<'_>| {
            let cluster = match access.verified(provider).await {
                Ok(cluster) => cluster,
                Err(problem) => return Ok(Readiness::Failed(problem.title)),
            };
            let readiness = cluster.object_ready(&name, metadata["namespace"].as_str(), None);
            access.ports.stop.unless_stopped(readiness).await
        };
        let mut poll = Poll::new(format!("the address of {name}"), started, timeout);
        let ending = poll.until_over(access, provider, check).await?;
        if !matches!(ending, Ending::Ready) {
            return Ok(false);
        }
    }
    Ok(!objects.is_empty())
}
