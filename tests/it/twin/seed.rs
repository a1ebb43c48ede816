//! The comparisons of one seed: a first `up`, one after each round of edits, and `down`.

use super::code::Code;
use super::compare::{Direction, Verdict, compare};
use super::dice::Dice;
use super::render::{self, Files};
use super::sides::Sides;
use super::{edits, generate};

const ROUNDS_OF_EDITS: usize = 4;

/// For each comparison, whether both sides agree. Prints those in which they do not.
pub fn run(seed: u64) -> Vec<bool> {
    let program = if seed % 4 == 3 { "tofu" } else { "terraform" };
    let sides = Sides::new(program);
    let mut dice = Dice::new(seed);
    let mut applied = Code::default();
    let mut applied_files = Files::new();
    let mut agreements = Vec::new();
    for round in 0..=ROUNDS_OF_EDITS + 1 {
        let (direction, code) = match round {
            0 => (Direction::Up, generate::workspace(&mut dice)),
            1..=ROUNDS_OF_EDITS => (Direction::Up, edits::edited(&applied, &mut dice)),
            _ => (Direction::Down, code_for_down(&applied, &mut dice)),
        };
        let files = render::files(&code, &applied);
        sides.prepare(&files);
        let title = format!("=== seed {seed}, round {round}: {direction:?} with {program}");
        match compare(&sides, &code, direction) {
            Verdict::Same => agreements.push(true),
            Verdict::NoComparison(complaint) => {
                assert!(round > 0, "{title}\n{complaint}{}", listed("after", &files));
                eprintln!("{title} is not counted, since plain {complaint}");
                continue;
            }
            Verdict::Differs(report) => {
                let before = listed("before", &applied_files);
                let after = listed("after", &files);
                eprintln!("{title}\n{report}{before}{after}");
                agreements.push(false);
                sides.take_twin_state();
            }
        }
        applied = code;
        applied_files = files;
    }
    agreements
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
