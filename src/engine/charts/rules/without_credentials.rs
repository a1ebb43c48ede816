//! Decides whether an upgrade may delete a volume claim when stagectl cannot ask the cluster, as
//! behind an unverified gate. The chart as rendered with the state's arguments stands in for the
//! installed release.

use std::collections::BTreeSet;

use serde_json::Value;

use super::arguments::{self, is_set};
use super::{Evidence, Live, name_of, rendering_error};
use crate::engine::facts::claim_owners::may_hold_claims;
use crate::engine::facts::upgrades::is_kept_by_upgrade;
use crate::model::address::InstanceAddress;
use crate::model::change::{Action, Change};
use crate::model::planned::UNKNOWN;
use crate::model::some_of;
use crate::ports::charts::{Capabilities, InstalledRelease, PlannedRelease, Rendering};
use crate::ports::cluster::{Fault, Layer};

/// Helm's own default is so old that many charts refuse it.
const ASSUMED_KUBERNETES: &str = "v1.34.0";

const REPOSITORY_LOGIN: [&str; 5] = [
    "repository_username",
    "repository_password",
    "repository_ca_file",
    "repository_cert_file",
    "repository_key_file",
];

/// `may_take_over` says that the change has `upgrade_install`, in a cluster that was in use before
/// this run.
pub fn applies(change: &Change, may_take_over: bool, fault: &Fault) -> bool {
    (change.action == Action::Update || may_take_over) && fault.layer == Layer::Unauthorized
}

/// Whether this resource of the state shows that its cluster is older than the run. In a new cluster
/// the run creates every resource, and there is no release to take over.
pub fn predates_run(
    stored: &InstanceAddress,
    created: &BTreeSet<InstanceAddress>,
    changes: &[Change],
) -> bool {
    let is_made_anew = |change: &Change| change.address == *stored && change.action.creates();
    !created.contains(stored) && !changes.iter().any(is_made_anew)
}

/// Why `upgrade_install` may delete a claim of a release whose values are unknown.
pub fn doubt_of_takeover(new: &Rendering) -> Option<String> {
    let has_claim = new.traits.as_ref().is_some_and(|traits| traits.has_claim);
    let is_claim = |object: &Value| object["kind"] == "PersistentVolumeClaim";
    let is_rendered = new
        .variants
        .iter()
        .all(|objects| objects.iter().any(is_claim));
    let reason = "its chart has an optional claim that is not rendered, which `upgrade_install` would \
                  delete from a release that it takes over; if no such release exists, remove \
                  `upgrade_install`";
    (has_claim && !is_rendered).then(|| reason.to_owned())
}

/// An upgrade, as far as the state and the plan show it.
pub struct Comparison {
    old: PlannedRelease,
    new: PlannedRelease,
    /// It has only the values that the provider has copied into the state.
    installed: InstalledRelease,
    capabilities: Capabilities,
}

impl Comparison {
    /// `write_only` has the names in the code's `set_wo`.
    pub fn new(mut planned: PlannedRelease, write_only: &[String]) -> Self {
        // Version 2 of the provider has a list of one where version 3 has an object.
        let metadata = &planned.before["metadata"];
        let values = metadata.get(0).unwrap_or(metadata)["values"].as_str();
        let values = values.and_then(|text| serde_json::from_str(text).ok());
        let installed = InstalledRelease {
            values: values.unwrap_or_default(),
            ..InstalledRelease::default()
        };
        let mut old = PlannedRelease {
            after: planned.before.clone(),
            // The installed values have lost the marks that made them sensitive.
            has_secrets: true,
            ..PlannedRelease::default()
        };
        if is_set(&installed.values) {
            // Only these show what `reuse_values` has gathered, or an upgrade by hand has set. They
            // are complete, except that the provider has blanked those of `set_sensitive`.
            old.after["values"] = Value::from(vec![installed.values.to_string()]);
            old.after["set"] = Value::Null;
            old.after["set_list"] = Value::Null;
        }
        // The state's login may have expired, as a registry's token does within hours.
        if names_same_chart(&planned) {
            for name in REPOSITORY_LOGIN {
                if planned.after[name] != UNKNOWN {
                    old.after[name] = planned.after[name].clone();
                }
            }
        }
        arguments::add_write_only(&mut old, write_only, None);
        arguments::add_write_only(&mut planned, write_only, Some(&installed));
        Self {
            old,
            new: planned,
            installed,
            capabilities: Capabilities {
                version: ASSUMED_KUBERNETES.to_owned(),
                ..Capabilities::default()
            },
        }
    }

    /// What to render for the installed release, and for the upgrade.
    pub fn variants(&self) -> [Result<Vec<Value>, String>; 2] {
        [
            arguments::variants(&self.old, None, &self.capabilities),
            arguments::variants(&self.new, Some(&self.installed), &self.capabilities),
        ]
    }

    /// Why the upgrade may delete a claim, or None if the renderings show that it deletes none.
    pub fn doubt(
        &self,
        address: &InstanceAddress,
        old: &Result<Rendering, String>,
        new: &Result<Rendering, String>,
    ) -> Option<String> {
        let old = match old {
            Ok(old) => old,
            Err(error) => {
                let error = rendering_error(error, &self.old);
                let reason = format!("with the arguments from before the upgrade, {error}");
                return arguments::changes_inputs(&self.new).then_some(reason);
            }
        };
        let changes = |name| arguments::changes(&self.new, name);
        let has_same_files = names_same_chart(&self.new)
            || matches!(new, Ok(new) if new.local_path == old.local_path);
        if old.local_path.is_some() && changes("version") && has_same_files {
            return Some("the installed version of its local chart is no longer there".to_owned());
        }
        if is_set(&self.new.before["postrender"]) && arguments::changes_inputs(&self.new) {
            return Some("only the apply runs its `postrender`".to_owned());
        }

        let mut installed = self.installed.clone();
        let objects = old.variants.iter().flatten();
        installed.objects = objects
            .filter(|object| may_delete_claims(object))
            .cloned()
            .collect();
        let error = new
            .as_ref()
            .err()
            .map(|error| rendering_error(error, &self.new));
        let error = error.unwrap_or_default();
        let evidence = Evidence {
            address,
            planned: &self.new,
            capabilities: &self.capabilities,
            installed: Some(&installed),
            rendering: new.as_ref().map_err(|_| error.as_str()),
            hides_values: true,
        };
        let removals = evidence.effect(&Live::new()).removals;
        if !removals.certain.is_empty() {
            return Some(format!(
                "the upgrade deletes {}",
                some_of(&removals.certain)
            ));
        }
        if !removals.possible.is_empty() {
            let objects = some_of(&removals.possible);
            return Some(format!(
                "the upgrade may delete {objects}, since {}",
                removals.doubt
            ));
        }
        // Without the installed values, no stand-in for one of `set_wo` turns a switch off.
        if changes("set_wo_revision") && !installed.objects.is_empty() {
            let objects = installed.objects.iter();
            let objects = some_of(objects.map(|object| name_of(object, &self.capabilities)));
            return Some(format!(
                "the upgrade may delete {objects}, since a plan does not have the values of `set_wo`"
            ));
        }
        let kind = kind_that_the_cluster_decides(old)?;
        Some(format!(
            "its chart asks the cluster or `.Release` whether to render a {kind}"
        ))
    }
}

/// A kind of object with data that may be installed although the rendering lacks it. If the
/// rendering shows that the chart marks such objects `keep`, an upgrade deletes none of them. That
/// does not hold for claims, which a chart marks one by one.
fn kind_that_the_cluster_decides(old: &Rendering) -> Option<&str> {
    for kind in &old.traits.as_ref()?.conditional_storage {
        let mut objects = Vec::from_iter(old.variants.iter().flatten());
        objects.retain(|object| object["kind"] == kind.as_str());
        let is_harmless = |object: &Value| is_kept_by_upgrade(object) || !may_delete_claims(object);
        let is_shown_harmless = kind != "PersistentVolumeClaim"
            && !objects.is_empty()
            && objects.into_iter().all(is_harmless);
        if may_hold_claims(kind) && !is_shown_harmless {
            return Some(kind.as_str());
        }
    }
    None
}

fn names_same_chart(planned: &PlannedRelease) -> bool {
    !arguments::changes(planned, "chart") && !arguments::changes(planned, "repository")
}

/// Whether claims may be lost if this object leaves the release. A hook is no part of a release.
fn may_delete_claims(object: &Value) -> bool {
    if !object["metadata"]["annotations"]["helm.sh/hook"].is_null() {
        return false;
    }
    match object["kind"].as_str().unwrap_or_default() {
        "StatefulSet" => {
            object["spec"]["persistentVolumeClaimRetentionPolicy"]["whenDeleted"] == "Delete"
        }
        kind => may_hold_claims(kind),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::ports::charts::ChartTraits;

    fn object(kind: &str) -> Value {
        json!({"kind": kind, "metadata": {"name": "a", "namespace": "n"}})
    }

    fn rendered(objects: &[&Value], variants: usize) -> Result<Rendering, String> {
        Ok(Rendering {
            variants: vec![objects.iter().copied().cloned().collect(); variants],
            ..Rendering::default()
        })
    }

    fn comparison(before: Value, after: &Value) -> Comparison {
        let planned = PlannedRelease {
            before,
            after: after.clone(),
            ..PlannedRelease::default()
        };
        Comparison::new(planned, &[])
    }

    #[test]
    fn an_upgrade_is_in_doubt_unless_the_renderings_show_that_no_claim_goes() {
        let claim = object("PersistentVolumeClaim");
        let mut kept = claim.clone();
        kept["metadata"]["annotations"] = json!({"helm.sh/resource-policy": "keep"});
        let retaining = object("StatefulSet");
        let mut owning = retaining.clone();
        owning["spec"] = json!({"persistentVolumeClaimRetentionPolicy": {"whenDeleted": "Delete"}});
        let map = object("ConfigMap");
        let old = |object: &Value| rendered(&[object], 1);
        let stays = || rendered(&[&claim], 2);
        let nothing = || rendered(&[], 2);
        let failed = || Err("why".to_owned());
        let local_at = |path: &str| {
            rendered(&[&map], 2).map(|rendering| Rendering {
                local_path: Some(path.into()),
                ..rendering
            })
        };
        let local = || local_at("/chart");
        let asking = |kind: &str, object: &Value| {
            old(object).map(|rendering| Rendering {
                traits: Some(ChartTraits {
                    conditional_storage: [kind.to_owned()].into(),
                    ..ChartTraits::default()
                }),
                ..rendering
            })
        };
        let moved = json!({"version": "2", "chart": "./chart"});
        let values = json!({"values": ["a: 1"]});
        let version = json!({"version": "2"});
        let timeout = json!({"timeout": 1});
        let write_only = json!({"set_wo_revision": 1});
        let cases = [
            (&values, old(&claim), stays(), false),
            (&values, old(&claim), nothing(), true),
            (&values, old(&claim), failed(), true),
            (&values, old(&kept), nothing(), false),
            (&values, old(&owning), nothing(), true),
            (&values, old(&retaining), nothing(), false),
            (&values, old(&object("Namespace")), nothing(), true),
            (&values, old(&map), nothing(), false),
            (&values, old(&map), failed(), false),
            (&values, failed(), nothing(), true),
            (&timeout, failed(), failed(), false),
            (&version, old(&claim), stays(), false),
            (&version, local(), nothing(), true),
            (&values, local(), nothing(), false),
            (&moved, local(), local(), true),
            (&moved, local(), local_at("/other"), false),
            (&moved, local(), nothing(), false),
            (&write_only, old(&claim), stays(), true),
            (&write_only, old(&map), nothing(), false),
            (
                &values,
                asking("PersistentVolumeClaim", &map),
                nothing(),
                true,
            ),
            (
                &values,
                asking("PersistentVolumeClaim", &kept),
                nothing(),
                true,
            ),
            (&values, asking("Cluster", &map), nothing(), true),
            (&values, asking("StatefulSet", &retaining), nothing(), false),
            (&values, asking("StorageClass", &map), nothing(), false),
        ];
        let address = "helm_release.a".parse().unwrap();
        for (number, (after, old, new, expected)) in cases.into_iter().enumerate() {
            let doubt = comparison(json!({}), after).doubt(&address, &old, &new);
            assert_eq!(doubt.is_some(), expected, "case {number}: {doubt:?}");
        }
    }

    #[test]
    fn a_takeover_is_in_doubt_only_if_the_chart_has_a_claim_that_is_not_rendered() {
        for (has_claim, kind, expected) in [
            (true, "ConfigMap", true),
            (true, "PersistentVolumeClaim", false),
            (false, "ConfigMap", false),
        ] {
            let mut new = rendered(&[&object(kind)], 2).unwrap();
            new.traits = Some(ChartTraits {
                has_claim,
                ..ChartTraits::default()
            });
            assert_eq!(
                doubt_of_takeover(&new).is_some(),
                expected,
                "{has_claim} {kind}"
            );
        }
    }

    #[test]
    fn a_resource_that_the_run_creates_does_not_show_that_its_cluster_is_older() {
        let address: InstanceAddress = "helm_release.a".parse().unwrap();
        let none = BTreeSet::new();
        let change = |action| [Change::new(address.clone(), action)];
        assert!(predates_run(&address, &none, &change(Action::Update)));
        assert!(!predates_run(&address, &none, &change(Action::Create)));
        assert!(!predates_run(
            &address,
            &BTreeSet::from([address.clone()]),
            &[]
        ));
    }

    #[test]
    fn the_installed_release_is_rendered_with_helm_s_values_and_the_state_s_sensitive_ones() {
        let installed = r#"{"stores":true}"#;
        let metadata = json!({"values": installed});
        let secret = json!([{"name": "password", "value": "secret"}]);
        for metadata in [json!([metadata]), metadata] {
            let before = json!({
                "metadata": metadata,
                "values": ["stores: false"],
                "set": [{"name": "stores", "value": "false"}],
                "set_sensitive": secret,
            });
            let [old, new] = comparison(before, &json!({"values": ["a: 2"]})).variants();
            let old = old.unwrap();
            assert_eq!(old[0]["values"], json!([installed]));
            assert!(old[0]["set"].is_null());
            assert_eq!(old[0]["set_sensitive"], secret);
            assert_eq!(new.unwrap()[0]["values"], json!(["a: 2"]));
        }
    }

    #[test]
    fn the_old_chart_is_fetched_with_the_planned_login_only_from_the_same_place() {
        let release = |repository: &str, chart: &str, password: &str| json!({"repository": repository, "chart": chart, "repository_password": password});
        for (repository, chart, password, expected) in [
            ("oci://a", "app", "fresh", "fresh"),
            ("oci://a", "app", UNKNOWN, "stored"),
            ("oci://b", "app", "fresh", "stored"),
            ("oci://a", "oci://b/app", "fresh", "stored"),
        ] {
            let before = release("oci://a", "app", "stored");
            let [old, _] = comparison(before, &release(repository, chart, password)).variants();
            assert_eq!(old.unwrap()[0]["repository_password"], expected);
        }
    }
}
