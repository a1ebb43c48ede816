//! Compares one live object with its manifest.
//!
//! If the two differ as written, the patch that would undo this is sent as a dry run. Its result
//! has the server's defaults and spelling, so whatever still differs from the live object is drift.

use http::StatusCode;
use serde_json::{Value, json};

use crate::kubernetes::api::{self, ApiClient, ApiResponse, JSON};
use crate::kubernetes::fields::{self, Correction};
use crate::kubernetes::json::Fields;
use crate::kubernetes::manifest::{OWNER, OWNER_NAMESPACE, ObjectLocation};
use crate::model::fields::{Difference, DriftRules, Managers};
use crate::net::transport::fault;
use crate::ports::cluster::{Fault, Layer};

pub const MANAGER: &str = "fieldManager=stagectl";
/// A patch is tried again if a controller writes the object's status at the same moment.
pub const MAX_ATTEMPTS: usize = 5;
pub const BEING_DELETED: &str = "it is being deleted";
const REPLICAS: &str = "spec.replicas";

pub struct ReleaseObject<'a> {
    pub api: &'a ApiClient,
    pub place: &'a ObjectLocation,
    pub manifest: &'a Value,
    pub rules: &'a DriftRules,
}

pub struct Observation {
    pub live: Value,
    /// The patch, with everything that it changed in the dry run.
    pub correction: Correction,
}

impl ReleaseObject<'_> {
    /// Looks only at the differences that are `in_scope`. Returns `None` if the object is gone.
    pub async fn observe(
        &self,
        in_scope: &dyn Fn(&Difference) -> bool,
    ) -> Result<Option<Observation>, Fault> {
        for _ in 0..MAX_ATTEMPTS {
            let Some(live) = read(self.api, self.place).await? else {
                return Ok(None);
            };
            let mut correction = self.compare_as_written(&live, in_scope).await?;
            if !correction.differences.is_empty() {
                let answer = self.patch(&live, &correction.patch, "&dryRun=All").await?;
                if answer.status == StatusCode::CONFLICT {
                    continue;
                }
                // A volume claim that was enlarged cannot shrink, but it has drifted all the same.
                let is_only_named = self.reason_not_to_repair(Some(&live)).is_some();
                if !(is_only_named && names_an_invalid_field(&answer)) {
                    let dry_run = self.result_of(answer)?;
                    correction.differences = self.confirmed(&correction, &live, &dry_run);
                }
            }
            return Ok(Some(Observation { live, correction }));
        }
        Err(keeps_changing())
    }

    async fn compare_as_written(
        &self,
        live: &Value,
        in_scope: &dyn Fn(&Difference) -> bool,
    ) -> Result<Correction, Fault> {
        let with_default = with_default_replicas(self.manifest, live);
        let manifest = with_default.as_ref().unwrap_or(self.manifest);
        let compare = |is_autoscaled: bool| {
            let counts = |difference: &Difference| {
                let is_parked = with_default.is_some()
                    && is_by_program(&difference.managers, &self.rules.managers);
                let is_scaling =
                    (is_autoscaled || is_parked) && difference.path.is_within(REPLICAS);
                !is_scaling && in_scope(difference) && self.is_drift(difference)
            };
            fields::from_manifest(live, manifest, &self.rules.managers, &counts)
        };
        let correction = compare(false);
        let is_replicas = |difference: &Difference| difference.path.is_within(REPLICAS);
        if correction.differences.iter().any(is_replicas) && self.is_autoscaled(live).await? {
            return Ok(compare(true));
        }
        Ok(correction)
    }

    fn is_drift(&self, difference: &Difference) -> bool {
        self.rules.is_drift(&self.place.name, difference)
    }

    /// The differences that are left after the dry run. They include what the server changes along
    /// with them, such as the node ports of a Service whose type is put back.
    fn confirmed(&self, sent: &Correction, live: &Value, dry_run: &Value) -> Vec<Difference> {
        let was_sent = |difference: &Difference| {
            let mut sent = sent.differences.iter();
            sent.any(|other| other.path.overlaps(&difference.path))
        };
        // The server and its webhooks keep counters and times in annotations.
        let counts = |difference: &Difference| {
            let is_metadata = difference.path.is_within("metadata");
            self.is_drift(difference) && (!is_metadata || was_sent(difference))
        };
        let differences = fields::between(live, dry_run, &counts).differences;
        if differences.iter().any(was_sent) {
            differences
        } else {
            Vec::new()
        }
    }

    async fn is_autoscaled(&self, live: &Value) -> Result<bool, Fault> {
        let namespace = Some(self.manifest.text("/metadata/namespace"));
        let path = api::collection("autoscaling/v1", "horizontalpodautoscalers", namespace);
        let scalers = self.api.list(&path, JSON, &[]).await?;
        Ok(scalers.iter().any(|scaler| scales(scaler, live)))
    }

    /// The server answers with a conflict if anyone has written the object since `live` was read.
    pub async fn patch(
        &self,
        live: &Value,
        operations: &[Value],
        query: &str,
    ) -> Result<ApiResponse, Fault> {
        let version = "/metadata/resourceVersion";
        let pin = json!({"op": "replace", "path": version, "value": live.text(version)});
        let patch = Value::from_iter(operations.iter().cloned().chain([pin]));
        let path = format!("{}?{MANAGER}{query}", self.place.path);
        let answer = self
            .api
            .patch(&path, "application/json-patch+json", &patch)
            .await?;
        // The server applies the operations first, and refuses one whose field has gone meanwhile.
        if answer.status == StatusCode::UNPROCESSABLE_ENTITY
            && let Some(now) = read(self.api, self.place).await?
            && now.text(version) != live.text(version)
        {
            let mut conflict = answer;
            conflict.status = StatusCode::CONFLICT;
            return Ok(conflict);
        }
        Ok(answer)
    }

    fn result_of(&self, answer: ApiResponse) -> Result<Value, Fault> {
        // A policy's refusal is a 403, and may quote the object too.
        if !answer.status.is_success() && self.manifest["kind"] == "Secret" {
            let status = answer.status;
            let detail = format!(
                "the server refuses the dry run ({status}), in words that may quote the Secret"
            );
            return Err(fault(Layer::Api, detail));
        }
        answer.json()
    }

    pub fn reason_not_to_repair(&self, live: Option<&Value>) -> Option<&'static str> {
        let is_taken = |live: &Value| {
            [OWNER, OWNER_NAMESPACE].iter().any(|key| {
                let expected = &self.manifest["metadata"]["annotations"][key];
                let actual = &live["metadata"]["annotations"][key];
                !actual.is_null() && actual != expected
            })
        };
        match (
            self.manifest.text("/apiVersion"),
            self.manifest.text("/kind"),
        ) {
            ("batch/v1", "Job") => Some("a Job would run again"),
            ("v1", "PersistentVolumeClaim") if live.is_none() => {
                Some("a new volume claim would not bring the data back")
            }
            ("v1", "PersistentVolumeClaim") => Some("a volume claim holds data"),
            ("v1", "Secret") => Some("a Secret may have been rotated"),
            _ if live.is_none() && lacks_ca(self.manifest) => {
                Some("a hook of the chart may have to fill in its CA, so upgrade the release")
            }
            _ if live.is_some_and(Value::is_terminating) => Some(BEING_DELETED),
            _ if live.is_some_and(is_taken) => Some("another release has taken it over"),
            _ => None,
        }
    }
}

/// Whether the autoscaler decides the workload's replicas. At zero it stops working, unless it can
/// scale to zero itself, or KEDA does that for it. Scaling to zero may leave no field manager.
fn scales(scaler: &Value, live: &Value) -> bool {
    let target = &scaler["spec"]["scaleTargetRef"];
    let is_target = target["kind"] == live["kind"] && target["name"] == live["metadata"]["name"];
    let mut owners = scaler.items("/metadata/ownerReferences").iter();
    let reaches_zero =
        scaler["spec"]["minReplicas"] == 0 || owners.any(|owner| owner["kind"] == "ScaledObject");
    is_target && (live["spec"]["replicas"] != 0 || reaches_zero)
}

/// A chart that sets no replicas still wants its workload to run. So if that is switched off, it is
/// compared with the server's default. Like any field that the chart does not set, it is no drift if
/// a program has written it.
fn with_default_replicas(manifest: &Value, live: &Value) -> Option<Value> {
    let is_workload = manifest["apiVersion"] == "apps/v1" && manifest["spec"].is_object();
    if !is_workload || live["spec"]["replicas"] != 0 || !manifest["spec"]["replicas"].is_null() {
        return None;
    }
    let mut manifest = manifest.clone();
    manifest["spec"]["replicas"] = 1.into();
    Some(manifest)
}

/// Whether one of a field's owners is neither a person's tool, nor Helm, nor a repair.
fn is_by_program(owners: &[String], known: &Managers) -> bool {
    owners
        .iter()
        .any(|owner| !known.is_person(owner) && !known.is_helm(owner) && owner != "stagectl")
}

/// Whether the API server would call a service that it cannot trust, if this object were created as
/// it is written. A repair runs no hooks, so only an injector would fill in the CA.
fn lacks_ca(manifest: &Value) -> bool {
    let is_untrusted = |client: &Value| {
        // Some charts write a line break as a placeholder.
        let is_blank = matches!(client.text("/caBundle"), "" | "Cg==");
        client["service"].is_object() && is_blank && client["insecureSkipTLSVerify"] != true
    };
    let is_lacking = match manifest.text("/kind") {
        "ValidatingWebhookConfiguration" | "MutatingWebhookConfiguration" => {
            let mut webhooks = manifest.items("/webhooks").iter();
            webhooks.any(|webhook| is_untrusted(&webhook["clientConfig"]))
        }
        "APIService" => is_untrusted(&manifest["spec"]),
        _ => false,
    };
    let annotations = manifest["metadata"]["annotations"].as_object();
    let mut names = annotations.into_iter().flat_map(|all| all.keys());
    is_lacking && !names.any(|name| name.starts_with("cert-manager.io/inject-"))
}

/// Returns `None` if the object is gone.
pub async fn read(api: &ApiClient, place: &ObjectLocation) -> Result<Option<Value>, Fault> {
    let answer = api.get(&place.path).await?;
    // A proxy in front of the API can also return 404, but without a `Status` body.
    if answer.status == StatusCode::NOT_FOUND && answer.body["kind"] == "Status" {
        return Ok(None);
    }
    answer.json().map(Some)
}

fn names_an_invalid_field(answer: &ApiResponse) -> bool {
    let mut causes = answer.body.items("/details/causes").iter();
    answer.status == StatusCode::UNPROCESSABLE_ENTITY
        && causes.any(|cause| !cause.text("/field").is_empty())
}

pub fn keeps_changing() -> Fault {
    fault(Layer::Api, "something keeps changing the object")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn zero_replicas_are_an_autoscalers_only_if_it_can_come_back_from_them() {
        for (replicas, least, owner, expected) in [
            (5, 2, "", true),
            (0, 2, "", false),
            (0, 0, "", true),
            (0, 1, "ScaledObject", true),
        ] {
            let live = json!({"kind": "Deployment", "metadata": {"name": "web"},
                "spec": {"replicas": replicas}});
            let scaler = json!({"metadata": {"ownerReferences": [{"kind": owner}]}, "spec": {
                "minReplicas": least, "scaleTargetRef": {"kind": "Deployment", "name": "web"}}});
            assert_eq!(scales(&scaler, &live), expected, "{scaler} {live}");
        }
    }

    #[test]
    fn a_service_that_the_server_calls_needs_a_ca_or_an_injector() {
        let webhook = |client: Value, annotation: &str| {
            json!({"kind": "MutatingWebhookConfiguration", "webhooks": [{"clientConfig": client}],
                "metadata": {"annotations": {annotation: "a"}}})
        };
        let api = |spec: Value| json!({"kind": "APIService", "spec": spec});
        let injector = "cert-manager.io/inject-ca-from";
        for (manifest, expected) in [
            (webhook(json!({"service": {}}), "a"), true),
            (
                webhook(json!({"service": {}, "caBundle": "Cg=="}), "a"),
                true,
            ),
            (
                webhook(json!({"service": {}, "caBundle": "LS0t"}), "a"),
                false,
            ),
            (webhook(json!({"service": {}}), injector), false),
            (webhook(json!({"url": "https://a.test"}), "a"), false),
            (api(json!({"service": {}})), true),
            (
                api(json!({"service": {}, "insecureSkipTLSVerify": true})),
                false,
            ),
        ] {
            assert_eq!(lacks_ca(&manifest), expected, "{manifest}");
        }
    }

    #[test]
    fn only_a_program_may_park_a_workload_whose_chart_sets_no_replicas() {
        let names =
            json!({"controllers": [], "people": ["kubectl"], "helm": ["helm"], "bookkeeping": []});
        let known: Managers = serde_json::from_value(names).unwrap();
        for (names, expected) in [
            ("", false),
            ("kubectl", false),
            ("helm", false),
            ("stagectl", false),
            ("downscaler", true),
            ("kubectl downscaler", true),
        ] {
            let owners = Vec::from_iter(names.split_whitespace().map(str::to_owned));
            assert_eq!(is_by_program(&owners, &known), expected, "{names}");
        }
    }
}
