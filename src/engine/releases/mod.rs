//! Keeps the state true to Helm's own records.
//!
//! The Helm provider takes any failed lookup, a 401 included, for "the release is gone", and drops
//! it from the state. And when a token expires at the very end, Helm reports success but leaves its
//! record pending, which blocks every later upgrade.

mod failed_installs;

use std::collections::BTreeSet;
use std::rc::Rc;
use std::time::Duration;

pub use self::failed_installs::LeftOut;
use super::{Run, some_of};
use crate::catalog::Class;
use crate::model::address::{InstanceAddress, ProviderAddress};
use crate::model::change::{Action, Diagnostic};
use crate::model::problem::Problem;
use crate::model::state::{Instance, State};
use crate::ports::cluster::{Cluster, Fault, Layer, Release};
use crate::ports::terraform::{Applied, Plan};

pub enum Presence {
    Gone,
    Installed(Release),
    Unanswered(Fault),
    /// stagectl has no credentials to ask with.
    Unverifiable,
}

pub fn is_release(address: &InstanceAddress) -> bool {
    address.is_managed() && address.resource.r#type == "helm_release"
}

/// Namespace and name.
fn identity(release: &Instance) -> (&str, &str) {
    (
        release.text("namespace").unwrap_or("default"),
        release.text("name").unwrap_or_default(),
    )
}

fn doubt(release: &InstanceAddress, summary: &str, detail: &str) -> Diagnostic {
    Diagnostic {
        summary: summary.to_owned(),
        detail: detail.to_owned(),
        address: Some(release.clone()),
        ..Diagnostic::default()
    }
}

impl Run<'_> {
    async fn presence(&self, provider: &ProviderAddress, identity: (&str, &str)) -> Presence {
        self.look_for(provider, identity).await.0
    }

    /// Also gives the connection that answered.
    async fn look_for(
        &self,
        provider: &ProviderAddress,
        (namespace, name): (&str, &str),
    ) -> (Presence, Option<Rc<dyn Cluster>>) {
        let renews = async |fault: &Fault| self.renew_after(fault, provider, Duration::ZERO).await;
        let presence =
            |release: Option<Release>| release.map_or(Presence::Gone, Presence::Installed);
        let mut renewed = false;
        loop {
            let cluster = match self.access(provider).await.map(|access| access.verified()) {
                Ok(Ok(cluster)) => cluster,
                Ok(Err(_)) => return (Presence::Unverifiable, None),
                Err(problem) => {
                    let (layer, detail) = (Layer::Api, problem.title);
                    return (Presence::Unanswered(Fault { layer, detail }), None);
                }
            };
            let fault = match cluster.helm_release(namespace, name).await {
                Ok(release) => return (presence(release), Some(cluster)),
                Err(fault) => fault,
            };
            // The same apply may have taken away this provider's own service account.
            if matches!(fault.layer, Layer::Unauthorized | Layer::Forbidden) {
                for other in self.other_ways_to(cluster.endpoint()) {
                    if let Ok(release) = other.helm_release(namespace, name).await {
                        return (presence(release), Some(other));
                    }
                }
            }
            if renewed || renews(&fault).await != Ok(true) {
                return (Presence::Unanswered(fault), None);
            }
            renewed = true;
        }
    }

    /// Another Helm provider is left out: it may look for records in another place.
    fn other_ways_to(&self, endpoint: &str) -> Vec<Rc<dyn Cluster>> {
        let others = self.project.cluster_providers();
        others
            .filter(|provider| provider.r#type() != "helm")
            .filter_map(|provider| self.known_access(provider)?.verified().ok())
            .filter(|cluster| cluster.endpoint() == endpoint)
            .collect()
    }

    /// Whether any resource in the state stands for this provider's release of this name.
    fn holds_release(
        &self,
        state: &State,
        provider: &ProviderAddress,
        wanted: (&str, &str),
    ) -> bool {
        state.managed().any(|other| {
            is_release(&other.address)
                && identity(other) == wanted
                && self.project.provider_of(other) == provider
        })
    }

    /// The releases that this plan's refresh has dropped.
    pub(super) fn dropped_releases<'s>(&self, plan: &Plan, state: &'s State) -> Vec<&'s Instance> {
        let recreated = plan
            .changes
            .iter()
            .filter(|change| change.action == Action::Create);
        let recreated: BTreeSet<_> = recreated
            .map(|change| change.moved_from.as_ref().unwrap_or(&change.address))
            .collect();
        let is_dropped = |address| plan.vanished.contains(address) || recreated.contains(address);
        state
            .managed()
            .filter(|instance| is_release(&instance.address) && is_dropped(&instance.address))
            .collect()
    }

    /// Says why the plan must not be applied, if it has dropped a release that may still be there.
    pub(super) async fn doubt_about(&self, plan: &Plan) -> Option<Diagnostic> {
        let state = self.state();
        for release in self.dropped_releases(plan, &state) {
            let detail = match self
                .presence(self.project.provider_of(release), identity(release))
                .await
            {
                Presence::Gone => continue,
                // If the provider is cut off, the install fails too and the release is put back.
                Presence::Unverifiable
                    if plan
                        .changes
                        .iter()
                        .any(|change| change.address == release.address) =>
                {
                    continue;
                }
                Presence::Unverifiable => {
                    "stagectl has no credentials to check that with".to_owned()
                }
                Presence::Installed(_) => "the cluster still has it".to_owned(),
                Presence::Unanswered(fault) => format!("the cluster does not confirm it: {fault}"),
            };
            return Some(doubt(
                &release.address,
                "the Helm provider reports this release as gone",
                &detail,
            ));
        }
        None
    }

    /// Puts back each release that has left the state without having been uninstalled.
    pub(super) async fn restore_releases(
        &self,
        before: &State,
        plan: &Plan,
        applied: &Applied,
    ) -> Result<Vec<Diagnostic>, Problem> {
        let (project, after) = (self.project, self.state());
        let mut errors = Vec::new();
        for release in before
            .managed()
            .filter(|instance| is_release(&instance.address))
        {
            let provider = project.provider_of(release);
            // It may have been moved, or have handed its name to another resource.
            let is_held = after
                .managed()
                .any(|other| other.address == release.address)
                || self.holds_release(&after, provider, identity(release));
            let is_let_go = plan
                .changes
                .iter()
                .any(|change| change.address == release.address && change.action == Action::Forget);
            let owners = || project.owners(provider);
            let lost_cluster = || {
                applied.done.iter().any(|(address, action)| {
                    action.deletes() && owners().contains(&address.block())
                })
            };
            if is_held || is_let_go || lost_cluster() {
                continue;
            }
            let detail = match self.presence(provider, identity(release)).await {
                Presence::Gone => continue,
                Presence::Unverifiable if !self.may_have_been_cut_off(release, applied) => {
                    self.warn(format!(
                        "{} has left the state, but its uninstall could not be checked",
                        release.address
                    ));
                    continue;
                }
                Presence::Unverifiable => {
                    "the apply failed, and its uninstall cannot be checked".to_owned()
                }
                Presence::Installed(_) => "the cluster still has it".to_owned(),
                Presence::Unanswered(fault) => {
                    format!("the cluster does not confirm its uninstall: {fault}")
                }
            };
            errors.push(doubt(
                &release.address,
                "the Helm provider dropped this release, so it was put back into the state",
                &detail,
            ));
        }
        let lost: BTreeSet<_> = errors
            .iter()
            .filter_map(|error| error.address.clone())
            .collect();
        if !lost.is_empty() {
            self.ports
                .terraform
                .restore(plan, &lost)
                .await
                .map_err(|cause| self.explain_failed_restore(&lost, cause))?;
            self.read_state().await?;
        }
        Ok(errors)
    }

    fn explain_failed_restore(&self, lost: &BTreeSet<InstanceAddress>, cause: Problem) -> Problem {
        let mut problem = Problem::failed(format!(
            "the state has lost {}, which may still be installed",
            some_of(lost)
        ))
        .note(format!("putting that back failed: {}", cause.title))
        .note(format!(
            "the plan in {} holds the state from before",
            self.ports.terraform.keep_files().display()
        ))
        .hint(format!(
            "import each: {} ADDRESS NAMESPACE/NAME",
            self.ports.terraform.command_with_variables("import")
        ));
        problem.diagnostics = cause.diagnostics;
        problem
    }

    /// Without an answer from the cluster, only the apply's errors can cast doubt on an uninstall.
    fn may_have_been_cut_off(&self, release: &Instance, applied: &Applied) -> bool {
        let was_deleted = applied
            .done
            .contains(&(release.address.clone(), Action::Delete));
        applied.errors.iter().any(|error| {
            let class = self.class_of(error);
            !was_deleted
                || error.address.as_ref() == Some(&release.address)
                || matches!(class, Class::Transient | Class::TransientAfterGrant)
        })
    }

    /// Finds the releases that this apply has finished, but whose records still say otherwise.
    /// A first install is marked for replacement.
    pub(super) async fn unrecorded_releases(&self, applied: &Applied) -> Vec<Diagnostic> {
        let (state, mut doubts) = (self.state(), Vec::new());
        for (address, action) in &applied.done {
            let is_changed = is_release(address) && *action != Action::Delete;
            let Some(stored) = state.find(address).filter(|_| is_changed) else {
                continue;
            };
            let (namespace, name) = identity(stored);
            let provider = self.project.provider_of(stored);
            let release = match self.presence(provider, (namespace, name)).await {
                Presence::Installed(release) if release.status.starts_with("pending") => release,
                _ => continue,
            };
            let summary = format!("Helm has left its record of the release {}", release.status);
            if *action == Action::Create && release.revision == 1 {
                self.to_replace.borrow_mut().push(address.clone());
                doubts.push(doubt(
                    address,
                    &summary,
                    "it cannot be upgraded like that, and must be installed anew",
                ));
            } else {
                self.warn(format!(
                    "{address}: {summary}, which blocks upgrades; to clear that, run \
                     `stagectl exec -- helm rollback {name} --namespace {namespace}`, then `up`"
                ));
            }
        }
        doubts
    }

    /// The namespace and name that the plan gives a release, and what the cluster has under them.
    pub(super) async fn planned_release(
        &self,
        plan: &Plan,
        address: &InstanceAddress,
    ) -> Option<(String, String, Presence)> {
        let values = self.ports.terraform.planned_values(plan, address).await?;
        let (namespace, name) = (
            values["namespace"].as_str().unwrap_or("default"),
            values["name"].as_str()?,
        );
        let presence = self
            .presence(
                self.project.cluster_provider(&address.block())?,
                (namespace, name),
            )
            .await;
        Some((namespace.to_owned(), name.to_owned(), presence))
    }
}
