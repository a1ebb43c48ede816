//! One comparison: a run of stagectl beside plain Terraform's, from the same code and state.

use std::collections::BTreeSet;

use serde_json::Value;

use super::code::{Code, block_of};
use super::events::{self, Event};
use super::order::Order;
use super::provisioners::Runs;
use super::render::NOT_READY;
use super::sides::{Complaint, Sides};
use super::stages::Stages;
use super::{state, steps};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Direction {
    Up,
    Down,
}

pub enum Verdict {
    /// Both sides agree, and these provisioners ran on each.
    Same(Runs),
    /// stagectl has refused changes that must share a step and cannot, and has changed nothing.
    Refused,
    /// stagectl has stopped before a second answer of a data source that it could not read early,
    /// and running it again has given all readers the same one.
    Stopped,
    /// Plain Terraform fails, as it does on some cycles of deletes. stagectl has not run.
    NoComparison(String),
    Differs(String),
}

/// Compares an `up` of code whose precondition fails. Neither side may change anything.
pub fn stops(sides: &Sides, code: &Code) -> Verdict {
    let complaint = sides.plain("plan").expect_err("the precondition fails");
    if !complaint.text.contains(NOT_READY) {
        return Verdict::NoComparison(complaint.text);
    }
    let before = sides.our_state();
    match our_run(sides, code, Direction::Up, false) {
        Ok(_) => Verdict::Differs("succeeds in spite of the precondition\n".into()),
        Err(complaint) if !has_changed_nothing(sides, &before) => {
            Verdict::Differs(format!("changes something, and then fails: {complaint}"))
        }
        Err(complaint) if !complaint.text.contains(NOT_READY) => {
            Verdict::Differs(format!("does not name the precondition: {complaint}"))
        }
        Err(_) => Verdict::Same(Runs::read("")),
    }
}

fn has_changed_nothing(sides: &Sides, before: &Value) -> bool {
    let [ours, _] = sides.provisioner_runs();
    ours.count() == 0 && state::is_unchanged(before, &sides.our_state())
}

/// With `checks_plan`, stagectl's run is also compared with what its `plan` shows.
pub fn run(sides: &Sides, code: &Code, direction: Direction, checks_plan: bool) -> Verdict {
    let (plain, order) = match plain_run(sides, direction) {
        Ok(found) => found,
        Err(complaint) => return Verdict::NoComparison(complaint.text),
    };
    let before = sides.our_state();
    let (plan, run) = match our_run(sides, code, direction, checks_plan) {
        Ok(events) => events,
        Err(complaint) => {
            let is_by_design = complaint.code == Some(4)
                && complaint.text.contains("these changes cannot share a step");
            if is_by_design && has_changed_nothing(sides, &before) {
                return Verdict::Refused;
            }
            if is_stop_at_second_answer(&complaint) {
                return run_again(sides, code);
            }
            return Verdict::Differs(format!("fails: {complaint}{}", listed("the twin", &plain)));
        }
    };
    let [our_runs, twin_runs] = sides.provisioner_runs();
    // A new `depends_on` on a module also takes in a block that is just leaving the module. Neither
    // the old code nor the new has that dependency, so stagectl does not keep it.
    let stored = BTreeSet::from_iter(state::dependencies(&before));
    let order = order.without(|earlier, later| {
        let has_left_module = later.starts_with("module.m") && code.find(block_of(later)).is_none();
        has_left_module && !stored.contains(&(block_of(earlier), block_of(later)))
    });
    let ours = sides.our_state();
    let mut twins = vec![sides.twin_state()];

    // If plain Terraform's own run breaks the expected order, the fault is in this test.
    let mut differences = Vec::from_iter(
        order
            .breaches(&plain)
            .iter()
            .map(|line| format!("the twin's own {line}")),
    );
    let done = events::done(&run);
    let due = events::done(&plain);
    if done != due {
        differences.push(format!("changes: {done:?}, and on the twin {due:?}"));
    }
    if our_runs != twin_runs {
        differences.push(format!(
            "provisioners: {our_runs:?}, and on the twin {twin_runs:?}"
        ));
    }
    differences.extend(order.breaches(&run));
    differences.extend(state::split_answers(code, &ours));
    if direction == Direction::Up && !state::differences(code, &before, &ours, &twins).is_empty() {
        // OpenTofu's update drops an inherited `create_before_destroy`, and its next apply stores
        // it again. A later step of stagectl is such an apply, so the twin may apply twice too.
        let again = events::read(&sides.plain("apply -auto-approve -json").unwrap());
        if !code
            .resources()
            .any(|(_, resource)| resource.form.is_in_every_plan())
        {
            assert_eq!(events::done(&again), [], "one apply settles the twin");
        }
        twins.push(sides.twin_state());
    }
    differences.extend(state::differences(code, &before, &ours, &twins));
    differences.extend(steps::unplanned(&run));
    if checks_plan {
        differences.extend(steps::differences(&plan, &run));
    }
    if direction == Direction::Up && code.stages > 0 {
        let stages = Stages::read(&sides.stagectl("stages --format json").unwrap());
        let stored = [&before, &twins[0]]
            .into_iter()
            .flat_map(state::dependencies);
        let dependencies =
            BTreeSet::from_iter(stored.chain(code.dependencies()).chain(code.ties()));
        differences.extend(stages.breaches(&run, &dependencies, !code.has_automatic_stages));
    }

    if differences.is_empty() {
        return Verdict::Same(our_runs);
    }
    let stories = [
        listed("plan", &plan),
        listed("the run", &run),
        listed("the twin", &plain),
    ];
    Verdict::Differs(format!("{}\n{}", differences.join("\n"), stories.concat()))
}

/// A data source of the root module depends on nothing, so it can always be read before any change.
fn is_stop_at_second_answer(complaint: &Complaint) -> bool {
    complaint.code == Some(1)
        && complaint
            .text
            .contains("would use a second value of module.")
}

/// Each run gets past one more module's data source.
fn run_again(sides: &Sides, code: &Code) -> Verdict {
    for _ in code.modules() {
        match our_run(sides, code, Direction::Up, false) {
            Err(complaint) if is_stop_at_second_answer(&complaint) => {}
            Err(complaint) => {
                return Verdict::Differs(format!("stops, and then fails: {complaint}"));
            }
            Ok(_) => {
                let split = state::split_answers(code, &sides.our_state());
                if split.is_empty() {
                    return Verdict::Stopped;
                }
                return Verdict::Differs(format!("stops, and then {}\n", split.join("\n")));
            }
        }
    }
    Verdict::Differs("stops at a second answer in every run\n".into())
}

fn plain_run(sides: &Sides, direction: Direction) -> Result<(Vec<Event>, Order), Complaint> {
    let mode = match direction {
        Direction::Up => "",
        Direction::Down => "-destroy",
    };
    let plan = sides.plain(&format!("plan {mode} -json -out=../plan"))?;
    // A single change has no order, unless it is a replacement.
    let has_order = plan.matches("\"planned_change\"").count() > 1 || plan.contains("\"replace\"");
    let mut graph = None;
    if has_order {
        graph = Some(sides.plain("graph -plan=../plan")?);
    }
    let events = events::read(&sides.plain("apply -json ../plan")?);
    let order = graph.map(|graph| Order::among(&events::done(&events), &graph));
    Ok((events, order.unwrap_or_default()))
}

/// The events of `plan` if it is asked for, and of the run after it.
fn our_run(
    sides: &Sides,
    code: &Code,
    direction: Direction,
    with_plan: bool,
) -> Result<(Vec<Event>, Vec<Event>), Complaint> {
    let (plan, run) = match (direction, code.cluster) {
        (Direction::Up, None) => ("plan", "up"),
        (Direction::Up, Some(_)) => ("plan --allow-cluster-destroy", "up --allow-cluster-destroy"),
        (Direction::Down, _) => ("plan --destroy", "down"),
    };
    let mut shown = String::new();
    if with_plan {
        shown = sides.stagectl(&format!("{plan} --format json"))?;
    }
    let run = sides.stagectl(&format!("{run} --auto-approve --format json"))?;
    Ok((events::read(&shown), events::read(&run)))
}

fn listed(title: &str, events: &[Event]) -> String {
    let lines = String::from_iter(events.iter().map(|event| format!("{event:?}\n")));
    format!("--- events of {title}\n{lines}")
}
