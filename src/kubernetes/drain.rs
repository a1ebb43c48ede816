//! Finds and removes the objects that hold cloud resources outside Terraform's state.

use std::collections::BTreeSet;

use http::Method;
use serde_json::{Value, json};

use super::api::{self, ApiClient, JSON, METADATA};
use super::discovery::{ApiResource, ServedKinds, group_of};
use super::gitops::{self, Reconciler};
use super::json::Fields;
use super::webhooks;
use crate::ports::cluster::{Fault, Object, ObjectClass};

pub async fn list(api: &ApiClient, class: ObjectClass) -> Result<Vec<Object>, Fault> {
    let mut found = Vec::new();
    if class == ObjectClass::DisruptionBudget
        && Box::pin(list(api, ObjectClass::NodePool)).await?.is_empty()
    {
        return Ok(found);
    }
    for kind in kinds(api, class).await? {
        let items = match api.pages(&kind.path(None), JSON, &[]).await? {
            Ok(items) => items,
            // The kind's CRD was deleted a moment ago, or its API group is switched off.
            Err(answer) if answer.status == 404 && !kind.group().is_empty() => continue,
            Err(answer) => return Err(answer.into_fault()),
        };
        // List the claims after the volumes, so that a claim made in between is not missed.
        let claims = match class {
            ObjectClass::ReleasedVolume => claim_ids(api).await?,
            _ => BTreeSet::new(),
        };
        let members = items.iter().filter(|item| match class {
            ObjectClass::Reconciler => {
                reconciler(&kind).is_some_and(|reconciler| reconciler.is_active(item))
            }
            ObjectClass::LoadBalancer => kind.kind != "Service" || holds_load_balancer(item),
            ObjectClass::Webhook | ObjectClass::DeadWebhook => !webhooks::services(item).is_empty(),
            ObjectClass::Route | ObjectClass::TargetBinding | ObjectClass::EndpointGroup => true,
            ObjectClass::NodePool => !is_of_auto_mode(item),
            ObjectClass::DisruptionBudget | ObjectClass::NodeClass | ObjectClass::VolumeClaim => {
                true
            }
            ObjectClass::ReleasedVolume => awaits_deletion(item, &claims),
        });
        for item in members {
            if class != ObjectClass::DeadWebhook || webhooks::is_dead(api, item).await? {
                found.push(kind.object(item, Some(class)));
            }
        }
    }
    Ok(found)
}

/// Reads the ConfigMap that Kubernetes puts into every namespace since 1.20.
pub async fn root_certificates(api: &ApiClient) -> Vec<Vec<u8>> {
    for namespace in ["default", "kube-system", "kube-public"] {
        let path = format!("/api/v1/namespaces/{namespace}/configmaps/kube-root-ca.crt");
        if let Ok(answer) = api.get(&path).await
            && let Ok(Some(config_map)) = answer.found()
        {
            let blocks = pem::parse_many(config_map.text("/data/ca.crt")).unwrap_or_default();
            return blocks.into_iter().map(pem::Pem::into_contents).collect();
        }
    }
    Vec::new()
}

pub fn object_path(object: &Object) -> String {
    let namespace = object.namespace.as_deref();
    let collection = api::collection(&object.api_version, &object.plural, namespace);
    format!("{collection}/{}", api::escape(&object.name))
}

pub async fn remove(api: &ApiClient, object: &Object) -> Result<(), Fault> {
    let path = object_path(object);
    let (method, body) = match Reconciler::of(group_of(&object.api_version), &object.kind) {
        Some(reconciler) => (Method::PATCH, reconciler.pause()),
        None => (
            Method::DELETE,
            json!({"apiVersion": "v1", "kind": "DeleteOptions", "propagationPolicy": "Background"}),
        ),
    };
    let answer = api.send(method, &path, JSON, Some(&body)).await?;
    answer.found().map(drop)
}

/// Returns the kinds in this class, with owners before the kinds that they own.
async fn kinds(api: &ApiClient, class: ObjectClass) -> Result<Vec<ApiResource>, Fault> {
    Ok(match class {
        ObjectClass::Reconciler => {
            let mut kinds = custom_kinds(api, gitops::is_group).await?;
            kinds.retain(|kind| reconciler(kind).is_some());
            kinds.sort_by_key(reconciler);
            kinds
        }
        ObjectClass::Webhook | ObjectClass::DeadWebhook => webhooks::kinds(),
        ObjectClass::Route => {
            let mut kinds = custom_kinds(api, |group| group == "gateway.networking.k8s.io").await?;
            kinds.retain(|kind| kind.kind.ends_with("Route"));
            kinds
        }
        ObjectClass::TargetBinding => {
            let mut kinds = custom_kinds(api, |group| group == "elbv2.k8s.aws").await?;
            kinds.retain(|kind| kind.kind == "TargetGroupBinding");
            kinds
        }
        ObjectClass::EndpointGroup => {
            let mut kinds = custom_kinds(api, |group| group == "networking.gke.io").await?;
            kinds.retain(|kind| kind.kind == "ServiceNetworkEndpointGroup");
            kinds
        }
        ObjectClass::LoadBalancer => {
            let mut kinds = custom_kinds(api, |group| group == "gateway.networking.k8s.io").await?;
            kinds.retain(|kind| kind.kind == "Gateway");
            kinds.push(ApiResource::built_in(
                "networking.k8s.io/v1",
                "Ingress",
                "ingresses",
            ));
            kinds.push(ApiResource::built_in("v1", "Service", "services"));
            kinds
        }
        ObjectClass::DisruptionBudget => vec![ApiResource::built_in(
            "policy/v1",
            "PodDisruptionBudget",
            "poddisruptionbudgets",
        )],
        ObjectClass::NodePool => {
            // Provisioner and Machine are the names from before v1beta1.
            let order = ["NodePool", "Provisioner", "NodeClaim", "Machine"];
            let mut kinds = custom_kinds(api, |group| group == "karpenter.sh").await?;
            kinds.retain(|kind| order.contains(&kind.kind.as_str()));
            kinds.sort_by_key(|kind| order.iter().position(|name| *name == kind.kind));
            kinds
        }
        ObjectClass::NodeClass => {
            // Each cloud has a group of its own: karpenter.k8s.aws, karpenter.azure.com, …
            let mut kinds = custom_kinds(api, |group| group.starts_with("karpenter.")).await?;
            kinds.retain(|kind| kind.kind.ends_with("NodeClass") || kind.kind == "AWSNodeTemplate");
            kinds
        }
        ObjectClass::VolumeClaim => vec![claims()],
        ObjectClass::ReleasedVolume => {
            vec![ApiResource::built_in(
                "v1",
                "PersistentVolume",
                "persistentvolumes",
            )]
        }
    })
}

async fn custom_kinds(
    api: &ApiClient,
    groups: fn(&str) -> bool,
) -> Result<Vec<ApiResource>, Fault> {
    let served = ServedKinds::discover(api, groups).await?;
    match served.group_failure {
        Some(fault) => Err(fault),
        None => Ok(served.preferred().into_iter().cloned().collect()),
    }
}

fn claims() -> ApiResource {
    ApiResource::built_in("v1", "PersistentVolumeClaim", "persistentvolumeclaims")
}

async fn claim_ids(api: &ApiClient) -> Result<BTreeSet<String>, Fault> {
    let claims = api.list(&claims().path(None), METADATA, &[]).await?;
    let ids = claims.iter().map(|claim| claim.text("/metadata/uid"));
    Ok(ids.map(str::to_owned).collect())
}

fn reconciler(kind: &ApiResource) -> Option<Reconciler> {
    Reconciler::of(kind.group(), &kind.kind)
}

/// If a Service's type is changed, it keeps its finalizer until its load balancer is deleted. The
/// AWS controller and GKE's endpoint groups also serve annotated Services of any type.
fn holds_load_balancer(service: &Value) -> bool {
    let finalizers = service.items("/metadata/finalizers");
    let is_load_balancer = service.text("/spec/type") == "LoadBalancer";
    let awaits_cleanup = finalizers.contains(&json!("service.kubernetes.io/load-balancer-cleanup"));
    let has_aws_resources = finalizers.contains(&json!("service.k8s.aws/resources"));
    let has_endpoint_groups = service
        .text("/metadata/annotations/cloud.google.com~1neg")
        .contains("exposed_ports");
    is_load_balancer || awaits_cleanup || has_aws_resources || has_endpoint_groups
}

/// EKS removes Auto Mode's instances with the cluster, and until then they may be its only nodes.
fn is_of_auto_mode(pool_or_claim: &Value) -> bool {
    let groups = [
        "/spec/template/spec/nodeClassRef/group",
        "/spec/nodeClassRef/group",
    ];
    groups
        .iter()
        .any(|group| pool_or_claim.text(group) == "eks.amazonaws.com")
}

/// A volume still says `Bound` for a moment after its claim has gone.
fn awaits_deletion(volume: &Value, claims: &BTreeSet<String>) -> bool {
    let claim = volume.text("/spec/claimRef/uid");
    if volume.text("/spec/persistentVolumeReclaimPolicy") != "Delete" {
        return false;
    }
    match volume.text("/status/phase") {
        "Released" | "Failed" => true,
        _ => !claim.is_empty() && !claims.contains(claim),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_volume_awaits_deletion_once_its_claim_is_gone() {
        let claims = BTreeSet::from(["living".to_owned()]);
        for (policy, phase, claim, expected) in [
            ("Delete", "Released", "gone", true),
            ("Delete", "Failed", "gone", true),
            ("Delete", "Bound", "gone", true),
            ("Delete", "Bound", "living", false),
            ("Delete", "Available", "", false),
            ("Retain", "Released", "gone", false),
        ] {
            let volume = json!({
                "spec": {"persistentVolumeReclaimPolicy": policy, "claimRef": {"uid": claim}},
                "status": {"phase": phase},
            });
            assert_eq!(awaits_deletion(&volume, &claims), expected, "{volume}");
        }
    }
}
