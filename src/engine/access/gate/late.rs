//! Waits for what can come after a cluster's gate has opened: the right to write, and a load
//! balancer's address.

use std::rc::Rc;

use tokio::time::Instant;

use super::rules::{GRANT_TIME, write_samples};
use crate::engine::access::Access;
use crate::engine::access::poll::{Ending, PAUSE, Poll};
use crate::model::address::{InstanceAddress, ProviderAddress};
use crate::model::event::Event;
use crate::model::problem::Result;
use crate::ports::cluster::{Cluster, Layer, Readiness};
use crate::ports::terraform::Plan;

/// A hook may have granted access, so each right to write is checked again.
pub fn expect_grant_by_hook(access: &mut Access<'_>) {
    access.connections.has_run_hook = true;
    access.connections.checked_writes.clear();
}

/// Whether the provider may create one of the plan's objects in its namespace, but not everywhere.
/// Its grant has then arrived, and it may never be allowed to list namespaces.
pub(super) async fn is_confined(
    access: &Access<'_>,
    provider: &ProviderAddress,
    plan: &Plan,
) -> Result<bool> {
    let Some(cluster) = access.connections.verified(provider) else {
        return Ok(false);
    };
    let stop = access.stop();
    let samples = write_samples(&access.project, &access.state, &plan.changes, true);
    for ((owner, r#type), address) in samples {
        if owner != provider {
            continue;
        }
        let everywhere = stop.unless_stopped(cluster.may_write(r#type, None)).await?;
        if !everywhere.is_err_and(|fault| fault.layer == Layer::Forbidden) {
            continue;
        }
        let namespace = planned_namespace(access, plan, address).await;
        let in_namespace = cluster.may_write(r#type, Some(&namespace));
        if stop.unless_stopped(in_namespace).await?.is_ok() {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Waits until each provider may write the resource types that the plan creates, since a new grant
/// can allow reading well before writing. Any cloud change or hook of this run may have been such a
/// grant, and `has_created_grant` says that one certainly was. Returns whether it had to wait.
pub async fn await_write_access(
    access: &mut Access<'_>,
    plan: &Plan,
    has_created_grant: bool,
) -> Result<bool> {
    let connections = &access.connections;
    if !has_created_grant && !connections.has_changed_cloud && !connections.has_run_hook {
        return Ok(false);
    }
    let project = Rc::clone(&access.project);
    let state = Rc::clone(&access.state);
    let started = Instant::now();
    let timeout = GRANT_TIME.min(project.config.gate_timeout);
    let samples = write_samples(&project, &state, &plan.changes, has_created_grant);

    let mut has_waited = false;
    for ((provider, r#type), address) in samples {
        let Some(cluster) = access.connections.verified(provider) else {
            continue;
        };
        let is_first_check = access
            .connections
            .checked_writes
            .insert((provider.clone(), r#type.to_owned()));
        if !is_first_check || project.config.skips_gate(provider) {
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
