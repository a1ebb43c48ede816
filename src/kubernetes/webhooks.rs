//! Recognises the admission webhooks that refuse every request once their Service is gone.

use serde_json::Value;

use super::api::{self, Api};
use super::discovery::Kind;
use super::json::Fields;
use crate::ports::cluster::Fault;

pub fn kinds() -> Vec<Kind> {
    let kinds = [
        "MutatingWebhookConfiguration",
        "ValidatingWebhookConfiguration",
    ];
    let plural = |kind: &str| format!("{}s", kind.to_lowercase());
    Vec::from(kinds.map(|it| Kind::built_in("admissionregistration.k8s.io/v1", it, &plural(it))))
}

/// The paths of the Services without which it refuses. None if a Helm release will delete it.
pub fn services(configuration: &Value) -> Vec<String> {
    let release = configuration.text("/metadata/annotations/meta.helm.sh~1release-name");
    let webhooks = configuration.items("/webhooks").iter();
    let strict = webhooks.filter(|it| release.is_empty() && it.text("/failurePolicy") == "Fail");
    let services = strict.filter_map(|webhook| webhook.pointer("/clientConfig/service"));
    let path = |service: &Value| {
        let all = api::collection("v1", "services", Some(service.text("/namespace")));
        format!("{all}/{}", api::escape(service.text("/name")))
    };
    services.map(path).collect()
}

pub async fn is_dead(api: &Api, configuration: &Value) -> Result<bool, Fault> {
    for path in services(configuration) {
        if api.get(&path).await?.found()?.is_none() {
            return Ok(true);
        }
    }
    Ok(false)
}
