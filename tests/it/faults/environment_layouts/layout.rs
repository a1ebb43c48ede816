//! Makes a layout from a seed, and records which state each of its environments really uses.

use std::collections::BTreeMap;

use super::backends::{Backend, Choice, Counts};
use crate::twin::dice::Dice;

pub const NAMES: [&str; 3] = ["prod", "dev", "prod-eu"];
/// There are few words, so that environments often get the same one.
const WORDS: [&str; 2] = ["one", "two"];
const DEFAULT: &str = "default";

#[derive(Debug)]
pub struct Layout {
    #[expect(dead_code, reason = "a failure prints it")]
    seed: u64,
    pub files: BTreeMap<String, String>,
    pub environments: Vec<Environment>,
    /// The index of the environment that is replaced and taken down.
    pub chosen: usize,
    pub has_outside_values: bool,
    /// Whether every difference between two states can be seen from within one run.
    pub shows_differences: bool,
}

#[derive(Debug, Default)]
pub struct Environment {
    pub flags: Vec<String>,
    pub variables: Vec<(&'static str, String)>,
    /// The words that choose the environment's state, starting with the workspace. Environments
    /// with equal words share a state.
    pub state: Vec<&'static str>,
}

/// How one setting, or the workspace, is given from outside the files.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Outside {
    Not,
    /// Each environment gets a value that holds its own name.
    ByName,
    /// Every environment gets this word.
    ProjectWide(&'static str),
    /// Some environments get a value, which may be the same as another's.
    AtRandom,
}

impl Outside {
    fn word(self, name: &'static str, dice: &mut Dice) -> Option<&'static str> {
        match self {
            Self::Not => None,
            Self::ByName => Some(name),
            Self::ProjectWide(word) => Some(word),
            Self::AtRandom => dice.percent(70).then(|| any_word(dice)),
        }
    }
}

fn any_word(dice: &mut Dice) -> &'static str {
    dice.pick([WORDS[0], WORDS[1], NAMES[0], NAMES[1]]).unwrap()
}

fn spell(choice: &Choice, word: &str, server: &str, dice: &mut Dice) -> String {
    let spelling = dice.pick(choice.spellings).unwrap();
    spelling.replace('*', word).replace("SERVER", server)
}

impl Layout {
    pub fn new(seed: u64, backend: &Backend, server: &str) -> Self {
        let dice = &mut Dice::new(seed);
        let count = 2 + dice.below(2);
        let outside = match dice.below(5) {
            0 => Outside::ByName,
            1 => Outside::ProjectWide(any_word(dice)),
            2 => Outside::AtRandom,
            _ => Outside::Not,
        };
        // This is an index into the backend's choices. The index just past their end means the
        // workspace.
        let from_outside = dice.below(backend.choices.len() + usize::from(backend.has_workspaces));
        let outside_for = |index| {
            if index == from_outside {
                outside
            } else {
                Outside::Not
            }
        };
        let prefers_variable = dice.percent(60);
        let needs_workspace = matches!(backend.kind, "remote" | "cloud");

        let mut files = BTreeMap::new();
        let mut tables = String::new();
        let mut environments = Vec::new();
        for name in &NAMES[..count] {
            let mut environment = Environment::default();
            tables += &format!("[env.{name}]\nvars = {{ owner = '{name}' }}\n");

            let mut workspace = DEFAULT;
            if let Some(word) = outside_for(backend.choices.len()).word(name, dice) {
                workspace = word;
                environment
                    .variables
                    .push(("TF_WORKSPACE", word.to_owned()));
            } else if needs_workspace || backend.has_workspaces && dice.percent(40) {
                workspace = dice.pick(WORDS).unwrap();
                tables += &format!("workspace = '{workspace}'\n");
            }
            environment.state.push(workspace);

            let mut written = Vec::new();
            for (index, choice) in backend.choices.iter().enumerate() {
                let variable = if prefers_variable {
                    choice.variable
                } else {
                    None
                };
                let given = outside_for(index).word(name, dice);
                let mut word = WORDS[usize::from(dice.percent(30))];
                // A flag overrides a setting in the files, but an environment variable does not.
                if given.is_none() || variable.is_none() && dice.percent(30) {
                    let text = spell(choice, word, server, dice);
                    written.push((choice.setting, text));
                }
                if let Some(given) = given {
                    word = given;
                    let text = spell(choice, word, server, dice);
                    let flag = format!("--backend-config={}={text}", choice.setting);
                    match variable {
                        Some(variable) => environment.variables.push((variable, text)),
                        None => environment.flags.push(flag),
                    }
                }
                let counts = match choice.counts {
                    Counts::Always => true,
                    Counts::InDefaultWorkspace => workspace == DEFAULT,
                    Counts::InOtherWorkspaces => workspace != DEFAULT,
                };
                if counts {
                    environment.state.push(word);
                }
            }
            for pair in backend.noise {
                if dice.percent(40) {
                    let (setting, text) = pair.split_once('=').unwrap();
                    written.push((setting, text.to_owned()));
                }
            }
            let entries = backend_config(name, written, &mut files, dice);
            tables += &format!("backend_config = {entries:?}\n");
            environments.push(environment);
        }

        let block = match backend.kind {
            "cloud" => "cloud".to_owned(),
            kind => format!("backend \"{kind}\""),
        };
        let code = format!("terraform {{\n{block} {{\n{}\n}}\n}}\n", backend.fixed);
        files.insert("backend.tf".to_owned(), code);
        files.insert("stages.toml".to_owned(), tables);
        // If a setting counts only in some workspaces, the environment's name in it may not affect
        // which state is used.
        let carries_name = backend
            .choices
            .get(from_outside)
            .is_none_or(|choice| choice.counts == Counts::Always);
        Self {
            seed,
            files,
            environments,
            chosen: dice.below(count),
            has_outside_values: outside != Outside::Not,
            shows_differences: outside == Outside::Not
                || outside == Outside::ByName && carries_name,
        }
    }
}

/// Spreads the settings over pairs, an HCL file and a JSON file.
fn backend_config(
    name: &str,
    settings: Vec<(&str, String)>,
    files: &mut BTreeMap<String, String>,
    dice: &mut Dice,
) -> Vec<String> {
    let mut entries = Vec::new();
    for (setting, text) in settings {
        let (file, content) = match dice.below(4) {
            0 => (
                format!("{name}-{setting}.hcl"),
                format!("{setting} = {text:?} # of {name}\n"),
            ),
            1 => (
                format!("{name}-{setting}.json"),
                format!("{{{setting:?}: {text:?}}}"),
            ),
            _ => {
                entries.push(format!("{setting}={text}"));
                continue;
            }
        };
        entries.push(file.clone());
        files.insert(file, content);
    }
    entries
}
