//! Suggests the environments of a first `stages.toml`. No I/O.
//!
//! A table decides which state its runs use, and a wrong one would build everything a second time.
//! So a table is in force only if its state is known. All others are written as comments.

use std::collections::{BTreeMap, BTreeSet};

const DEFAULT: &str = "default";
const LONGEST_NAME: usize = 56;
const PRODUCTION: [&str; 4] = ["prod", "production", "prd", "live"];

/// A file with one of these names belongs to the environment that its folder names.
const GENERIC: [&str; 6] = ["terraform", "variables", "vars", "values", "main", "config"];

/// A folder inside one of these is one environment's, with all its files.
const ENVIRONMENT_FOLDERS: [&str; 4] = ["env", "envs", "environment", "environments"];

/// These folders, like those above, usually have one file for each environment.
const VARIABLE_FOLDERS: [&str; 6] = [
    "vars",
    "tfvars",
    "variables",
    "config",
    "configs",
    "workspaces",
];

/// A name with one of these words is no environment's.
const SHARED: [&str; 10] = [
    "common", "shared", "global", "globals", "defaults", "secret", "secrets", "example", "sample",
    "template",
];

/// What is known of the root module's states.
#[derive(Debug)]
pub enum States {
    /// There is no backend and no state file, so no table can lead away from a state.
    NoneYet,
    /// The workspaces that exist. `default` is among them only if it holds something.
    Workspaces(Vec<String>),
    /// The `http` backend has no workspaces. GitLab tells its states apart by their names.
    Named,
    /// The text says why no table can be in force.
    Unknown(String),
}

#[derive(Debug, Default)]
pub struct Table {
    pub name: String,
    /// None for a backend without workspaces.
    workspace: Option<String>,
    var_files: Vec<String>,
    backend_files: Vec<String>,
    pub is_in_force: bool,
}

#[derive(Debug, Default)]
pub struct Suggestion {
    pub tables: Vec<Table>,
    /// What the user has to check or decide.
    pub warnings: Vec<String>,
}

/// The input files that seem to belong to one environment.
#[derive(Default)]
struct Files {
    variables: Vec<String>,
    backend: Vec<String>,
}

/// Whether a file could hold variables or backend settings that need a flag.
pub fn is_input_file(path: &str) -> bool {
    let is_root_default = matches!(path, "terraform.tfvars" | "terraform.tfvars.json");
    let name = path.strip_suffix(".json").unwrap_or(path);
    let is_automatic = is_root_default || name.ends_with(".auto.tfvars");
    (name.ends_with(".tfvars") && !is_automatic) || is_backend_file(path)
}

fn is_backend_file(path: &str) -> bool {
    let endings = [".hcl", ".conf", ".config", ".tfvars"];
    let holds_settings = endings.iter().any(|ending| path.ends_with(ending));
    path.ends_with(".tfbackend") || (holds_settings && words(path).any(is_backend_word))
}

fn is_backend_word(word: &str) -> bool {
    word.eq_ignore_ascii_case("backend") || word.eq_ignore_ascii_case("backends")
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    let words = text.split(|c: char| !c.is_alphanumeric());
    words.filter(|word| !word.is_empty())
}

/// The environment that a file's path names, as `prod` for `envs/prod/terraform.tfvars`.
fn owner_of(path: &str) -> Option<String> {
    let mut parts = path.rsplit('/');
    let file = parts.next()?;
    let (stem, _) = file
        .strip_suffix(".json")
        .unwrap_or(file)
        .rsplit_once('.')?;
    let mut name = stem.to_owned();
    if is_backend_file(path) {
        let own = words(stem).filter(|word| !is_backend_word(word));
        name = Vec::from_iter(own).join("-");
    }
    let outer_folder = path.rsplit('/').nth(2);
    let is_in_own_folder = outer_folder.is_some_and(|outer| ENVIRONMENT_FOLDERS.contains(&outer));
    if is_in_own_folder || name.is_empty() || GENERIC.contains(&name.as_str()) {
        name = parts.next()?.to_owned();
    }
    let is_shared = words(&name).any(|word| SHARED.contains(&word.to_lowercase().as_str()));
    (!is_shared).then_some(name)
}

/// Whether the file is taken for an environment although its folder may be the real one, as with
/// `dev/network.tfvars`.
fn may_be_a_part(path: &str) -> bool {
    let (Some(owner), Some(folder)) = (owner_of(path), path.rsplit('/').nth(1)) else {
        return false;
    };
    let is_collection = ENVIRONMENT_FOLDERS.contains(&folder) || VARIABLE_FOLDERS.contains(&folder);
    can_be_written(path) && owner != folder && !is_collection
}

/// Whether `stages.toml` would read this text back as it is.
fn can_be_written(text: &str) -> bool {
    let is_refused = |c: char| c.is_control() || c == '\\' || c == char::REPLACEMENT_CHARACTER;
    let is_expanded = text.contains("${") || text.starts_with('~');
    text == text.trim() && !text.contains(is_refused) && !is_expanded
}

/// Makes a valid name that differs from those in `taken` in more than its case.
fn free_name(wanted: &str, taken: &mut BTreeSet<String>) -> String {
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || matches!(c, '_' | '-');
    let plain = wanted.replace(|c| !is_allowed(c), "-");
    let plain = plain.trim_matches(['-', '_']);
    let start = match plain {
        "" => "env",
        _ => &plain[..plain.len().min(LONGEST_NAME)],
    };
    let mut name = start.to_owned();
    let mut number = 1;
    while !taken.insert(name.to_lowercase()) {
        number += 1;
        name = format!("{start}-{number}");
    }
    name
}

/// `paths` are those of the input files, from the root module.
pub fn suggest(paths: &[String], states: &States) -> Suggestion {
    let mut warnings = Vec::new();
    let mut by_owner = BTreeMap::<String, Files>::new();
    for path in paths {
        match owner_of(path).filter(|_| can_be_written(path)) {
            Some(owner) if is_backend_file(path) => {
                by_owner
                    .entry(owner)
                    .or_default()
                    .backend
                    .push(path.clone());
            }
            Some(owner) => by_owner
                .entry(owner)
                .or_default()
                .variables
                .push(path.clone()),
            None => warnings.push(format!("no table uses {path:?}")),
        }
    }
    let mut existing = BTreeSet::new();
    if let States::Workspaces(names) = states {
        for name in names {
            if can_be_written(name) {
                existing.insert(name.clone());
                by_owner.entry(name.clone()).or_default();
            } else {
                warnings.push(format!("no table can name the workspace {name:?}"));
            }
        }
    }

    let mut taken = BTreeSet::new();
    let mut tables = Vec::new();
    for (owner, files) in by_owner {
        let name = free_name(&owner, &mut taken);
        let exists = existing.contains(&owner);
        let is_new_project = matches!(states, States::NoneYet);
        if exists && files.variables.is_empty() && paths.iter().any(|path| !is_backend_file(path)) {
            warnings.push(format!(
                "no variable file is named for the workspace `{owner}`; if it has one, put it into \
                 `var_files` under [env.{name}]"
            ));
        }
        let workspace = match states {
            States::Named => None,
            _ if exists => Some(owner),
            _ => Some(name.clone()),
        };
        tables.push(Table {
            workspace,
            name,
            var_files: files.variables,
            backend_files: files.backend,
            is_in_force: exists || is_new_project,
        });
    }

    let mut suggestion = Suggestion { tables, warnings };
    let has_several = |table: &&Table| table.var_files.len() > 1;
    if let States::Unknown(reason) = states {
        suggestion.withdraw(reason);
    } else if matches!(states, States::Named) {
        suggestion.withdraw("the states of an `http` backend are not listed");
    } else if let Some(file) = paths.iter().find(|path| is_backend_file(path)) {
        suggestion.withdraw(&format!("{file:?} may choose another state"));
    } else if let Some(table) = suggestion.tables.iter().find(has_several) {
        let reason = format!("several variable files are named for {}", table.name);
        suggestion.withdraw(&reason);
    } else if matches!(states, States::NoneYet)
        && let Some(file) = paths.iter().find(|path| may_be_a_part(path))
    {
        suggestion.withdraw(&format!(
            "{file:?} may hold only a part of an environment's variables"
        ));
    } else {
        for table in &suggestion.tables {
            if !table.is_in_force {
                suggestion.warnings.push(format!(
                    "[env.{0}] is commented out, since there is no workspace `{0}` to show where \
                     its state is",
                    table.name
                ));
            }
        }
    }
    suggestion
}

impl Suggestion {
    /// Turns every table into a comment. One table in force would make `--env` necessary, and so
    /// cut the user off from the states that have none.
    pub fn withdraw(&mut self, reason: &str) {
        for table in &mut self.tables {
            table.is_in_force = false;
        }
        self.warnings.push(if self.tables.is_empty() {
            format!("no environment is declared, since {reason}")
        } else {
            format!("the environments are commented out, since {reason}")
        });
    }

    pub fn render(&self) -> String {
        let mut text = String::new();
        for table in &self.tables {
            text.push('\n');
            if table.is_in_force {
                text += &table.render();
                continue;
            }
            text += "# This table is a guess. Before you use it, make `workspace`, `backend_config` or\n\
                     # `state_name` lead to the state that this environment has now.\n";
            for line in table.render().lines() {
                text += &format!("# {line}\n");
            }
        }
        text
    }
}

impl Table {
    fn render(&self) -> String {
        let list = |files: &[String]| toml::Value::from(files.to_vec());
        let mut text = format!("[env.{}]\n", self.name);
        if !self.backend_files.is_empty() {
            text += &format!("backend_config = {}\n", list(&self.backend_files));
        } else if let Some(workspace) = &self.workspace {
            text += &format!("workspace = {}\n", toml::Value::from(workspace.as_str()));
        } else {
            text += &format!("state_name = \"{}\"\n", self.name);
        }
        if !self.var_files.is_empty() {
            text += &format!("var_files = {}\n", list(&self.var_files));
        }
        if PRODUCTION.contains(&self.name.to_lowercase().as_str()) {
            text += "protected = true\n";
        }
        text
    }
}

impl States {
    /// A backend whose only workspace is the default one has no environment to declare.
    pub fn of_workspaces(mut names: Vec<String>, is_default_used: bool) -> Self {
        names.retain(|name| name != DEFAULT);
        if is_default_used && !names.is_empty() {
            names.push(DEFAULT.to_owned());
        }
        Self::Workspaces(names)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::project::config::tests::read;

    /// The environments in force, each as `name=workspace`, as the written text declares them.
    fn declared(paths: &[&str], states: &States) -> String {
        let paths = paths.iter().filter(|path| is_input_file(path));
        let paths = Vec::from_iter(paths.map(|path| (*path).to_owned()));
        let config = read(suggest(&paths, states).render()).unwrap();
        let tables = config.environments.into_iter();
        let pairs = tables.map(|(name, table)| format!("{name}={}", table.workspace.unwrap()));
        Vec::from_iter(pairs).join(" ")
    }

    fn workspaces(names: &str, is_default_used: bool) -> States {
        let names = names.split(' ').map(str::to_owned);
        States::of_workspaces(names.collect(), is_default_used)
    }

    #[test]
    fn a_table_is_in_force_only_if_its_state_is_known() {
        let files = ["dev.tfvars", "envs/prod/terraform.tfvars"];
        for (states, expected) in [
            (States::NoneYet, "dev=dev prod=prod"),
            (States::Named, ""),
            (States::Unknown(String::new()), ""),
            (workspaces("default", true), ""),
            (workspaces("default", false), ""),
            (workspaces("default dev", false), "dev=dev"),
            (workspaces("default dev", true), "default=default dev=dev"),
            (
                workspaces("Dev dev v1.2", false),
                "Dev=Dev dev-2=dev v1-2=v1.2",
            ),
        ] {
            assert_eq!(declared(&files, &states), expected, "{states:?}");
        }
    }

    #[test]
    fn a_part_of_an_environments_variables_makes_no_environment() {
        for (paths, expected) in [
            (
                "envs/dev/net.tfvars envs/dev/eks.tfvars envs/prod/terraform.tfvars",
                "",
            ),
            (
                "envs/dev/eks.tfvars envs/prod/eks.tfvars",
                "dev=dev prod=prod",
            ),
            ("dev/net.tfvars dev/eks.tfvars", ""),
            ("vars/dev/net.tfvars vars/dev/eks.tfvars", ""),
            ("vars/dev.tfvars prod/prod.tfvars", "dev=dev prod=prod"),
        ] {
            let paths = Vec::from_iter(paths.split(' '));
            assert_eq!(declared(&paths, &States::NoneYet), expected, "{paths:?}");
        }
    }

    #[test]
    fn any_file_name_gives_a_file_that_loads() {
        let cases: [(&[&str], &str); 9] = [
            (&["terraform.tfvars", "a.auto.tfvars", "common.tfvars"], ""),
            (&["a\nb.tfvars", "a\\b.tfvars", "${env}.tfvars"], ""),
            (&[" a.tfvars", "~/a.tfvars", "\u{fffd}.tfvars"], ""),
            (&["a b.tfvars", "a-b.tfvars.json"], "a-b=a-b a-b-2=a-b-2"),
            (&["*.tfvars", "é.tfvars"], "env=env env-2=env-2"),
            (&["it's \"x\" #1.tfvars"], "it-s--x---1=it-s--x---1"),
            (&["a/dev.tfvars", "b/dev.tfvars", "prod.tfvars"], ""),
            (&["dev.tfvars", "backend-dev.hcl"], ""),
            (&["dev.tfvars", "dev.s3.tfbackend"], ""),
        ];
        for (paths, expected) in cases {
            assert_eq!(declared(paths, &States::NoneYet), expected, "{paths:?}");
        }
        let long = format!("{}.tfvars", "a".repeat(200));
        assert!(declared(&[&long], &States::NoneYet).starts_with("aaa"));
    }
}
