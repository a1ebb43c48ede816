//! What an approval covers, and what it is tied to.

use super::{Case, edit, verdict};
use crate::engine::approval::{Approval, Item, Proposal, Subject};
use crate::model::change::{Action, Change};
use crate::model::event::Command;

/// An approval file in format version 1. Every later release must be able to open it.
const VERSION_1: &str = r#"{"format_version": 1, "command": "up", "environment": "prod",
    "workspace": "default", "configuration_digest": "c", "variables_digest": "v",
    "lineage": "l",
    "changes": [{"address": "a.replaced", "action": "replace"},
                {"address": "a.updated", "action": "update"}],
    "deferred": ["module.m.a.later"]}"#;

#[test]
fn an_approval_covers_its_changes_and_lesser_ones_only() {
    let approval = Approval::parse(VERSION_1.as_bytes()).unwrap();
    for (address, action, covered) in [
        ("a.updated", Action::Update, true),
        ("a.updated", Action::Replace, false),
        ("a.updated", Action::Delete, false),
        ("a.updated[0]", Action::Update, false),
        ("a.replaced", Action::Create, true),
        ("a.replaced", Action::Forget, false),
        ("module.m[\"k\"].a.later[1]", Action::Create, true),
        ("module.m.a.later", Action::Update, false),
        ("module.m.a.later", Action::Delete, false),
        ("a.other", Action::Create, false),
        ("a.replaced", Action::Update, true),
        ("a.replaced", Action::Delete, true),
        ("a.replaced", Action::Import, false),
        ("a.updated", Action::Move, true),
        ("a.other", Action::Move, false),
    ] {
        let item = Item::new(&address, action);
        assert_eq!(approval.proposal.covers(&item), covered, "{item}");
    }
}

#[test]
fn an_older_approval_is_read_as_one_with_no_ids_and_no_values() {
    let approval = Approval::parse(VERSION_1.as_bytes()).unwrap();
    let mut expected: serde_json::Value = serde_json::from_str(VERSION_1).unwrap();
    expected["ids"] = serde_json::json!([]);
    expected["values"] = serde_json::json!({"salt": "", "bound": {}});
    assert_eq!(serde_json::to_value(approval).unwrap(), expected);
}

#[test]
fn a_replacement_is_tied_to_its_object_when_the_resource_gains_or_loses_count() {
    for (stored, planned, is_found) in [
        ("a.db", "a.db[0]", true),
        ("a.db[0]", "a.db", true),
        ("a.db", "a.db[1]", false),
    ] {
        let mut state = Case::new(r#"resource "a" "db" {}"#, "").state;
        edit(&mut state, |all| all[0].address = stored.parse().unwrap());
        let mut proposal = Proposal::default();
        proposal
            .changes
            .insert(Item::new(&planned, Action::Replace));
        let objects = proposal.objects(&state, &[Action::Replace]);
        assert_eq!(!objects.is_empty(), is_found, "{stored} as {planned}");
    }
}

#[test]
fn a_later_format_is_refused_by_its_number() {
    assert!(
        Approval::parse(br#"{"format_version": 2}"#)
            .unwrap_err()
            .contains("version 2")
    );
}

pub fn subject() -> Subject {
    serde_json::from_str(VERSION_1).unwrap()
}

#[test]
fn an_approval_fits_only_the_run_that_it_was_made_for() {
    let approval = Approval::parse(VERSION_1.as_bytes()).unwrap();
    let edits: [(fn(&mut Subject), _); 6] = [
        (|_| {}, "ok"),
        (|subject| subject.command = Command::Down, "is for `up`"),
        (
            |subject| subject.environment = None,
            "another environment: prod",
        ),
        (
            |subject| subject.workspace.push('x'),
            "another Terraform workspace",
        ),
        (
            |subject| subject.configuration_digest.clear(),
            "the configuration has",
        ),
        (
            |subject| subject.variables_digest.clear(),
            "the variables have",
        ),
    ];
    for (edit, expected) in edits {
        let mut now = subject();
        edit(&mut now);
        let found = verdict(approval.check(&now));
        assert!(found.contains(expected), "{found}");
    }
}

#[test]
fn a_read_needs_no_approval_and_an_import_beside_an_update_needs_its_own() {
    let read = Change::new("data.a.b".parse().unwrap(), Action::Read);
    let mut update = Change::new("a.b".parse().unwrap(), Action::Update);
    update.importing = true;
    let items = Item::all_of([&read, &update]);
    let items = Vec::from_iter(items.iter().map(Item::to_string));
    assert_eq!(items, ["update a.b", "import a.b"]);
}
