//! One comparison: a run of stagectl beside plain Terraform's, from the same code and state.

use std::collections::BTreeSet;

use super::code::Code;
use super::events::{self, Event};
use super::hooks::Stages;
use super::order::Order;
use super::sides::Sides;
use super::{state, steps};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Direction {
    Up,
    Down,
}

pub enum Verdict {
    Same,
    /// Plain Terraform fails, as it does on some cycles of deletes. stagectl has not run.
    NoComparison(String),
    Differs(String),
}

pub fn compare(sides: &Sides, code: &Code, direction: Direction) -> Verdict {
    let (plain, order) = match plain_run(sides, code, direction) {
        Ok(found) => found,
        Err(complaint) => return Verdict::NoComparison(complaint),
    };
    let before = sides.our_state();
    let (plan, run) = match our_run(sides, code, direction) {
        Ok(events) => events,
        Err(complaint) => {
            return Verdict::Differs(format!("fails: {complaint}{}", listed("the twin", &plain)));
        }
    };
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
    differences.extend(order.breaches(&run));
    if direction == Direction::Up && !state::differences(code, &before, &ours, &twins).is_empty() {
        // OpenTofu's update drops an inherited `create_before_destroy`, and its next apply stores
        // it again. A later step of stagectl is such an apply, so the twin may apply twice too.
        let again = events::read(&sides.plain("apply -auto-approve -json").unwrap());
        assert_eq!(events::done(&again), [], "one apply settles the twin");
        twins.push(sides.twin_state());
    }
    differences.extend(state::differences(code, &before, &ours, &twins));
    differences.extend(steps::differences(&plan, &run));
    if direction == Direction::Up && code.stages > 0 {
        let stages = Stages::read(&sides.stagectl("stages --format json").unwrap());
        let stored = [&before, &twins[0]]
            .into_iter()
            .flat_map(state::dependencies);
        let dependencies = BTreeSet::from_iter(stored.chain(code.dependencies()));
        differences.extend(stages.breaches(&run, &dependencies));
    }

    if differences.is_empty() {
        return Verdict::Same;
    }
    let stories = [
        listed("plan", &plan),
        listed("the run", &run),
        listed("the twin", &plain),
    ];
    Verdict::Differs(format!("{}\n{}", differences.join("\n"), stories.concat()))
}

fn plain_run(
    sides: &Sides,
    code: &Code,
    direction: Direction,
) -> Result<(Vec<Event>, Order), String> {
    let mode = match direction {
        Direction::Up => "",
        Direction::Down => "-destroy",
    };
    // The built-in provider needs no `init`.
    if code.modules().next().is_some() {
        sides.plain("get").unwrap();
    }
    sides.plain(&format!("plan {mode} -out=../plan"))?;
    let graph = sides.plain("graph -plan=../plan")?;
    let events = events::read(&sides.plain(&format!("apply {mode} -auto-approve -json"))?);
    let order = Order::among(&events::done(&events), &graph);
    Ok((events, order))
}

/// The events of `plan`, and of the run after it.
fn our_run(
    sides: &Sides,
    code: &Code,
    direction: Direction,
) -> Result<(Vec<Event>, Vec<Event>), String> {
    let (plan, run) = match (direction, code.cluster) {
        (Direction::Up, None) => ("plan", "up"),
        (Direction::Up, Some(_)) => ("plan --allow-cluster-destroy", "up --allow-cluster-destroy"),
        (Direction::Down, _) => ("plan --destroy", "down"),
    };
    let plan = sides.stagectl(&format!("{plan} --format json"))?;
    let run = sides.stagectl(&format!("{run} --auto-approve --format json"))?;
    Ok((events::read(&plan), events::read(&run)))
}

fn listed(title: &str, events: &[Event]) -> String {
    let lines = String::from_iter(events.iter().map(|event| format!("{event:?}\n")));
    format!("--- events of {title}\n{lines}")
}
