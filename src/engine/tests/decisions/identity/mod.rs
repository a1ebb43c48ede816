//! Whether a provider leads to the expected cluster, which clusters may be drained, and when a
//! wrong cluster stops a run.

mod refusals;

use serde_json::Value;

use super::*;
use crate::engine::safety::identity::Identity::{self, *};
use crate::engine::safety::identity::{ClusterEvidence, ExpectedCluster};
use crate::ports::cluster::ProviderArguments;

const APP: &str = r#"resource "kubernetes_secret" "app" {}"#;

/// A workspace whose provider is configured from the environment.
const AMBIENT: &str = r#"resource "aws_eks_cluster" "eks" {}
resource "kubernetes_secret" "app" { depends_on = [aws_eks_cluster.eks] }
"#;

type Edit = fn(&mut ClusterEvidence);

/// The evidence of a verified server at `NAME.example`, which has the CA of that name.
pub fn seen_at(name: &str) -> ClusterEvidence {
    ClusterEvidence {
        arguments: ProviderArguments {
            unknown: ["host", "kubernetes"].map(str::to_owned).into(),
            ..ProviderArguments::default()
        },
        endpoint: Some(format!("https://{name}.example")),
        authorities: vec![authority(name)],
        is_verified: true,
        ..ClusterEvidence::default()
    }
}

fn seen(endpoint: &str, authority: &str) -> ClusterEvidence {
    ClusterEvidence {
        endpoint: Some(endpoint.to_owned()),
        ..seen_at(authority)
    }
}

fn edited(mut seen: ClusterEvidence, edit: Edit) -> ClusterEvidence {
    edit(&mut seen);
    seen
}

/// The cluster that the provider of `app` is expected to lead to.
pub fn claim(case: &Case) -> ExpectedCluster<'_> {
    ExpectedCluster::of(&case.project, &case.state, case.provider_of("app"))
}

fn set(attribute: &'static str, value: impl Into<Value>) -> impl Fn(&mut Instance) {
    let value = value.into();
    move |instance| instance.attributes[attribute] = value.clone()
}

#[test]
fn calling_a_cluster_the_same_or_another_needs_evidence() {
    let case = Case::on_eks(APP);
    let table: [(&str, Edit, Identity); 9] = [
        ("all differs", |_| {}, Other),
        (
            "no UID matches",
            |evidence| evidence.holds = Some(false),
            Other,
        ),
        (
            "a UID matches",
            |evidence| evidence.holds = Some(true),
            Same,
        ),
        (
            "its CA",
            |evidence| evidence.authorities.push(authority("eks")),
            Same,
        ),
        (
            "its endpoint",
            |evidence| evidence.endpoint = seen_at("eks").endpoint,
            Same,
        ),
        (
            "a time-out",
            |evidence| evidence.is_verified = false,
            Unknown,
        ),
        ("a proxy", |evidence| evidence.has_proxy = true, Unknown),
        ("no CA", |evidence| evidence.authorities.clear(), Unknown),
        (
            "nothing",
            |evidence| *evidence = ClusterEvidence::default(),
            Unknown,
        ),
    ];
    for (what, edit, expected) in table {
        let seen = edited(seen_at("prod"), edit);
        assert_eq!(claim(&case).identity(&seen), expected, "{what}");
    }
    let without_ca = case.with("eks", set("ca", ""));
    assert_eq!(claim(&without_ca).identity(&seen_at("prod")), Unknown);
}

#[test]
fn spellings_of_one_server_are_equal_but_ports_are_not_and_loopback_proves_nothing() {
    let mut case = Case::on_eks(APP);
    for (stored, reached, expected) in [
        ("a.example", "https://A.example:443/", Same),
        ("https://10.0.0.1:6443", "10.0.0.1:6443", Same),
        ("https://10.0.0.1:6443", "https://10.0.0.1:6444", Unknown),
        ("https://127.0.0.1:6443", "https://127.0.0.1:6443", Unknown),
        ("https://0.0.0.0:6443", "https://0.0.0.0:6443", Unknown),
        ("https://[::1]:6443", "https://[::1]:6443", Unknown),
        ("https://localhost:6443", "https://localhost:6443", Unknown),
    ] {
        case = case.with("eks", set("endpoint", stored));
        let seen = edited(seen(reached, ""), |evidence| evidence.authorities.clear());
        assert_eq!(claim(&case).identity(&seen), expected, "{reached}");
    }
}

#[test]
fn another_cluster_of_the_same_state_is_another_cluster() {
    let case = Case::on_eks(&format!(
        "{APP}\nresource \"aws_eks_cluster\" \"edge\" {{}}"
    ));
    assert_eq!(claim(&case).identity(&seen_at("edge")), Other);
}

#[test]
fn a_dependency_makes_a_cluster_another_only_together_with_a_missing_object() {
    let case = Case::new(AMBIENT, "");
    let missing = edited(seen_at("prod"), |evidence| evidence.holds = Some(false));
    assert_eq!(claim(&case).identity(&seen_at("eks")), Same);
    assert_eq!(claim(&case).identity(&seen_at("prod")), Unknown);
    assert_eq!(claim(&case).identity(&missing), Other);
    let case = Case::new(
        &AMBIENT.replace("depends_on = [aws_eks_cluster.eks]", ""),
        "",
    );
    assert_eq!(claim(&case).identity(&seen_at("eks")), Same);
    assert_eq!(claim(&case).identity(&missing), Unknown);
}

#[test]
fn a_ca_counts_in_what_the_provider_reads_and_in_a_stored_kubeconfig() {
    let code = r#"data "vault_generic_secret" "login" {}
        resource "local_file" "file" {}
        resource "tls_self_signed_cert" "unread" {}
        provider "kubernetes" { cluster_ca_certificate = data.vault_generic_secret.login.ca }"#;
    for (name, start, expected) in [
        ("login", "", Same),
        ("file", "clusters contexts server\n", Same),
        ("file", "", Unknown),
        ("unread", "clusters contexts server\n", Unknown),
    ] {
        let content = set("content", start.to_owned() + &certificate("own"));
        let case = Case::new(&format!("{code}\n{APP}"), "").with(name, content);
        assert_eq!(claim(&case).identity(&seen_at("own")), expected, "{name}");
    }
}

const EDGE: &str = r#"resource "aws_eks_cluster" "edge" {}"#;

fn asked(name: &str, holds: Option<bool>) -> ClusterEvidence {
    ClusterEvidence {
        was_asked: true,
        holds,
        ..seen_at(name)
    }
}

#[test]
fn a_stored_kubeconfig_identifies_only_the_cluster_that_it_is_made_from() {
    let code = r#"resource "a_server" "blue" {}
        resource "a_server" "green" {}
        resource "local_file" "file" { content = a_server.green.config }
        resource "kubernetes_secret" "app" { depends_on = [a_server.OWN] }"#;
    let declared = "[catalog]\nclusters = ['a_server.blue', 'a_server.green']";
    for (own, holds, identity, cluster) in [
        ("green", None, Same, "green"),
        ("green", Some(false), Unknown, ""),
        ("blue", None, Other, ""),
        ("blue", Some(false), Other, ""),
        // The objects depend on blue, and live in green.
        ("blue", Some(true), Same, ""),
    ] {
        let content = format!("clusters contexts server\n{}", certificate("issued"));
        let case = Case::new(&code.replace("OWN", own), declared)
            .with("blue", |cluster| cluster.attributes = json!({}))
            .with("green", |cluster| cluster.attributes = json!({}))
            .with("file", set("content", content));
        let seen = asked("issued", holds);
        assert_eq!(claim(&case).identity(&seen), identity, "{own} {holds:?}");
        assert_eq!(drained(&case, &seen), cluster, "{own} {holds:?}");
    }
}

#[test]
fn a_server_without_the_objects_passes_only_if_it_can_be_a_new_or_emptied_cluster() {
    let declared = "[catalog]\nclusters = ['a_server.own']";
    let bare = |dependency: &str| {
        let app = APP.replace("{}", &format!("{{ depends_on = [{dependency}] }}"));
        Case::new(
            &format!("resource \"a_server\" \"own\" {{}}\n{app}"),
            declared,
        )
        .with("own", |cluster| cluster.attributes = json!({}))
    };
    let with = |clusters: &str| Case::new(&format!("{clusters}\n{APP}"), "");
    let both = format!("{EDGE}\n{}", EDGE.replace("edge", "far"));
    let table: [(&str, Case, &str, Edit, bool); 9] = [
        ("no cluster", with(""), "prod", |_| {}, false),
        (
            "just built",
            with(""),
            "prod",
            |seen| seen.may_be_new = true,
            true,
        ),
        (
            "emptied by this run",
            with(""),
            "prod",
            |seen| seen.held_earlier = true,
            true,
        ),
        ("the only cluster", with(EDGE), "edge", |_| {}, true),
        ("outside the state", with(EDGE), "prod", |_| {}, false),
        ("one of several", with(&both), "edge", |_| {}, false),
        ("its own", Case::new(AMBIENT, ""), "eks", |_| {}, true),
        ("declared", bare("a_server.own"), "prod", |_| {}, true),
        ("declared, untied", bare(""), "prod", |_| {}, true),
    ];
    for (what, case, server, edit, passes) in table {
        let seen = edited(asked(server, Some(false)), edit);
        assert_eq!(claim(&case).check(&seen).is_ok(), passes, "{what}");
    }
}

#[test]
fn a_ca_that_clusters_can_share_needs_the_address_or_an_object_too() {
    let code = r#"resource "a_server" "own" {}
        resource "kubernetes_secret" "app" { depends_on = [a_server.own] }"#;
    let own = "https://rancher.example/k8s/clusters/a";
    let other = "https://rancher.example/k8s/clusters/b";
    let tunnel = "https://localhost:8443";
    for (stored, reached, found, passes, cluster) in [
        (own, own, "namesake", true, "own"),
        (own, other, "namesake", false, ""),
        (own, other, "absent", false, ""),
        (own, other, "nothing", true, ""),
        (own, other, "same", true, ""),
        (own, tunnel, "absent", true, "own"),
        (own, tunnel, "namesake", false, ""),
        ("https://localhost:84", tunnel, "absent", false, ""),
        ("", other, "same", true, "own"),
        ("", other, "absent", true, "own"),
        ("", other, "namesake", false, ""),
    ] {
        let case = Case::new(code, "[catalog]\nclusters = ['a_server.own']")
            .with("own", set("endpoint", ""))
            .with("own", set("config", format!("server: {stored}\n")));
        let mut seen = seen(reached, "own");
        assert_eq!(claim(&case).is_proved_by_settings(&seen), stored == reached);
        seen.was_asked = true;
        seen.holds = (found != "nothing").then_some(found == "same");
        if found == "namesake" {
            seen.namesakes.push(case.address("app"));
        }
        let what = format!("{stored} {reached} {found}");
        assert_eq!(claim(&case).check(&seen).is_ok(), passes, "{what}");
        assert_eq!(drained(&case, &seen), cluster, "{what}");
    }
}

#[test]
fn another_object_of_the_same_name_stops_a_run_unless_the_cluster_is_proved_right() {
    for (code, server, passes) in [
        (APP.to_owned(), "prod", false),
        (format!("{EDGE}\n{APP}"), "edge", false),
        (AMBIENT.to_owned(), "eks", true),
        (format!("{EKS}{EDGE}\n{APP}"), "eks", true),
    ] {
        let case = Case::new(&code, "");
        let mut seen = asked(server, Some(false));

        seen.namesakes.push(case.address("app"));
        assert_eq!(claim(&case).check(&seen).is_ok(), passes, "{code}");
    }
}

#[test]
fn a_release_that_two_clusters_got_in_the_same_second_identifies_neither() {
    let code = r#"provider "helm" { alias = "edge" }
        resource "helm_release" "app" {}
        resource "helm_release" "far" { provider = helm.edge }"#;
    for (second, is_unique) in [(17, false), (18, true)] {
        let release = |second: u32| json!({"name": "web", "metadata": {"first_deployed": second}});
        let case = Case::new(code, "")
            .with("app", |app| app.attributes = release(17))
            .with("far", |far| far.attributes = release(second));
        let app = case.state.find(&case.address("app")).unwrap();
        assert_eq!(claim(&case).is_unique(app), is_unique);
    }
}

/// Blue and green are instances of one block, and each provider reads the key that is given for it.
pub fn with_two_instances(kubernetes: &str, helm: &str) -> Case {
    let code = format!(
        r#"variable "active" {{}}
        resource "a_server" "site" {{ for_each = toset(["blue", "green"]) }}
        provider "kubernetes" {{ host = a_server.site[{kubernetes}].ip }}
        provider "helm" {{ kubernetes = {{ host = a_server.site[{helm}].ip }} }}
        resource "helm_release" "web" {{}}
        {APP}"#
    );
    let mut case = Case::new(&code, "[catalog]\nclusters = ['a_server.site']");
    let block = case.state.find(&case.address("site")).unwrap().clone();
    edit(&mut case.state, |all| {
        all.retain(|instance| instance.address != block.address);
        for key in ["blue", "green"] {
            all.push(Instance {
                address: format!("a_server.site[\"{key}\"]").parse().unwrap(),
                attributes: json!({}),
                ..block.clone()
            });
        }
    });
    case
}

#[test]
fn of_one_block_s_clusters_only_the_one_whose_key_the_provider_reads_may_be_drained() {
    for (key, expected) in [
        ("\"blue\"", vec![r#"a_server.site["blue"]"#]),
        ("\"green\"", vec![r#"a_server.site["green"]"#]),
        ("var.active", vec![]),
    ] {
        let case = with_two_instances(key, key);
        let clusters = claim(&case).clusters(&asked("any", Some(true)));
        let found = Vec::from_iter(clusters.iter().map(|cluster| cluster.address.to_string()));
        assert_eq!(found, expected, "{key}");
    }
}

fn drained(case: &Case, seen: &ClusterEvidence) -> String {
    let clusters = claim(case).clusters(seen).into_iter();
    Vec::from_iter(clusters.map(|cluster| &*cluster.address.resource.name)).join(" ")
}

#[test]
fn only_a_cluster_that_the_provider_is_known_to_lead_to_may_be_drained() {
    let more = format!("{APP}\nresource \"aws_eks_cluster\" \"edge\" {{}}");
    let case = || Case::on_eks(&more);
    let held = |endpoint| {
        edited(seen(endpoint, "none"), |evidence| {
            evidence.holds = Some(true);
        })
    };
    let shared_ca = case().with("edge", set("ca", certificate("eks")));
    let on_loopback = case().with("eks", set("endpoint", "localhost:1"));
    let private = |address| case().with("eks", set("private", address));
    let bare = |name| case().with(name, set("endpoint", ""));
    for (what, case, seen, expected) in [
        ("its own", case(), seen_at("eks"), "eks"),
        ("by its CA", case(), seen("localhost:1", "eks"), "eks"),
        ("a shared CA", shared_ca, seen_at("eks"), "eks"),
        ("a stranger", case(), seen_at("prod"), ""),
        ("its sibling", case(), seen_at("edge"), ""),
        ("its sibling's CA", case(), seen("localhost:1", "edge"), ""),
        (
            "loopback alone",
            on_loopback,
            seen("localhost:1", "none"),
            "",
        ),
        ("the objects' cluster", case(), held("inner.example"), ""),
        (
            "mentioned",
            private("Inner.example"),
            held("inner.example"),
            "eks",
        ),
        (
            "with its port",
            private("inner:8443"),
            held("inner:8443"),
            "eks",
        ),
        (
            "another port",
            private("inner:6443"),
            held("inner:8443"),
            "",
        ),
        (
            "no address to tell by",
            bare("eks"),
            held("inner.example"),
            "eks",
        ),
        ("and no evidence", bare("eks"), seen_at("prod"), ""),
        (
            "and not its source",
            bare("edge"),
            held("inner.example"),
            "",
        ),
    ] {
        assert_eq!(drained(&case, &seen), expected, "{what}");
    }
}

#[test]
fn a_manifest_is_not_deleted_by_its_name_in_a_server_with_another_ca() {
    let code = r#"resource "aws_eks_cluster" "eks" {}
        provider "kubernetes" { config_path = "kubeconfig" }
        resource "kubernetes_manifest" "app" { depends_on = [aws_eks_cluster.eks] }"#;
    let case = Case::new(code, "");
    for (server, passes) in [("eks", true), ("staging", false)] {
        let mut seen = asked(server, None);
        seen.unidentified.push(case.address("app"));
        let all = [(case.provider_of("app").clone(), seen)].into();
        let checked = crate::engine::safety::identity::check_changes(
            case.facts(),
            &all,
            &case.changes("-app"),
        );
        assert_eq!(checked.is_ok(), passes, "{server}");
    }
}
