//! Decides which volume claims go along with the resources that a run deletes, and whether the run
//! may delete them.
//!
//! Terraform's plan shows the delete of a namespace or a Helm release, but not of the data in it.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::engine::approval::Item;
use crate::engine::facts::plans;
use crate::engine::facts::releases::{ReleaseChange, release_change};
use crate::engine::facts::request::Request;
use crate::model::address::InstanceAddress;
use crate::model::change::{Action, Change};
use crate::model::problem::{Problem, Result};
use crate::model::state::{Instance, State};
use crate::ports::drain::{BoundClaim, ObjectName, name_in};

const CLAIM: &str = "PersistentVolumeClaim";
const NAMESPACE: &str = "Namespace";
const STATEFUL_SET: &str = "StatefulSet";

/// The volume claims that are deleted along with some resources.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ClaimLoss {
    pub claims: Vec<LostClaim>,
    /// The resources whose claims could not be listed, in clusters that outlast the run.
    pub unchecked: Vec<Unchecked>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct LostClaim {
    pub claim: BoundClaim,
    /// The resource whose delete also deletes the claim.
    pub cause: InstanceAddress,
    /// The address of its cluster or, where that is not known, its provider.
    pub place: String,
    pub cluster_stays: bool,
}

/// A resource that may hold claims, which stagectl could not list.
#[derive(Clone, Debug, PartialEq)]
pub struct Unchecked {
    pub resource: InstanceAddress,
    pub reason: String,
}

impl LostClaim {
    /// This equals a drain's item for the same claim, so that consent to one covers the other.
    pub fn item(&self) -> Item {
        let subject = format!("{} in {}", self.claim.name, self.place);
        Item::new(&subject, Action::Delete)
    }

    fn describe(&self) -> String {
        let BoundClaim { name, size, .. } = &self.claim;
        format!("{name} ({size}), along with {}", self.cause)
    }
}

impl Unchecked {
    fn subject(&self) -> String {
        format!("any volume claims of {}", self.resource)
    }

    fn describe(&self) -> String {
        format!(
            "{}, which cannot be listed: {}",
            self.subject(),
            self.reason
        )
    }
}

impl ClaimLoss {
    /// The names of the claims that are lost in this cluster.
    pub fn names_in(&self, cluster: &InstanceAddress) -> Vec<String> {
        let place = cluster.to_string();
        let own = self.claims.iter().filter(|lost| lost.place == place);
        own.map(|lost| lost.claim.name.to_string()).collect()
    }

    pub fn is_empty(&self) -> bool {
        self.claims.is_empty() && self.unchecked.is_empty()
    }

    pub fn items(&self) -> Vec<Item> {
        let mut items = Vec::from_iter(self.claims.iter().map(LostClaim::item));
        for unchecked in &self.unchecked {
            items.push(Item::new(&unchecked.subject(), Action::Delete));
        }
        items
    }

    /// A title, and a line for each claim.
    pub fn list(&self) -> (String, Vec<String>) {
        let claims = self.claims.iter().map(LostClaim::describe);
        let unchecked = self.unchecked.iter().map(Unchecked::describe);
        let lines = claims.chain(unchecked).map(|line| format!("delete {line}"));
        let title = "volume claims that are deleted, with their data".to_owned();
        (title, lines.collect())
    }

    /// Refuses to lose data in a cluster that stays. Call this for a run that does not prompt, and
    /// that lacks `--delete-volumes`.
    pub fn check_unattended(&self) -> Result<()> {
        let claims = self.claims.iter().filter(|lost| lost.cluster_stays);
        let claims = Vec::from_iter(claims.map(LostClaim::describe));
        if claims.is_empty() && self.unchecked.is_empty() {
            return Ok(());
        }
        let verb = if claims.is_empty() { "may" } else { "would" };
        let title =
            format!("this run {verb} delete volume claims that Terraform's plan does not show");
        let mut problem = Problem::refused(title)
            .notes(claims)
            .notes(self.unchecked.iter().map(Unchecked::describe))
            .hint("if their data may be lost, add --delete-volumes");
        if !self.unchecked.is_empty() {
            problem = problem.hint(
                "or let the provider's identity list claims; if stagectl lacks its credentials, \
                 set `kubeconfig_command` under [gate] in stages.toml",
            );
        }
        Err(problem)
    }
}

/// The objects of the state that these changes delete or replace.
pub fn deleted_instances<'s>(
    state: &'s State,
    changes: &[Change],
    request: &Request,
) -> Vec<&'s Instance> {
    let mut deleted = BTreeSet::new();
    let mut replaced = BTreeSet::new();
    for change in changes.iter().filter(|change| change.action.deletes()) {
        // A tainted release is installed anew over its objects, and is not uninstalled.
        if release_change(state, &request.replace, change) == Some(ReleaseChange::ReplaceTainted) {
            continue;
        }
        let addresses = change.moved_from.iter().chain([&change.address]);
        if change.action == Action::Replace {
            replaced.extend(addresses);
        } else {
            deleted.extend(addresses);
        }
    }
    let deposed = state.managed().filter(|instance| instance.deposed);
    let deposed = BTreeSet::from_iter(deposed.map(|instance| &instance.address));
    let is_deleted = |instance: &&Instance| {
        let address = &instance.address;
        // After an unfinished `create_before_destroy`, `up` deletes only the old object.
        let is_successor = !request.destroys && !instance.deposed && deposed.contains(address);
        replaced.contains(address) || (deleted.contains(address) && !is_successor)
    };
    state.managed().filter(is_deleted).collect()
}

/// Whether deleting this resource could delete a claim that the plan does not show.
pub fn may_hold_claims(instance: &Instance) -> bool {
    let is_other_than_claim = |object: ObjectName| object.kind != CLAIM;
    plans::is_release(&instance.address) || object_of(instance).is_some_and(is_other_than_claim)
}

/// The object that a resource stands for, if it is a claim or of a kind that can hold or own one.
pub fn object_of(instance: &Instance) -> Option<ObjectName> {
    let text = |place: &str| {
        let value = instance.attributes.pointer(place);
        value.and_then(Value::as_str).unwrap_or_default()
    };
    let typed = |kind| {
        ObjectName::new(
            kind,
            text("/metadata/0/namespace"),
            text("/metadata/0/name"),
        )
    };
    let object = match instance.address.resource.r#type.trim_end_matches("_v1") {
        "kubernetes_namespace" => typed(NAMESPACE),
        "kubernetes_stateful_set" => typed(STATEFUL_SET),
        "kubernetes_persistent_volume_claim" => typed(CLAIM),
        "kubernetes_manifest" => ObjectName::new(
            text("/object/value/kind"),
            text("/object/value/metadata/namespace"),
            text("/object/value/metadata/name"),
        ),
        "kubectl_manifest" => {
            // This provider leaves the attribute empty for an object in the default namespace.
            let namespace = match text("/namespace") {
                "" => "default",
                namespace => namespace,
            };
            ObjectName::new(text("/kind"), namespace, text("/name"))
        }
        "kustomization_resource" => match Vec::from_iter(text("/id").split('/'))[..] {
            [_group, kind, "_", name] => ObjectName::new(kind, "", name),
            [_group, kind, namespace, name] => ObjectName::new(kind, namespace, name),
            _ => return None,
        },
        _ => return None,
    };
    (!object.name.is_empty()).then_some(object)
}

/// Returns the objects that uninstalling a release deletes.
pub fn uninstalled(manifests: &[Value]) -> Vec<ObjectName> {
    let is_kept = |manifest: &Value| {
        let policy = manifest["metadata"]["annotations"]["helm.sh/resource-policy"].as_str();
        policy.is_some_and(|policy| policy.trim().eq_ignore_ascii_case("keep"))
    };
    let deleted = manifests.iter().filter(|manifest| !is_kept(manifest));
    deleted.map(name_in).collect()
}

/// Returns the namespace in which deleting this object could delete claims.
pub fn namespace_at_risk(object: &ObjectName) -> Option<&str> {
    let namespace = if object.kind == NAMESPACE {
        &object.name
    } else {
        &object.namespace
    };
    (!namespace.is_empty()).then_some(namespace)
}

/// Whether deleting an object of this kind is known to delete claims. Other kinds do so only
/// through an operator, so for them the run goes on if its identity may not list claims.
pub fn is_storage(object: &ObjectName) -> bool {
    matches!(&*object.kind, NAMESPACE | CLAIM | STATEFUL_SET)
}

/// Whether deleting this object deletes the claim too.
pub fn takes_along(deleted: &ObjectName, claim: &BoundClaim) -> bool {
    let is_its_namespace = deleted.kind == NAMESPACE && deleted.name == claim.name.namespace;
    is_its_namespace || *deleted == claim.name || claim.owners.contains(deleted)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn data() -> BoundClaim {
        BoundClaim {
            name: ObjectName::new(CLAIM, "shop", "data"),
            size: "100Gi".to_owned(),
            owners: vec![ObjectName::new(STATEFUL_SET, "shop", "db")],
        }
    }

    #[test]
    fn an_uninstall_takes_a_claim_along_with_its_namespace_or_owner_unless_helm_keeps_that() {
        for (kind, namespace, name, policy, expected) in [
            (CLAIM, "shop", "data", "", true),
            (CLAIM, "shop", "data", " Keep", false),
            (CLAIM, "other", "data", "", false),
            (NAMESPACE, "other", "shop", "", true),
            (NAMESPACE, "shop", "other", "", false),
            (STATEFUL_SET, "shop", "db", "", true),
            (STATEFUL_SET, "shop", "cache", "", false),
            ("Service", "shop", "db", "", false),
        ] {
            let annotations = json!({"helm.sh/resource-policy": policy});
            let metadata =
                json!({"namespace": namespace, "name": name, "annotations": annotations});
            let manifest = json!({"kind": kind, "metadata": metadata});
            let deleted = uninstalled(std::slice::from_ref(&manifest));
            let is_lost = deleted.iter().any(|object| takes_along(object, &data()));
            assert_eq!(is_lost, expected, "{manifest}");
        }
    }

    #[test]
    fn an_unattended_run_is_refused_only_where_the_cluster_stays() {
        for cluster_stays in [true, false] {
            let loss = ClaimLoss {
                claims: vec![LostClaim {
                    claim: data(),
                    cause: "helm_release.shop".parse().unwrap(),
                    place: "aws_eks_cluster.main".to_owned(),
                    cluster_stays,
                }],
                unchecked: Vec::new(),
            };
            assert_eq!(loss.check_unattended().is_err(), cluster_stays);
            assert_eq!(loss.items().len(), 1);
        }
    }
}
