//! What a drain removes from a cluster: the objects that hold cloud resources outside the state.

pub mod before_replace;
pub mod interrupted;
pub mod routes;

use std::collections::BTreeSet;

use crate::engine::approval::Item;
use crate::engine::facts::request::Request;
use crate::model::address::{InstanceAddress, ProviderAddress};
use crate::model::change::Action;
use crate::model::state::Instance;
use crate::ports::cluster::{Object, ObjectClass};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Round {
    /// While every controller still runs.
    First,
    /// The second without Karpenter's nodes, where held-back controllers still need those.
    SparingNodes,
    /// While only the held-back ones do.
    Second,
}

/// One cluster that this run will destroy.
#[derive(Clone, Debug, PartialEq)]
pub struct Drain {
    pub cluster: InstanceAddress,
    pub provider: ProviderAddress,
    /// What it held when the run began.
    pub objects: Vec<Object>,
    /// Ingresses that Terraform will delete: its provider fails on one that is already gone.
    pub spared: BTreeSet<String>,
    /// The classes that the provider's identity may not list.
    pub forbidden: BTreeSet<ObjectClass>,
    /// The volume claims that the drain leaves, and that are no resources of the state.
    pub kept_claims: Vec<String>,
}

impl Drain {
    /// In the order of their removal.
    pub fn classes(&self, round: Round, deletes_volumes: bool) -> Vec<ObjectClass> {
        use ObjectClass::*;
        let mut classes = match round {
            // Budgets go now, since Terraform may delete a NodePool of its own before the next round.
            Round::First => vec![
                DeadWebhook,
                Reconciler,
                Route,
                LoadBalancer,
                TargetBinding,
                DisruptionBudget,
            ],
            // Disks go before nodes, on which their driver may run.
            Round::SparingNodes | Round::Second => vec![
                DeadWebhook,
                Reconciler,
                Route,
                LoadBalancer,
                TargetBinding,
                EndpointGroup,
                VolumeClaim,
                ReleasedVolume,
                DisruptionBudget,
                NodePool,
                NodeClass,
            ],
        };
        classes.retain(|it| round != Round::SparingNodes || !matches!(it, NodePool | NodeClass));
        classes.retain(|class| {
            !self.forbidden.contains(class) && (deletes_volumes || *class != VolumeClaim)
        });
        classes
    }

    pub fn has_pools(&self) -> bool {
        self.objects
            .iter()
            .any(|it| it.class == Some(ObjectClass::NodePool))
    }

    pub fn items(&self, objects: &[Object]) -> Vec<Item> {
        let lasting = objects.iter().filter(|object| !is_node_claim(object));
        let item = |object| Item::new(&format!("{object} in {}", self.cluster), action(object));
        lasting.map(item).collect()
    }

    /// A title, and a line for each object.
    pub fn list(&self, objects: &[Object]) -> (String, Vec<String>) {
        let line = |object| match action(object) {
            Action::Update => format!("pause {object}"),
            _ if object.class == Some(ObjectClass::Webhook) => {
                format!("delete {object}, if it outlives its Service")
            }
            _ => format!("delete {object}"),
        };
        let title = format!(
            "to be drained from {}, outside Terraform's plans",
            self.cluster
        );
        (title, objects.iter().map(line).collect())
    }
}

/// Whether a drain only waits for these to go. To delete one would leave what it stands for.
pub fn is_only_awaited(class: ObjectClass) -> bool {
    matches!(
        class,
        ObjectClass::ReleasedVolume | ObjectClass::EndpointGroup
    )
}

/// Whether a cluster counts as drained only if the objects of this class could be listed.
pub fn holds_cloud_resources(class: ObjectClass) -> bool {
    matches!(
        class,
        ObjectClass::LoadBalancer | ObjectClass::TargetBinding | ObjectClass::NodePool
    )
}

/// Node claims come and go by themselves, and what is said of their pool covers them.
pub fn is_node_claim(object: &Object) -> bool {
    matches!(&*object.kind, "NodeClaim" | "Machine")
}

/// The API version and kind of a manifest.
pub fn kind_of(instance: &Instance) -> Option<(&str, &str)> {
    let places = match &*instance.address.resource.r#type {
        "kubernetes_manifest" => ["/object/value/apiVersion", "/object/value/kind"],
        "kubectl_manifest" => ["/api_version", "/kind"],
        _ => return None,
    };
    let [version, kind] = places.map(|place| instance.attributes.pointer(place)?.as_str());
    version
        .zip(kind)
        .filter(|it| !it.0.is_empty() && !it.1.is_empty())
}

/// Whether it is one of Karpenter's NodePools or node classes.
pub fn makes_nodes(instance: &Instance) -> bool {
    kind_of(instance).is_some_and(|(version, _)| version.starts_with("karpenter."))
}

pub fn action(object: &Object) -> Action {
    match object.class {
        Some(ObjectClass::Reconciler) => Action::Update,
        _ => Action::Delete,
    }
}

/// The Ingress or volume claim that a resource of the kubernetes provider is, as an `Object` prints.
pub fn managed_by(instance: &Instance) -> Option<String> {
    let kind = match instance.address.resource.r#type.trim_end_matches("_v1") {
        "kubernetes_ingress" => "Ingress",
        "kubernetes_persistent_volume_claim" => "PersistentVolumeClaim",
        _ => return None,
    };
    let text = |name| instance.attributes["metadata"][0][name].as_str();
    Some(format!("{kind} {}/{}", text("namespace")?, text("name")?))
}

pub fn held_by(object: &Object) -> String {
    match &object.finalizers[..] {
        _ if action(object) == Action::Update => format!("{object} is not paused"),
        [] => format!("{object} is still there"),
        names => format!("{object} is held by the finalizer {}", names.join(", ")),
    }
}

/// In `up`, `--delete-volumes` covers only the claims that go with a deleted resource. The disks of
/// a cluster that is replaced may be meant for its successor.
pub fn drains_claims(request: &Request) -> bool {
    request.destroys && request.delete_volumes
}

/// Whether an object that comes back after its delete keeps the drain from finishing. Before the
/// last round, whatever makes it again may yet be destroyed.
pub fn must_stay_gone(class: ObjectClass, round: Round) -> bool {
    let holds_nothing = matches!(
        class,
        ObjectClass::DisruptionBudget | ObjectClass::DeadWebhook
    );
    round == Round::Second && !holds_nothing
}

/// What the run risks if it goes on although objects of this class are left. None if it must stop.
pub fn risk_of_going_on(class: ObjectClass) -> Option<&'static str> {
    match class {
        // The volume may have been left long before this run.
        ObjectClass::ReleasedVolume => Some("disks may stay behind"),
        // The backend service that holds the group may go in a later step.
        ObjectClass::EndpointGroup => Some("network endpoint groups may stay behind"),
        // Whatever undoes the pause may be gone by the second round.
        ObjectClass::Reconciler => Some("drained objects may come back"),
        _ => None,
    }
}
