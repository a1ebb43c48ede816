use serde_json::json;

use super::super::tests::drain_of;
use super::*;
use crate::engine::facts::Done;
use crate::engine::facts::request::Request;
use crate::engine::tests::decisions::{EKS, address, changes, edit, load_balancer, project, state};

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
            renamed("aws_eks_cluster", false).with_stored("app", |app| app.dependencies.clear()),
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
    let overlapping = || plain().with_stored("eks", |cluster| cluster.create_before_destroy = true);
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
