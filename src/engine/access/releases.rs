//! Looks up releases in Helm's own records.
//!
//! The Helm provider takes any failed lookup, a 401 included, for "the release is gone", and drops
//! it from the state.

use std::rc::Rc;
use std::time::Duration;

use super::Access;
use crate::engine::facts::{plans, releases};
use crate::model::address::{InstanceAddress, ProviderAddress};
use crate::model::change::Diagnostic;
use crate::model::quoted;
use crate::model::state::Instance;
use crate::ports::cluster::{Cluster, Layer, Release};
use crate::ports::terraform::Plan;

pub enum Presence {
    Gone,
    /// The cluster is the connection that answered.
    Installed(Release, Rc<dyn Cluster>),
    Unanswered(String),
    /// stagectl has no credentials to ask with, or Helm keeps its records outside the cluster.
    Unverifiable,
}

#[derive(Clone, PartialEq)]
pub struct ReleaseName {
    pub provider: ProviderAddress,
    pub namespace: String,
    pub name: String,
}

impl ReleaseName {
    /// The ID that `terraform import` takes.
    pub fn id(&self) -> String {
        format!("{}/{}", self.namespace, self.name)
    }

    /// The command that puts back the last revision that was deployed. Without its number, Helm
    /// would take the revision before the newest, which may have failed too.
    pub fn rollback_command(&self, access: &Access<'_>, release: &Release) -> String {
        let mut words = vec![access.exec_command(&self.provider)];
        if release.is_in_config_maps {
            words.push("env HELM_DRIVER=configmap".to_owned());
        }
        words.push(format!("helm rollback {}", quoted(&self.name)));
        if let Some(revision) = release.last_deployed {
            words.push(revision.to_string());
        }
        words.push(format!("--namespace {}", quoted(&self.namespace)));
        words.join(" ")
    }

    /// The hint for a release with only one revision. Helm keeps its record in a Secret or in a
    /// ConfigMap, so the command names both.
    pub fn advice_to_install_anew(&self, access: &Access<'_>) -> String {
        let exec = access.exec_command(&self.provider);
        let selector = quoted(format!("owner=helm,name={},version=1", self.name));
        let namespace = quoted(&self.namespace);
        format!(
            "to have it installed anew and keep its objects, delete Helm's record of it: {exec} \
             kubectl delete secrets,configmaps --selector {selector} --namespace {namespace}"
        )
    }
}

pub fn stored_name(access: &Access<'_>, release: &Instance) -> ReleaseName {
    ReleaseName {
        provider: access.project.provider_of(release).clone(),
        namespace: release.text("namespace").unwrap_or("default").to_owned(),
        name: release.text("name").unwrap_or_default().to_owned(),
    }
}

pub async fn planned_name(
    access: &Access<'_>,
    plan: &Plan,
    address: &InstanceAddress,
) -> Option<ReleaseName> {
    let values = access.ports.terraform.planned_values(plan, address).await?;
    Some(ReleaseName {
        provider: access
            .project
            .certain_cluster_provider(&access.state, address)?
            .clone(),
        namespace: values["namespace"].as_str().unwrap_or("default").to_owned(),
        name: values["name"].as_str()?.to_owned(),
    })
}

/// Whether any resource in the state stands for this release.
pub fn is_in_state(access: &Access<'_>, name: &ReleaseName) -> bool {
    let mut releases = access
        .state
        .managed()
        .filter(|instance| plans::is_release(&instance.address));
    releases.any(|release| stored_name(access, release) == *name)
}

pub fn unconfirmed(release: &InstanceAddress, summary: &str, detail: &str) -> Diagnostic {
    Diagnostic {
        summary: summary.to_owned(),
        detail: detail.to_owned(),
        address: Some(release.clone()),
        ..Diagnostic::default()
    }
}

pub async fn presence(access: &mut Access<'_>, release: &ReleaseName) -> Presence {
    let ReleaseName {
        provider,
        namespace,
        name,
    } = release;
    let look_up = async |cluster: Rc<dyn Cluster>| match cluster.helm_release(namespace, name).await
    {
        Ok(Some(record)) => Ok(Presence::Installed(record, cluster)),
        Ok(None) => Ok(Presence::Gone),
        Err(fault) => Err(fault),
    };
    let mut is_renewed = false;
    loop {
        if let Err(problem) = access.client(provider).await {
            return Presence::Unanswered(problem.title);
        }
        let Some(cluster) = access.connections.verified(provider) else {
            return Presence::Unverifiable;
        };
        if !cluster.has_helm_records() {
            // The records are kept elsewhere, so stagectl cannot read them. But if the cluster is
            // unreachable, the provider has not looked for them either.
            return match cluster.probe().await {
                Err(fault) if fault.layer != Layer::Forbidden => {
                    Presence::Unanswered(fault.to_string())
                }
                _ => Presence::Unverifiable,
            };
        }
        let fault = match look_up(Rc::clone(&cluster)).await {
            Ok(presence) => return presence,
            Err(fault) => fault,
        };
        // The same apply may have deleted this provider's own service account, so the cluster's
        // other providers are tried. A Helm provider is not, since it may keep records elsewhere.
        let is_denied = matches!(fault.layer, Layer::Unauthorized | Layer::Forbidden);
        let others = access
            .project
            .cluster_providers()
            .filter(|other| other.r#type() != "helm");
        for other in others.filter_map(|other| access.connections.verified(other)) {
            if is_denied
                && other.endpoint() == cluster.endpoint()
                && let Ok(presence) = look_up(other).await
            {
                return presence;
            }
        }
        if is_renewed || access.renew_after(&fault, provider, Duration::ZERO).await != Ok(true) {
            return Presence::Unanswered(fault.to_string());
        }
        is_renewed = true;
    }
}

/// If the plan has dropped a release that may still be installed, it must not be applied. This
/// returns the error that says so.
pub async fn unconfirmed_release(access: &mut Access<'_>, plan: &Plan) -> Option<Diagnostic> {
    let state = Rc::clone(&access.state);
    for release in plans::dropped_releases(plan, &state) {
        let detail = match presence(access, &stored_name(access, release)).await {
            Presence::Gone => continue,
            // The plan installs the release again. If the provider is cut off, that install fails
            // too, and `helm::restore` puts the release back into the state.
            Presence::Unverifiable if plan.named().contains(&release.address) => continue,
            Presence::Unverifiable => {
                "stagectl cannot read Helm's records to check that".to_owned()
            }
            Presence::Installed(..) => "the cluster still has it".to_owned(),
            Presence::Unanswered(fault) => format!("the cluster does not confirm it: {fault}"),
        };
        let summary = "the Helm provider reports this release as gone";
        return Some(unconfirmed(&release.address, summary, &detail));
    }
    None
}

pub async fn has_secret_values(
    access: &Access<'_>,
    plan: &Plan,
    address: &InstanceAddress,
) -> bool {
    let terraform = access.ports.terraform;
    let values = terraform.planned_values(plan, address).await;
    let sensitive = terraform.sensitive_arguments(plan, address).await;
    let (Some(values), Some(sensitive)) = (values, sensitive) else {
        return true;
    };
    releases::has_secret_values(&values, &sensitive)
}
