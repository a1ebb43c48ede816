//! Decides whether `up` drains a cluster that it is about to delete.

use std::collections::BTreeSet;

use super::routes::{self, Verdict, cannot_drain, offer_no_drain};
use super::{Drain, Undrained};
use crate::engine::facts::Facts;
use crate::engine::facts::step::Step;
use crate::engine::safety::guard;
use crate::model::address::{InstanceAddress, ProviderAddress, Providers};
use crate::model::change::{Action, Change};
use crate::model::problem::Result;
use crate::model::some_of;
use crate::model::state::{Instance, State};
use crate::project::Project;
use crate::project::catalog::Basis;

pub fn is_deleted(cluster: &InstanceAddress, changes: &[Change]) -> bool {
    changes
        .iter()
        .any(|change| change.address == *cluster && change.action.deletes())
}

/// Returns the clusters that these changes delete. A tainted one counts too, since it may be in use.
pub fn clusters<'c>(facts: Facts<'_>, changes: &'c [Change]) -> BTreeSet<&'c InstanceAddress> {
    let Facts { project, state, .. } = facts;
    let deletes = guard::cluster_deletes(facts, &Vec::from_iter(changes));
    let mut clusters = BTreeSet::from_iter(deletes.iter().map(|change| &change.address));
    // The guard's guess at a renamed cluster takes in what that cluster depends on. So the guess is
    // dropped if a known cluster has left the code, or if the code's clusters are only presumed.
    let is_known = |cluster: &&InstanceAddress| guard::is_known_cluster(project, state, cluster);
    let is_retired =
        |cluster: &&InstanceAddress| is_known(cluster) && !project.is_configured(&cluster.block());
    let mut bases = project
        .workspace
        .resources
        .keys()
        .filter_map(|block| project.catalog.basis(block));
    if clusters.iter().any(is_retired) || bases.all(|basis| basis == Basis::Presumed) {
        clusters.retain(is_known);
    }
    clusters
}

/// Returns the clusters to drain before a step's plan with these changes is applied.
pub fn due<'c>(
    facts: Facts<'_>,
    changes: &'c [Change],
    drained: &BTreeSet<InstanceAddress>,
) -> BTreeSet<&'c InstanceAddress> {
    // The program of `down` has drains of its own.
    if facts.request.destroys {
        return BTreeSet::new();
    }
    let mut due = clusters(facts, changes);
    // No provider can be proved to lead to a mere guess, so the survey has said all there is to say.
    due.retain(|cluster| guard::is_known_cluster(facts.project, facts.state, cluster));
    // On a later attempt, the address may already belong to the new cluster.
    due.retain(|cluster| !drained.contains(*cluster) && !facts.done.created.contains(*cluster));
    due
}

/// The providers that may lead to this cluster.
pub fn providers(facts: Facts<'_>, cluster: &InstanceAddress) -> Providers {
    let Facts { project, state, .. } = facts;
    let block = cluster.block();
    let may_lead_there = |provider: &&ProviderAddress| {
        let owners = project.owners(provider);
        owners.is_empty()
            || owners.contains(&block)
            || routes::is_stranded(project, state, provider, &block)
    };
    project
        .cluster_providers()
        .filter(may_lead_there)
        .cloned()
        .collect()
}

/// What the code and the state say of a cluster, before any request to it.
pub enum Approach<'s> {
    LookInto(&'s Instance),
    Decided(Box<Verdict<Drain>>),
}

/// Returns an approach for each cluster that these changes delete at this address. The deposed
/// ones of an unfinished `create_before_destroy` come first.
pub fn approaches<'s>(
    facts: Facts<'s>,
    cluster: &InstanceAddress,
    changes: &[Change],
) -> Vec<Approach<'s>> {
    let Facts {
        project,
        request,
        state,
        ..
    } = facts;
    let mut approaches = Vec::new();
    for old in state.managed() {
        if old.deposed && old.address == *cluster {
            let verdict = routes::deposed(project, request, state, old);
            approaches.push(Approach::Decided(Box::new(verdict)));
        }
    }
    if let Some(stored) = stored_cluster(state, cluster, changes) {
        approaches.push(match routes::exemption(project, request, stored) {
            Some(reason) => Approach::Decided(Box::new(Verdict::Skip(reason))),
            None => Approach::LookInto(stored),
        });
    }
    approaches
}

/// The resources that Terraform deletes for good. One that it replaces along with its cluster is
/// only created anew.
pub fn deleted_for_good(changes: &[Change]) -> BTreeSet<InstanceAddress> {
    let deletes = changes
        .iter()
        .filter(|change| change.action == Action::Delete);
    deletes.map(|change| change.address.clone()).collect()
}

/// Gives the last word on a cluster. `found` is the result of the look into it.
pub fn decide(
    facts: Facts<'_>,
    cluster: &Instance,
    changes: &[Change],
    undrained: &Undrained,
    found: Verdict<Drain>,
) -> Verdict<Drain> {
    let Facts { project, state, .. } = facts;
    let address = &cluster.address;
    match found {
        Verdict::Drain(drain) => match objection(project, state, cluster, changes) {
            Some(objection) => without_drain(&drain, objection),
            None => Verdict::Drain(drain),
        },
        Verdict::Skip(_) if undrained.in_use.contains(address) => {
            let problem = cannot_drain(address)
                .note("earlier in this run it held load balancers or nodes, and now no provider reaches it")
                .hint("make it reachable again before you run this command again");
            Verdict::Stop(offer_no_drain(problem))
        }
        Verdict::Stop(problem) if !project.is_configured(&address.block()) => {
            let mut problem =
                problem.hint("if it has only been renamed, say so in a `moved` block");
            if !guard::is_known_cluster(project, state, address) {
                problem = problem.hint(format!(
                    "otherwise keep `{}` under [catalog] clusters in stages.toml until it is gone",
                    address.block()
                ));
            }
            Verdict::Stop(problem)
        }
        other => other,
    }
}

/// The cluster guard lets a tainted cluster pass as the remains of a failed build. If the drain
/// finds load balancers or nodes in it, it is in use, and needs `--allow-cluster-destroy` after all.
pub fn check_guard(facts: Facts<'_>, drain: &Drain, changes: &[Change]) -> Result<()> {
    let holders = drain.holders();
    let is_tainted = facts
        .state
        .find(&drain.cluster)
        .is_some_and(|cluster| cluster.tainted);
    if !is_tainted || holders.is_empty() {
        return Ok(());
    }
    for change in changes {
        if change.address == drain.cluster && change.action.deletes() {
            guard::check_permission(facts, change).map_err(|refusal| {
                refusal.note(format!("it is tainted, but holds {}", some_of(&holders)))
            })?;
        }
    }
    Ok(())
}

/// Returns the cluster that these changes delete at this address. It is None if they delete only
/// the deposed object of an unfinished `create_before_destroy`.
fn stored_cluster<'s>(
    state: &'s State,
    cluster: &InstanceAddress,
    changes: &[Change],
) -> Option<&'s Instance> {
    let mut own = Vec::from_iter(changes.iter().filter(|change| change.address == *cluster));
    own.retain(|change| change.action.deletes());
    let deposed = state
        .managed()
        .filter(|old| old.deposed && old.address == *cluster);
    let is_replaced = own.iter().any(|change| change.action == Action::Replace);
    if !is_replaced && own.len() <= deposed.count() {
        return None;
    }
    // Adding `count` moves a resource without a `moved` block, so only the plan shows that move.
    let old_address = own.iter().find_map(|change| change.moved_from.as_ref());
    state.find(cluster).or_else(|| state.find(old_address?))
}

/// Why a drain before the apply would harm a cluster that goes on running.
#[derive(Clone, Copy)]
struct Objection {
    reason: &'static str,
    way_out: &'static str,
}

fn objection(
    project: &Project,
    state: &State,
    cluster: &Instance,
    changes: &[Change],
) -> Option<Objection> {
    if cluster.create_before_destroy
        || project
            .create_before_destroy_blocks()
            .contains(&cluster.address.block())
    {
        return Some(Objection {
            reason: "create_before_destroy keeps it at work until its successor is there",
            way_out: "delete those objects yourself first",
        });
    }
    let is_protected = |instance: &Instance| {
        project.catalog.deletion_protection(instance).is_some()
            && is_deleted(&instance.address, changes)
    };
    state.managed().any(is_protected).then_some(Objection {
        reason: "deletion protection may stop the apply and leave it running",
        way_out: "switch the protection off in a run of its own first",
    })
}

/// Decides what follows an objection. The run goes on without a drain if the cluster has no objects
/// that hold cloud resources, and otherwise stops.
fn without_drain(drain: &Drain, objection: Objection) -> Verdict<Drain> {
    let holders = drain.holders();
    if holders.is_empty() {
        return Verdict::Skip(objection.reason.to_owned());
    }
    let problem = cannot_drain(&drain.cluster)
        .note(objection.reason)
        .note(format!("it holds {}", some_of(holders)))
        .hint(objection.way_out);
    Verdict::Stop(offer_no_drain(problem))
}

/// Returns the drains that run between this step's plan and its apply, and have objects to remove.
pub fn within<'d>(step: &Step, drains: &'d [Drain]) -> Vec<&'d Drain> {
    let is_due =
        |drain: &&Drain| !drain.objects.is_empty() && is_deleted(&drain.cluster, &step.changes);
    drains.iter().filter(is_due).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::super::tests::drain_of;
    use super::*;
    use crate::engine::facts::Done;
    use crate::engine::facts::request::Request;
    use crate::engine::tests::decisions::{
        EKS, address, changes, edit, load_balancer, project, state,
    };

    const APP: &str = r#"resource "helm_release" "app" {}"#;

    struct Case {
        project: Project,
        state: State,
        request: Request,
        done: Done,
    }

    impl Case {
        fn of(project: Project) -> Self {
            Self {
                state: state(&project),
                project,
                request: Request::default(),
                done: Done::default(),
            }
        }

        fn on_eks(more: &str) -> Self {
            Self::of(project(&format!("{EKS}{more}"), ""))
        }

        fn with(mut self, change: impl FnOnce(&mut Self)) -> Self {
            change(&mut self);
            self
        }

        fn with_stored(mut self, name: &str, change: impl FnOnce(&mut Instance)) -> Self {
            edit(&mut self.state, |all| {
                let mut all = all.iter_mut();
                change(
                    all.find(|instance| instance.address.resource.name == name)
                        .unwrap(),
                );
            });
            self
        }

        fn tainted(self) -> Self {
            self.with_stored("eks", |cluster| cluster.tainted = true)
        }

        fn with_deposed(mut self) -> Self {
            let mut old = self.state.find(&eks()).unwrap().clone();
            old.deposed = true;
            old.tainted = false;
            edit(&mut self.state, |all| all.push(old));
            self
        }

        fn facts(&self) -> Facts<'_> {
            Facts {
                project: &self.project,
                request: &self.request,
                state: &self.state,
                done: &self.done,
            }
        }

        fn changes(&self, sketch: &str) -> Vec<Change> {
            changes(&self.project, &self.state, sketch)
        }
    }

    fn eks() -> InstanceAddress {
        "aws_eks_cluster.eks".parse().unwrap()
    }

    fn names(clusters: BTreeSet<&InstanceAddress>) -> String {
        Vec::from_iter(clusters.iter().map(|cluster| &*cluster.resource.name)).join(" ")
    }

    fn word(verdict: &Verdict<Drain>) -> &'static str {
        match verdict {
            Verdict::Drain(_) => "drain",
            Verdict::Skip(_) => "skip",
            Verdict::Stop(_) => "stop",
        }
    }

    /// The cluster `old`, with a network and a release, has become `new` without a `moved` block.
    fn renamed(r#type: &str, is_declared: bool) -> Case {
        let named = |name: &str| {
            let code = format!(
                r#"resource "hcloud_network" "{name}_net" {{}}
                resource "{type}" "{name}" {{ network = hcloud_network.{name}_net.id }}
                provider "helm" {{ kubernetes = {{ host = {type}.{name}.ip }} }}
                resource "helm_release" "app" {{ depends_on = [{type}.{name}] }}"#
            );
            let entry = format!("[catalog]\nclusters = ['{type}.{name}']");
            project(&code, if is_declared { &entry } else { "" })
        };
        Case::of(named("old")).with(|case| case.project = named("new"))
    }

    #[test]
    fn every_cluster_that_the_guard_knows_is_surveyed_and_only_a_known_one_is_drained() {
        let azapi = Case::of(project(r#"resource "azapi_resource" "aks" {}"#, ""))
            .with_stored("aks", |cluster| {
                cluster.attributes["type"] =
                    json!("Microsoft.ContainerService/managedClusters@2024-09-01");
            })
            .with(|case| case.project = project(EKS, ""));
        let retry = Case::on_eks("").with(|case| case.done.created = [eks()].into());
        let down = Case::on_eks("").with(|case| case.request.destroys = true);
        let rename = "-old -old_net +new +new_net";
        for (what, case, sketch, surveyed, drained) in [
            ("kept", Case::on_eks(APP), "~eks ±vpc -app", "", ""),
            ("forgotten", Case::on_eks(APP), "!eks", "", ""),
            ("replaced", Case::on_eks(APP), "±eks", "eks", "eks"),
            ("tainted", Case::on_eks("").tainted(), "±eks", "eks", "eks"),
            ("made by this run", retry, "±eks", "eks", ""),
            ("in down", down, "-eks", "eks", ""),
            ("azapi", azapi, "-aks", "aks", "aks"),
            (
                "catalogued",
                renamed("aws_eks_cluster", false),
                rename,
                "old",
                "old",
            ),
            (
                "declared",
                renamed("hcloud_server", true),
                "-old +new",
                "old",
                "",
            ),
            ("presumed", renamed("hcloud_server", false), rename, "", ""),
        ] {
            let changes = case.changes(sketch);
            assert_eq!(names(clusters(case.facts(), &changes)), surveyed, "{what}");
            let first = due(case.facts(), &changes, &[].into());
            let done = first.iter().copied().cloned().collect();
            assert_eq!(names(first), drained, "{what}");
            assert_eq!(names(due(case.facts(), &changes, &done)), "", "{what}");
        }
    }

    #[test]
    fn a_provider_counts_for_its_own_cluster_and_for_the_one_that_a_rename_leaves_behind() {
        let edge = r#"resource "aws_eks_cluster" "edge" {}
            provider "kubectl" { config_path = "kubeconfig" }"#;
        for (case, cluster, expected) in [
            (Case::on_eks(edge), "eks", "helm kubectl kubernetes"),
            (Case::on_eks(edge), "edge", "kubectl"),
            (renamed("aws_eks_cluster", false), "old", "helm"),
            (
                renamed("aws_eks_cluster", false)
                    .with_stored("app", |app| app.dependencies.clear()),
                "old",
                "",
            ),
        ] {
            let cluster = address(&case.project, &case.state, cluster);
            let found = providers(case.facts(), &cluster);
            let mut found = Vec::from_iter(found.iter().map(ToString::to_string));
            found.sort();
            assert_eq!(found.join(" "), expected, "{cluster}");
        }
    }

    #[test]
    fn a_deposed_cluster_is_decided_apart_from_its_successor() {
        let no_drain = |case: &mut Case| case.request.no_drain = true;
        for (case, sketch, expected) in [
            (Case::on_eks(APP), "±eks", "look"),
            (Case::on_eks(APP).with(no_drain), "±eks", "skip"),
            (Case::on_eks(APP).with_deposed(), "-eks", "stop"),
            (Case::on_eks("").with_deposed(), "-eks", "skip"),
            (Case::on_eks(APP).with_deposed(), "-eks -eks", "stop look"),
            (
                Case::on_eks(APP).tainted().with_deposed(),
                "±eks -eks",
                "stop look",
            ),
        ] {
            let all = approaches(case.facts(), &eks(), &case.changes(sketch));
            let words = all.iter().map(|approach| match approach {
                Approach::LookInto(_) => "look",
                Approach::Decided(verdict) => word(verdict),
            });
            assert_eq!(Vec::from_iter(words).join(" "), expected, "{sketch}");
        }
    }

    #[test]
    fn a_cluster_in_use_is_drained_or_kept_and_one_that_may_go_on_running_is_never_drained() {
        let plain = || Case::on_eks("");
        let overlapping =
            || plain().with_stored("eks", |cluster| cluster.create_before_destroy = true);
        let protected = || {
            plain().with_stored("eks", |cluster| {
                cluster.attributes["deletion_protection"] = json!(true);
            })
        };
        let busy = || Verdict::Drain(drain_of(vec![load_balancer("web")]));
        let empty = || Verdict::Drain(drain_of(Vec::new()));
        let unreached = || Verdict::Skip("no provider".to_owned());
        for (what, case, found, was_in_use, expected) in [
            ("plain", plain(), busy(), true, "drain"),
            ("overlapping", overlapping(), busy(), false, "stop"),
            (
                "overlapping and empty",
                overlapping(),
                empty(),
                false,
                "skip",
            ),
            ("protected", protected(), busy(), false, "stop"),
            ("protected and empty", protected(), empty(), false, "skip"),
            ("never reached", plain(), unreached(), false, "skip"),
            ("no longer reached", plain(), unreached(), true, "stop"),
        ] {
            let mut undrained = Undrained::default();
            if was_in_use {
                undrained.in_use.insert(eks());
            }
            let cluster = case.state.find(&eks()).unwrap();
            let verdict = decide(
                case.facts(),
                cluster,
                &case.changes("±eks"),
                &undrained,
                found,
            );
            assert_eq!(word(&verdict), expected, "{what}");
        }
    }

    #[test]
    fn a_tainted_cluster_with_a_load_balancer_needs_allow_cluster_destroy() {
        for (objects, is_allowed, passes) in [
            (vec![], false, true),
            (vec![load_balancer("web")], false, false),
            (vec![load_balancer("web")], true, true),
        ] {
            let mut case = Case::on_eks("").tainted();
            case.request.allow_cluster_destroy.unnamed = is_allowed;
            let checked = check_guard(case.facts(), &drain_of(objects), &case.changes("±eks"));
            assert_eq!(checked.is_ok(), passes, "{checked:?}");
        }
    }
}
