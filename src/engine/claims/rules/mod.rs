//! Decides which volume claims go along with the resources that a run deletes, and whether the run
//! may delete them.
//!
//! Terraform's plan shows the delete of a namespace or a Helm release, but not of the data in it.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use crate::engine::approval::Item;
use crate::engine::facts::objects::{self, Object};
use crate::engine::facts::releases::{ReleaseChange, release_change};
use crate::engine::facts::request::Request;
use crate::engine::facts::upgrades::is_kept_by_uninstall;
use crate::engine::facts::{claim_owners, plans};
use crate::model::address::InstanceAddress;
use crate::model::change::{Action, Change};
use crate::model::problem::{Loss, Problem, Result};
use crate::model::some_of;
use crate::model::state::{Instance, State};
use crate::ports::cluster::{Fault, Layer};
use crate::ports::drain::{BoundClaim, DEFINITION, ObjectName, name_in};

const CLAIM: &str = "PersistentVolumeClaim";
const NAMESPACE: &str = "Namespace";
const STATEFUL_SET: &str = "StatefulSet";

/// In place of a namespace, this stands for all of them.
const ALL_NAMESPACES: &str = "";

/// The volume claims that are deleted along with some resources.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ClaimLoss {
    pub claims: Vec<LostClaim>,
    /// The resources whose claims could not be listed, in clusters that outlast the run.
    pub unchecked: Vec<Unchecked>,
    pub doubtful: Vec<DoubtfulClaim>,
    /// The claims that this run keeps, but that `--delete-volumes` would have a drain delete.
    pub kept_without_flag: Vec<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct LostClaim {
    pub claim: BoundClaim,
    /// The resource whose delete or upgrade also deletes the claim.
    pub cause: InstanceAddress,
    pub is_by_upgrade: bool,
    /// The address of its cluster or, where that is not known, its provider.
    pub place: String,
    pub cluster_stays: bool,
    /// It goes only because a CRD does, so it may be anybody's.
    pub goes_with_definition: bool,
}

/// A claim of a release whose upgrade stagectl cannot foresee.
#[derive(Clone, Debug, PartialEq)]
pub struct DoubtfulClaim {
    pub lost: LostClaim,
    pub reason: String,
}

impl DoubtfulClaim {
    /// Consent to this does not cover a delete that turns out to be certain.
    fn item(&self) -> Item {
        let subject = format!("possibly {} in {}", self.lost.claim.name, self.lost.place);
        Item::new(&subject, Action::Delete)
    }

    fn describe(&self) -> String {
        format!("possibly {}, since {}", self.lost.describe(), self.reason)
    }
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
        let how = if self.is_by_upgrade {
            "in the upgrade of"
        } else {
            "along with"
        };
        format!("{name} ({size}), {how} {}", self.cause)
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
    /// A claim that several changes delete is listed once.
    pub fn add(&mut self, lost: LostClaim) {
        match self
            .claims
            .iter_mut()
            .find(|other| other.item() == lost.item())
        {
            Some(known) => known.goes_with_definition &= lost.goes_with_definition,
            None => self.claims.push(lost),
        }
    }

    /// The names of the claims that are lost in this cluster.
    pub fn names_in(&self, cluster: &InstanceAddress) -> Vec<String> {
        let place = cluster.to_string();
        let own = self.claims.iter().filter(|lost| lost.place == place);
        own.map(|lost| lost.claim.name.to_string()).collect()
    }

    /// Records the claims that `down` leaves in place in a cluster that it destroys.
    pub fn note_kept_in(&mut self, cluster: &InstanceAddress, claims: &[String]) {
        let lost = self.names_in(cluster);
        for claim in claims.iter().filter(|claim| !lost.contains(claim)) {
            self.kept_without_flag.push(format!("{claim} in {cluster}"));
        }
    }

    /// Says what `--delete-volumes` would delete besides the listed claims, if anything.
    pub fn further_cost_of_flag(&self) -> Option<String> {
        if self.kept_without_flag.is_empty() {
            return None;
        }
        Some(format!(
            "--delete-volumes would also delete {}, whose disks may otherwise outlive their cluster",
            some_of(&self.kept_without_flag)
        ))
    }

    pub fn is_empty(&self) -> bool {
        self.claims.is_empty() && self.unchecked.is_empty() && self.doubtful.is_empty()
    }

    pub fn items(&self) -> Vec<Item> {
        let mut items = Vec::from_iter(self.claims.iter().map(LostClaim::item));
        items.extend(self.doubtful.iter().map(DoubtfulClaim::item));
        for unchecked in &self.unchecked {
            items.push(Item::new(&unchecked.subject(), Action::Delete));
        }
        items
    }

    /// A line for each claim that is certain to go.
    pub fn deletes(&self) -> Vec<String> {
        let claims = self.claims.iter();
        claims
            .map(|lost| format!("delete {}", lost.claim.name))
            .collect()
    }

    /// A title, and a line for each claim.
    pub fn list(&self) -> (String, Vec<String>) {
        let claims = self.claims.iter().map(LostClaim::describe);
        let unchecked = self.unchecked.iter().map(Unchecked::describe);
        let doubtful = self.doubtful.iter().map(DoubtfulClaim::describe);
        let lines = claims
            .chain(doubtful)
            .chain(unchecked)
            .map(|line| format!("delete {line}"));
        let title = "volume claims that are deleted, with their data".to_owned();
        (title, lines.collect())
    }

    /// Refuses an unattended run that would lose data which its flags do not cover.
    ///
    /// The stop job of a review environment always has `--delete-volumes`, and nobody has seen its
    /// list. So there the flag leaves out the claims that go with a CRD, which may be another
    /// environment's, unless someone has typed it for this job.
    pub fn check(&self, request: &Request, is_review: bool) -> Result<()> {
        if request.prompts() {
            return Ok(());
        }
        if !request.delete_volumes {
            return self.check_unattended();
        }
        let typed = &request.typed_losses;
        if !is_review || typed.place.is_none() || typed.accepted.contains(&Loss::Volumes) {
            return Ok(());
        }
        let foreign = self
            .claims
            .iter()
            .filter(|lost| lost.cluster_stays && lost.goes_with_definition);
        let foreign = Vec::from_iter(foreign.map(LostClaim::describe));
        if foreign.is_empty() {
            return Ok(());
        }
        let title = "this run would delete a CRD, and with it volume claims that may be another environment's";
        Err(Problem::refused(title)
            .avoiding(Loss::Volumes)
            .notes(foreign))
    }

    /// Refuses to lose data in a cluster that stays, as for a run that does not prompt and lacks
    /// `--delete-volumes`.
    pub fn check_unattended(&self) -> Result<()> {
        let claims = self.claims.iter().filter(|lost| lost.cluster_stays);
        let claims = Vec::from_iter(claims.map(LostClaim::describe));
        if claims.is_empty() && self.unchecked.is_empty() && self.doubtful.is_empty() {
            return Ok(());
        }
        let verb = if claims.is_empty() { "may" } else { "would" };
        let title =
            format!("this run {verb} delete volume claims that Terraform's plan does not show");
        let mut problem = Problem::refused(title)
            .avoiding(Loss::Volumes)
            .notes(claims)
            .notes(self.doubtful.iter().map(DoubtfulClaim::describe))
            .notes(self.unchecked.iter().map(Unchecked::describe));
        if !self.doubtful.is_empty() || self.claims.iter().any(|lost| lost.is_by_upgrade) {
            problem = problem.hint(
                "an upgrade leaves an object in place if you annotate it in the cluster with \
                 helm.sh/resource-policy=keep; if a claim goes with its owner or namespace, \
                 annotate that, and not the claim",
            );
        }
        problem = match self.further_cost_of_flag() {
            None => problem.hint("if their data may be lost, add --delete-volumes"),
            Some(cost) => problem
                .note(cost)
                .hint(
                    "to keep those disks, first destroy only what is in the cluster that stays, \
                     with --target and --delete-volumes",
                )
                .hint("if the data of all these claims may be lost, add --delete-volumes"),
        };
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

/// The stored addresses of the untainted releases that the code makes Terraform replace. If the
/// first install of one did not finish, it is not uninstalled either.
pub fn replaced_releases(
    state: &State,
    changes: &[Change],
    request: &Request,
) -> BTreeSet<InstanceAddress> {
    let mut replaced = BTreeSet::new();
    for change in changes {
        if release_change(state, &request.replace, change) == Some(ReleaseChange::Replace)
            && let Some(stored) = state.stored_for(change)
        {
            replaced.insert(stored.address.clone());
        }
    }
    replaced
}

/// Whether deleting this resource could delete a claim that the plan does not show.
pub fn may_hold_claims(instance: &Instance) -> bool {
    let is_other_than_claim = |object: ObjectName| object.kind != CLAIM;
    plans::is_release(&instance.address) || object_of(instance).is_some_and(is_other_than_claim)
}

/// The object that a resource stands for, if it is a claim or of a kind that can hold or own one.
pub fn object_of(instance: &Instance) -> Option<ObjectName> {
    if plans::is_release(&instance.address) {
        return None;
    }
    let object = Object::stored(instance)?;
    let r#type = instance.address.resource.r#type.as_str();
    let mut kind = object.kind.as_deref()?;
    // A typed resource has its kind in lower case.
    if objects::is_typed(r#type) {
        let mut holders = [NAMESPACE, STATEFUL_SET, CLAIM].into_iter();
        kind = holders.find(|holder| holder.eq_ignore_ascii_case(kind))?;
    }
    let namespace = match object.namespace.as_deref()? {
        // This provider leaves the attribute empty for an object in the default namespace.
        "" if r#type == "kubectl_manifest" => "default",
        namespace => namespace,
    };
    Some(ObjectName::new(kind, namespace, object.name.as_deref()?))
}

/// Returns the objects that uninstalling a release deletes.
pub fn uninstalled(manifests: &[Value]) -> Vec<ObjectName> {
    let deleted = manifests
        .iter()
        .filter(|manifest| !is_kept_by_uninstall(manifest));
    deleted.map(name_in).collect()
}

/// Returns the namespaces in which deleting these objects could delete claims. Each comes with
/// whether one of its objects is of a kind that may hold or own claims.
pub fn namespaces_at_risk(objects: &[ObjectName]) -> BTreeMap<&str, bool> {
    let mut namespaces = BTreeMap::new();
    for object in objects {
        let may_own_claims = claim_owners::may_hold_claims(&object.kind);
        let namespace = match object.kind.as_str() {
            NAMESPACE => object.name.as_str(),
            DEFINITION => ALL_NAMESPACES,
            _ if !object.namespace.is_empty() => object.namespace.as_str(),
            _ if may_own_claims => ALL_NAMESPACES,
            _ => continue,
        };
        *namespaces.entry(namespace).or_default() |= may_own_claims;
    }
    namespaces
}

/// Whether the run goes on although listing a namespace's claims has failed like this.
pub fn may_go_unlisted(fault: &Fault, may_own_claims: bool) -> bool {
    let lacks_access = matches!(fault.layer, Layer::Forbidden | Layer::Unauthorized);
    lacks_access && !may_own_claims
}

/// Whether a CRD is all that takes this claim along, among these deleted objects.
pub fn goes_only_with_definition(deleted: &[ObjectName], claim: &BoundClaim) -> bool {
    let mut causes = deleted.iter().filter(|object| takes_along(object, claim));
    causes.all(|object| object.kind == DEFINITION)
}

/// Names the objects that take the claim along, since those are the ones to annotate.
pub fn reason_for_doubt(doubt: &str, objects: &[ObjectName], claim: &BoundClaim) -> String {
    let holders = objects.iter().filter(|object| takes_along(object, claim));
    format!("{doubt}; the upgrade may delete {}", some_of(holders))
}

/// Whether deleting this object deletes the claim too.
pub fn takes_along(deleted: &ObjectName, claim: &BoundClaim) -> bool {
    let is_its_namespace = deleted.kind == NAMESPACE && deleted.name == claim.name.namespace;
    // A manifest may give a namespace to an object that has none, and Kubernetes ignores that.
    let is_its_owner = claim.owners.iter().any(|owner| {
        let is_same_namespace = owner.namespace.is_empty() || owner.namespace == deleted.namespace;
        owner.kind == deleted.kind && owner.name == deleted.name && is_same_namespace
    });
    is_its_namespace || *deleted == claim.name || is_its_owner
}

#[cfg(test)]
mod tests;
