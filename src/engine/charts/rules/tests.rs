use serde_json::json;

use super::*;

use crate::ports::charts::{ChartTraits, InstalledRelease, Rendering};

fn object(kind: &str, data: Value) -> Value {
    json!({"kind": kind, "metadata": {"name": "a", "namespace": "n"}, "data": data})
}

fn claim() -> Value {
    object("PersistentVolumeClaim", Value::Null)
}

fn planned(before: Value, after: Value) -> PlannedRelease {
    PlannedRelease {
        before,
        after,
        ..PlannedRelease::default()
    }
}

fn rendering(first: &[Value], second: &[Value]) -> Rendering {
    Rendering {
        variants: vec![first.to_vec(), second.to_vec()],
        definitions: Vec::new(),
        traits: Some(ChartTraits::default()),
        local_path: None,
    }
}

fn upgrade(old: &[Value], planned: &PlannedRelease, rendering: Result<&Rendering, &str>) -> Effect {
    let installed = InstalledRelease {
        revision: Some(2),
        objects: old.to_vec(),
        ..InstalledRelease::default()
    };
    let evidence = Evidence {
        address: &"helm_release.a".parse().unwrap(),
        planned,
        capabilities: &Capabilities::default(),
        installed: Some(&installed),
        rendering,
        hides_values: false,
    };
    evidence.effect(&Live::new())
}

#[test]
fn a_claim_is_in_doubt_unless_the_rendering_shows_its_fate_or_nothing_that_is_rendered_changes() {
    let new_values = planned(json!({}), json!({"values": ["a: 1"]}));
    let new_timeout = planned(json!({"set": []}), json!({"timeout": 1}));
    let postrendered = planned(json!({}), json!({"postrender": {"binary_path": "a"}}));
    let stays = rendering(&[claim()], &[claim()]);
    let goes = rendering(&[], &[]);
    let varies = rendering(&[claim()], &[]);
    let mut conditional = stays.clone();
    conditional.traits = Some(ChartTraits {
        conditional_kinds: ["PersistentVolumeClaim".to_owned()].into(),
        ..ChartTraits::default()
    });
    let mut hook = claim();
    hook["metadata"]["name"] = "scratch".into();
    hook["metadata"]["annotations"] = json!({"helm.sh/hook": "pre-install,pre-upgrade"});
    let hooked = rendering(&[claim(), hook.clone()], &[claim(), hook]);
    let cases = [
        (&new_values, Ok(&stays), (0, 0)),
        (&new_values, Ok(&goes), (1, 0)),
        (&new_values, Ok(&hooked), (1, 0)),
        (&new_values, Ok(&varies), (0, 1)),
        (&new_values, Ok(&conditional), (0, 1)),
        (&new_values, Err("why"), (0, 1)),
        (&new_timeout, Err("why"), (0, 0)),
        (&postrendered, Ok(&goes), (0, 1)),
        (&postrendered, Ok(&stays), (0, 1)),
    ];
    for (number, (planned, rendering, expected)) in cases.into_iter().enumerate() {
        let removals = upgrade(&[claim()], planned, rendering).removals;
        assert_eq!(
            (removals.certain.len(), removals.possible.len()),
            expected,
            "case {number}"
        );
    }
}

#[test]
fn a_chart_that_cannot_be_searched_puts_a_claim_in_doubt_if_the_installed_one_uses_lookup() {
    for (kind, uses_lookup, expected) in [
        ("PersistentVolumeClaim", true, 1),
        ("Namespace", true, 1),
        ("PersistentVolumeClaim", false, 0),
        ("StatefulSet", true, 0),
    ] {
        let objects = vec![object(kind, Value::Null)];
        let mut unsearched = rendering(&objects, &objects);
        unsearched.traits = None;
        let installed = InstalledRelease {
            objects,
            uses_lookup,
            ..InstalledRelease::default()
        };
        let evidence = Evidence {
            address: &"helm_release.a".parse().unwrap(),
            planned: &PlannedRelease::default(),
            capabilities: &Capabilities::default(),
            installed: Some(&installed),
            rendering: Ok(&unsearched),
            hides_values: false,
        };
        let possible = evidence.effect(&Live::new()).removals.possible;
        assert_eq!(possible.len(), expected, "{kind} {uses_lookup}");
    }
}

#[test]
fn a_value_is_shown_only_if_it_is_neither_made_up_nor_possibly_secret() {
    let secret = object("Secret", json!({"login": "aHVudGVyMg=="}));
    let map = |size: u8, url: &str, salt: &str| {
        object("ConfigMap", json!({"size": size, "url": url, "salt": salt}))
    };
    let old = [secret.clone(), map(1, "db", "a")];
    let new = rendering(
        &[secret.clone(), map(2, "me:hunter2@db", "b")],
        &[secret, map(2, "me:hunter2@db", "c")],
    );
    for (has_secrets, size) in [
        (false, "  data.size: 1 -> 2"),
        (true, "  data.size: changed"),
    ] {
        let planned = PlannedRelease {
            has_secrets,
            ..PlannedRelease::default()
        };
        let expected = [
            "update ConfigMap n/a",
            size,
            "  data.url: changed",
            "left out: fields that the chart makes up anew, in ConfigMap n/a",
        ];
        assert_eq!(upgrade(&old, &planned, Ok(&new)).lines, expected);
    }
}

#[test]
fn the_renderings_get_the_values_that_helm_would_use() {
    let installed = InstalledRelease {
        values: json!({"old": 1}),
        defaults: json!({"default": 1}),
        ..InstalledRelease::default()
    };
    let variants = |before, after| {
        arguments::variants(
            &planned(before, after),
            Some(&installed),
            &Capabilities::default(),
        )
    };
    let old = r#"{"old":1}"#;
    for (after, expected) in [
        (json!({"values": ["a: 1"]}), json!(["a: 1"])),
        (json!({"values": []}), json!([old])),
        (json!({"reset_values": true}), json!([])),
        (json!({"set_wo_revision": 1}), json!([])),
        (
            json!({"values": ["a: 1"], "reuse_values": true}),
            json!([r#"{"default":1}"#, old, "a: 1"]),
        ),
    ] {
        assert_eq!(variants(json!({}), after).unwrap()[0]["values"], expected);
    }

    assert!(variants(json!({}), json!({"values": [UNKNOWN]})).is_err());
    let set = |value: &str| json!({"set": [{"name": "on", "value": value}]});
    let both = variants(set("true"), set(UNKNOWN)).unwrap();
    assert_eq!(both[0]["set"], set("true")["set"]);
    assert_eq!(both[1]["set"], set("false")["set"]);
}

#[test]
fn whatever_may_take_claims_along_is_in_doubt_like_a_claim() {
    let new_values = planned(json!({}), json!({"values": ["a: 1"]}));
    for (kind, is_doubted, is_deleted_as_hook) in [
        ("Namespace", true, true),
        ("CustomResourceDefinition", true, false),
        ("StatefulSet", true, true),
        ("Cluster", true, true),
        ("ConfigMap", false, false),
    ] {
        let old = [object(kind, Value::Null)];
        let unrendered = upgrade(&old, &new_values, Err("why")).removals;
        assert_eq!(!unrendered.possible.is_empty(), is_doubted, "{kind}");

        // The claim beside it is not conditional, and so is not in doubt.
        let both = [old[0].clone(), claim()];
        let mut conditional = rendering(&both, &both);
        conditional.traits = Some(ChartTraits {
            conditional_kinds: [kind.to_owned()].into(),
            ..ChartTraits::default()
        });
        let possible = upgrade(&both, &new_values, Ok(&conditional))
            .removals
            .possible;
        assert_eq!(possible.len(), usize::from(is_doubted), "{kind}");

        let mut hooks = old;
        hooks[0]["metadata"]["annotations"] = json!({"helm.sh/hook": "pre-upgrade"});
        let hooked = upgrade(&[], &new_values, Ok(&rendering(&hooks, &hooks))).removals;
        assert_eq!(!hooked.certain.is_empty(), is_deleted_as_hook, "{kind}");
    }
}

#[test]
fn write_only_values_get_stand_ins_if_the_provider_sends_them() {
    let installed = InstalledRelease {
        values: json!({"disk": {"on": true}, "pin": "hunter2"}),
        ..InstalledRelease::default()
    };
    let names = ["pin".to_owned(), "disk.on".to_owned()];
    let sent = json!([{"name": "pin", "value": "unknown1"}, {"name": "disk.on", "value": "false"}]);
    for (revision, expected) in [(1, Value::Null), (2, sent)] {
        let mut planned = planned(
            json!({"set_wo_revision": 1}),
            json!({"set_wo_revision": revision}),
        );
        arguments::add_write_only(&mut planned, &names, Some(&installed));
        let variants = arguments::variants(&planned, Some(&installed), &Capabilities::default());
        assert_eq!(variants.unwrap()[1]["set_sensitive"], expected);
    }
}

#[test]
fn an_unread_upgrade_needs_consent_unless_the_cluster_cannot_be_asked() {
    for (action, has_answered, layer, expected) in [
        (Action::Update, false, Layer::Tcp, true),
        (Action::Update, false, Layer::Dns, true),
        (Action::Update, false, Layer::Tls, true),
        (Action::Update, false, Layer::ExecPlugin, true),
        (Action::Update, true, Layer::Forbidden, true),
        (Action::Update, false, Layer::Unauthorized, false),
        (Action::Create, false, Layer::Tcp, false),
        (Action::Create, true, Layer::Tcp, true),
        (Action::Create, true, Layer::Forbidden, false),
    ] {
        let change = Change::new("helm_release.a".parse().unwrap(), action);
        let fault = Fault {
            layer,
            detail: "why".to_owned(),
        };
        let effect = unread(&change, action == Action::Create, has_answered, &fault);
        assert_eq!(
            effect.removals.unread.is_some(),
            expected,
            "{action:?} {layer:?}"
        );
    }
}

#[test]
fn a_replacement_may_take_over_a_release_only_under_another_name() {
    let change = Change::new("helm_release.a".parse().unwrap(), Action::Replace);
    for (namespace, name, upgrade_install, expected) in [
        ("n", "b", true, true),
        ("m", "a", true, true),
        ("n", "a", true, false),
        ("n", "b", false, false),
    ] {
        let planned = planned(
            json!({"namespace": "n", "name": "a"}),
            json!({"namespace": namespace, "name": name, "upgrade_install": upgrade_install}),
        );
        let found = adopted_name(&change, &planned);
        assert_eq!(
            found.is_some(),
            expected,
            "{namespace}/{name} {upgrade_install}"
        );
    }
}
