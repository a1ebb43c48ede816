//! Compares the objects of Helm releases with their manifests, which the provider does not do.

use std::collections::BTreeSet;
use std::rc::Rc;

use super::observe::in_every_plan;
use super::rules::{self, CoveredRelease, Repair};
use crate::engine::access::releases::{self, Presence, stored_name};
use crate::engine::access::{Access, evidence};

use crate::engine::facts::request::Request;
use crate::engine::facts::survey::Survey;
use crate::engine::safety::identity::{ExpectedCluster, Identity};
use crate::model::address::{InstanceAddress, ProviderAddress};
use crate::model::change::Action;
use crate::model::drift::{Drift, NotChecked};
use crate::model::fields::DriftRules;
use crate::model::problem::{Problem, Result};
use crate::model::state::Instance;
use crate::ports::cluster::Cluster;

use crate::ports::terraform::Plan;
use crate::project::catalog;

/// Finds what `--repair` would put back, and what it could not compare. It warns of the drift that
/// it would leave.
pub async fn find_repairs(
    access: &mut Access<'_>,
    request: &Request,
    survey: &Survey,
) -> Result<(Vec<Repair>, Vec<NotChecked>)> {
    let state = Rc::clone(access.state());
    let all = rules::covered_releases(access.project(), request, &state, survey);
    let mut recurring = BTreeSet::new();
    if all.iter().any(|covered| covered.may_change) {
        recurring = updated_in_every_plan(access, &survey.plan).await?;
    }
    let mut repairs = Vec::new();
    let mut drift = Drift::default();
    for CoveredRelease {
        release,
        may_change,
    } in all
    {
        let address = &release.address;
        if may_change && !recurring.contains(address) {
            access.warn(format!(
                "{address} is left to Terraform, and not repaired; an upgrade keeps fields that \
                 were added by hand, so run --repair again afterwards"
            ));
            continue;
        }
        let provider = access.project().provider_of(release).clone();
        access
            .connect_from(&[provider.clone()].into(), &survey.plan)
            .await?;
        let repair = compare(access, &survey.plan, release, &mut drift).await?;
        if let Some(repair) = repair
            && !repair.objects.is_empty()
        {
            if !request.allows_repair(&repair.digest()) {
                access.warn(format!(
                    "{address} is not repaired, since its drift is not what was shown with the \
                     value in STAGECTL_ALLOW_LOSS; run the drift job again, and read what it finds"
                ));
                continue;
            }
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
    for (drifted, object) in repairs.iter().flat_map(|repair| &repair.objects) {
        if let Some(lost) = object.lost_data() {
            let subject = drifted.subject();
            access.warn(format!(
                "{subject} was deleted, and a repair does not bring back {lost}"
            ));
        }
    }
    Ok((repairs, drift.not_checked))
}

/// No later run would find these unchanged, so their repair cannot wait for one.
async fn updated_in_every_plan(
    access: &mut Access<'_>,
    plan: &Plan,
) -> Result<BTreeSet<InstanceAddress>> {
    let mut updated = BTreeSet::new();
    for change in &plan.changes {
        if change.action == Action::Update {
            updated.insert(change.address.clone());
        }
    }
    if updated.is_empty() || !plan.errors.is_empty() {
        return Ok(BTreeSet::new());
    }
    let planned = access.terraform().edits(plan).await?;
    let reasons = in_every_plan(access, plan, &planned).await?;
    updated.retain(|address| reasons.contains_key(address));
    Ok(updated)
}

/// Any cluster may have a release of the same name, so a repair needs proof of the right cluster.
pub async fn check_cluster(access: &mut Access<'_>, provider: &ProviderAddress) -> Result<()> {
    let seen = evidence::check(access, &[provider.clone()].into()).await?;
    let expected = ExpectedCluster::of(access.project(), access.state(), provider);
    if expected.identity(&seen[provider]) == Identity::Same {
        return Ok(());
    }
    let title = format!("nothing shows that provider {provider} leads to the state's cluster");
    Err(Problem::failed(title)
        .note("so its releases are not repaired")
        .hint("point its kubeconfig at the state's cluster, or leave --repair out"))
}

/// Returns the release's deployed revision and its cluster, or why it cannot be compared.
pub async fn deployed(
    access: &mut Access<'_>,
    release: &Instance,
) -> Result<(u32, Rc<dyn Cluster>), String> {
    match releases::presence(access, &stored_name(access, release)).await {
        Presence::Installed(record, cluster) if record.status == "deployed" => {
            Ok((record.revision, cluster))
        }
        Presence::Installed(record, _) => {
            Err(format!("revision {} is {}", record.revision, record.status))
        }
        Presence::Gone => Err("the cluster has no record of it".to_owned()),
        Presence::Unanswered(reason) => Err(reason),
        Presence::Unverifiable => Err(
            "stagectl has no credentials for its cluster, or Helm keeps its records elsewhere"
                .to_owned(),
        ),
    }
}

/// Adds what has drifted in a release to `drift`, and returns the repair for it. Returns None if
/// the release could not be compared.
pub async fn compare(
    access: &mut Access<'_>,
    plan: &Plan,
    release: &Instance,
    drift: &mut Drift,
) -> Result<Option<Repair>> {
    let address = &release.address;
    let name = stored_name(access, release);
    let (revision, cluster) = match deployed(access, release).await {
        Ok(found) => found,
        Err(reason) => {
            drift.skip(address, reason);
            return Ok(None);
        }
    };
    let config = &access.project().config;
    let rules = Rc::new(DriftRules {
        managers: catalog::field_managers().with_people(&config.manual_managers),
        ignored: config.ignored_drift.clone(),
        skips_crds: release.attributes["skip_crds"] == true,
    });
    let comparing = cluster.compare_release(&name.namespace, &name.name, &rules);
    let all = match access.stop().unless_stopped(comparing).await? {
        Ok(all) => all,
        Err(fault) => {
            drift.skip(address, fault.to_string());
            return Ok(None);
        }
    };
    // The manifest was made from the deployed values, and the plan marks those of the code. So they
    // may have been sensitive if the two differ.
    let may_have_had_secrets = plan.named().contains(address);
    let is_secret = !all.is_empty()
        && (may_have_had_secrets || releases::has_secret_values(access, plan, address).await);
    Ok(Some(Repair::of(address, revision, is_secret, all, drift)))
}
