//! What a managed cluster does by itself: it gives LoadBalancer Services a balancer in the cloud,
//! and finishes deleting namespaces.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::thread;
use std::time::Duration;

use serde_json::{Value, json};

use super::Cluster;
use crate::rig::cloud::world::{BALANCER, Resource, World};

const FINALIZER: &str = "service.kubernetes.io/load-balancer-cleanup";
const PERIOD: Duration = Duration::from_millis(400);

/// Runs the controllers in the background for as long as the cluster lives.
pub fn run_controllers(world: Arc<World>, cluster: Arc<Cluster>) {
    thread::spawn(move || {
        let mut controls_namespaces = false;
        while cluster.servers().is_some() {
            if !cluster.balancers_stalled.load(SeqCst) {
                for service in
                    cluster.list("/api/v1/services?fieldSelector=spec.type%3DLoadBalancer")
                {
                    reconcile(&world, &cluster, &service);
                }
            }
            // Most tests delete no namespace, and need not pay for the controller manager.
            if !controls_namespaces
                && has_terminating_namespace(&cluster)
                && let Some(servers) = cluster.servers().as_mut()
            {
                servers.start_namespace_controller();
                controls_namespaces = true;
            }
            thread::sleep(PERIOD);
        }
    });
}

fn has_terminating_namespace(cluster: &Cluster) -> bool {
    let terminating = cluster.list("/api/v1/namespaces?fieldSelector=status.phase%3DTerminating");
    !terminating.is_empty()
}

/// Holds a finalizer on the Service for as long as its balancer exists.
fn reconcile(world: &World, cluster: &Cluster, service: &Value) {
    let metadata = &service["metadata"];
    let [namespace, name, id] =
        ["namespace", "name", "uid"].map(|key| metadata[key].as_str().unwrap());
    let path = format!("/api/v1/namespaces/{namespace}/services/{name}");
    let exists = world.lock().find(BALANCER, id).is_some();

    if metadata.get("deletionTimestamp").is_some() {
        world.lock().remove(id, Vec::new());
        let release = json!({ "metadata": { "$deleteFromPrimitiveList/finalizers": [FINALIZER] } });
        cluster.patch(&path, &release);
    } else if !exists && cluster.patch(&path, &json!({ "metadata": { "finalizers": [FINALIZER] } }))
    {
        let label = format!("{BALANCER}.{namespace}/{name}");
        world.lock().add(Resource {
            label,
            id: id.into(),
            ..Resource::default()
        });
        let address =
            json!({ "status": { "loadBalancer": { "ingress": [{ "ip": "127.0.0.1" }] } } });
        cluster.patch(&format!("{path}/status"), &address);
    }
}
