//! Compares a rendered chart with the installed release and with the live objects.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::arguments::{self, is_set};
use super::fields::{self, Discretion};
use super::{Effect, name_of};
use crate::engine::facts::claim_owners::may_hold_claims;
use crate::engine::facts::upgrades::{Removals, is_kept_by_upgrade};
use crate::model::address::InstanceAddress;
use crate::model::differences;
use crate::model::some_of;
use crate::ports::charts::{
    Capabilities, ChartTraits, InstalledRelease, PlannedRelease, Rendering,
};
use crate::ports::drain::{DEFINITION, ObjectName};

const CLAIM: &str = "PersistentVolumeClaim";

/// The live objects, with None for one that is gone. One that could not be read is left out.
pub type Live = BTreeMap<ObjectName, Option<Value>>;

type Objects<'a> = BTreeMap<ObjectName, &'a Value>;

pub struct Evidence<'a> {
    pub address: &'a InstanceAddress,
    pub planned: &'a PlannedRelease,
    pub capabilities: &'a Capabilities,
    /// This is None for an install.
    pub installed: Option<&'a InstalledRelease>,
    /// The error says why there is no rendering.
    pub rendering: Result<&'a Rendering, &'a str>,
    pub hides_values: bool,
}

impl<'a> Evidence<'a> {
    /// The manifests whose live objects `effect` needs.
    pub fn objects_to_read(&self) -> Vec<Value> {
        let mut wanted = self.old();
        let first = self.rendered(0);
        let second = self.rendered(1);

        wanted.retain(|name, _| {
            let may_go =
                self.rendering.is_ok() && !(first.contains_key(name) && second.contains_key(name));
            may_go || self.doubt_about(name).is_some()
        });
        wanted.extend(self.definitions());
        wanted.into_values().cloned().collect()
    }

    /// The values that Secrets gain or lose. Terraform's diff may show them among the chart's values.
    pub fn changed_secret_values(&self) -> Vec<String> {
        if self.rendering.is_err() {
            return Vec::new();
        }
        let old = secret_values(self.old_with_hooks());
        let new = secret_values(self.variant(0).iter());
        let mut changed: Vec<String> = Vec::new();
        if self.installed.is_none() {
            // The lines of a whole file, such as `enabled: true`, would be masked in every diff.
            changed.extend(new.into_iter().filter(|value| !value.trim().contains('\n')));
        } else {
            let lines = |values: &BTreeSet<String>| {
                let lines = values.iter().flat_map(|value| value.lines());
                BTreeSet::from_iter(lines.map(|line| line.trim().to_owned()))
            };
            changed.extend(lines(&old).symmetric_difference(&lines(&new)).cloned());
        }
        // A Secret may hold a value among other text, as a URL holds a password.
        let old_leaves = self
            .installed
            .map(|installed| differences::leaves(&installed.values));
        let old_leaves = old_leaves.unwrap_or_default();
        let mut embedded = Vec::from_iter(old_leaves.symmetric_difference(&self.planned.leaves));
        embedded.retain(|leaf| changed.iter().any(|value| value.contains(leaf.as_str())));
        changed.extend(embedded.into_iter().cloned());
        changed.retain(|value| value.len() > 3 && !["true", "false"].contains(&value.as_str()));
        changed
    }

    pub fn effect(&self, live: &Live) -> Effect {
        let mut effect = Effect {
            removals: self.removals(live),
            warnings: self.warnings_of_definitions(live),
            ..Effect::default()
        };
        match (self.rendering, self.installed) {
            (Err(reason), _) => effect.warnings.push(format!(
                "the objects of {} cannot be listed, since {reason}",
                self.address
            )),
            (Ok(_), None) => self.list_install(live, &mut effect),
            (Ok(_), Some(installed)) if installed.revision.is_none() => {
                effect.warnings.push(format!(
                    "the objects of {} cannot be listed, since Helm's records cannot be read",
                    self.address
                ));
            }
            (Ok(_), Some(_)) => self.list_upgrade(live, &mut effect),
        }
        if !effect.lines.is_empty() {
            for reason in self.reasons_to_differ() {
                effect
                    .lines
                    .push(format!("this may differ, since {reason}"));
            }
        }
        effect
    }

    fn by_name(&self, objects: impl Iterator<Item = &'a Value>) -> Objects<'a> {
        objects
            .map(|object| (name_of(object, self.capabilities), object))
            .collect()
    }

    fn old(&self) -> Objects<'a> {
        self.by_name(
            self.installed
                .into_iter()
                .flat_map(|installed| &installed.objects),
        )
    }

    fn old_with_hooks(&self) -> impl Iterator<Item = &'a Value> + use<'a> {
        let installed = self.installed.into_iter();
        installed.flat_map(|installed| installed.objects.iter().chain(&installed.hooks))
    }

    fn traits(&self) -> Option<&'a ChartTraits> {
        self.rendering.ok()?.traits.as_ref()
    }

    fn variant(&self, variant: usize) -> &'a [Value] {
        let objects = self
            .rendering
            .ok()
            .and_then(|rendering| rendering.variants.get(variant));
        objects.map_or(&[], Vec::as_slice)
    }

    /// The objects of one rendering, without its hooks.
    fn rendered(&self, variant: usize) -> Objects<'a> {
        self.by_name(
            self.variant(variant)
                .iter()
                .filter(|object| hook_events(object).is_none()),
        )
    }

    fn upgrade_hooks(&self) -> Objects<'a> {
        let runs =
            |object: &&Value| hook_events(object).is_some_and(|events| events.contains("-upgrade"));
        self.by_name(self.variant(0).iter().filter(runs))
    }

    /// With `skip_crds`, the user installs them in another way.
    fn definitions(&self) -> Objects<'a> {
        let rendering = self
            .rendering
            .ok()
            .filter(|_| self.planned.after["skip_crds"] != true);
        let objects = rendering
            .into_iter()
            .flat_map(|rendering| &rendering.definitions);
        self.by_name(objects.filter(|object| object["kind"] == DEFINITION))
    }

    /// Why the rendering cannot show that this installed object stays, if it cannot and the object may
    /// take volume claims along.
    fn doubt_about(&self, name: &ObjectName) -> Option<&'a str> {
        if !may_hold_claims(&name.kind) {
            return None;
        }
        if let Err(reason) = self.rendering {
            return arguments::changes_inputs(self.planned).then_some(reason);
        }
        if is_set(&self.planned.after["postrender"])
            && arguments::changes(self.planned, "postrender")
        {
            return Some("its `postrender` changes, which only the apply runs");
        }
        let Some(traits) = self.traits() else {
            let holds_data = [CLAIM, "Namespace"].contains(&name.kind.as_str());
            let uses_lookup = self
                .installed
                .is_some_and(|installed| installed.uses_lookup);
            return (holds_data && uses_lookup)
                .then_some("its chart uses `lookup`, and is not in Helm's cache to be searched");
        };
        let is_conditional = traits.conditional_kinds.contains(&name.kind);
        is_conditional.then_some(
            "its chart asks the cluster or `.Release` whether to render the claim or what holds it",
        )
    }

    fn removals(&self, live: &Live) -> Removals {
        let mut removals = Removals::default();
        let first = self.rendered(0);
        let second = self.rendered(1);
        let has_postrender = is_set(&self.planned.after["postrender"]);

        for (name, manifest) in self.old() {
            if fate(&name, manifest, live) != Fate::Deleted {
                continue;
            }
            let absences = [&first, &second]
                .iter()
                .filter(|objects| !objects.contains_key(&name))
                .count();
            let doubt = match absences {
                _ if self.rendering.is_err() => self.doubt_about(&name),
                0 => self.doubt_about(&name),
                1 => Some("what its chart renders will be known only after apply"),
                // The post-renderer may be what adds the object, or gives it its name.
                _ if has_postrender => arguments::changes_inputs(self.planned)
                    .then_some("only the apply runs its `postrender`"),
                _ => {
                    removals.certain.push(name);
                    continue;
                }
            };
            if let Some(doubt) = doubt {
                removals.possible.push(name);
                doubt.clone_into(&mut removals.doubt);
            }
        }
        if self.installed.is_some() {
            // Helm deletes a hook's old object before it creates the new one, unless that is a CRD.
            let hooks = self.upgrade_hooks().into_keys();
            removals.certain.extend(
                hooks.filter(|name| name.kind != DEFINITION && may_hold_claims(&name.kind)),
            );
        }
        removals
    }

    fn list_install(&self, live: &Live, effect: &mut Effect) {
        let mut names = BTreeSet::from_iter(self.rendered(0).into_keys());
        names.extend(
            self.definitions()
                .into_keys()
                .filter(|name| live.get(name) == Some(&None)),
        );
        let mut counts = BTreeMap::<&str, usize>::new();
        for name in &names {
            *counts.entry(&name.kind).or_default() += 1;
        }
        let counts = Vec::from_iter(counts.iter().map(|(kind, count)| format!("{count} {kind}")));
        effect.title = "is installed".to_owned();
        for counts in counts.chunks(5) {
            effect.lines.push(format!("create {}", counts.join(", ")));
        }
    }

    fn list_upgrade(&self, live: &Live, effect: &mut Effect) {
        let old = self.old();
        let first = self.rendered(0);
        let second = self.rendered(1);
        let lines = &mut effect.lines;
        for (name, manifest) in &old {
            let is_rendered = first.contains_key(name) && second.contains_key(name);
            if is_rendered && !effect.removals.possible.contains(name) {
                continue;
            }
            match fate(name, manifest, live) {
                Fate::Gone => {}
                Fate::Kept => lines.push(format!("keep {name}, which leaves the release")),
                Fate::Deleted if effect.removals.certain.contains(name) => {
                    lines.push(format!("delete {name}"));
                    if name.kind != CLAIM {
                        effect.deleted.push(name.to_string());
                    }
                }
                Fate::Deleted => lines.push(format!("perhaps delete {name}")),
            }
        }

        let discretion = self.discretion();
        let mut varying = Vec::new();
        for (name, new) in &first {
            let again = second.get(name);
            let Some(old) = old.get(name) else {
                lines.push(match again {
                    Some(_) => fields::describe_new(&name.to_string(), new),
                    None => format!("create a {} whose name is not known yet", name.kind),
                });
                continue;
            };
            let made_up = differences::between(new, again.unwrap_or(new));
            let mut changed = differences::between(old, new);
            changed.retain(|field| !made_up.iter().any(|other| field.is_within(&other.path)));
            if !changed.is_empty() {
                lines.extend(discretion.describe(&name.to_string(), new, &changed));
            }
            if !made_up.is_empty() {
                varying.push(name);
            }
        }
        for name in self.upgrade_hooks().keys() {
            lines.push(format!("run the hook {name}"));
        }
        if !varying.is_empty() {
            let which = if arguments::has_unknown_settings(self.planned) {
                "are not known yet"
            } else {
                "the chart makes up anew"
            };
            lines.push(format!(
                "left out: fields that {which}, in {}",
                some_of(varying)
            ));
        }
        if lines.is_empty() {
            lines.push("no object changes".to_owned());
        }
        effect.title = "is upgraded".to_owned();
    }

    fn discretion(&self) -> Discretion {
        // Values from an earlier revision have lost the marks that made them sensitive.
        let reuses_values = self
            .installed
            .is_some_and(|installed| !arguments::reused(self.planned, installed).is_empty());
        // `lookup` can copy any Secret of the cluster, and an adopted release's values have no marks.
        let has_unmarked_values = self.installed.is_some_and(|installed| {
            installed.uses_lookup
                || (is_set(&installed.values) && !arguments::has_values(&self.planned.before))
        });
        let objects = self.old_with_hooks().chain(self.variant(0));
        Discretion {
            hides_old: has_unmarked_values || self.traits().is_none_or(|traits| traits.uses_lookup),
            hides_all: self.hides_values || self.planned.has_secrets || reuses_values,
            secret_values: secret_values(objects),
        }
    }

    fn reasons_to_differ(&self) -> Vec<&'static str> {
        let Ok(rendering) = self.rendering else {
            return Vec::new();
        };
        let after = &self.planned.after;
        let is_upgrade = self.installed.is_some();
        let traits = rendering.traits.clone().unwrap_or_default();
        // Without a cluster, Helm takes every API version that it has ever known to be served.
        let has_unserved_version = self.variant(0).iter().any(|object| {
            let version = object["apiVersion"].as_str().unwrap_or_default();
            version.contains("beta") && !self.capabilities.api_versions.contains(version)
        });
        let reuses_defaults =
            after["reuse_values"] == true && arguments::changes(self.planned, "version");
        let reasons = [
            (
                rendering.traits.is_none(),
                "the chart was not searched for `lookup`",
            ),
            (
                traits.uses_lookup,
                "the chart uses `lookup`, which finds nothing before the apply",
            ),
            (
                is_upgrade && traits.reads_revision,
                "the chart reads `.Release`, which stagectl renders as for an install",
            ),
            (
                has_unserved_version,
                "the rendered chart has an API version that the cluster does not serve",
            ),
            (
                is_set(&after["postrender"]),
                "only the apply runs `postrender`",
            ),
            (
                is_set(&after["set_wo_revision"]),
                "a plan does not have the values of `set_wo`",
            ),
            (
                arguments::has_unknown_settings(self.planned),
                "some values are known only after apply",
            ),
            (
                is_upgrade && reuses_defaults,
                "`reuse_values` hides the new chart's defaults",
            ),
        ];
        let applying = reasons.into_iter().filter(|(applies, _)| *applies);
        applying.map(|(_, reason)| reason).collect()
    }

    fn warnings_of_definitions(&self, live: &Live) -> Vec<String> {
        let mut findings = Vec::new();
        for (name, manifest) in self.definitions() {
            match live.get(&name) {
                Some(None) if self.installed.is_some() => {
                    findings.push(format!("{} is missing", name.name));
                }
                Some(Some(live)) if fields::definition_differs(live, manifest) => {
                    findings.push(format!("{} differs", name.name));
                }
                _ => {}
            }
        }
        if findings.is_empty() {
            return Vec::new();
        }
        vec![format!(
            "Helm will not bring the cluster in line with crds/ in the chart of {}: {}; apply those \
             CRDs yourself first",
            self.address,
            some_of(findings)
        )]
    }
}

/// What happens to an object if the new manifest lacks it.
#[derive(PartialEq)]
enum Fate {
    Deleted,
    Kept,
    Gone,
}

fn fate(name: &ObjectName, manifest: &Value, live: &Live) -> Fate {
    match live.get(name) {
        Some(None) => Fate::Gone,
        Some(Some(live)) if is_kept_by_upgrade(live) => Fate::Kept,
        None if is_kept_by_upgrade(manifest) => Fate::Kept,
        _ => Fate::Deleted,
    }
}

fn hook_events(object: &Value) -> Option<&str> {
    object["metadata"]["annotations"]["helm.sh/hook"].as_str()
}

fn secret_values<'v>(objects: impl Iterator<Item = &'v Value>) -> BTreeSet<String> {
    let values = objects.flat_map(|object| fields::secret_data(object).into_values());
    values.filter(|value| !value.is_empty()).collect()
}
