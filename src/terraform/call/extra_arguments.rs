//! The arguments that Terraform takes from `TF_CLI_ARGS` and its variants.

use std::path::Path;

use super::arguments;
use super::streams::is_stream;
use crate::model::problem::Problem;
use crate::model::{Environment, quoted};
use crate::terraform::settings::variable_name;
use crate::terraform::{Settings, Variables};

const GENERAL: &str = "TF_CLI_ARGS";
const VARIABLE_FLAGS: [&str; 2] = ["var", "var-file"];

/// These flags are refused, since Terraform would add them to stagectl's arguments and change what
/// a step covers.
const RESERVED_FLAGS: [&str; 11] = [
    "target",
    "target-file",
    "exclude",
    "exclude-file",
    "destroy",
    "refresh-only",
    "minimal-refresh",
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

/// Refuses flags and variables in `TF_CLI_ARGS` that a staged run could not obey.
pub fn check(environment: &Environment, directory: &Path) -> Result<(), Problem> {
    let planned = variables(environment, directory);
    for suffix in ["", "_plan", "_apply", "_destroy", "_init"] {
        let variable = format!("{GENERAL}{suffix}");
        let words = words_in(environment, &variable);
        refuse_reserved_flags(&variable, &words)?;
        let own = variables_among(&flags_with_values(words, &VARIABLE_FLAGS), directory);
        // At apply, a variable needs only the same name as in the plan, since an ephemeral one may
        // have another value. Terraform itself refuses a new value for any other variable.
        let is_planned = |given: &Variables| {
            let may_differ = suffix == "_apply" && name(given).is_some();
            let has_planned_name = planned.iter().any(|other| name(other) == name(given));
            planned.contains(given) || (may_differ && has_planned_name)
        };
        if suffix != "_init" && !own.iter().all(is_planned) {
            return Err(Problem::usage(format!(
                "{variable} sets variables that the plans would not get"
            ))
            .note("stagectl applies saved plans, for `down` too")
            .hint(format!(
                "put those variables into {GENERAL}_plan as well, or give them to stagectl instead"
            )));
        }
    }
    refuse_streams(&planned)
}

fn refuse_reserved_flags(variable: &str, words: &[String]) -> Result<(), Problem> {
    for word in words {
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
    Ok(())
}

fn refuse_streams(planned: &[Variables]) -> Result<(), Problem> {
    for given in planned {
        if let Variables::File(file) = given
            && is_stream(file)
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

/// Builds the environment for one call. The user wrote `TF_CLI_ARGS` for `init`, `plan` and
/// `apply`, and other subcommands refuse most of those flags. So those get only the plans'
/// variables, and only if they take variables.
pub fn environment_for(settings: &Settings, subcommand: &str) -> Environment {
    let mut environment = settings.environment.clone();
    if matches!(subcommand, "init" | "plan") {
        return environment;
    }
    let takes_variables = match subcommand {
        "apply" => settings.binary.applies_with_variables(),
        "console" | "import" => true,
        _ => settings.binary.takes_early_variables(subcommand),
    };
    let planned = variables(&settings.environment, &settings.directory);
    let mut given = Vec::new();
    if takes_variables {
        given.extend(planned.iter().cloned());
    }
    let mut words = Vec::new();
    if subcommand == "apply" {
        let apply_words = words_for(&settings.environment, "apply");
        let flags = flags_with_values(apply_words.clone(), &VARIABLE_FLAGS);
        let own = variables_among(&flags, &settings.directory);
        given.extend(own.into_iter().filter(|own| !planned.contains(own)));
        words = without_variables(apply_words);
        environment.remove(&format!("{GENERAL}_apply"));
    }
    for variable in &given {
        words.push(arguments::variable(variable).to_string_lossy().into_owned());
    }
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
            if let Some(value) = value {
                flags.push((name.to_owned(), value));
            }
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
            ("-minimal-refresh", true),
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
