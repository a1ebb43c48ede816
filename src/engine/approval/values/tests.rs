//! Which values count as those that were agreed.
//!
//! A change is written as the list of its sides: the argument's value before, its value after, what
//! is unknown of that, and what is sensitive. If the value before is null, the resource is new.

use serde_json::{Value, json};

use super::*;
use crate::engine::tests::decisions::project;
use crate::project::Project;

const CODE: &str = r#"
variable "ci_job" {}
resource "x" "plain" { a = 1 }
resource "x" "tagged" { a = { job = var.ci_job } }
resource "x" "reader" { a = { k = 1, copy = x.plain.tags } }
output "fixed" { value = 1 }
output "reported" { value = x.plain.id }
"#;

fn edits_of(edited: Edited, attribute: &str, sides: &Value) -> Edits {
    let side = |index: usize| json!({ attribute: sides[index] });
    let edit = Edit {
        before: if sides[0].is_null() {
            Value::Null
        } else {
            side(0)
        },
        after: side(1),
        after_unknown: side(2),
        after_sensitive: side(3),
        ..Edit::default()
    };
    [(edited, edit)].into()
}

fn resource(name: &str, sides: &Value) -> Edits {
    let address = format!("x.{name}").parse().unwrap();
    edits_of(Edited::Resource(address), "a", sides)
}

/// The agreed values pass through JSON, as those of an approval do.
fn differs(project: &Project, horizon: Horizon, agreed: &Edits, now: &Edits) -> bool {
    let mut exemptions = Exemptions::new(project, horizon);
    let agreed = AgreedValues::new("salt".to_owned(), agreed, &mut exemptions);
    let stored: AgreedValues = serde_json::from_value(json!(agreed)).unwrap();
    assert_eq!(stored, agreed);
    let differences = stored.differences(now, &mut exemptions, &Blocks::new());
    !differences.is_empty()
}

#[track_caller]
fn assert_table(name: &str, expected: bool, table: &Value) {
    let project = project(CODE, "");
    for row in table.as_array().unwrap() {
        let agreed = resource(name, &row[0]);
        let now = resource(name, &row[1]);
        let found = differs(&project, Horizon::AnotherJob, &agreed, &now);
        assert_eq!(found, expected, "{row}");
    }
}

#[test]
fn a_value_that_was_not_agreed_to_is_found() {
    let table = json!([
            [[1, 2], [1, 3]],
            [[1, 2], [1, 1]],
            [[1, 2], [1, null, true]],
            [[1, null], [1, 2]],
            [[null, 1], [null, "1"]],
            [[null, null], [null, false]],
            [[null, 1], [null, null]],
            [[null, [1, 2]], [null, [2, 1]]],
            [[null, [1, 2]], [null, [1]]],
            [[null, {"k": 1}], [null, {"k": 1, "l": 2}]],
            [[null, {"k": 1}], [null, {"k": 1}, {"l": true}]],
            [[null, {"k": 1}], [null, "text"]],
    // One unknown part does not allow the other parts to differ.
            [[null, {"k": 1}, {"l": true}], [null, {"k": 2, "l": 2}]],
            [[null, [1, null], [false, true]], [null, [2, 3]]],
            [[null, [1, null], [false, true]], [null, [1, 2, 3]]],
            // The plan would now undo what someone has done since.
            [[1, 1], [2, 1]],
            [[1, 1], [1, null]],
            [[[1], [1]], [[1, 2], [1]]],
            [["text", "text"], ["text", {}]],
            [[{"k": 1}, {"k": 2}], [{"k": 1, "l": 1}, {"k": 2}]],
            // A replacement has shrunk to an update with another value.
            [[null, 2], [1, 3]],
            // An update has become a creation with another value.
            [[{"k": 1, "l": 1}, {"k": 2, "l": 1}], [null, {"k": 3, "l": 1}]],
        ]);
    assert_table("plain", true, &table);
}

#[test]
fn what_was_unknown_or_is_not_touched_is_no_difference() {
    let table = json!([
        [[1, 2], [1, 2]],
        [[1, 2], [2, 2]],
        [[1, 1], [5, 5]],
        [[1, null, true], [1, 5]],
        [[null, {}, {"k": true}], [null, {"k": 1}]],
        [[null, [2, null], [false, true]], [null, [1, 2]]],
        [[null, [2, null], [false, true]], [null, [2]]],
        [[[2], [2, null], [false, true]], [[2], [1, 2]]],
        [[null, null], [null, []]],
        [[[1], []], [[1], null]],
        [[null, {"any": 1, "untouched": []}], [null, {"any": 1}]],
        [
            [[{"revision": 1}], [{"revision": 1}], [{"k": true}]],
            [[{"revision": 7}], [{"revision": 7, "k": 2}]],
        ],
        // The provider has stored a new object in its own spelling, or with a default of its own.
        [[null, "ABC"], ["abc", "abc"]],
        [[null, "ABC"], ["abc", "ABC"]],
        [[null, null], ["default", null]],
        // An update has become a creation, which sets the untouched members too.
        [[{"k": 1, "l": 1}, {"k": 2, "l": 1}], [null, {"k": 2, "l": 1}]],
    ]);
    assert_table("plain", false, &table);
}

#[test]
fn an_exempt_member_may_differ_but_its_siblings_may_not() {
    let free = json!([
        [[null, {"job": 1, "k": 1}], [null, {"job": 2, "k": 1}]],
        [[{"job": 1}, {"job": 1}], [{"job": 1}, {"job": 2}]],
        [[null, {}], [null, {"job": 2}]],
    ]);
    assert_table("tagged", false, &free);
    let bound = json!([[[null, {"job": 1, "k": 1}], [null, {"job": 2, "k": 2}]]]);
    assert_table("tagged", true, &bound);
}

#[test]
fn what_a_provider_computes_is_bound_unless_an_argument_is_exempt() {
    let project = project(CODE, "");
    for (name, now, expected) in [
        ("plain", json!([1, 3]), true),
        ("plain", json!([1, null, true]), false),
        ("tagged", json!([1, 3]), false),
    ] {
        let edited = Edited::Resource(format!("x.{name}").parse().unwrap());
        let agreed = edits_of(edited.clone(), "computed", &json!([1, 2]));
        let now = edits_of(edited, "computed", &now);
        let found = differs(&project, Horizon::AnotherJob, &agreed, &now);
        assert_eq!(found, expected, "{name}");
    }
}

#[test]
fn secrets_and_values_of_the_job_are_compared_only_within_one_run() {
    let project = project(CODE, "");
    for (name, agreed, now) in [
        (
            "plain",
            json!([1, 2, null, true]),
            json!([1, 3, null, true]),
        ),
        (
            "plain",
            json!([1, 1, null, true]),
            json!([1, 3, null, true]),
        ),
        (
            "tagged",
            json!([null, {"job": 1}]),
            json!([null, {"job": 2}]),
        ),
    ] {
        let agreed = resource(name, &agreed);
        let now = resource(name, &now);
        assert!(differs(&project, Horizon::SameRun, &agreed, &now));
        assert!(!differs(&project, Horizon::AnotherJob, &agreed, &now));
    }
}

#[test]
fn an_output_is_bound_unless_it_reports_on_a_resource_or_may_differ() {
    for (name, stages_toml, expected) in [
        ("fixed", "", true),
        ("fixed", "[approval]\nmay_differ = 'output.fixed'", false),
        ("reported", "", false),
    ] {
        let output = |sides| edits_of(Edited::Output(name.to_owned()), "value", &sides);
        let project = project(CODE, stages_toml);
        let agreed = output(json!([1, 1]));
        let found = differs(
            &project,
            Horizon::AnotherJob,
            &agreed,
            &output(json!([1, 2])),
        );
        assert_eq!(found, expected, "{name} {stages_toml}");
    }
}

#[test]
fn only_what_a_change_sets_gets_a_digest_and_a_large_value_gets_one() {
    let project = project(CODE, "");
    let mut exemptions = Exemptions::new(&project, Horizon::AnotherJob);
    let large: Vec<_> = (0..1000).collect();
    let sides = json!([
        {"same": 1, "secret": 1},
        {"same": 1, "secret": 2, "large": large},
        {"unknown": true},
        {"secret": true},
    ]);
    let edits = resource("plain", &sides);
    let agreed = AgreedValues::new("salt".to_owned(), &edits, &mut exemptions);
    let mut stored = json!(agreed)["bound"]["x.plain"]["attributes"]["a"].take();
    assert_eq!(stored["large"].take().as_str().unwrap().len(), 32);
    assert_eq!(
        stored,
        json!({"large": null, "secret": "any", "unknown": "any"})
    );
    let unbound = agreed.unbound(&edits, &mut exemptions);
    assert_eq!(unbound, ["x.plain.a.secret (sensitive)"]);

    let mut other = sides.clone();
    other[1]["large"][999] = json!(0);
    let other = resource("plain", &other);
    assert!(!differs(&project, Horizon::AnotherJob, &edits, &edits));
    assert!(differs(&project, Horizon::AnotherJob, &edits, &other));
}

#[test]
fn a_value_accepted_after_a_hook_replaces_the_agreed_one() {
    let project = project(CODE, "");
    let mut exemptions = Exemptions::new(&project, Horizon::AnotherJob);
    let [first, second] = [2, 3].map(|value| resource("plain", &json!([1, value])));
    let mut agreed = AgreedValues::new("salt".to_owned(), &first, &mut exemptions);
    let done = BTreeSet::new();
    for difference in agreed.differences(&second, &mut exemptions, &done) {
        assert_eq!(difference.to_string(), "x.plain.a");
        agreed.accept(&difference, &second[&difference.edited], &mut exemptions);
    }
    assert_eq!(agreed.differences(&second, &mut exemptions, &done).len(), 0);
    assert_eq!(agreed.differences(&first, &mut exemptions, &done).len(), 1);
}

#[test]
fn a_sensitive_or_unknown_item_frees_no_other_item_of_its_list() {
    let pair = |agreed: Value, now: Value, marks: Value| {
        json!([[null, agreed, null, marks], [null, now, null, marks]])
    };
    let second = || json!([false, true]);
    let bound = json!([
        pair(json!([1, 9]), json!([2, 9]), second()),
        pair(json!([9, 1]), json!([9, 2]), json!([true, false])),
        pair(
            json!([1, 1, 9]),
            json!([1, 2, 9]),
            json!([false, false, true])
        ),
        pair(
            json!([{"v": 1}, {"v": 9}]),
            json!([{"v": 2}, {"v": 9}]),
            json!([{}, {"v": true}])
        ),
        [
            [null, [1, 1, null], [false, false, true]],
            [null, [1, 2, 3]]
        ],
    ]);
    assert_table("plain", true, &bound);
    let free = json!([
        pair(json!([1, 9]), json!([1, 8]), second()),
        [
            [null, [1, 9], null, [false, true]],
            [null, [8, 1], null, [true, false]]
        ],
        [[null, [null, 1], [true, false]], [null, [1, 2]]],
    ]);
    assert_table("plain", false, &free);

    let project = project(CODE, "");
    let mut exemptions = Exemptions::new(&project, Horizon::AnotherJob);
    let edits = resource("plain", &json!([null, [1, 9], null, second()]));
    let unbound = AgreedValues::default().unbound(&edits, &mut exemptions);
    assert_eq!(unbound, ["x.plain.a[1] (sensitive)"]);
}

#[test]
fn an_empty_object_inside_an_argument_is_a_value_unless_a_provider_spells_it() {
    let large: Vec<_> = (0..100).collect();
    let bound = json!([
        [[null, {"k": 1}], [null, {"k": 1, "all": {}}]],
        [[null, {"k": 1, "all": {}}], [null, {"k": 1}]],
        [[{"k": 1}, {"k": 2}], [{"k": 1}, {"k": 2, "all": {}}]],
        [[{"k": {"l": 1}}, {"k": null}], [{"k": {"l": 1}}, {"k": {}}]],
        [[{"k": {"l": 1}}, {"k": {}}], [{"k": {"l": 1}}, {"k": null}]],
        [[null, {"k": large}], [null, {"k": large, "all": {}}]],
    ]);
    assert_table("plain", true, &bound);
    let free = json!([
        [[null, {"k": 1, "all": {}}], [null, {"k": 1, "all": {}}]],
        [[null, null], [null, {}]],
        [[{"k": 1}, null], [{"k": 1}, {}]],
        // The object has been made, and the provider has stored it in its own spelling.
        [[null, {"k": 1}], [{"k": 1}, {"k": 1, "all": {}}]],
    ]);
    assert_table("plain", false, &free);
    let copied = json!([[[null, {"k": 1}], [null, {"k": 1, "copy": {}}]]]);
    assert_table("reader", false, &copied);
}
