//! The comparisons of one seed: a first `up`, one after each round of edits, and `down`. Some
//! rounds begin with an `up` that a precondition must stop.

use std::sync::Mutex;

use super::code::{Code, Form};
use super::compare::{self, Direction, Verdict};
use super::dice::Dice;
use super::render::{self, Files};
use super::sides::Sides;
use super::tally::{self, Feature, Tally};
use super::{edits, generate};

const ROUNDS_OF_EDITS: u64 = 4;

/// Adds the seed's comparisons to the tally, and prints those in which the sides differ.
pub fn run(seed: u64, tally: &Mutex<Tally>) {
    let program = if seed % 4 == 3 { "tofu" } else { "terraform" };
    let mut sides = Sides::new(program);
    let mut dice = Dice::new(seed);
    // Some workspaces have their `[env]` tables from the start, and some get them when they exist.
    let first_with_environments = dice.pick([Some(0), Some(2), None, None]).flatten();
    let mut applied = Code::default();
    let mut applied_files = Files::new();
    for round in 0..=ROUNDS_OF_EDITS + 1 {
        let (direction, mut code) = match round {
            0 => (Direction::Up, generate::workspace(seed, &mut dice)),
            1..=ROUNDS_OF_EDITS => (Direction::Up, edits::edited(&applied, &mut dice)),
            _ => (Direction::Down, code_for_down(&applied, &mut dice)),
        };
        code.has_environments = first_with_environments.is_some_and(|first| round >= first);
        let title = format!("=== seed {seed}, round {round}: {direction:?} with {program}");
        let record = |verdict: &Verdict, files: &Files, features: Vec<Feature>| {
            let mut tally = tally.lock().unwrap();
            match verdict {
                Verdict::Same(runs) => {
                    tally.comparisons += 1;
                    tally.provisioner_runs += runs.count();
                    tally.add_features(features);
                    if runs.has_shared_password() {
                        tally.add_features([Feature::EphemeralValueWithTwoReaders]);
                    }
                }
                Verdict::Refused => tally.refusals += 1,
                Verdict::Stopped => tally.stops += 1,
                Verdict::NoComparison(complaint) => {
                    eprintln!("{title} is not counted, since plain {complaint}");
                    tally.skipped += 1;
                }
                Verdict::Differs(report) => {
                    let before = listed("before", &applied_files);
                    eprintln!("{title}\n{report}{before}{}", listed("after", files));
                    tally.comparisons += 1;
                    tally.differences += 1;
                    tally.failed_seeds.insert(seed);
                }
            }
        };

        // This choice has dice of its own, so that the rest of each such seed stays as it is known.
        let mut own_dice = Dice::new(!seed);
        let has_own_dice = round == 0 && code.forms.contains(&Form::Lookup);
        let chooser = if has_own_dice {
            &mut own_dice
        } else {
            &mut dice
        };
        if direction == Direction::Up
            && let Some(failing) = with_failing_precondition(&code, round == 0, chooser)
        {
            let files = render::files(&failing, &applied);
            sides.prepare(&failing, &files);
            let verdict = compare::stops(&sides, &failing);
            let mut features = vec![Feature::FailedPrecondition];
            if round == 0 {
                features.push(Feature::FailedPreconditionInFirstBuild);
            }
            record(&verdict, &files, features);
            if matches!(verdict, Verdict::Differs(_)) {
                sides.take_twin_state();
            }
        }

        let files = render::files(&code, &applied);
        sides.prepare(&code, &files);
        // `plan` costs a third of a comparison, so only every other run is held against it.
        let checks_plan = (seed + round).is_multiple_of(2);
        let verdict = compare::run(&sides, &code, direction, checks_plan);
        let features = match direction {
            Direction::Up => tally::features_of(&code),
            Direction::Down => Vec::new(),
        };
        record(&verdict, &files, features);
        match verdict {
            Verdict::Same(_) => {}
            Verdict::NoComparison(_) => {
                assert!(round > 0, "{title}\n{}", listed("after", &files));
                continue;
            }
            Verdict::Refused | Verdict::Stopped | Verdict::Differs(_) => sides.take_twin_state(),
        }
        applied = code;
        applied_files = files;
    }
}

/// Sometimes gives the code with a precondition that fails.
fn with_failing_precondition(code: &Code, is_first_build: bool, dice: &mut Dice) -> Option<Code> {
    let chance = if is_first_build { 40 } else { 12 };
    if !dice.percent(chance) {
        return None;
    }
    let candidates = code
        .built()
        .filter(|(_, resource)| !resource.form.is_call());
    Some(Code {
        failing: Some(dice.pick(candidates)?.1.id),
        ..code.clone()
    })
}

/// The code that `down` runs on, which sometimes has edits that no `up` has applied.
fn code_for_down(applied: &Code, dice: &mut Dice) -> Code {
    let mut code = if dice.percent(30) {
        edits::edited(applied, dice)
    } else {
        applied.clone()
    };
    // `down` refuses to delete what a `removed` block is to keep, where plain Terraform deletes it.
    code.removed.retain(|removed| removed.destroy);
    code
}

fn listed(when: &str, files: &Files) -> String {
    String::from_iter(
        files
            .iter()
            .map(|(path, text)| format!("--- {path}, {when}\n{text}")),
    )
}
