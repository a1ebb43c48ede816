//! Decides what Terraform's environment holds.

use std::path::Path;

use super::Variables;
use crate::catalog::Catalog;
use crate::model::Environment;
use crate::model::problem::Problem;
use crate::workspace::Workspace;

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

/// The words that Terraform adds to `subcommand` from the environment, by variable.
fn extra_arguments(environment: &Environment, subcommand: &str) -> Vec<(String, String)> {
    let mut found = Vec::new();
    for name in [
        "TF_CLI_ARGS".to_owned(),
        format!("TF_CLI_ARGS_{subcommand}"),
    ] {
        let words = environment.get(&name).and_then(|text| shlex::split(text));
        found.extend(words.into_iter().flatten().map(|word| (name.clone(), word)));
    }
    found
}

pub fn refuse_reserved_flags(environment: &Environment) -> Result<(), Problem> {
    for (variable, word) in ["plan", "apply", "init"]
        .iter()
        .flat_map(|s| extra_arguments(environment, s))
    {
        let (flag, value) = word.split_once('=').unwrap_or((&word, "true"));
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

/// The `-var` and `-var-file` flags that plans get from the environment.
pub fn variable_flags(environment: &Environment, directory: &Path) -> Vec<Variables> {
    let words = extra_arguments(environment, "plan")
        .into_iter()
        .map(|(_, word)| word);
    variables_among(&flags_with_values(words, &["var", "var-file"]), directory)
}

/// Each use of the named flags with its value, in order: with one dash or two, with `=` or without.
pub fn flags_with_values(
    words: impl IntoIterator<Item = String>,
    names: &[&str],
) -> Vec<(String, String)> {
    let (mut words, mut flags) = (words.into_iter(), Vec::new());
    while let Some(word) = words.next() {
        let (flag, value) = word
            .split_once('=')
            .map_or((&*word, None), |(flag, value)| (flag, Some(value)));
        let name = flag.trim_start_matches('-');
        if name != flag && names.contains(&name) {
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

/// In a pod, a provider whose arguments are still unknown falls back to the pod's own cluster.
/// That is prevented unless something in the workspace may mean to use it.
pub fn hide_pod_cluster(environment: &mut Environment, workspace: &Workspace, catalog: &Catalog) {
    let names_cluster = |argument: &String| {
        let name = argument.rsplit('.').next().unwrap_or_default();
        matches!(
            name,
            "host" | "config_path" | "config_paths" | "kubeconfig_path" | "kubeconfig_raw"
        )
    };
    let all_named = workspace
        .resources
        .iter()
        .filter(|(address, resource)| catalog.is_in_cluster(&address.resource, &resource.provider))
        .filter_map(|(_, resource)| workspace.providers.get(&resource.provider))
        .all(|provider| provider.arguments.iter().any(names_cluster));
    if all_named
        && workspace
            .backend
            .as_ref()
            .is_none_or(|backend| backend.kind != "kubernetes")
    {
        environment.remove("KUBERNETES_SERVICE_HOST");
        environment.remove("KUBERNETES_SERVICE_PORT");
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::workspace::from_files;

    fn with(name: &str, value: &str) -> Environment {
        [(name.to_owned(), value.to_owned())].into()
    }

    #[test]
    fn flags_that_change_what_a_step_covers_are_refused() {
        for (value, refused) in [
            ("-target=a.b", true),
            ("--target a.b", true),
            ("-no-color '-destroy'", true),
            ("-refresh=false", true),
            ("-refresh=true -parallelism=3", false),
            ("-var target=1", false),
        ] {
            for name in ["TF_CLI_ARGS", "TF_CLI_ARGS_plan"] {
                assert_eq!(
                    refuse_reserved_flags(&with(name, value)).is_err(),
                    refused,
                    "{value}"
                );
            }
        }
    }

    #[test]
    fn variables_are_found_in_both_spellings() {
        let environment = with("TF_CLI_ARGS_plan", "-var 'a=b c' -no-color -var-file=f");
        let expected = [
            Variables::Pair("a=b c".into()),
            Variables::File("/w/f".into()),
        ];
        assert_eq!(variable_flags(&environment, Path::new("/w")), expected);
    }

    #[test]
    fn the_pod_s_cluster_stays_only_for_a_provider_that_names_no_other() {
        for (arguments, stays) in [("host = \"h\"", false), ("", true)] {
            let text = format!(
                "provider \"kubernetes\" {{\n{arguments}\n}}\n\
                 resource \"kubernetes_secret\" \"a\" {{}}"
            );
            let workspace = from_files(&[("main.tf", &text)]);
            let mut environment = with("KUBERNETES_SERVICE_HOST", "pod");
            hide_pod_cluster(
                &mut environment,
                &workspace,
                &Catalog::new(&Default::default()),
            );
            assert_eq!(!environment.is_empty(), stays);
        }
    }
}
