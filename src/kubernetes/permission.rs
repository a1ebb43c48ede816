//! Asks whether the caller may write what a Terraform resource writes.

use http::{Method, StatusCode};
use serde_json::json;

use super::api::{ApiClient, JSON};
use super::helm::Driver;
use super::json::Fields;
use crate::net::transport::fault;
use crate::ports::cluster::{Fault, Layer};

/// The Kubernetes provider's namespaced resource types, by API group. The names lack the
/// `kubernetes_` prefix and the version suffix.
const NAMESPACED: [(&str, &str); 8] = [
    (
        "",
        "config_map endpoints limit_range persistent_volume_claim pod replication_controller \
         resource_quota secret service service_account",
    ),
    ("apps", "daemon_set daemonset deployment stateful_set"),
    ("autoscaling", "horizontal_pod_autoscaler"),
    ("batch", "cron_job job"),
    ("discovery.k8s.io", "endpoint_slice"),
    ("networking.k8s.io", "ingress network_policy"),
    ("policy", "pod_disruption_budget"),
    ("rbac.authorization.k8s.io", "role role_binding"),
];

const CLUSTER_WIDE: [(&str, &str); 9] = [
    ("", "namespace persistent_volume"),
    (
        "admissionregistration.k8s.io",
        "mutating_webhook_configuration validating_admission_policy \
         validating_webhook_configuration",
    ),
    ("apiregistration.k8s.io", "api_service"),
    ("certificates.k8s.io", "certificate_signing_request"),
    ("networking.k8s.io", "ingress_class"),
    ("node.k8s.io", "runtime_class"),
    (
        "rbac.authorization.k8s.io",
        "cluster_role cluster_role_binding",
    ),
    ("scheduling.k8s.io", "priority_class"),
    ("storage.k8s.io", "csi_driver storage_class"),
];

#[derive(Debug, PartialEq)]
struct Written {
    group: &'static str,
    plural: String,
    namespaced: bool,
}

pub async fn may_write(
    api: &ApiClient,
    driver: &Driver,
    resource_type: &str,
    namespace: Option<&str>,
) -> Result<(), Fault> {
    let Some(written) = written_by(resource_type, driver) else {
        return Ok(());
    };
    if api.access().unverifiable.is_some() {
        return Ok(());
    }
    let namespace = if written.namespaced { namespace } else { None };
    let review = json!({
        "apiVersion": "authorization.k8s.io/v1",
        "kind": "SelfSubjectAccessReview",
        "spec": {"resourceAttributes": {
            "verb": "create",
            "group": written.group,
            "resource": written.plural,
            "namespace": namespace.unwrap_or_default(),
        }},
    });
    let path = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews";
    let answer = api.send(Method::POST, path, JSON, Some(&review)).await?;
    if answer.status == StatusCode::UNAUTHORIZED {
        return Err(answer.into_fault());
    }
    let is_refused = answer.body["status"]["allowed"] == false
        && answer.body.text("/status/evaluationError").is_empty();
    if !is_refused {
        return Ok(());
    }
    let place = namespace.map(|name| format!(" in namespace {name}"));
    let plural = written.plural;
    let place = place.unwrap_or_default();
    let detail = format!("the identity may not create {plural}{place}");
    Err(fault(Layer::Forbidden, detail))
}

/// Returns `None` for a manifest, whose kind is not in its resource type, and for resource types
/// that only patch an object.
fn written_by(resource_type: &str, driver: &Driver) -> Option<Written> {
    if resource_type == "helm_release" {
        return Some(Written {
            group: "",
            plural: (*driver.record_plurals().ok()?.first()?).to_owned(),
            namespaced: true,
        });
    }
    let name = resource_type.strip_prefix("kubernetes_")?;
    let mut versions = ["_v1", "_v2", "_v2beta2"].into_iter();
    let bare = versions.find_map(|version| name.strip_suffix(version));
    let name = bare.unwrap_or(name);
    let group_in = |table: &[(&'static str, &str)]| {
        let mut rows = table.iter();
        let row = rows.find(|(_, names)| names.split_whitespace().any(|known| known == name));
        row.map(|(group, _)| *group)
    };
    let namespaced = group_in(&NAMESPACED);
    Some(Written {
        group: namespaced.or_else(|| group_in(&CLUSTER_WIDE))?,
        plural: plural(&name.replace('_', "")),
        namespaced: namespaced.is_some(),
    })
}

fn plural(kind: &str) -> String {
    match kind.strip_suffix('y') {
        Some(stem) => format!("{stem}ies"),
        None if kind.ends_with("ss") => format!("{kind}es"),
        None if kind.ends_with('s') => kind.to_owned(),
        None => format!("{kind}s"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_resource_type_gives_the_api_resource_that_it_writes() {
        for (resource_type, expected) in [
            ("helm_release", "/configmaps true"),
            ("kubernetes_config_map_v1", "/configmaps true"),
            ("kubernetes_endpoints", "/endpoints true"),
            ("kubernetes_namespace_v1", "/namespaces false"),
            ("kubernetes_daemon_set_v1", "apps/daemonsets true"),
            ("kubernetes_ingress_v1", "networking.k8s.io/ingresses true"),
            (
                "kubernetes_network_policy",
                "networking.k8s.io/networkpolicies true",
            ),
            ("kubernetes_config_map_v1_data", ""),
            ("kubernetes_manifest", ""),
            ("kubectl_manifest", ""),
        ] {
            let found = written_by(resource_type, &Driver::ConfigMap).map(|written| {
                format!(
                    "{}/{} {}",
                    written.group, written.plural, written.namespaced
                )
            });
            assert_eq!(found.unwrap_or_default(), expected, "{resource_type}");
        }
        let outside = Driver::Outside("sql".to_owned());
        assert_eq!(written_by("helm_release", &outside), None);
    }
}
