//! Finds what blocks the deletion of a namespace or a Helm release, other than a finalizer.

use serde_json::Value;

use super::api::{self, ApiClient, JSON};
use super::discovery::ApiResource;
use super::json::{Fields, explanation};
use super::readiness;
use crate::ports::cluster::{Fault, Obstacle, Readiness};

pub async fn of_namespaces(api: &ApiClient) -> Result<Vec<Obstacle>, Fault> {
    let kind = ApiResource::built_in("v1", "Namespace", "namespaces");
    let terminating = [("fieldSelector", "status.phase=Terminating")];
    let mut found = Vec::new();
    let mut lacks_discovery = false;
    for namespace in api.list(&kind.path(None), JSON, &terminating).await? {
        for condition in namespace.items("/status/conditions") {
            let r#type = condition.text("/type");
            if r#type.ends_with("Failure") && condition.text("/status") == "True" {
                lacks_discovery |= r#type == "NamespaceDeletionDiscoveryFailure";
                found.push(obstacle(&kind, &namespace, explanation(condition)));
            }
        }
    }
    if lacks_discovery {
        let kind = ApiResource::built_in("apiregistration.k8s.io/v1", "APIService", "apiservices");
        // The namespace's condition names the API group too, so a failure to list is ignored.
        let services = api.list(&kind.path(None), JSON, &[]).await;
        for service in services.unwrap_or_default() {
            let available = service.condition("Available");
            if let Some(condition) =
                available.filter(|condition| condition.text("/status") == "False")
            {
                found.push(obstacle(&kind, &service, explanation(condition)));
            }
        }
    }
    Ok(found)
}

pub async fn of_hooks(api: &ApiClient, namespace: &str) -> Result<Vec<Obstacle>, Fault> {
    let kind = ApiResource::built_in("batch/v1", "Job", "jobs");
    let mut found = Vec::new();
    for job in api.list(&kind.path(Some(namespace)), JSON, &[]).await? {
        let hook = job.text("/metadata/annotations/helm.sh~1hook");
        if !hook.contains("-delete") || job.condition("Complete").is_some() {
            continue;
        }
        let selector = format!("job-name={}", job.text("/metadata/name"));
        let path = api::collection("v1", "pods", Some(namespace));
        let pods = api
            .list(&path, JSON, &[("labelSelector", &selector)])
            .await?;
        let newest = pods
            .iter()
            .max_by_key(|pod| pod.text("/metadata/creationTimestamp"));
        let trouble = match newest {
            Some(pod) => format!(
                "its pod {}: {}",
                pod.text("/metadata/name"),
                trouble_of(pod)
            ),
            None => job
                .condition("Failed")
                .map_or("it has no pod".to_owned(), explanation),
        };
        found.push(obstacle(&kind, &job, trouble));
    }
    Ok(found)
}

fn trouble_of(pod: &Value) -> String {
    let mut containers = pod.items("/status/containerStatuses").iter();
    let code = containers.find_map(|container| {
        container
            .number("/state/terminated/exitCode")
            .filter(|code| *code != 0)
    });
    match (code, readiness::pod(pod)) {
        (Some(code), _) => format!("has exited with code {code}"),
        (None, Readiness::Pending(reason) | Readiness::Failed(reason)) => reason,
        (None, _) => pod.text("/status/phase").to_lowercase(),
    }
}

fn obstacle(kind: &ApiResource, item: &Value, trouble: String) -> Obstacle {
    let object = kind.object(item, None);
    Obstacle { object, trouble }
}
