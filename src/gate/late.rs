//! Waits for what can come after a cluster's gate has opened: the right to write, and a load
//! balancer's address.

use std::collections::BTreeMap;
use std::rc::Rc;

use tokio::time::Instant;

use super::{GRANT_TIME, PAUSE};
use crate::model::address::InstanceAddress;
use crate::model::event::Event;
use crate::model::problem::Result;
use crate::ports::cluster::{Layer, Readiness};
use crate::ports::terraform::Plan;
use crate::reader::Reader;

/// A new grant can allow reading well before writing. Says whether it had to wait.
pub async fn writing(reader: &mut Reader<'_>, plan: &Plan) -> Result<bool> {
    let (project, started, mut has_waited) = (Rc::clone(&reader.project), Instant::now(), false);
    let made = plan.changes.iter().filter(|it| it.action.creates());
    let samples = BTreeMap::from_iter(made.filter_map(|it| {
        let provider = project.cluster_provider(&it.address.block())?;
        Some(((provider, &it.address.resource.r#type), &it.address))
    }));
    for ((provider, r#type), address) in samples {
        let key = (provider.clone(), r#type.clone());
        let cluster = reader.connections.verified(provider);
        let Some(cluster) = cluster.filter(|_| reader.connections.asked.insert(key)) else {
            continue;
        };
        // Where it writes takes a call to learn, and matters only to a confined identity.
        let (stop, provider) = (reader.ports.stop, provider.clone());
        if stop
            .unless_stopped(cluster.may_write(r#type, None))
            .await?
            .is_ok()
        {
            continue;
        }
        let namespace = namespace(reader, plan, address).await;
        let mut is_late = false;
        while let Err(fault) = stop
            .unless_stopped(cluster.may_write(r#type, Some(&namespace)))
            .await?
        {
            let (provider, reason) = (provider.clone(), fault.to_string());
            let is_over = started.elapsed() >= GRANT_TIME.min(project.config.gate_timeout);
            if is_over || fault.layer != Layer::Forbidden {
                // Terraform may know better, and otherwise says what is wrong in its own words.
                reader.emit(Event::GateUnverified { provider, reason });
                is_late = false;
                break;
            }
            let seconds = started.elapsed().as_secs();
            reader.emit(Event::GateWaited {
                provider,
                reason,
                seconds,
            });
            (is_late, has_waited) = (true, true);
            stop.sleep(PAUSE).await?;
        }
        if is_late {
            let seconds = started.elapsed().as_secs();
            reader.emit(Event::GateOpened { provider, seconds });
        }
    }
    Ok(has_waited)
}

async fn namespace(reader: &Reader<'_>, plan: &Plan, address: &InstanceAddress) -> String {
    let values = reader.ports.terraform.planned_values(plan, address).await;
    let places = ["/namespace", "/metadata/0/namespace"].iter();
    let mut found = places.filter_map(|place| values.as_ref()?.pointer(place)?.as_str());
    found.next().unwrap_or("default").to_owned()
}

/// Waits until these Services and Ingresses have their addresses, and says whether they do.
pub async fn addresses(reader: &mut Reader<'_>, objects: Vec<InstanceAddress>) -> Result<bool> {
    let (project, state) = (Rc::clone(&reader.project), Rc::clone(&reader.state));
    let (started, timeout) = (Instant::now(), project.config.gate_timeout);
    for object in objects.iter().filter_map(|address| state.find(address)) {
        let (provider, metadata) = (
            project.provider_of(object),
            &object.attributes["metadata"][0],
        );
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
        loop {
            let Ok(cluster) = reader.verified(provider).await else {
                return Ok(false);
            };
            let look = cluster.object_ready(&own, metadata["namespace"].as_str(), None);
            let readiness = reader.ports.stop.unless_stopped(look).await?;
            let (name, seconds) = (format!("the address of {own}"), started.elapsed().as_secs());
            let lacking = match readiness {
                Readiness::Ready => break reader.emit(Event::WaitPassed { name, seconds }),
                Readiness::Pending(lacking) if started.elapsed() < timeout => lacking,
                Readiness::Unreachable(fault) if started.elapsed() < timeout => {
                    reader.renew_after(&fault, provider, timeout).await?;
                    fault.to_string()
                }
                _ => return Ok(false),
            };
            reader.emit(Event::WaitProgressed {
                name,
                lacking,
                seconds,
            });
            reader.ports.stop.sleep(PAUSE).await?;
        }
    }
    Ok(!objects.is_empty())
}
