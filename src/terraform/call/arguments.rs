//! Builds Terraform's command lines.

use std::ffi::OsString;
use std::path::Path;

use crate::model::address::InstanceAddress;
use crate::model::problem::Problem;
use crate::ports::terraform::{PlanMode, PlanRequest, Scope};
use crate::terraform::{Settings, Variables};

pub type Arguments = Vec<OsString>;

pub fn words(words: &[&str]) -> Arguments {
    words.iter().map(OsString::from).collect()
}

pub fn with_path(flag: &str, path: &Path) -> OsString {
    let mut argument = OsString::from(flag);
    argument.push(path);
    argument
}

pub fn variable(given: &Variables) -> OsString {
    match given {
        Variables::Pair(pair) => format!("-var={pair}").into(),
        Variables::File(file) => with_path("-var-file=", file),
    }
}

fn variables(settings: &Settings) -> Arguments {
    settings.variables.iter().map(variable).collect()
}

pub fn lock(settings: &Settings) -> OsString {
    match settings.lock_timeout {
        Some(timeout) => format!("-lock-timeout={}s", timeout.as_secs()).into(),
        None => "-lock=false".into(),
    }
}

fn operation(settings: &Settings, name: &str) -> Arguments {
    let mut arguments = words(&[name, "-json", "-input=false"]);
    arguments.push(lock(settings));
    if let Some(count) = settings.parallelism {
        arguments.push(format!("-parallelism={count}").into());
    }
    arguments
}

pub fn plan(settings: &Settings, request: &PlanRequest, file: &Path) -> Result<Arguments, Problem> {
    let mut arguments = operation(settings, "plan");
    arguments.extend(["-detailed-exitcode".into(), with_path("-out=", file)]);
    arguments.extend(words(match request.mode {
        PlanMode::Normal => &[],
        PlanMode::RefreshOnly => &["-refresh-only"],
        PlanMode::Destroy { refresh: true } => &["-destroy"],
        PlanMode::Destroy { refresh: false } => &["-destroy", "-refresh=false"],
    }));
    arguments.extend(variables(settings));
    for address in &request.replace {
        arguments.push(format!("-replace={address}").into());
    }
    if let Scope::Targets(targets) = &request.scope {
        if targets.is_empty() {
            return Err(
                Problem::failed("a step has no targets, so it would plan everything")
                    .hint("this is a fault in stagectl; please report it"),
            );
        }
        for target in targets {
            arguments.push(format!("-target={target}").into());
        }
    }
    Ok(arguments)
}

pub fn apply(settings: &Settings, file: &Path) -> Arguments {
    let mut arguments = operation(settings, "apply");
    if settings.binary.applies_with_variables() {
        arguments.extend(variables(settings));
    }
    arguments.push(file.into());
    arguments
}

/// The variable flags for a subcommand that makes no plan, if this version takes any there.
pub fn early_variables(settings: &Settings, subcommand: &str) -> Arguments {
    if settings.binary.takes_early_variables(subcommand) {
        variables(settings)
    } else {
        Vec::new()
    }
}

pub fn show(settings: &Settings, file: &Path, format: &str) -> Arguments {
    let mut arguments = words(&["show", format]);
    arguments.extend(early_variables(settings, "show"));
    arguments.push(file.into());
    arguments
}

pub fn import(settings: &Settings, address: &InstanceAddress, id: &str) -> Arguments {
    let mut arguments = words(&["import", "-input=false", "-no-color"]);
    arguments.push(lock(settings));
    arguments.extend(variables(settings));
    arguments.extend(words(&[&address.to_string(), id]));
    arguments
}

/// Without `-force`, Terraform refuses this if the state has been written since the pull.
pub fn push(settings: &Settings, file: &Path) -> Arguments {
    let mut arguments = words(&["state", "push"]);
    arguments.push(lock(settings));
    arguments.extend(early_variables(settings, "state"));
    arguments.push(file.into());
    arguments
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    use crate::terraform::binary::Binary;

    fn settings(version: (u32, u32)) -> Settings {
        Settings {
            binary: Binary {
                path: "terraform".into(),
                opentofu: false,
                version,
                title: String::new(),
            },
            directory: "/w".into(),
            data_directory: "/w/.terraform".into(),
            plain_data_directory: None,
            environment: Default::default(),
            variables: vec![
                Variables::File("/w/a b.tfvars".into()),
                Variables::Pair("size=3".to_owned()),
            ],
            backend_config: Vec::new(),
            workspace: None,
            lock_timeout: Some(Duration::from_secs(300)),
            parallelism: None,
            relay: true,
        }
    }

    fn destroy(targets: &[&str]) -> Result<Arguments, Problem> {
        let request = PlanRequest {
            mode: PlanMode::Destroy { refresh: false },
            scope: Scope::Targets(
                targets
                    .iter()
                    .map(|target| target.parse().unwrap())
                    .collect(),
            ),
            replace: Vec::new(),
            frozen: [].into(),
            pinned: [].into(),
        };
        plan(&settings((1, 15)), &request, Path::new("/p"))
    }

    #[test]
    fn a_targeted_destroy_has_exactly_these_arguments() {
        assert_eq!(
            destroy(&["module.m[\"a b\"]"])
                .unwrap()
                .join(" | ".as_ref()),
            "plan | -json | -input=false | -lock-timeout=300s | -detailed-exitcode | -out=/p | \
             -destroy | -refresh=false | -var-file=/w/a b.tfvars | -var=size=3 | \
             -target=module.m[\"a b\"]"
        );
    }

    #[test]
    fn an_empty_list_of_targets_is_never_a_command() {
        assert!(destroy(&[]).is_err());
    }

    #[test]
    fn variables_are_repeated_at_apply_from_version_1_10() {
        let repeats =
            |version| apply(&settings(version), Path::new("/p")).contains(&"-var=size=3".into());
        assert!(repeats((1, 10)));
        assert!(!repeats((1, 9)));
    }

    #[test]
    fn opentofu_takes_variables_at_apply_only_from_version_1_11() {
        for (version, repeats) in [((1, 9), false), ((1, 10), false), ((1, 11), true)] {
            let mut settings = settings(version);
            settings.binary.opentofu = true;
            let arguments = apply(&settings, Path::new("/p"));
            assert_eq!(arguments.contains(&"-var=size=3".into()), repeats);
        }
    }

    #[test]
    fn terraform_takes_variables_where_it_loads_modules_from_version_1_15() {
        let count = |version, subcommand| early_variables(&settings(version), subcommand).len();
        assert_eq!(count((1, 15), "state"), 2);
        assert_eq!(count((1, 15), "workspace"), 0);
        assert_eq!(count((1, 14), "state"), 0);
    }
}
