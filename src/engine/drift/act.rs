//! Finds what `--repair` is to put back inside Helm releases, and does so once that is agreed.

use std::rc::Rc;

use super::releases;
use super::rules::{self, Repair};
use crate::engine::access::{Access, evidence};
use crate::engine::facts::request::Request;
use crate::engine::facts::survey::Survey;
use crate::engine::safety::identity::{ExpectedCluster, Identity};
use crate::engine::writer::{ClusterChange, ClusterWrite, Writer};
use crate::model::address::ProviderAddress;
use crate::model::drift::Drift;
use crate::model::problem::{Problem, Result};

pub async fn warn_of_charts(access: &mut Access<'_>, request: &Request, survey: &Survey) {
    if !survey.plan.errors.is_empty() {
        return;
    }
    let state = Rc::clone(access.state());
    let covered = rules::covered_releases(access.project(), request, &state, survey);
    let idle = Vec::from_iter(
        covered
            .into_iter()
            .filter_map(|(release, is_idle)| is_idle.then_some(release)),
    );
    releases::warn_of_charts(access, &survey.plan, &idle).await;
}

pub async fn find_repairs(
    access: &mut Access<'_>,
    request: &Request,
    survey: &Survey,
) -> Result<Vec<Repair>> {
    let state = Rc::clone(access.state());
    let all = rules::covered_releases(access.project(), request, &state, survey);
    let mut repairs = Vec::new();
    let mut drift = Drift::default();
    for (release, is_idle) in all {
        let address = &release.address;
        if !is_idle {
            access.note(format!("{address} is left to Terraform, and not repaired"));
            continue;
        }
        let provider = access.project().provider_of(release).clone();
        access
            .connect_from(&[provider.clone()].into(), &survey.plan)
            .await?;
        let repair = releases::compare(access, &survey.plan, release, &mut drift).await?;
        if let Some(repair) = repair.filter(|it| !it.objects.is_empty()) {
            check_cluster(access, &provider).await?;
            repairs.push(repair);
        }
    }
    for gap in &drift.not_checked {
        access.warn(format!("{} is not checked: {}", gap.subject, gap.reason));
    }
    for drifted in &drift.drifted {
        if let Some(reason) = &drifted.left {
            let subject = drifted.subject();
            access.warn(format!(
                "{subject} has drifted, and is not repaired: {reason}"
            ));
        }
    }
    Ok(repairs)
}

/// A release of the same name may be in any cluster, so a repair needs proof.
async fn check_cluster(access: &mut Access<'_>, provider: &ProviderAddress) -> Result<()> {
    let seen = evidence::check(access, &[provider.clone()].into()).await?;
    let claim = ExpectedCluster::of(access.project(), access.state(), provider);
    if claim.identity(&seen[provider]) == Identity::Same {
        return Ok(());
    }
    let title = format!("nothing shows that provider {provider} leads to the state's cluster");
    Err(Problem::failed(title)
        .note("so its releases are not repaired")
        .hint("point its kubeconfig at the state's cluster, or leave --repair out"))
}

pub async fn repair(
    access: &mut Access<'_>,
    writer: &mut Writer<'_>,
    repair: &Repair,
) -> Result<()> {
    let items = repair.items();
    let address = &repair.release;
    writer
        .agree_to_list(access, &items, repair.list(), "Repair these objects?")
        .await?;
    let failure = |subject: String, reason: String| {
        Problem::failed(format!("cannot repair {subject}"))
            .note(reason)
            .hint("once the cause is mended, run this command again")
    };
    // An earlier action, or the question, may have taken long.
    let state = Rc::clone(access.state());
    let Some(release) = state.find(address) else {
        return Err(failure(address.to_string(), "it has left the state".into()));
    };
    let found = releases::deployed(access, release).await;
    let (revision, cluster) = found.map_err(|reason| failure(address.to_string(), reason))?;
    let provider = access.project().provider_of(release).clone();
    check_cluster(access, &provider).await?;
    if revision != repair.revision {
        let reason = format!("it has gone on to revision {revision} since it was compared");
        return Err(failure(address.to_string(), reason));
    }
    for (drifted, manifest) in &repair.objects {
        let change = ClusterChange::Repair {
            release: address,
            drifted,
            manifest,
        };
        let write = ClusterWrite {
            cluster: &*cluster,
            change,
        };
        match writer.perform(access, write, &items).await? {
            Ok(false) => {}
            Ok(true) => {
                access.note(format!("repaired {}", drifted.subject()));
            }
            Err(fault) => {
                let reason = releases::told(&fault, repair.is_secret);
                return Err(failure(drifted.subject(), reason));
            }
        }
    }
    Ok(())
}
