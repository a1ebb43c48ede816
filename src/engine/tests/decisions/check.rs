//! The checks of a program and of a saved plan.

use super::approval::subject;
use super::identity::seen_at;
use super::*;
use crate::engine::approval::values::AgreedValues;
use crate::engine::approval::{Approval, Item, Proposal};
use crate::engine::facts::request::Consent;
use crate::engine::facts::step::StepKind::{self, *};
use crate::engine::safety::check;
use crate::engine::safety::identity::EvidenceByProvider;
use crate::model::address::Target;
use crate::model::edits::{Edited, Edits};

const BEYOND_STEP: &str = "the plan reaches beyond its step";
const BEYOND_APPROVAL: &str = "the plan goes beyond the approval";
const MADE_AGAIN: &str = "the approval was made for other resources than the state has now";
const GUARDED: &str = "the plan would destroy the cluster aws_eks_cluster.eks";

fn case() -> Case {
    Case::on_eks("resource \"helm_release\" \"app\" {}\nresource \"helm_release\" \"web\" {}")
}

fn step(case: &Case, kind: StepKind, names: &str) -> Step {
    Step {
        kind,
        blocks: case.blocks(names),
        allowed: case.blocks(names),
        ..Step::default()
    }
}

fn of_plan(case: &Case, step: Option<&Step>, sketch: &str) -> String {
    let plan = plan(case.changes(sketch));
    verdict(check::plan(
        case.facts(),
        &plan,
        step,
        &EvidenceByProvider::new(),
    ))
}

fn of_program(case: &Case, sketch: &str) -> String {
    let step = Step {
        changes: case.changes(sketch),
        ..Step::default()
    };
    let mut program = Program::default();
    program.actions.push((None, program::Action::Step(step)));
    verdict(check::program(case.facts(), &program.work()))
}

fn approved(mut case: Case, sketch: &str, edit: fn(&mut Approval)) -> Case {
    let mut proposal = Proposal::default();
    proposal.changes.extend(Item::all_of(&case.changes(sketch)));
    let mut approval = Approval::new(
        subject(),
        &case.project,
        &case.state,
        proposal,
        AgreedValues::default(),
    );
    edit(&mut approval);
    case.request.consent = Consent::Approved(Box::new(approval));
    case
}

fn made_again(instance: &mut Instance) {
    instance.attributes["id"] = json!("another");
}

#[test]
fn a_plan_stays_within_its_step_and_a_destroy_plan_only_removes() {
    let case = case();
    for (kind, names, sketch, expected) in [
        (Build, "vpc app", "~vpc ±app", "ok"),
        (Build, "vpc app", "", "ok"),
        (Build, "vpc", "~vpc -app", BEYOND_STEP),
        (DestroyInCluster, "app web", "-app !web", "ok"),
        (DestroyInCluster, "app", "-app -web", BEYOND_STEP),
        (Destroy, "vpc", "±vpc", BEYOND_STEP),
        // If a plan without a refresh lacks an object's delete, the object would leave the state
        // without being deleted.
        (
            DestroyInCluster,
            "app web",
            "-app",
            "the plan shows no delete for helm_release.web",
        ),
        (Destroy, "eks vpc", "-vpc", "ok"),
        (Build, "eks", "-eks", GUARDED),
        (Destroy, "eks", "-eks", "ok"),
    ] {
        let found = of_plan(&case, Some(&step(&case, kind, names)), sketch);
        assert!(found.starts_with(expected), "{kind:?} {sketch}: {found}");
    }
}

#[test]
fn a_plan_for_part_of_a_step_must_delete_only_its_own_targets() {
    let case = case();
    let step = step(&case, DestroyInCluster, "app web");
    let mut plan = plan(case.changes("-app"));
    plan.request.scope = Scope::Targets(vec![Target::Resource(case.address("app"))]);
    let checked = check::plan(case.facts(), &plan, Some(&step), &EvidenceByProvider::new());
    assert_eq!(verdict(checked), "ok");
}

#[test]
fn a_refresh_may_only_move_and_needs_no_approval() {
    let case = approved(case(), "", |_| {});
    assert_eq!(of_plan(&case, None, ">vpc"), "ok");
    assert!(of_plan(&case, None, "~vpc").starts_with(BEYOND_STEP));
}

#[test]
fn no_plan_passes_whose_provider_leads_to_another_cluster() {
    let case = case();
    let plan = plan(Vec::new());
    for step in [None, Some(&step(&case, Build, "app"))] {
        for (name, passes) in [("eks", true), ("prod", false)] {
            let seen = [(case.provider_of("app").clone(), seen_at(name))].into();
            assert_eq!(
                check::plan(case.facts(), &plan, step, &seen).is_ok(),
                passes
            );
        }
    }
}

#[test]
fn a_program_and_a_plan_stay_within_the_approval() {
    let case = approved(case(), "~vpc ±app", |_| {});
    let step = step(&case, Build, "vpc app web");
    for (sketch, expected) in [
        ("~vpc ±app", "ok"),
        ("~app", "ok"),
        ("±vpc", BEYOND_APPROVAL),
        ("~vpc +web", BEYOND_APPROVAL),
    ] {
        assert_eq!(of_program(&case, sketch), expected, "{sketch}");
        assert_eq!(of_plan(&case, Some(&step), sketch), expected, "{sketch}");
    }
}

#[test]
fn what_the_run_has_created_may_be_tried_again_but_not_deleted() {
    let mut case = approved(case(), "+app +web", |_| {});
    case.done.created.insert(case.address("app"));
    for (sketch, expected) in [
        ("±app", "ok"),
        ("~app", "ok"),
        ("-app", BEYOND_APPROVAL),
        ("±web", BEYOND_APPROVAL),
    ] {
        assert_eq!(of_program(&case, sketch), expected, "{sketch}");
    }
}

#[test]
fn the_cluster_guard_applies_only_to_up_and_covers_changes_that_it_leaves_out() {
    let mut case = case();
    assert_eq!(of_program(&case, "-eks"), GUARDED);
    let program = Program {
        left_out: case.changes("-eks"),
        ..Program::default()
    };
    assert_eq!(
        verdict(check::program(case.facts(), &program.work())),
        GUARDED
    );
    case.request.destroys = true;
    assert_eq!(of_program(&case, "-eks"), "ok");
}

#[test]
fn an_approval_is_for_one_state_unless_there_was_none() {
    let other = approved(case(), "~vpc", |subject| subject.lineage.push('2'));
    let title = "the approval was made for another state";
    assert_eq!(of_program(&other, "~vpc"), title);
    let first = approved(case(), "~vpc", |subject| subject.lineage.clear());
    assert_eq!(of_program(&first, "~vpc"), "ok");
}

#[test]
fn an_approval_resumes_its_teardown_and_removes_nothing_that_was_made_again() {
    let case = || approved(case(), "-app !web", |_| {});
    assert_eq!(of_program(&case(), "-app !web"), "ok");
    assert_eq!(of_program(&case().without("app"), "!web"), "ok");
    for name in ["app", "web"] {
        let rebuilt = case().with(name, made_again);
        assert_eq!(of_program(&rebuilt, "-app !web"), MADE_AGAIN);
    }
}

#[test]
fn a_delete_whose_id_the_approval_lacks_is_not_covered() {
    let case = approved(case(), "~vpc -app", |approval| approval.ids.clear());
    assert_eq!(of_program(&case, "-app"), MADE_AGAIN);
    assert_eq!(of_program(&case, "~vpc"), "ok");
}

#[test]
fn after_a_half_done_replacement_up_deletes_the_approved_old_object_and_down_deletes_both() {
    let half_done = |approved_id: &str| {
        let before = case().with("app", |instance| {
            instance.attributes["id"] = json!(approved_id);
        });
        let case = approved(before, "±app", |_| {});
        case.with("app", made_again).with_deposed("app")
    };
    assert_eq!(of_program(&half_done("old"), "-app"), "ok");
    assert_eq!(of_program(&half_done("older"), "-app"), MADE_AGAIN);
    let mut case = half_done("old");
    case.request.destroys = true;
    assert_eq!(of_program(&case, "-app"), MADE_AGAIN);
}

#[test]
fn invoking_a_terraform_action_needs_approval() {
    let case = approved(case(), "", |_| {});
    let mut plan = plan(Vec::new());
    plan.invocations.push("action.a.b".to_owned());
    let step = step(&case, Build, "vpc");
    let checked = check::plan(case.facts(), &plan, Some(&step), &EvidenceByProvider::new());
    assert_eq!(verdict(checked), BEYOND_APPROVAL);
}

#[test]
fn an_object_made_since_the_review_is_replaced_only_if_a_failed_run_may_have_made_it() {
    const CODE: &str = r#"
        variable "ci_job" {}
        resource "x" "base" { a = 1 }
        resource "x" "db" { a = x.base.id }
        resource "x" "job" { a = var.ci_job }
        resource "x" "follower" {
          lifecycle { replace_triggered_by = [x.base] }
        }"#;
    let known =
        json!({"after": {"a": 2}, "after_unknown": {"id": true}, "replace_paths": [["a"], ["id"]]});
    let unknown = json!({"after_unknown": {"a": true}, "replace_paths": [["a"]]});
    let triggered = json!({});
    let update = json!({"before": {"a": 1}, "after": {"a": 2}, "after_unknown": {"b": true}});
    let check = |case: &Case, sketch: &str, causes: &[&serde_json::Value]| {
        let changes = case.changes(sketch);
        let mut edits = Edits::new();
        for (change, cause) in changes.iter().zip(causes) {
            let edit = serde_json::from_value((*cause).clone()).unwrap();
            edits.insert(Edited::Resource(change.address.clone()), edit);
        }
        let step = Step {
            changes,
            ..Step::default()
        };
        let mut program = Program::default();
        program.actions.push((None, program::Action::Step(step)));
        verdict(check::replacements(case.facts(), &program.work(), &edits))
    };
    let reviewed = |sketch| approved(Case::new(CODE, ""), sketch, |_| {});
    for (sketch, causes, rebuilt, expected) in [
        ("±db", vec![&known], "base", "ok"),
        ("±db", vec![&known], "db", MADE_AGAIN),
        ("±db", vec![], "db", MADE_AGAIN),
        ("±db", vec![&unknown], "db", "ok"),
        ("±job", vec![&known], "job", "ok"),
        // The value is unknown only because `base` is yet to be replaced for the first time.
        ("±base ±db", vec![&known, &unknown], "db", MADE_AGAIN),
        ("±base ±db", vec![&unknown, &unknown], "db", "ok"),
        (
            "±base ±follower",
            vec![&unknown, &triggered],
            "follower",
            "ok",
        ),
        (
            "~base ±follower",
            vec![&update, &triggered],
            "follower",
            MADE_AGAIN,
        ),
    ] {
        let case = reviewed(sketch).with(rebuilt, made_again);
        assert_eq!(
            check(&case, sketch, &causes),
            expected,
            "{sketch} {causes:?}"
        );
    }

    let mut own = reviewed("±db").with("db", made_again);
    own.done.created.insert(own.address("db"));
    assert_eq!(check(&own, "±db", &[&known]), "ok");
    let taint = |instance: &mut Instance| instance.tainted = true;
    let tainted = reviewed("±db").with("db", made_again).with("db", taint);
    assert_eq!(check(&tainted, "±db", &[&known]), "ok");
    let without_ids = approved(Case::new(CODE, ""), "±db", |approval| approval.ids.clear());
    assert_eq!(check(&without_ids, "±db", &[&unknown]), MADE_AGAIN);
}
