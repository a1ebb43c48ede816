//! Puts back one object of a release. It changes only the fields that were shown, and only if they
//! still hold what the comparison found.

use std::time::Duration;

use http::{Method, StatusCode};
use serde_json::Value;

use super::object::{self, MANAGER, MAX_ATTEMPTS, Observation, ReleaseObject};
use crate::kubernetes::api::{ApiClient, JSON};
use crate::kubernetes::manifest::{ManifestKinds, ObjectLocation};
use crate::model::fields::Difference;
use crate::model::some_of;
use crate::net::transport::fault;
use crate::ports::cluster::{Fault, Layer};
use crate::ports::contents::ObjectRepair;

/// A kind is served a moment after its CRD has been put back.
const DISCOVERY_ATTEMPTS: usize = 40;
const DISCOVERY_PAUSE: Duration = Duration::from_millis(500);

/// Creates or patches the object. Returns false if someone else has already put it right.
pub async fn repair(api: &ApiClient, repair: &ObjectRepair) -> Result<bool, Fault> {
    let place = locate(api, &repair.manifest).await?;
    let object = ReleaseObject {
        api,
        place: &place,
        manifest: &repair.manifest,
        rules: &repair.rules,
    };
    if repair.shown.is_empty() {
        create(&object).await
    } else {
        patch(&object, &repair.shown).await
    }
}

async fn locate(api: &ApiClient, manifest: &Value) -> Result<ObjectLocation, Fault> {
    for _ in 0..DISCOVERY_ATTEMPTS {
        let kinds = ManifestKinds::of(api, std::slice::from_ref(manifest)).await;
        if let Some(place) = kinds.place(manifest)? {
            return Ok(place);
        }
        tokio::time::sleep(DISCOVERY_PAUSE).await;
    }
    Err(fault(Layer::Api, "the cluster no longer serves its kind"))
}

async fn create(object: &ReleaseObject<'_>) -> Result<bool, Fault> {
    let ReleaseObject {
        api,
        place,
        manifest,
        ..
    } = *object;
    for _ in 0..MAX_ATTEMPTS {
        match object.observe(&|_| true).await? {
            Some(seen) if seen.correction.differences.is_empty() => return Ok(false),
            Some(_) => return Err(changed_again()),
            None => {}
        }
        let path = format!("{}?{MANAGER}", place.collection);
        let answer = api.send(Method::POST, &path, JSON, Some(manifest)).await?;
        if answer.status == StatusCode::CONFLICT {
            continue;
        }
        answer.json()?;
        return match object::read(api, place).await? {
            Some(_) => Ok(true),
            None => Err(fault(Layer::Api, "something has deleted it again")),
        };
    }
    Err(object::keeps_changing())
}

async fn patch(object: &ReleaseObject<'_>, shown: &[Difference]) -> Result<bool, Fault> {
    let touches_shown = |difference: &Difference| {
        let mut all = shown.iter();
        all.any(|other| other.path.overlaps(&difference.path))
    };
    let is_as_shown = |difference: &Difference| {
        let mut all = shown.iter();
        all.any(|other| other.path == difference.path && other.found == difference.found)
    };
    for _ in 0..MAX_ATTEMPTS {
        let seen = object.observe(&touches_shown).await?;
        let Observation { live, correction } = seen.ok_or_else(changed_again)?;
        if correction.differences.is_empty() {
            return Ok(false);
        }
        let may_be_repaired = object.reason_not_to_repair(Some(&live)).is_none();
        if !may_be_repaired || !correction.differences.iter().all(is_as_shown) {
            return Err(changed_again());
        }
        let answer = object.patch(&live, &correction.patch, "").await?;
        if answer.status == StatusCode::CONFLICT {
            continue;
        }
        answer.json()?;

        let seen = object.observe(&touches_shown).await?;
        let left = seen.ok_or_else(changed_again)?.correction.differences;
        if left.is_empty() {
            return Ok(true);
        }
        let paths = some_of(left.iter().map(|difference| &difference.path));
        return Err(fault(
            Layer::Api,
            format!("after the patch it still differs in {paths}"),
        ));
    }
    Err(object::keeps_changing())
}

fn changed_again() -> Fault {
    fault(Layer::Api, "it has changed again since it was shown")
}
