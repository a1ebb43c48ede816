//! Code and manifests that tests of several parts start from.

/// For the `gate-token` fixture.
pub const CONFIG_MAP: &str = r#"
provider "kubernetes" {
  host                   = local.endpoint
  cluster_ca_certificate = local.authority
  token                  = local.token
}
resource "kubernetes_config_map_v1" "app" {
  metadata { name = "app" }
}"#;

/// A webhook like a policy engine's. Its Service does not exist, so the API server refuses this
/// operation on every ConfigMap with these labels.
pub fn unready_webhook(operation: &str, labels: &str) -> String {
    format!(
        "
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata: {{name: policy}}
webhooks:
- name: policy.example.com
  admissionReviewVersions: [v1]
  sideEffects: None
  failurePolicy: Fail
  clientConfig: {{service: {{namespace: default, name: policy}}}}
  objectSelector: {{matchLabels: {{{labels}}}}}
  rules: [{{apiGroups: [''], apiVersions: [v1], operations: [{operation}], resources: [configmaps]}}]
"
    )
}
