//! What the engine asks of a Kubernetes API and of other things that it waits for.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::{self, Display, Formatter};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use async_trait::async_trait;
use secrecy::SecretString;
use serde_json::{Map, Value};

use super::contents::{Awaited, Compared, Unready};
use super::drain::{BoundClaim, NotedObject};
use super::server::Probe;
use crate::engine::writer::permit::Permit;
use crate::model::leftovers::Volume;
use crate::model::state::Instance;

/// What a cluster has under the name of one of the state's objects.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Match {
    Same,
    /// Another object of that name.
    Namesake,
    Absent,
}

/// A provider block, evaluated. No `Debug`, since it holds credentials.
#[derive(Clone, Default, PartialEq)]
pub struct ProviderArguments {
    /// As in the block. A nested block is a list of objects, one for each time that it appears.
    pub values: Map<String, Value>,
    /// Arguments that are set but cannot be evaluated, nested ones as `kubernetes.token`.
    pub unknown: BTreeSet<String>,
}

#[async_trait(?Send)]
pub trait Network {
    /// Resolves the arguments as the provider of this type would. Sends nothing yet, and tells
    /// the run's `Secrets` every credential that it finds. Fails with the reason when the
    /// provider's address is unknown or missing.
    fn cluster(
        &self,
        r#type: &str,
        arguments: &ProviderArguments,
    ) -> Result<Rc<dyn Cluster>, Unresolved>;
    fn cluster_from_kubeconfig(&self, kubeconfig: &str) -> Result<Rc<dyn Cluster>, Unresolved>;
    /// The same for a provider of any other server. `Unknown` when stagectl cannot tell where the
    /// provider connects, or cannot go the same way.
    fn server(
        &self,
        r#type: &str,
        arguments: &ProviderArguments,
    ) -> Result<Rc<dyn Probe>, Unresolved>;
    /// From now on a kubeconfig at one of these absolute paths has this content, whatever is on
    /// the disk. Replaces the files of an earlier call.
    fn use_files(&self, files: BTreeMap<PathBuf, String>);
    async fn http_ready(&self, url: &str, status: Option<u16>, insecure: bool) -> Readiness;
    async fn tcp_ready(&self, address: &str) -> Readiness;
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Unresolved {
    /// Only Terraform can know where this provider connects.
    #[error("{0}")]
    Unknown(String),
    /// The provider would fail too: no address at all, a missing kubeconfig, a bad certificate.
    #[error("{0}")]
    Invalid(String),
}

/// Every call has a deadline of its own, and none retries.
#[async_trait(?Send)]
pub trait Cluster {
    /// The server's URL.
    fn endpoint(&self) -> &str;
    /// Why the credentials are incomplete, if they are. Probes then stop at TLS.
    fn unverifiable(&self) -> Option<&str>;
    /// A self-contained kubeconfig with these credentials.
    fn kubeconfig(&self) -> SecretString;
    /// The DER of each CA certificate that the provider is configured to trust. Empty when it
    /// trusts anybody or the system's roots, and when that cannot be known.
    fn authorities(&self) -> Vec<Vec<u8>>;
    fn has_proxy(&self) -> bool;
    /// Succeeds when TLS verifies, the caller is authenticated, and it may list namespaces.
    async fn probe(&self) -> Result<(), Fault>;
    /// Whether the caller may create what a resource of this type writes; succeeds too when that
    /// cannot be told. Without a namespace it asks about all of them at once, so an identity that
    /// is confined to some is refused.
    async fn may_write(&self, resource_type: &str, namespace: Option<&str>) -> Result<(), Fault>;
    /// Whether the very object that this instance stands for is here, and not just one of its
    /// name. None if the state has nothing to know it by, or the cluster does not say.
    async fn holds(&self, instance: &Instance) -> Option<Match>;

    /// The newest revision in Helm's own records, unless that one is uninstalled.
    async fn helm_release(&self, namespace: &str, name: &str) -> Result<Option<Release>, Fault>;
    /// False under Helm's `sql` and `memory` drivers.
    fn has_helm_records(&self) -> bool;
    /// Makes Helm forget a release that has one revision. Its objects stay.
    async fn delete_first_helm_record(
        &self,
        _: &Permit,
        namespace: &str,
        name: &str,
    ) -> Result<(), Fault>;
    /// Holds the newest revision's manifest against the cluster, by dry runs.
    async fn compare_release(&self, namespace: &str, name: &str) -> Result<Vec<Compared>, Fault>;
    /// Creates a deleted object, or patches an edited one. False if it is in order by now.
    async fn repair(&self, _: &Permit, manifest: &Value, is_deleted: bool) -> Result<bool, Fault>;
    /// The files in which the chart in this folder differs from the newest revision's.
    async fn changed_chart_files(
        &self,
        namespace: &str,
        name: &str,
        folder: &Path,
    ) -> Result<Vec<String>, Fault>;
    /// A few at most of each release or kind, with logs masked.
    async fn unready(&self, awaited: &Awaited) -> Result<Vec<Unready>, Fault>;
    /// Pods that are not ready, and recent warning events. A few lines at most.
    async fn troubles(&self, namespace: &str) -> Result<Vec<String>, Fault>;
    /// Terminating namespaces, and the objects in them that finalizers hold.
    async fn stuck_in_namespaces(&self) -> Result<Vec<Object>, Fault>;
    /// What terminating namespaces say of their own failures, and the APIServices behind those.
    async fn namespace_obstacles(&self) -> Result<Vec<Obstacle>, Fault>;
    /// The Jobs of Helm's delete hooks that have not succeeded.
    async fn hook_obstacles(&self, namespace: &str) -> Result<Vec<Obstacle>, Fault>;
    /// Whether it is certain that no object of this kind exists, in any version.
    async fn lacks_kind(&self, api_version: &str, kind: &str) -> Result<bool, Fault>;

    /// A kind that the cluster does not serve gives no objects.
    async fn list(&self, class: ObjectClass) -> Result<Vec<Object>, Fault>;
    /// The PersistentVolumes that have a disk.
    async fn volumes(&self) -> Result<Vec<Volume>, Fault>;
    /// Pauses an [`ObjectClass::Reconciler`]; deletes anything else. Does not wait, and
    /// succeeds when the object is already gone.
    async fn remove(&self, _: &Permit, object: &Object) -> Result<(), Fault>;
    /// Notes in the cluster that a drain is about to remove these objects.
    async fn add_to_drain_note(&self, _: &Permit, objects: &[Object]) -> Result<(), Fault>;
    /// The objects in that note. There are none unless a drain was begun here.
    async fn drain_note(&self) -> Result<Vec<NotedObject>, Fault>;
    async fn remove_from_drain_note(&self, _: &Permit, objects: &[Object]) -> Result<(), Fault>;
    /// Gives a paused object the settings back that it had before the drain.
    async fn resume(&self, _: &Permit, noted: &NotedObject) -> Result<(), Fault>;

    async fn bound_claims(&self, namespace: &str) -> Result<Vec<BoundClaim>, Fault>;
    /// The manifests of a release's newest revision, and none if it is not installed. Where Helm
    /// keeps no records in the cluster, these are only its claims and StatefulSets.
    async fn release_objects(&self, namespace: &str, name: &str) -> Result<Vec<Value>, Fault>;

    async fn object_ready(
        &self,
        object: &str,
        namespace: Option<&str>,
        condition: Option<&str>,
    ) -> Readiness;
    async fn nodes_ready(&self, count: u32, selector: Option<&str>) -> Readiness;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Layer {
    ExecPlugin,
    Dns,
    Tcp,
    Tls,
    Unauthorized,
    Forbidden,
    /// Any other answer.
    Api,
    /// No answer in time, at any layer. Unlike a refusal, it says nothing about the server.
    Timeout,
}

/// Never holds a credential.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub struct Fault {
    pub layer: Layer,
    /// That of a time-out starts with the layer that was waited for.
    pub detail: String,
}

impl Display for Fault {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self.layer {
            Layer::Timeout => f.write_str(&self.detail),
            layer => write!(f, "{layer}: {}", self.detail),
        }
    }
}

impl Display for Layer {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::ExecPlugin => "exec plugin",
            Self::Dns => "DNS",
            Self::Tcp => "TCP",
            Self::Tls => "TLS",
            Self::Unauthorized => "401 Unauthorized",
            Self::Forbidden => "403 Forbidden",
            Self::Api => "API",
            Self::Timeout => "time-out",
        })
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Release {
    pub revision: u32,
    /// Helm's word: `deployed`, `failed`, `pending-install`, …
    pub status: String,
    /// When this revision's record was made, by the server's clock.
    pub created: Option<jiff::Timestamp>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum ObjectClass {
    /// Objects of Argo CD and Flux that would re-create others, until they are paused.
    Reconciler,
    /// Webhook configurations that refuse what they cannot check, that call a Service, and that no
    /// Helm release will take with it.
    Webhook,
    /// Those of them whose Service is gone.
    DeadWebhook,
    /// The Gateway API's. A controller may keep a Gateway for as long as it has one.
    Route,
    /// Gateways, Ingresses, and Services with a load balancer or endpoint groups, owners before
    /// what they own.
    LoadBalancer,
    /// The AWS load balancer controller's, each of which holds a rule in a security group.
    TargetBinding,
    /// GKE's records of network endpoint groups. It deletes them itself, some time after their use.
    EndpointGroup,
    /// In a cluster with Karpenter's nodes, the PodDisruptionBudgets that would keep those alive.
    DisruptionBudget,
    /// Karpenter's NodePools and their claims.
    NodePool,
    /// Karpenter's node classes.
    NodeClass,
    VolumeClaim,
    /// Volumes that a claim has left and whose disk is still to be deleted.
    ReleasedVolume,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Object {
    /// None for an object that was not found by its class.
    pub class: Option<ObjectClass>,
    pub api_version: String,
    pub kind: String,
    pub plural: String,
    pub namespace: Option<String>,
    pub name: String,
    pub finalizers: Vec<String>,
    pub terminating: bool,
}

/// Something that keeps a delete from ending.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Obstacle {
    pub object: Object,
    pub trouble: String,
}

/// `Service default/web`
impl Display for Object {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match &self.namespace {
            Some(namespace) => write!(f, "{} {namespace}/{}", self.kind, self.name),
            None => write!(f, "{} {}", self.kind, self.name),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Readiness {
    Ready,
    /// What is still lacking.
    Pending(String),
    /// The API could not be asked; fresh credentials may help.
    Unreachable(Fault),
    /// Waiting longer is of no use.
    Failed(String),
}
