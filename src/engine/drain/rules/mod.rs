//! Decides what a drain removes, and in which order: the in-cluster objects that hold cloud
//! resources outside the state.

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
    /// Runs while every controller is still installed.
    First,
    /// Like `Second`, but it keeps Karpenter's nodes, since held-back controllers still run there.
    SparingNodes,
    /// Runs when only the held-back controllers are left.
    Second,
}

/// The drain of one cluster that this run will destroy.
#[derive(Clone, Debug, PartialEq)]
pub struct Drain {
    pub cluster: InstanceAddress,
    pub provider: ProviderAddress,
    /// The objects to remove, as listed when the run began.
    pub objects: Vec<Object>,
    /// Ingresses that are left for Terraform to delete. Its provider fails on one that is gone.
    pub spared: BTreeSet<String>,
    /// The classes that the provider's identity may not list.
    pub forbidden: BTreeSet<ObjectClass>,
    /// The volume claims that the drain leaves in place, and that Terraform does not manage.
    pub kept_claims: Vec<String>,
    /// The volumes that had already lost their claims when the run began.
    pub released_before: BTreeSet<String>,
}

/// What a run knows of the clusters that it has not drained, or not in full.
#[derive(Default)]
pub struct Undrained {
    /// The lines for the report's `left.not_checked`.
    pub not_checked: BTreeSet<String>,
    /// The clusters in which the run has seen objects that hold cloud resources.
    pub in_use: BTreeSet<InstanceAddress>,
}

impl Drain {
    /// Returns the classes that this round removes, in order.
    pub fn classes(&self, round: Round, deletes_volumes: bool) -> Vec<ObjectClass> {
        use ObjectClass::*;
        let mut classes = match round {
            // Disruption budgets go now, since Terraform may delete a NodePool that it manages
            // before the next round.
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
        if round == Round::SparingNodes {
            classes.retain(|class| !matches!(class, NodePool | NodeClass));
        }
        if !deletes_volumes {
            classes.retain(|class| *class != VolumeClaim);
        }
        classes.retain(|class| !self.forbidden.contains(class));
        classes
    }

    /// The objects that hold cloud resources.
    pub fn holders(&self) -> Vec<&Object> {
        let is_holder = |object: &&Object| object.class.is_some_and(holds_cloud_resources);
        self.objects.iter().filter(is_holder).collect()
    }

    /// Whether Argo CD or Flux may put a drained load balancer back, since the provider's identity
    /// may not list their objects, and so the drain cannot pause them.
    pub fn may_be_undone(&self) -> bool {
        self.forbidden.contains(&ObjectClass::Reconciler) && !self.holders().is_empty()
    }

    /// Decides what follows if the objects in `left` are still there when the wait for their class
    /// has timed out. `left` is None if they could not be listed.
    pub fn after_timeout(
        &self,
        class: ObjectClass,
        round: Round,
        left: Option<&[Object]>,
    ) -> AfterTimeout {
        let is_old = |volume: &Object| self.released_before.contains(&volume.to_string());
        let are_all_old = left.is_some_and(|volumes| volumes.iter().all(is_old));
        let is_last_round = round == Round::Second;
        match class {
            // Whatever undoes the pause may be gone by the last round.
            ObjectClass::Reconciler if !is_last_round => {
                AfterTimeout::Retry("drained objects may come back")
            }
            ObjectClass::ReleasedVolume if !is_last_round => {
                AfterTimeout::Retry("some disks are not deleted yet")
            }
            ObjectClass::EndpointGroup if !is_last_round => {
                AfterTimeout::Retry("some network endpoint groups are not deleted yet")
            }
            // Such a volume may have been stuck for months, and need not hold up every teardown.
            ObjectClass::ReleasedVolume if are_all_old => {
                AfterTimeout::Report("disks may stay behind")
            }
            // The backend service that holds the group may go in a later step.
            ObjectClass::EndpointGroup => {
                AfterTimeout::Report("network endpoint groups may stay behind")
            }
            _ => AfterTimeout::Stop,
        }
    }

    pub fn has_pools(&self) -> bool {
        self.objects
            .iter()
            .any(|object| object.class == Some(ObjectClass::NodePool))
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

/// Whether a drain only waits for these objects to go. Deleting one would leave its cloud resource
/// behind.
pub fn is_only_awaited(class: ObjectClass) -> bool {
    matches!(
        class,
        ObjectClass::ReleasedVolume | ObjectClass::EndpointGroup
    )
}

/// Whether objects of this class hold cloud resources. A drain must be able to list those.
pub fn holds_cloud_resources(class: ObjectClass) -> bool {
    matches!(
        class,
        ObjectClass::LoadBalancer | ObjectClass::TargetBinding | ObjectClass::NodePool
    )
}

/// Karpenter's node claims come and go by themselves, so the consent for their pool covers them.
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
        .filter(|(version, kind)| !version.is_empty() && !kind.is_empty())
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

/// If this resource manages an Ingress or a volume claim, returns that object's name, in the form
/// in which an `Object` prints.
pub fn managed_object(instance: &Instance) -> Option<String> {
    let kind = match instance.address.resource.r#type.trim_end_matches("_v1") {
        "kubernetes_ingress" => "Ingress",
        "kubernetes_persistent_volume_claim" => "PersistentVolumeClaim",
        _ => return None,
    };
    let text = |name| instance.attributes["metadata"][0][name].as_str();
    Some(format!("{kind} {}/{}", text("namespace")?, text("name")?))
}

/// A short line on what a drain still waits for. A drain that times out names every object.
pub fn progress(left: &[Object]) -> Option<String> {
    let first = left.first()?;
    let state = if action(first) == Action::Update {
        "not paused yet"
    } else {
        "not gone yet"
    };
    Some(match left.len() {
        1 => format!("{first} is {state}"),
        count => format!("{first} and {} more are {state}", count - 1),
    })
}

/// Says what keeps an object from going, such as a finalizer.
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

/// Whether an object that comes back after its delete keeps the drain from finishing. In an earlier
/// round it does not, since Terraform may yet destroy whatever creates it again.
pub fn must_stay_gone(class: ObjectClass, round: Round) -> bool {
    let holds_nothing = matches!(
        class,
        ObjectClass::DisruptionBudget | ObjectClass::DeadWebhook
    );
    round == Round::Second && !holds_nothing
}

/// What follows when a drain's wait has timed out. Each text is a warning.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AfterTimeout {
    Stop,
    /// The run goes on, and a later round waits for these objects again.
    Retry(&'static str),
    /// The run goes on, and its report names these objects.
    Report(&'static str),
}

/// The Ingresses among these resources that Terraform itself will delete.
pub fn spared<'s>(
    resources: impl Iterator<Item = &'s Instance>,
    deleted: &BTreeSet<InstanceAddress>,
) -> BTreeSet<String> {
    let doomed = resources.filter(|resource| deleted.contains(&resource.address));
    let mut objects = BTreeSet::from_iter(doomed.filter_map(managed_object));
    objects.retain(|object| object.starts_with("Ingress"));
    objects
}

#[cfg(test)]
mod tests;
