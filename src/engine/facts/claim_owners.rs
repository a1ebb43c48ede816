//! Tells which kinds of objects may take volume claims along when they are deleted.

/// The kinds that are built in, or are well known to hold only settings. A run that deletes one of
/// them goes on even if it may not list claims. Any other kind may be an operator's database.
const KINDS_WITHOUT_CLAIMS: &str = "
    APIService CSIDriver ClusterRole ClusterRoleBinding ConfigMap CronJob DaemonSet Deployment
    EndpointSlice Endpoints FlowSchema HorizontalPodAutoscaler Ingress IngressClass Job Lease
    LimitRange MutatingWebhookConfiguration NetworkPolicy PersistentVolume Pod PodDisruptionBudget
    PriorityClass PriorityLevelConfiguration ReplicaSet ResourceQuota Role RoleBinding RuntimeClass
    Secret Service ServiceAccount StorageClass ValidatingAdmissionPolicy
    ValidatingAdmissionPolicyBinding ValidatingWebhookConfiguration

    AuthorizationPolicy BackendConfig Certificate ClusterIssuer ClusterSecretStore DestinationRule
    EC2NodeClass ENIConfig ExternalSecret FrontendConfig GRPCRoute Gateway GatewayClass HTTPRoute
    IngressRoute Issuer ManagedCertificate Middleware NodePool PeerAuthentication PodMonitor
    PrometheusRule ReferenceGrant ScaledObject SealedSecret SecretProviderClass SecretStore
    ServiceMonitor TargetGroupBinding VerticalPodAutoscaler VirtualService VolumeSnapshotClass";

/// This includes a claim itself, a namespace and a CRD.
pub fn may_hold_claims(kind: &str) -> bool {
    let mut harmless_kinds = KINDS_WITHOUT_CLAIMS.split_whitespace();
    !harmless_kinds.any(|harmless| harmless == kind)
}
