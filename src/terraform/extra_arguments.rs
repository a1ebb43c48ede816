//! The arguments that Terraform takes from `TF_CLI_ARGS` and its variants.

use std::path::Path;

use super::{Settings, Variables, variable_name};
use crate::model::problem::Problem;
use crate::model::{Environment, quoted};

const GENERAL: &str = "TF_CLI_ARGS";
const VARIABLE_FLAGS: [&str; 2] = ["var", "var-file"];

/// Terraform would add these to our own arguments, and change what a step covers.
const RESERVED_FLAGS: [&str; 10] = [
    "target",
    "target-file",
    "exclude",
    "exclude-file",
    "destroy",
    "refresh-only",
    "replace",
    "out",
    "state",
    "state-out",
];

fn words_in(environment: &Environment, variable: &str) -> Vec<String> {
    let words = environment
        .get(variable)
        .and_then(|text| shlex::split(text));
    words.unwrap_or_default()
}

/// The words that Terraform adds to `subcommand`, in its order.
pub fn words_for(environment: &Environment, subcommand: &str) -> Vec<String> {
    let own = words_in(environment, &format!("{GENERAL}_{subcommand}"));
    [own, words_in(environment, GENERAL)].concat()
}

/// Refuses what a run could not obey.
pub fn check(environment: &Environment, directory: &Path) -> Result<(), Problem> {
    let planned = variables(environment, directory);
    for suffix in ["", "_plan", "_apply", "_destroy", "_init"] {
        let variable = format!("{GENERAL}{suffix}");
        let words = words_in(environment, &variable);
        for word in &words {
            let (flag, value) = word.split_once('=').unwrap_or((word, "true"));
            let name = flag.trim_start_matches('-');
            let skips_refresh = name == "refresh" && value.starts_with(['f', 'F', '0']);
            if flag.starts_with('-') && (RESERVED_FLAGS.contains(&name) || skips_refresh) {
                return Err(Problem::usage(format!(
                    "{variable} holds `{flag}`, which stagectl must control"
                ))
                .hint(format!("take it out of {variable}")));
            }
        }
        let own = variables_among(&flags_with_values(words, &VARIABLE_FLAGS), directory);
        // An ephemeral variable may have another value at apply. Terraform refuses that for others.
        let is_planned = |given: &Variables| {
            let is_namesake =
                |other| suffix == "_apply" && name(other).is_some() && name(other) == name(given);
            planned
                .iter()
                .any(|other| other == given || is_namesake(other))
        };
        if suffix != "_init" && !own.iter().all(is_planned) {
            return Err(Problem::usage(format!(
                "{variable} sets variables that the plans would not get"
            ))
            .note("stagectl applies saved plans, for `down` too")
            .hint(format!(
                "put them into {GENERAL}_plan as well, or give them to stagectl instead"
            )));
        }
    }
    for given in planned {
        if let Variables::File(file) = given
            && super::streams::is_stream(&file)
        {
            return Err(Problem::usage(format!(
                "{} can be read only once, but every plan needs it",
                file.display()
            ))
            .hint(format!(
                "give it to stagectl with --var-file, and not in {GENERAL}"
            )));
        }
    }
    Ok(())
}

fn name(given: &Variables) -> Option<&str> {
    match given {
        Variables::Pair(pair) => Some(variable_name(pair)),
        Variables::File(_) => None,
    }
}

/// The `-var` and `-var-file` flags that plans get from the environment.
pub fn variables(environment: &Environment, directory: &Path) -> Vec<Variables> {
    let flags = flags_with_values(words_for(environment, "plan"), &VARIABLE_FLAGS);
    variables_among(&flags, directory)
}

/// The environment for one call. The user wrote `TF_CLI_ARGS` for `init`, `plan` and `apply`, and
/// other subcommands refuse most of their flags. The plans' variables go wherever they are needed.
pub fn environment_for(settings: &Settings, subcommand: &str) -> Environment {
    let mut environment = settings.environment.clone();
    let (mut words, takes_variables) = match subcommand {
        "init" | "plan" => return environment,
        "apply" => {
            let words = words_for(&environment, subcommand);
            environment.remove(&format!("{GENERAL}_apply"));
            (
                without_variables(words),
                settings.binary.applies_with_variables(),
            )
        }
        "console" | "import" => (Vec::new(), true),
        _ => (
            Vec::new(),
            settings.binary.takes_early_variables(subcommand),
        ),
    };
    let planned = variables(&settings.environment, &settings.directory);
    let own = flags_with_values(words_for(&settings.environment, "apply"), &VARIABLE_FLAGS);
    let mut own = variables_among(&own, &settings.directory);
    own.retain(|given| subcommand == "apply" && !planned.contains(given));
    let given = planned.iter().filter(|_| takes_variables).chain(&own);
    let flags = given.map(super::arguments::variable);
    words.extend(flags.map(|flag| flag.to_string_lossy().into_owned()));
    environment.remove(GENERAL);
    if !words.is_empty() {
        let words: Vec<_> = words.iter().map(quoted).collect();
        environment.insert(GENERAL.to_owned(), words.join(" "));
    }
    environment
}

fn without_variables(words: Vec<String>) -> Vec<String> {
    let mut words = words.into_iter();
    let mut kept = Vec::new();
    while let Some(word) = words.next() {
        match split_flag(&word, &VARIABLE_FLAGS) {
            Some((_, Some(_))) => {}
            Some((_, None)) => drop(words.next()),
            None => kept.push(word),
        }
    }
    kept
}

/// The name and the attached value, if the word is one of these flags, with one dash or two.
fn split_flag<'w>(word: &'w str, names: &[&str]) -> Option<(&'w str, Option<&'w str>)> {
    let (flag, value) = word
        .split_once('=')
        .map_or((word, None), |(flag, value)| (flag, Some(value)));
    let name = flag.trim_start_matches('-');
    (name != flag && names.contains(&name)).then_some((name, value))
}

/// Each use of the named flags with its value, in order.
pub fn flags_with_values(
    words: impl IntoIterator<Item = String>,
    names: &[&str],
) -> Vec<(String, String)> {
    let mut words = words.into_iter();
    let mut flags = Vec::new();
    while let Some(word) = words.next() {
        if let Some((name, value)) = split_flag(&word, names) {
            let value = value.map(str::to_owned).or_else(|| words.next());
            flags.extend(value.map(|value| (name.to_owned(), value)));
        }
    }
    flags
}

pub fn variables_among(flags: &[(String, String)], directory: &Path) -> Vec<Variables> {
    let read = |(name, value): &(String, String)| match name.as_str() {
        "var" => Some(Variables::Pair(value.clone())),
        "var-file" => Some(Variables::File(directory.join(value))),
        _ => None,
    };
    flags.iter().filter_map(read).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with(pairs: &[(&str, &str)]) -> Environment {
        let named =
            |(suffix, value): &(&str, &str)| (format!("{GENERAL}{suffix}"), (*value).into());
        pairs.iter().map(named).collect()
    }

    fn is_refused(pairs: &[(&str, &str)]) -> bool {
        check(&with(pairs), Path::new("/w")).is_err()
    }

    #[test]
    fn flags_that_change_what_a_step_covers_are_refused() {
        for (value, refused) in [
            ("-target=a.b", true),
            ("--target a.b", true),
            ("-no-color '-destroy'", true),
            ("-refresh=false", true),
            ("-refresh=true -parallelism=3", false),
        ] {
            for suffix in ["", "_plan", "_apply", "_destroy"] {
                assert_eq!(is_refused(&[(suffix, value)]), refused, "{suffix} {value}");
            }
        }
    }

    #[test]
    fn variables_that_not_every_plan_would_get_are_refused() {
        for suffix in ["_apply", "_destroy"] {
            assert!(is_refused(&[(suffix, "-var target=1")]));
            assert!(!is_refused(&[
                (suffix, "-var target=1"),
                ("_plan", "-var=target=1")
            ]));
        }
        assert!(is_refused(&[("_plan", "-var-file=/dev/stdin")]));
    }

    #[test]
    fn variables_are_found_in_both_spellings_and_the_general_ones_win() {
        let environment = with(&[("", "-var-file=f"), ("_plan", "-var 'a=b c' -no-color")]);
        let expected = [
            Variables::Pair("a=b c".into()),
            Variables::File("/w/f".into()),
        ];
        assert_eq!(variables(&environment, Path::new("/w")), expected);
        assert_eq!(
            without_variables(words_for(&environment, "plan")),
            ["-no-color"]
        );
    }
}
