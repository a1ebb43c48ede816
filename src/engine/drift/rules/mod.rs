//! Tells drift from code that is not applied yet, and describes the repair of a release.
//!
//! A refresh finds many differences that mean nothing, such as counters and the rules that other
//! resources attach. So an attribute has drifted only if the plan would also change it.

mod repair_plan;
pub mod revisions;

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::engine::approval::Item;
use crate::engine::facts::plans::is_release;
use crate::engine::facts::request::Request;
use crate::engine::facts::survey::Survey;
use crate::engine::facts::{every_plan, repeats};
use crate::model::address::InstanceAddress;
use crate::model::change::Action;
use crate::model::drift::{Drift, Drifted, Field, Recurring, Refreshed};
use crate::model::edits::Edit;
use crate::model::hex;
use crate::model::state::{Instance, State};
use crate::ports::cluster::{Fault, Layer};
use crate::ports::contents::{Compared, Finding, ObjectRepair};
use crate::ports::terraform::Plan;
use crate::project::{Project, is_local_file};

/// The attribute in which `kubectl_manifest` keeps a digest of the live object. Its plan changes
/// another attribute, so a new digest counts as drift by itself.
const DIGEST: &str = "live_manifest_incluster";

/// The attributes of each resource that have drifted.
pub type Edits = BTreeMap<InstanceAddress, Vec<String>>;

#[derive(Clone, Debug, PartialEq)]
pub struct Repair {
    pub release: InstanceAddress,
    pub revision: u32,
    /// The drifted objects with their repairs, in the order in which Helm installs them.
    pub objects: Vec<(Drifted, ObjectRepair)>,
    /// The release has sensitive values, which an error from the server may quote.
    pub is_secret: bool,
}

impl Repair {
    /// Adds the comparison of a release's objects to `drift`, and gives what can be put back.
    pub fn of(
        address: &InstanceAddress,
        revision: u32,
        is_secret: bool,
        all: Vec<Compared>,
        drift: &mut Drift,
    ) -> Self {
        let mut objects = Vec::new();
        for Compared { object, finding } in all {
            let subject = format!("{object} of {address}");
            match finding {
                Finding::NotServed => drift.skip(subject, "the cluster does not serve its kind"),
                Finding::Failed(fault) => drift.skip(subject, describe_fault(&fault, is_secret)),
                Finding::Drifted { mut fields, remedy } => {
                    if is_secret {
                        for field in &mut fields {
                            field.wanted = None;
                            field.found = None;
                        }
                    }
                    let drifted = Drifted {
                        object: Some(object),
                        left: remedy.clone().err(),
                        ..Drifted::new(address, fields)
                    };
                    if let Ok(repair) = remedy {
                        objects.push((drifted.clone(), repair));
                    }
                    drift.drifted.push(drifted);
                }
            }
        }
        let repair = Self {
            release: address.clone(),
            revision,
            objects,
            is_secret,
        };
        if !repair.objects.is_empty() {
            drift.repair_digests.push(repair.digest());
        }
        repair
    }

    /// Names exactly this repair, in few enough characters to type. Each release has its own, since
    /// a deployment leaves to Terraform those releases that it changes anyway.
    pub fn digest(&self) -> String {
        let mut parts = vec![json!([self.release.to_string(), self.revision])];
        for (drifted, repair) in &self.objects {
            parts.push(json!([drifted.object, repair.fingerprint]));
        }
        hex(&Sha256::digest(Value::Array(parts).to_string())[..6])
    }

    /// An item names the fields too, so that consent to one repair does not cover a later edit.
    pub fn items(&self) -> Vec<Item> {
        let mut items = Vec::new();
        for (drifted, _) in &self.objects {
            let mut subject = drifted.subject();
            if !drifted.deleted {
                let paths = Vec::from_iter(drifted.fields.iter().map(|field| field.path.as_str()));
                subject += &format!(" ({})", paths.join(", "));
            }
            items.push(Item::new(&subject, drifted.remedy()));
        }
        items
    }

    /// A title, and a line for each object with its fields below it.
    pub fn list(&self) -> (String, Vec<String>) {
        let mut lines = Vec::new();
        for (drifted, _) in &self.objects {
            let object = drifted.object.as_deref().unwrap_or_default();
            if drifted.deleted {
                lines.push(format!("create {object}"));
            } else {
                lines.push(format!("update {object}"));
            }
            for field in &drifted.fields {
                let removal = if field.added {
                    ", and will be removed"
                } else {
                    ""
                };
                lines.push(format!("  {field}{removal}"));
            }
        }
        (format!("to repair in {}", self.release), lines)
    }
}

/// Describes a fault, but without the server's message if that may quote a sensitive value.
pub fn describe_fault(fault: &Fault, is_secret: bool) -> String {
    if is_secret && fault.layer == Layer::Api {
        "the server refuses it, in words that may quote a sensitive value".to_owned()
    } else {
        fault.to_string()
    }
}

/// What is known of a plan's changes, beyond the plan itself.
#[derive(Default)]
pub struct Evidence<'s> {
    pub edits: Edits,
    pub in_every_plan: every_plan::Reasons,
    /// The resources about which the provider may be wrong.
    pub unconfirmed: BTreeSet<&'s InstanceAddress>,
    /// The releases that Helm's records show as uninstalled. The provider plans to upgrade them.
    pub uninstalled: BTreeSet<&'s InstanceAddress>,
}

/// Sorts the plan's changes into drift, those that are in every plan, and code that is not applied
/// yet. It leaves out the unconfirmed resources.
pub fn classify_changes(state: &State, plan: &Plan, evidence: &Evidence<'_>, drift: &mut Drift) {
    let depended_on = state.managed().flat_map(|instance| &instance.dependencies);
    let depended_on = BTreeSet::from_iter(depended_on.map(|block| &**block));
    for change in &plan.changes {
        let address = &change.address;
        if !address.is_managed() || evidence.unconfirmed.contains(address) {
            continue;
        }
        let block = address.block();
        // A new checkout lacks every `local_file`, and a `time_rotating` goes when its time is up.
        let may_vanish = is_local_file(&block) || address.resource.r#type == "time_rotating";
        let is_absent = change.action == Action::Create && !may_vanish;
        let stored = state.stored_for(change);
        let is_uninstalled = stored.is_some_and(|old| evidence.uninstalled.contains(&old.address));
        // The state names dependencies by block, even those that have no instance.
        let has_key = address.key.is_some() || address.module != block.module.unkeyed();
        let is_depended_on = !has_key && depended_on.contains(&block);
        let stays = !matches!(change.action, Action::Delete | Action::Forget);
        if (is_absent && stored.is_some()) || (is_uninstalled && stays) {
            drift.drifted.push(Drifted::new(address, Vec::new()));
        } else if let Some(paths) = evidence.edits.get(address) {
            let fields = paths.iter().map(Field::named).collect();
            drift.drifted.push(Drifted::new(address, fields));
        } else if !plan.errors.is_empty() {
            continue;
        } else if is_absent && is_depended_on {
            drift.missing.push(address.clone());
        } else if stays && let Some(reason) = evidence.in_every_plan.get(address) {
            drift.in_every_plan.push(Recurring {
                change: change.clone(),
                reason: reason.clone(),
            });
        } else {
            drift.pending.push(change.clone());
        }
    }
}

/// Finds the attributes that the refresh found changed, and that the plan would change too.
pub fn edits(project: &Project, refreshed: &BTreeMap<InstanceAddress, Refreshed>) -> Edits {
    let paths = |edit: &Edit| {
        let mut all = Vec::new();
        differences(
            &[],
            [&edit.before, &edit.after, &edit.after_unknown],
            &mut all,
        );
        all
    };
    let mut edits = Edits::new();
    for (address, Refreshed { outside, planned }) in refreshed {
        let undone = planned.as_ref().map(paths).unwrap_or_default();
        let mut found = paths(outside);
        let fresh = repeats::fresh_parts(project, &address.block());
        // An argument with `timestamp()` in it is unknown, and overwrites whatever is there.
        let is_overwritten = |path: &[String]| {
            let names = path.iter().map(String::as_str);
            let names = Vec::from_iter(names.filter(|name| *name != "0"));
            fresh.is_from_function(&names)
                && planned
                    .as_ref()
                    .is_some_and(|edit| is_unknown_at(edit, path))
        };
        found.retain(|path| {
            let meets = |other: &Vec<String>| path.starts_with(other) || other.starts_with(path);
            *path == [DIGEST] || undone.iter().any(meets) || is_overwritten(path)
        });
        if !found.is_empty() {
            edits.insert(
                address.clone(),
                found.iter().map(|path| path.join(".")).collect(),
            );
        }
    }
    edits
}

fn is_unknown_at(edit: &Edit, path: &[String]) -> bool {
    let mut marks = &edit.after_unknown;
    for step in path {
        marks = match marks {
            Value::Bool(_) => break,
            Value::Array(_) => &marks[0],
            _ => &marks[step],
        };
    }
    marks == true
}

/// Adds to `all` the path of each value that differs between before and after.
fn differences(path: &[String], sides: [&Value; 3], all: &mut Vec<Vec<String>>) {
    let [before, after, unknown] = sides;
    // On its first refresh, a provider may turn null into an empty value, or the other way round.
    let is_empty = |value: &Value| match value {
        Value::Array(items) => items.is_empty(),
        Value::Object(members) => members.is_empty(),
        _ => value.is_null() || value == "" || value == false || value == 0,
    };
    let below = |step: String| [path, &[step]].concat();
    let is_map = |value: &Value| value.is_object() || value.is_null();
    match (before, after) {
        _ if unknown == true || before == after => {}
        (Value::Null, other) | (other, Value::Null) if is_empty(other) => {}
        _ if is_map(before) && is_map(after) => {
            let maps = [before, after].into_iter().filter_map(Value::as_object);
            for name in BTreeSet::from_iter(maps.flat_map(|map| map.keys())) {
                // An attribute is always there, if only as null. A map's key, such as a label, can
                // come or go with an empty value.
                let is_blank_key = matches!(
                    (before.get(name), after.get(name)),
                    (None, Some(value)) | (Some(value), None) if value == ""
                );
                if is_blank_key && unknown[name] != true {
                    all.push(below(name.clone()));
                } else {
                    differences(&below(name.clone()), sides.map(|side| &side[name]), all);
                }
            }
        }
        // A longer list may be a set, whose items have no stable index, so it is compared whole.
        (Value::Array(one), Value::Array(other)) if one.len() == 1 && other.len() == 1 => {
            differences(&below("0".to_owned()), sides.map(|side| &side[0]), all);
        }
        _ => all.push(path.to_vec()),
    }
}

pub struct CoveredRelease<'s> {
    pub release: &'s Instance,
    /// The survey changes the release, or cannot tell whether the run will.
    pub may_change: bool,
}

/// Returns the state's releases that the request covers.
pub fn covered_releases<'s>(
    project: &Project,
    request: &Request,
    state: &'s State,
    survey: &Survey,
) -> Vec<CoveredRelease<'s>> {
    let positions = project.positions(state);
    let changed = survey.plan.named();
    let mut releases = Vec::new();
    for release in state
        .managed()
        .filter(|instance| is_release(&instance.address))
    {
        let address = &release.address;
        let block = address.block();
        if request.covers_block(project.stage_of(&positions, &block), &block)
            && request.selection.has_instance(address)
        {
            let may_change = changed.contains(address)
                || survey.unplanned.contains(&block)
                || survey.plan.vanished.contains(address);
            releases.push(CoveredRelease {
                release,
                may_change,
            });
        }
    }
    releases
}

#[cfg(test)]
mod tests;
