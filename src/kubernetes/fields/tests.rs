use super::*;

/// What differs between a live `spec` and the chart's, if each manager owns this set in `spec`.
fn compare(live: Value, chart: Value, sets: &[(&str, Value)]) -> (Vec<String>, Vec<Value>) {
    let names =
        json!({"controllers": [], "people": ["kubectl"], "helm": ["helm"], "bookkeeping": []});
    let managers = serde_json::from_value(names).unwrap();
    let entry =
        |(manager, set): &(&str, Value)| json!({"manager": manager, "fieldsV1": {"f:spec": set}});
    let entries = Value::from_iter(sets.iter().map(entry));
    let live = json!({"metadata": {"managedFields": entries}, "spec": live});
    let manifest = json!({"metadata": {}, "spec": chart});
    let correction = from_manifest(&live, &manifest, &managers, &|_| true);
    let differences = correction.differences.iter();
    let lines = differences.map(|difference| describe(difference, &live, &managers).to_string());
    (lines.collect(), correction.patch)
}

#[test]
fn an_added_field_counts_only_if_a_person_owns_it() {
    let sets = [
        ("helm", json!({"f:a": {}})),
        ("kubectl", json!({"f:b": {}})),
        ("operator", json!({"f:c": {}})),
    ];
    let (lines, patch) = compare(
        json!({"a": 1, "b": 2, "c": 3, "d": 4}),
        json!({"a": 1}),
        &sets,
    );
    assert_eq!(lines, ["spec.b is added (by kubectl)"]);
    assert_eq!(patch, [json!({"op": "remove", "path": "/spec/b"})]);
}

#[test]
fn a_field_that_the_server_takes_as_one_value_differs_whoever_has_added_to_it() {
    let live = json!({"selector": {"a": 1, "b": 2}});
    let sets = [("script", json!({"f:selector": {}}))];
    let (lines, _) = compare(live, json!({"selector": {"a": 1}}), &sets);
    assert_eq!(lines, ["spec.selector.b is added (by script)"]);
}

#[test]
fn a_list_gets_the_charts_items_in_their_order_and_keeps_those_of_programs() {
    let list = |names: &str| Value::from_iter(names.chars().map(|name| json!({"name": name})));
    let set = |name: char| json!({"f:env": {format!(r#"k:{{"name":"{name}"}}"#): {".": {}}}});
    let sets = [
        ("helm", set('a')),
        ("kubectl", set('k')),
        ("operator", set('o')),
    ];
    for (live, expected_line, expected_list) in [
        ("oac", "spec.env[b]", "oabc"),
        ("abkco", "spec.env[k] is added (by kubectl)", "abco"),
        ("boac", "spec.env", "aobc"),
    ] {
        let (lines, patch) = compare(
            json!({"env": list(live)}),
            json!({"env": list("abc")}),
            &sets,
        );
        assert_eq!(lines, [expected_line]);
        assert_eq!(patch[0]["value"], list(expected_list), "{live}");
    }
}

#[test]
fn a_member_that_has_displaced_one_of_the_charts_goes() {
    for (live, chart, removed) in [
        (json!({"valueFrom": 1}), json!({"value": 1}), true),
        (json!({"exec": 1}), json!({"httpGet": 1}), true),
        (json!({"exec": 1}), json!({"value": 1}), false),
        (
            json!({"type": 1, "rollingUpdate": 1}),
            json!({"type": 2}),
            true,
        ),
        (
            json!({"type": 1, "rollingUpdate": 1}),
            json!({"type": 1}),
            false,
        ),
    ] {
        let (_, patch) = compare(live.clone(), chart, &[]);
        assert_eq!(
            patch.iter().any(|step| step["op"] == "remove"),
            removed,
            "{live}"
        );
    }
}
