use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::renames::{self, Candidate, Rename};
use super::{blocks, expansion, upgrades};
use crate::engine::facts::objects::Object;
use crate::engine::facts::request::Request;
use crate::engine::facts::{Done, Facts};
use crate::engine::tests::decisions::project;
use crate::model::address::ProviderAddress;
use crate::model::change::{Action, Change};
use crate::model::edits::Edit;
use crate::model::planned::{HIDDEN, Planned, UNKNOWN};
use crate::model::state::{Instance, State};
use crate::project::catalog::upgrades::UPGRADES;
use crate::project::workspace::Evaluated;

fn instance(address: &str, attributes: Value) -> Instance {
    Instance {
        address: address.parse().unwrap(),
        provider: ProviderAddress {
            module: Default::default(),
            source: "hashicorp/kubernetes".to_owned(),
            alias: None,
            key: None,
        },
        dependencies: Vec::new(),
        tainted: false,
        deposed: false,
        create_before_destroy: false,
        attributes,
    }
}

fn state_of(instances: impl IntoIterator<Item = Instance>) -> State {
    State {
        instances: instances.into_iter().collect(),
        ..State::default()
    }
}

fn typed(namespace: &str, name: &str) -> Value {
    json!({"metadata": [{"namespace": namespace, "name": name}]})
}

fn manifest(version: &str, kind: &str, namespace: Option<&str>) -> Value {
    let metadata = json!({"namespace": namespace, "name": "a"});
    json!({"manifest": {"apiVersion": version, "kind": kind, "metadata": metadata}})
}

fn written(r#type: &str, values: &Value) -> Option<Object> {
    Object::written(&format!("{type}.x").parse().unwrap(), values)
}

#[test]
fn an_object_is_recognised_in_any_type_and_gets_that_types_import_id() {
    let old = instance("kubernetes_service.x", typed("default", "a"));
    let old = Object::stored(&old).unwrap();
    let yaml = "{apiVersion: v1, kind: Service, metadata: {name: a}}";
    let attributes =
        json!({"yaml_body": HIDDEN, "api_version": "v1", "kind": "Service", "name": "a"});
    let generated = json!({"metadata": [{"name": UNKNOWN, "generate_name": "a"}]});
    for (r#type, values, id) in [
        ("kubernetes_service_v1", typed("default", "a"), "default/a"),
        ("kubernetes_service_v1", typed("other", "a"), ""),
        ("kubernetes_service_v1", typed("default", "b"), ""),
        ("kubernetes_service_v1", generated, ""),
        ("kubernetes_secret_v1", typed("default", "a"), ""),
        ("kubernetes_labels", typed("default", "a"), ""),
        ("helm_release", json!({"name": "a"}), ""),
        (
            "kubernetes_manifest",
            manifest("v1", "Service", Some("default")),
            "apiVersion=v1,kind=Service,namespace=default,name=a",
        ),
        (
            "kubernetes_manifest",
            manifest("serving.knative.dev/v1", "Service", Some("default")),
            "",
        ),
        (
            "kubectl_manifest",
            json!({"yaml_body": yaml}),
            "v1//Service//a//default",
        ),
        ("kubectl_manifest", attributes, "v1//Service//a//default"),
        (
            "kubectl_manifest",
            json!({"yaml_body": yaml, "override_namespace": "other"}),
            "",
        ),
        (
            "kustomization_resource",
            json!({"manifest": yaml}),
            "_/Service/default/a",
        ),
    ] {
        let new = written(r#type, &values).filter(|new| old.may_be(new));
        let found = new.map(|new| new.import_id(r#type, &old));
        assert_eq!(found.unwrap_or_default(), id, "{type} {values}");
    }
}

#[test]
fn an_unknown_name_counts_only_for_the_same_block_in_another_module() {
    let project = project("", "");
    let old = [candidate("module.a.kubernetes_secret.x", "a")];
    for (address, pairs) in [
        ("module.b.kubernetes_secret.x", 1),
        ("module.b.kubernetes_secret.y", 0),
        ("module.b.kubernetes_secret.x[0]", 0),
    ] {
        let new = [candidate(address, UNKNOWN)];
        assert_eq!(renames::alike(&project, &old, &new).len(), pairs);
    }
}

#[test]
fn an_unknown_name_does_not_count_between_modules_that_other_names_tell_apart() {
    let of = |module: &str, names: [&str; 3]| {
        let blocks = ["x", "y", "z"].into_iter().zip(names);
        Vec::from_iter(blocks.map(|(label, name)| {
            candidate(&format!("module.{module}.kubernetes_secret.{label}"), name)
        }))
    };
    let old = of("acme", ["a", "b", "c"]);
    for (names, counts) in [
        ([UNKNOWN, UNKNOWN, UNKNOWN], true),
        ([UNKNOWN, "other", UNKNOWN], false),
        ([UNKNOWN, "other", "c"], true),
    ] {
        let new = of("globex", names);
        let pairs = renames::alike(&project("", ""), &old, &new);
        let is_ruled_out = renames::is_ruled_out(&pairs[0], &renames::told_apart(&old, &new));
        assert_eq!(is_ruled_out, !counts, "{names:?}");
        assert!(renames::title_of_blocks(&pairs).contains("only if module.globex is module.acme"));
    }
}

#[test]
fn a_rename_is_routine_only_within_one_listed_block_or_module() {
    let list = r#"up.allow_recreate = ["module.a.kubernetes_secret.x", "module.b[0]"]"#;
    let project = project("", list);
    for (old, new, expected) in [
        ("module.a[1].S.x[0]", "module.a[1].S.x[1]", true),
        ("module.a.S.x", "module.a.S.y", false),
        ("module.a.S.x", "module.b[0].S.x", false),
        ("module.b[0].S.x", "module.b[0].S.y", true),
        ("module.b[1].S.x", "module.b[1].S.y", false),
    ] {
        let at = |address: &str| candidate(&address.replace('S', "kubernetes_secret"), "a");
        let rename = Rename {
            old: at(old),
            new: at(new),
        };
        assert_eq!(
            renames::is_routine(&project, &rename),
            expected,
            "{old} {new}"
        );
    }
}

#[test]
fn a_key_that_is_a_document_gets_advice_in_place_of_a_block() {
    let text = advice(
        "",
        r#"S.x["apiVersion:v1,a:1"]>S.x["apiVersion:v1,a:2"]"#,
        &[],
    );
    assert!(
        text.contains("Key it by kind") && !text.contains("moved"),
        "{text}"
    );
}

#[test]
fn a_stored_key_is_gone_only_if_the_code_surely_lacks_it() {
    let project = project(
        "resource \"a_b\" \"many\" { count = 1 }\nresource \"a_b\" \"one\" {}",
        "",
    );
    for (address, keys, expected) in [
        ("a_b.many[0]", json!([0]), Some(true)),
        ("a_b.many[1]", json!([0]), Some(false)),
        ("a_b.many[1]", json!(null), None),
        ("a_b.many", json!([0]), None),
        ("a_b.many", json!(["a"]), Some(false)),
        ("a_b.one", json!(null), Some(true)),
        ("a_b.one[0]", json!(null), None),
        ("a_b.one[1]", json!(null), Some(false)),
    ] {
        let mut answer = Evaluated::default();
        answer.values.insert("value".to_owned(), keys);
        let answers = BTreeMap::from([("a_b.many".parse().unwrap(), answer)]);
        let found =
            expansion::keeps_key(&project.workspace, &address.parse().unwrap(), 0, &answers);
        assert_eq!(found, expected, "{address}");
    }
}

fn candidate(address: &str, name: &str) -> Candidate {
    let Instance {
        address, provider, ..
    } = instance(address, Value::Null);
    Candidate {
        object: Object::written(&address, &typed("ns", name)).unwrap(),
        address,
        provider,
        is_replaced: false,
        is_imported: false,
    }
}

/// `pairs` has `OLD>NEW` for each rename, with `S` for a Secret's type. `others` stay in the state.
fn advice(code: &str, pairs: &str, others: &[&str]) -> String {
    let spelled = |text: &str| text.replace('S', "kubernetes_secret");
    let mut renames = Vec::new();
    for pair in spelled(pairs).split_whitespace() {
        let (old, new) = pair.split_once('>').unwrap();
        renames.push(Rename {
            old: candidate(old, "a"),
            new: candidate(new, "a"),
        });
    }
    let old = || renames.iter().map(|rename| rename.old.address.clone());
    let doomed = Vec::from_iter(old().map(|address| Change::new(address, Action::Delete)));
    let stored = old().map(|address| address.to_string());
    let stored = stored.chain(others.iter().map(|other| spelled(other)));
    let facts = Facts {
        project: &project(code, ""),
        request: &Request::default(),
        state: &state_of(stored.map(|address| instance(&address, Value::Null))),
        done: &Done::default(),
    };
    let text = blocks::to_keep(facts, &renames, &doomed).lines.join(" ");
    let words = Vec::from_iter(text.split_whitespace());
    words.join(" ").replace("kubernetes_secret", "S")
}

#[test]
fn the_widest_move_that_terraform_accepts_is_advised() {
    let declared = r#"resource "kubernetes_secret" "x" {}"#;
    for (code, pairs, others, expected) in [
        (
            "",
            "module.a[0].S.x>module.b[0].S.x module.a[1].module.c.S.y>module.b[1].module.c.S.y",
            &[][..],
            "module.a>module.b",
        ),
        (
            "",
            "module.a.S.x>module.b[0].S.x",
            &[],
            "module.a>module.b[0]",
        ),
        (
            "",
            "module.a.S.x>module.b.S.x module.a.S.y>module.c.S.y",
            &[],
            "module.a.S.x>module.b.S.x module.a.S.y>module.c.S.y",
        ),
        (
            "",
            "module.a.S.x>module.b.S.x",
            &["module.b.S.z"],
            "module.a.S.x>module.b.S.x",
        ),
        ("", "S.x>module.b.S.x", &[], "S.x>module.b.S.x"),
        (
            "",
            "module.a.S.x>module.p.module.a.S.x",
            &[],
            "module.a>module.p.module.a",
        ),
        (
            "",
            "module.p.module.a.S.x>module.a.S.x",
            &[],
            "module.p.module.a>module.a",
        ),
        ("", "S.x[0]>S.y[0] S.x[1]>S.y[1]", &[], "S.x>S.y"),
        (declared, "S.x[0]>S.y[0]", &[], "S.x[0]>S.y[0]"),
        (declared, r#"S.x[0]>S.x["a"]"#, &[], r#"S.x[0]>S.x["a"]"#),
    ] {
        let block = |pair: &str| format!("moved {{ from = {} }}", pair.replace('>', " to = "));
        let expected = Vec::from_iter(expected.split_whitespace().map(block));
        assert_eq!(advice(code, pairs, others), expected.join(" "), "{pairs}");
    }
}

#[test]
fn a_removed_block_is_advised_only_if_it_forgets_nothing_else() {
    let import = r#"import { to = S_v1.x[0] id = "ns/a" }"#;
    let removed = "removed { from = S.x lifecycle { destroy = false } }";
    let pair = "S.x[0]>S_v1.x[0]";
    assert_eq!(advice("", pair, &[]), format!("{removed} {import}"));
    let by_hand = format!("# First run: state rm 'S.x[0]' {import}");
    assert_eq!(advice("", pair, &["S.x[1]"]), by_hand);
}

#[test]
fn an_object_that_the_plan_deletes_is_not_to_be_imported() {
    let named = |address, name: &str| instance(address, json!({"name": name, "id": "i"}));
    let advice = |deleted: Instance, is_still_stored: bool| {
        let state = state_of(is_still_stored.then(|| deleted.clone()));
        let new = instance("aws_iam_role.new", json!({"name": "a"}));
        let address = new.address.clone();
        let planned = Planned {
            after: state_of([new]),
            deleted: vec![deleted],
        };
        renames::advice_against_import(&state, &planned, &address).unwrap_or_default()
    };
    assert!(advice(named("aws_iam_role.old", "a"), false).starts_with("this run has deleted"));
    assert!(advice(named("aws_iam_role.old", "a"), true).starts_with("the state has"));
    assert_eq!(advice(named("aws_iam_role.old", "b"), false), "");
    assert_eq!(advice(named("aws_iam_user.old", "a"), false), "");
    assert_eq!(advice(named("aws_iam_role.new", "a"), true), "");
}

fn update(before: Value, after: Value) -> Edit {
    Edit {
        before,
        after,
        ..Edit::default()
    }
}

#[test]
fn a_version_step_is_held_against_its_clouds_rules() {
    let eks = "aws_eks_cluster";
    let gke = "google_container_cluster";
    let ack = "alicloud_cs_managed_kubernetes";
    for (r#type, from, running, to, is_forbidden) in [
        (eks, "1.30", "", "1.31", false),
        (eks, "1.30", "", "1.32", true),
        (eks, "1.30", "", "1.29", true),
        ("azurerm_kubernetes_cluster", "1.30.4", "", "1.32", true),
        ("azurerm_kubernetes_cluster", "1.30.4", "", "1.30.9", false),
        (gke, "1.29", "1.31.5-gke.100", "1.32", false),
        (gke, "1.29", "1.31.5-gke.100", "1.30", false),
        (gke, "1.29", "1.31.5-gke.100", "1.33", true),
        (gke, "1.29", "1.31.5-gke.100", "latest", false),
        (ack, "1.28.3-aliyun.1", "", "1.30.1-aliyun.1", false),
        (ack, "1.30.1-aliyun.1", "", "1.32.1-aliyun.1", true),
        ("scaleway_k8s_cluster", "1.30", "", "1.33", false),
    ] {
        let rules = &UPGRADES.clusters[r#type];
        let name = &rules.version[1..];
        let edit = update(
            json!({name: from, "master_version": running}),
            json!({name: to}),
        );
        let found = upgrades::forbidden_step(rules, &edit);
        assert_eq!(found.is_some(), is_forbidden, "{type} {from} {to}");
    }
}

#[test]
fn tags_and_more_nodes_evict_no_pod() {
    let size = |size: u32| json!([{"desired_size": size, "max_size": 9}]);
    for (name, before, after, evicts) in [
        ("version", json!("1.30"), json!("1.31"), true),
        ("version", json!("1.30"), json!("1.30"), false),
        ("tags", json!(null), json!({"team": "a"}), false),
        ("scaling_config", size(2), size(3), false),
        ("scaling_config", size(3), size(2), true),
    ] {
        let edit = update(json!({name: before}), json!({name: after}));
        assert_eq!(upgrades::evicts_pods(&edit), evicts, "{name} {after}");
    }
}
