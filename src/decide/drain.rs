//! What a drain removes from a cluster: the objects that hold cloud resources outside the state.

use std::collections::BTreeSet;

use super::approval::Item;
use crate::model::address::{InstanceAddress, ProviderAddress};
use crate::model::change::Action;
use crate::model::state::Instance;
use crate::ports::cluster::{Object, ObjectClass};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Round {
    /// While every controller still runs.
    First,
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
}

impl Drain {
    /// In the order of their removal.
    pub fn classes(&self, round: Round, deletes_volumes: bool) -> Vec<ObjectClass> {
        use ObjectClass::*;
        let mut classes = match round {
            // Budgets go now, since Terraform may delete a NodePool of its own before the next round.
            Round::First => vec![Reconciler, LoadBalancer, DisruptionBudget],
            // Disks go before nodes, on which their driver may run.
            Round::Second => vec![
                Reconciler,
                LoadBalancer,
                VolumeClaim,
                ReleasedVolume,
                DisruptionBudget,
                NodePool,
                NodeClass,
            ],
        };
        classes.retain(|class| {
            !self.forbidden.contains(class) && (deletes_volumes || *class != VolumeClaim)
        });
        classes
    }

    /// Node claims come and go by themselves, and consent to their pool covers them.
    pub fn items(&self, objects: &[Object]) -> Vec<Item> {
        let lasting = (objects.iter()).filter(|it| !matches!(&*it.kind, "NodeClaim" | "Machine"));
        let item = |object| Item::new(&format!("{object} in {}", self.cluster), action(object));
        lasting.map(item).collect()
    }

    /// A title, and a line for each object.
    pub fn list(&self, objects: &[Object]) -> (String, Vec<String>) {
        let line = |object| match action(object) {
            Action::Update => format!("pause {object}"),
            _ => format!("delete {object}"),
        };
        let title = format!(
            "to be drained from {}, outside Terraform's plans",
            self.cluster
        );
        (title, objects.iter().map(line).collect())
    }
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
