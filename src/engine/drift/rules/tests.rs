use serde_json::json;

use super::*;
use crate::engine::facts::Facts;
use crate::engine::tests::decisions::{Case, EKS, plan};

#[test]
fn an_attribute_has_drifted_if_the_refresh_and_the_plan_both_change_it() {
    let tags = |a, b| json!({"tags": {"a": a, "b": b}});
    let list = |items: &[u8]| json!({"rules": items});
    let none = json!({"tags": null});
    let policy = |text: &str| json!({"policy": text});
    let code = r#"resource "a" "b" { policy = timestamp() }"#;
    let case = Case::new(code, "");
    for (stored, found, planned, expected) in [
        (tags(1, 1), tags(2, 1), Some(tags(1, 1)), vec!["tags.a"]),
        (tags(1, 1), tags(2, 1), Some(tags(1, 3)), vec!["tags.a"]),
        (tags(1, 1), tags(2, 1), Some(tags(2, 3)), vec![]),
        (tags(1, 1), tags(2, 1), None, vec![]),
        (none.clone(), json!({"tags": {}}), Some(tags(1, 1)), vec![]),
        (
            none.clone(),
            tags(1, 1),
            Some(none),
            vec!["tags.a", "tags.b"],
        ),
        (list(&[1]), list(&[2, 1]), Some(list(&[1])), vec!["rules"]),
        (json!({"id": 1}), json!({"id": 2}), Some(json!({})), vec![]),
        (policy("a"), policy("b"), Some(json!({})), vec!["policy"]),
    ] {
        let refreshed = Refreshed {
            outside: Edit {
                before: stored.clone(),
                after: found.clone(),
                ..Edit::default()
            },
            planned: planned.clone().map(|after| Edit {
                before: found.clone(),
                after,
                after_unknown: json!({"id": true, "policy": true}),
                ..Edit::default()
            }),
        };
        let edits = edits(
            case.facts().project,
            &[("a.b".parse().unwrap(), refreshed)].into(),
        );
        let paths = Vec::from_iter(edits.into_values().flatten());
        assert_eq!(paths, expected, "{stored} {found} {planned:?}");
    }
}

#[test]
fn a_planned_change_is_drift_only_if_something_outside_terraform_has_caused_it() {
    let code = r#"
        resource "aws_instance" "web" {}
        resource "local_file" "file" {}
        resource "time_rotating" "clock" {}
    "#;
    let case = Case::new(code, "");
    let state = case.facts().state;
    for (sketch, has_drifted_attribute, is_unconfirmed, expected) in [
        ("+web", false, false, "deleted"),
        ("+web", false, true, "nothing"),
        ("+file", false, false, "pending"),
        ("+clock", false, false, "pending"),
        ("~web", true, false, "edited"),
        ("~web", false, false, "pending"),
        ("-web", false, false, "pending"),
    ] {
        let changes = case.changes(sketch);
        let address = changes[0].address.clone();

        let mut edits = Edits::new();
        if has_drifted_attribute {
            edits.insert(address.clone(), vec!["tags.a".to_owned()]);
        }
        let mut unconfirmed = BTreeSet::new();
        if is_unconfirmed {
            unconfirmed.insert(&address);
        }
        let mut drift = Drift::default();
        let evidence = Evidence {
            edits,
            unconfirmed,
            ..Evidence::default()
        };
        classify_changes(state, &plan(changes), &evidence, &mut drift);
        let found = match (&drift.drifted[..], &drift.pending[..]) {
            ([], []) => "nothing",
            ([], [_]) => "pending",
            ([drifted], []) if drifted.deleted => "deleted",
            ([_], []) => "edited",
            _ => panic!("{drift:?}"),
        };
        assert_eq!(found, expected, "{sketch}");
    }
}

#[test]
fn a_repair_takes_only_the_drifted_objects_that_have_a_remedy_and_shows_no_secret() {
    let release = "helm_release.app".parse().unwrap();
    let replicas = Field {
        wanted: Some("2".to_owned()),
        found: Some("0".to_owned()),
        ..Field::named("replicas")
    };
    let edited = |remedy| Finding::Drifted {
        fields: vec![replicas.clone()],
        remedy,
    };
    let deleted = Finding::Drifted {
        fields: Vec::new(),
        remedy: Ok(ObjectRepair::default()),
    };
    let refused = Finding::Failed(Fault {
        layer: Layer::Api,
        detail: "hunter2".to_owned(),
    });
    // The counts are those of the drifted objects, and of the ones that were not checked.
    for (finding, action, counts) in [
        (
            edited(Ok(ObjectRepair::default())),
            Some(Action::Update),
            (1, 0),
        ),
        (deleted, Some(Action::Create), (1, 0)),
        (edited(Err("it is a hook".to_owned())), None, (1, 0)),
        (Finding::NotServed, None, (0, 1)),
        (refused, None, (0, 1)),
    ] {
        for is_secret in [false, true] {
            let all = vec![Compared {
                object: "Deployment default/web".to_owned(),
                finding: finding.clone(),
            }];
            let mut drift = Drift::default();
            let repair = Repair::of(&release, 1, is_secret, all, &mut drift);
            let actions = Vec::from_iter(repair.items().iter().map(|item| item.action));
            assert_eq!(actions, Vec::from_iter(action), "{finding:?}");
            assert_eq!(
                (drift.drifted.len(), drift.not_checked.len()),
                counts,
                "{finding:?}"
            );

            let has_a_value =
                |text: String| text.contains("hunter2") || text.contains(r#"Some("2")"#);
            let shows_a_value = has_a_value(format!("{drift:?}"));
            assert_eq!(
                shows_a_value,
                !is_secret && has_a_value(format!("{finding:?}")),
                "{drift:?}"
            );
        }
    }
}

#[test]
fn a_release_that_terraform_may_change_is_not_repaired() {
    let case = Case::new(&format!(r#"{EKS}resource "helm_release" "app" {{}}"#), "");
    let Facts { project, state, .. } = case.facts();
    for (sketch, through, expected) in [
        ("", None, Some(false)),
        ("~vpc", None, Some(false)),
        ("~app", None, Some(true)),
        ("±eks", None, Some(true)),
        ("", Some(0), None),
    ] {
        let survey = Survey::new(project, state, plan(case.changes(sketch)), None);
        let request = Request {
            through,
            ..Request::default()
        };
        let releases = covered_releases(project, &request, state, &survey);
        let may_change = releases.first().map(|release| release.may_change);
        assert_eq!(may_change, expected, "{sketch} through {through:?}");
    }
}
