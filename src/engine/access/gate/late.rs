//! Waits for what can come after a cluster's gate has opened: the right to write, and a load
//! balancer's address.

use std::collections::BTreeMap;
use std::rc::Rc;

use tokio::time::Instant;

use super::{GRANT_TIME, PAUSE};
use crate::engine::access::Access;
use crate::engine::access::poll::{Ending, Poll};
use crate::model::address::InstanceAddress;
use crate::model::event::Event;
use crate::model::problem::Result;
use crate::ports::cluster::{Layer, Readiness};
use crate::ports::terraform::Plan;

/// A new grant can allow reading well before writing. Says whether it had to wait.
pub async fn writing(access: &mut Access<'_>, plan: &Plan) -> Result<bool> {
    let project = Rc::clone(&access.project);
    let started = Instant::now();
    let mut has_waited = false;
    let made = plan.changes.iter().filter(|it| it.action.creates());
    let samples = BTreeMap::from_iter(made.filter_map(|it| {
        let provider = project.cluster_provider(&it.address.block())?;
        Some(((provider, &it.address.resource.r#type), &it.address))
    }));
    for ((provider, r#type), address) in samples {
        let key = (provider.clone(), r#type.clone());
        let cluster = access.connections.verified(provider);
        let Some(cluster) = cluster.filter(|_| access.connections.asked.insert(key)) else {
            continue;
        };
        // Where it writes takes a call to learn, and matters only to a confined identity.
        let stop = access.ports.stop;
        let provider = provider.clone();
        if stop
            .unless_stopped(cluster.may_write(r#type, None))
            .await?
            .is_ok()
        {
            continue;
        }
        let namespace = namespace(access, plan, address).await;
        let mut is_late = false;
        while let Err(fault) = stop
            .unless_stopped(cluster.may_write(r#type, Some(&namespace)))
            .await?
        {
            let provider = provider.clone();
            let reason = fault.to_string();
            let is_over = started.elapsed() >= GRANT_TIME.min(project.config.gate_timeout);
            if is_over || fault.layer != Layer::Forbidden {
                // Terraform may know better, and otherwise says what is wrong in its own words.
                access.emit(Event::GateUnverified { provider, reason });
                is_late = false;
                break;
            }
            let seconds = started.elapsed().as_secs();
            access.emit(Event::GateWaited {
                provider,
                reason,
                seconds,
            });
            (is_late, has_waited) = (true, true);
            stop.sleep(PAUSE).await?;
        }
        if is_late {
            let seconds = started.elapsed().as_secs();
            access.emit(Event::GateOpened { provider, seconds });
        }
    }
    Ok(has_waited)
}

async fn namespace(access: &Access<'_>, plan: &Plan, address: &InstanceAddress) -> String {
    let values = access.ports.terraform.planned_values(plan, address).await;
    let places = ["/namespace", "/metadata/0/namespace"].iter();
    let mut found = places.filter_map(|place| values.as_ref()?.pointer(place)?.as_str());
    found.next().unwrap_or("default").to_owned()
}

/// Waits until these Services and Ingresses have their addresses, and says whether they do.
pub async fn addresses(access: &mut Access<'_>, objects: Vec<InstanceAddress>) -> Result<bool> {
    let project = Rc::clone(&access.project);
    let state = Rc::clone(&access.state);
    let started = Instant::now();
    let timeout = project.config.gate_timeout;
    for object in objects.iter().filter_map(|address| state.find(address)) {
        let provider = project.provider_of(object);
        let metadata = &object.attributes["metadata"][0];
        let kind = object
            .address
            .resource
            .r#type
            .trim_start_matches("kubernetes_");
        let own = format!(
            "{}/{}",
            kind.trim_end_matches("_v1"),
            metadata["name"].as_str().unwrap_or_default()
        );
        let look = async |access: &mut Access<'_>| {
            let cluster = match access.verified(provider).await {
                Ok(cluster) => cluster,
                Err(problem) => return Ok(Readiness::Failed(problem.title)),
            };
            let readiness = cluster.object_ready(&own, metadata["namespace"].as_str(), None);
            access.ports.stop.unless_stopped(readiness).await
        };
        let mut poll = Poll::new(format!("the address of {own}"), started, timeout);
        if !matches!(
            poll.until_over(access, provider, look).await?,
            Ending::Ready
        ) {
            return Ok(false);
        }
    }
    Ok(!objects.is_empty())
}
