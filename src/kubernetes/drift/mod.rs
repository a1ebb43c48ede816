//! Compares the objects of a Helm release with its stored manifest, and repairs them.

mod crds;
mod fingerprint;
mod object;
mod repair;

use std::rc::Rc;

use futures::{StreamExt, stream};
use serde_json::Value;

use self::crds::Absence;
use self::object::{Observation, ReleaseObject};
pub use self::repair::repair;
use super::api::ApiClient;
use super::discovery::CONCURRENT_REQUESTS;
use super::fields;
use super::helm::{self, Driver};
use super::json::Fields;
use super::manifest::{self, ManifestKinds, ObjectLocation};
use crate::model::drift::Field;
use crate::model::fields::{Difference, DriftRules, FieldPath};
use crate::ports::cluster::Fault;
use crate::ports::contents::{Compared, Finding, ObjectRepair};

const DELETION: &str = "metadata.deletionTimestamp";
const MAYBE_NEVER_INSTALLED: &str = "it may also have come with an upgrade, which installs no CRDs; \
                                     apply it by hand, or list it in `ignore` under [drift]";

pub async fn compare(
    api: &ApiClient,
    driver: &Driver,
    namespace: &str,
    name: &str,
    rules: &Rc<DriftRules>,
) -> Result<Vec<Compared>, Fault> {
    let release = Release {
        api,
        driver,
        namespace,
        name,
        rules,
    };
    let record = helm::record(api, driver, namespace, name).await?;
    let written = manifest::objects(&manifest::documents(record.text("/manifest")))?;
    let mut all = release.deleted_crds(&record, &written).await?;
    let kinds = ManifestKinds::of(api, &written).await;
    let comparing = stream::iter(&written).map(|object| release.compare(&kinds, object));
    let results: Vec<_> = comparing.buffered(CONCURRENT_REQUESTS).collect().await;

    let mut unserved = Vec::new();
    for (object, result) in written.iter().zip(results) {
        match result {
            Some(compared) if compared.finding == Finding::NotServed => {
                unserved.push((object, compared));
            }
            other => all.extend(other),
        }
    }
    // These come last, so that a repair puts back their CRD first.
    for (object, compared) in unserved {
        let compared = release
            .deleted_with_its_crd(object, &all)
            .unwrap_or(compared);
        all.push(compared);
    }
    all.retain(|compared| !rules.ignores(&compared.object));
    Ok(all)
}

struct Release<'a> {
    api: &'a ApiClient,
    driver: &'a Driver,
    namespace: &'a str,
    name: &'a str,
    rules: &'a Rc<DriftRules>,
}

impl Release<'_> {
    async fn deleted_crds(
        &self,
        record: &Value,
        written: &[Value],
    ) -> Result<Vec<Compared>, Fault> {
        if self.rules.skips_crds {
            return Ok(Vec::new());
        }
        let crds = crds::in_record(record)?;
        let kinds = ManifestKinds::of(self.api, &crds).await;
        let mut all = Vec::new();
        let mut missing = Vec::new();
        for crd in &crds {
            // The cluster may have dropped the version in which an old chart writes its CRDs.
            let place = kinds.place(crd)?;
            let Some(place) = place.filter(|place| !self.rules.ignores(&place.name)) else {
                continue;
            };
            match object::read(self.api, &place).await {
                Ok(Some(live)) if live.is_terminating() => {
                    let finding = Finding::Drifted {
                        fields: vec![Field::named(DELETION)],
                        remedy: Err(object::BEING_DELETED.to_owned()),
                    };
                    all.push((place.name, finding));
                }
                Ok(Some(_)) => {}
                Ok(None) => missing.push((place.name, crd)),
                Err(fault) => all.push((place.name, Finding::Failed(fault))),
            }
        }
        if !missing.is_empty() {
            let oldest = helm::oldest_record(self.api, self.driver, self.namespace, self.name);
            let oldest = oldest.await?;
            for (name, crd) in missing {
                let finding = match crds::absence(crd, written, &oldest)? {
                    Absence::NeverInstalled => continue,
                    Absence::Deleted => self.deleted(crd),
                    Absence::Unknown => Finding::Drifted {
                        fields: Vec::new(),
                        remedy: Err(MAYBE_NEVER_INSTALLED.to_owned()),
                    },
                };
                all.push((name, finding));
            }
        }
        let compared = |(object, finding)| Compared { object, finding };
        Ok(all.into_iter().map(compared).collect())
    }

    /// Deleting a CRD deletes all objects of its kind.
    fn deleted_with_its_crd(&self, written: &Value, found: &[Compared]) -> Option<Compared> {
        let crd = found.iter().find_map(|compared| match &compared.finding {
            Finding::Drifted {
                remedy: Ok(repair), ..
            } if repair.shown.is_empty() && crds::defines(&repair.manifest, written) => {
                Some(&repair.manifest)
            }
            _ => None,
        })?;
        let manifest = self.as_installed(written);
        Some(Compared {
            object: manifest::name_of(&manifest, crd["spec"]["scope"] == "Namespaced"),
            finding: self.deleted(&manifest),
        })
    }

    fn deleted(&self, manifest: &Value) -> Finding {
        Finding::Drifted {
            fields: Vec::new(),
            remedy: Ok(self.repair_of(manifest, None, Vec::new())),
        }
    }

    fn repair_of(
        &self,
        manifest: &Value,
        live: Option<&Value>,
        shown: Vec<Difference>,
    ) -> ObjectRepair {
        ObjectRepair {
            manifest: manifest.clone(),
            fingerprint: live.map(|live| fingerprint::of(live, &shown)),
            shown,
            rules: Rc::clone(self.rules),
        }
    }

    fn as_installed(&self, written: &Value) -> Value {
        manifest::as_installed(written.clone(), self.namespace, self.name)
    }

    /// Returns `None` if the object has not drifted.
    async fn compare(&self, kinds: &ManifestKinds, written: &Value) -> Option<Compared> {
        let manifest = self.as_installed(written);
        let (object, finding) = match kinds.place(&manifest) {
            Ok(Some(place)) if self.rules.ignores(&place.name) => return None,
            Ok(Some(place)) => {
                let found = self
                    .compare_at(&place, &manifest, &left_open(written))
                    .await;
                let failed = |fault| Some(Finding::Failed(fault));
                (place.name, found.unwrap_or_else(failed)?)
            }
            Ok(None) => (manifest::name_of(&manifest, false), Finding::NotServed),
            Err(fault) => (manifest::name_of(&manifest, false), Finding::Failed(fault)),
        };
        Some(Compared { object, finding })
    }

    async fn compare_at(
        &self,
        place: &ObjectLocation,
        manifest: &Value,
        left_open: &[FieldPath],
    ) -> Result<Option<Finding>, Fault> {
        let object = ReleaseObject {
            api: self.api,
            place,
            manifest,
            rules: self.rules,
        };
        let in_scope = |difference: &Difference| !left_open.contains(&difference.path);
        let mut fields = Vec::new();
        let (live, shown) = match object.observe(&in_scope).await? {
            // Kubernetes deletes a Job with this field once it has finished, so that is not drift.
            None if manifest.number("/spec/ttlSecondsAfterFinished").is_some() => return Ok(None),
            None => (None, Vec::new()),
            Some(Observation { live, correction }) => {
                for difference in &correction.differences {
                    fields.push(fields::describe(difference, &live, &self.rules.managers));
                }
                if live.is_terminating() {
                    fields.push(Field::named(DELETION));
                }
                if fields.is_empty() {
                    return Ok(None);
                }
                (Some(live), correction.differences)
            }
        };
        let remedy = match object.reason_not_to_repair(live.as_ref()) {
            Some(reason) => Err(reason.to_owned()),
            None => Ok(self.repair_of(manifest, live.as_ref(), shown)),
        };
        Ok(Some(Finding::Drifted { fields, remedy }))
    }
}

/// The fields that the chart leaves for others to fill in: the empty keys of a Secret, and the rules
/// of a role that gathers them from other roles.
fn left_open(written: &Value) -> Vec<FieldPath> {
    let mut paths = Vec::new();
    if written["kind"] == "ClusterRole" && written["aggregationRule"].is_object() {
        paths.push(FieldPath::default().member("rules"));
    }
    if written["kind"] == "Secret" {
        let maps = ["data", "stringData"].map(|name| written[name].as_object());
        for (key, value) in maps.into_iter().flatten().flatten() {
            if value.is_null() || value == "" {
                paths.push(FieldPath::default().member("data").member(key));
            }
        }
    }
    paths
}
