//! Recognises the admission webhooks that refuse every request once their Service is gone.

use serde_json::Value;

use super::api::{self, ApiClient};
use super::discovery::ApiResource;
use super::json::Fields;
use crate::ports::cluster::Fault;

pub fn kinds() -> Vec<ApiResource> {
    let kinds = [
        "MutatingWebhookConfiguration",
        "ValidatingWebhookConfiguration",
    ];
    let resource = |kind: &str| {
        let plural = format!("{}s", kind.to_lowercase());
        ApiResource::built_in("admissionregistration.k8s.io/v1", kind, &plural)
    };
    Vec::from(kinds.map(resource))
}

/// Returns the paths of the Services that this configuration calls with `failurePolicy: Fail`. It
/// returns none if the configuration belongs to a Helm release, whose uninstall will delete it.
pub fn services(configuration: &Value) -> Vec<String> {
    let release = configuration.text("/metadata/annotations/meta.helm.sh~1release-name");
    if !release.is_empty() {
        return Vec::new();
    }
    let webhooks = configuration.items("/webhooks").iter();
    let strict = webhooks.filter(|webhook| webhook.text("/failurePolicy") == "Fail");
    let services = strict.filter_map(|webhook| webhook.pointer("/clientConfig/service"));
    let path = |service: &Value| {
        let all = api::collection("v1", "services", Some(service.text("/namespace")));
        format!("{all}/{}", api::escape(service.text("/name")))
    };
    services.map(path).collect()
}

pub async fn is_dead(api: &ApiClient, configuration: &Value) -> Result<bool, Fault> {
    for path in services(configuration) {
        if api.get(&path).await?.found()?.is_none() {
            return Ok(true);
        }
    }
    Ok(false)
}
