//! In random layouts of two or three environments, no two environments may use the same state.
//!
//! Each value in a layout is made from a word, and all spellings of that value share the word. So
//! the test knows which environments share a state without reading a setting. Many layouts test
//! only stagectl's decision, with a Terraform that does nothing. A few run the real Terraform, and
//! then the states are compared too. `STAGECTL_LAYOUT_SEED=N` runs one layout of each kind.

mod backends;
mod layout;

use std::collections::BTreeMap;
use std::fs;
use std::ops::Range;
use std::sync::{Arc, Mutex};

use walkdir::WalkDir;

use self::backends::{BACKENDS, Backend, SERVER};
use self::layout::{Layout, NAMES};
use super::{DOWN, UP};
use crate::rig::{Program, STAGECTL, Workspace, isolated, serve};

const CODE: &str = r#"
variable "owner" {}
resource "terraform_data" "app" { input = "built-by-${var.owner}" }
"#;

fn seeds(usual: Range<u64>) -> Range<u64> {
    match std::env::var("STAGECTL_LAYOUT_SEED") {
        Ok(seed) => seed.parse().unwrap()..seed.parse::<u64>().unwrap() + 1,
        Err(_) => usual,
    }
}

/// Returns the exit code and the output.
fn run(workspace: &Workspace, layout: &Layout, index: usize, words: &str) -> (i32, String) {
    let outside = &layout.environments[index];
    let mut command = workspace.command(STAGECTL);
    command.args(words.split(' ')).args(["--env", NAMES[index]]);
    command.args(&outside.flags).envs(outside.variables.clone());
    let output = command.output().unwrap();
    let printed = [output.stdout, output.stderr].concat();
    let code = output.status.code().unwrap();
    (code, String::from_utf8(printed).unwrap())
}

fn write(workspace: &Workspace, layout: &Layout) {
    workspace.write("main.tf", CODE);
    for (file, text) in &layout.files {
        workspace.write(file, text);
    }
}

/// Asserts that stagectl let the right environments run. `admitted` says which ones it let run.
#[track_caller]
fn judge(layout: &Layout, admitted: &[bool], printed: &str) {
    for (index, ours) in layout.environments.iter().enumerate() {
        let name = NAMES[index];
        let mut is_alone = true;
        for (other, theirs) in layout.environments.iter().enumerate() {
            if other == index || theirs.state != ours.state {
                continue;
            }
            is_alone = false;
            // If a value from outside holds an environment's name, that one environment may run.
            let may_go_on = layout.has_outside_values && !admitted[other];
            assert!(
                !admitted[index] || may_go_on,
                "{name} goes on in the state of {}\n{layout:#?}\n{printed}",
                NAMES[other]
            );
        }
        assert!(
            admitted[index] || !is_alone || !layout.shows_differences,
            "{name} has a state of its own, and is refused\n{layout:#?}\n{printed}"
        );
    }
}

fn decide(seeds: Range<u64>) {
    let workspace = Workspace::empty();
    let version = "Terraform v1.15.5";
    let script = format!(
        "if [ \"$1\" = version ]; then echo '{version}'; else echo reached-init >&2; exit 1; fi"
    );
    workspace.install("terraform", &script);
    let is_sample = seeds.end - seeds.start > 1;
    let mut outcomes: BTreeMap<(&str, bool), usize> = BTreeMap::new();
    for seed in seeds {
        let backend = &BACKENDS[seed as usize % BACKENDS.len()];
        let layout = Layout::new(seed, backend, SERVER);
        write(&workspace, &layout);
        let mut admitted = Vec::new();
        let mut all_printed = String::new();
        for index in 0..layout.environments.len() {
            let (code, printed) = run(&workspace, &layout, index, UP);
            let goes_on = printed.contains("reached-init");
            let is_refused = code == 3 && is_about_sharing(&printed);
            assert!(goes_on != is_refused, "{layout:#?}\n{printed}");
            *outcomes.entry((backend.kind, goes_on)).or_default() += 1;
            admitted.push(goes_on);
            all_printed += &printed;
        }
        judge(&layout, &admitted, &all_printed);
    }
    // The sample must include both outcomes for each backend.
    assert!(
        !is_sample || outcomes.len() == 2 * BACKENDS.len(),
        "{outcomes:?}"
    );
}

fn is_about_sharing(printed: &str) -> bool {
    printed.contains("share one state") || printed.contains("nothing shows that")
}

#[test]
fn no_two_environments_of_a_random_layout_are_let_into_one_state() {
    isolated(|| decide(seeds(0..260)));
}

#[test]
#[ignore = "slow: three times as many layouts"]
fn no_two_environments_of_many_more_layouts_are_let_into_one_state() {
    isolated(|| decide(seeds(260..1040)));
}

/// Brings up all environments of one layout, and then replaces and destroys one of them. Returns
/// whether another environment had a state to compare.
fn build(seed: u64, backend: &Backend, program: Program) -> bool {
    let served: Arc<Mutex<BTreeMap<String, String>>> = Arc::default();
    let store = Arc::clone(&served);
    let server = serve(move |request| {
        let mut store = store.lock().unwrap();
        if request.method == "POST" {
            store.insert(
                request.path.clone(),
                String::from_utf8(request.body).unwrap(),
            );
        }
        match store.get(&request.path) {
            Some(state) => (200, state.clone()),
            None => (404, String::new()),
        }
    });
    let mut workspace = Workspace::empty();
    workspace.use_program(program);
    let layout = Layout::new(seed, backend, &server.to_string());
    write(&workspace, &layout);
    // Finds the states that hold what an environment has built, keyed by their location.
    let states_of = |name: &str| {
        let mut states = served.lock().unwrap().clone();
        for entry in WalkDir::new(workspace.path("")).into_iter().flatten() {
            let place = entry.path().display().to_string();
            if place.ends_with(".tfstate") && !place.contains("/.terraform/") {
                states.insert(place, fs::read_to_string(entry.path()).unwrap());
            }
        }
        states.retain(|_, state| state.contains(&format!("\"built-by-{name}\"")));
        states
    };
    let program_name = if program == Program::Tofu {
        "tofu"
    } else {
        "terraform"
    };
    let run = |index, words: &str| {
        let words = format!("{words} --terraform {program_name}");
        run(&workspace, &layout, index, &words)
    };

    let mut admitted = Vec::new();
    let mut all_printed = String::new();
    for index in 0..layout.environments.len() {
        let (code, printed) = run(index, UP);
        let variables = &layout.environments[index].variables;
        let selects_from_outside = variables.iter().any(|(name, _)| *name == "TF_WORKSPACE");
        if selects_from_outside && code == 1 && printed.contains("Currently selected workspace") {
            // Plain `init` fails too if `TF_WORKSPACE` names a second workspace that nobody has created.
            return false;
        }
        let is_refused = code == 3 && is_about_sharing(&printed);
        assert!(code == 0 || is_refused, "{layout:#?}\n{printed}");
        admitted.push(code == 0);
        all_printed += &printed;
    }
    let before = NAMES.map(states_of);
    for (index, is_built) in admitted.iter().enumerate() {
        let count = usize::from(*is_built);
        assert_eq!(before[index].len(), count, "{layout:#?}\n{all_printed}");
    }
    judge(&layout, &admitted, &all_printed);

    let chosen = layout.chosen;
    let replace = format!("{UP} --replace terraform_data.app");
    for words in [UP, &replace, DOWN] {
        let (code, printed) = run(chosen, words);
        let expected = if admitted[chosen] { 0 } else { 3 };
        assert_eq!(code, expected, "{layout:#?}\n{printed}");
        let mut now = NAMES.map(states_of);
        if admitted[chosen] {
            assert_eq!(now[chosen] == before[chosen], words == UP, "{printed}");
            assert_eq!(now[chosen].is_empty(), words == DOWN, "{printed}");
            now[chosen].clone_from(&before[chosen]);
        }
        assert_eq!(now, before, "after `{words}`\n{layout:#?}\n{printed}");
    }
    let mut others = admitted.iter().enumerate();
    others.any(|(index, is_built)| *is_built && index != chosen)
}

fn build_each(seeds: Range<u64>) {
    let is_sample = seeds.end - seeds.start > 1;
    let mut has_compared = false;
    for seed in seeds {
        let program = if seed % 3 == 2 {
            Program::Tofu
        } else {
            Program::Terraform
        };
        // The first two backends need no other server than this test's.
        has_compared |= build(seed, &BACKENDS[seed as usize % 2], program);
    }
    assert!(
        has_compared || !is_sample,
        "no layout had another state to compare"
    );
}

#[test]
fn up_a_replacement_and_down_change_no_other_environment_s_state() {
    isolated(|| build_each(seeds(0..6)));
}

#[test]
#[ignore = "slow: more layouts with real programs"]
fn runs_change_no_other_environment_s_state_in_many_more_layouts() {
    isolated(|| build_each(seeds(6..36)));
}
