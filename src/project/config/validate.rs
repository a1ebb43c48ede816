//! Turns the file as written into a `Config`: checks values, fills in defaults, resolves paths.

use std::path::{Path, PathBuf};

use super::checks::{Checked, each, number, or_minutes, path, targets, text};
use super::values::{At, Texts};
use super::{
    CatalogAdditions, Config, Inputs, Source, TerraformSettings, approval, ci, drift, environments,
    file, parse, stage, tunnel, vars,
};

pub fn config(source: &Source, directory: &Path) -> Checked<Config> {
    let file = parse::file(source)?;
    let attempts = file.retry.max_attempts;
    let attempts = attempts.map(|at| number(source, "max_attempts", &at, 1..=100));
    let (environments, patterns) = environments::read(source, file.env)?;
    if !environments.is_empty() || !patterns.is_empty() {
        environments::refuse_shared_state_keys(source, &file.terraform)?;
    }
    Ok(Config {
        base: source.folder().to_owned(),
        terraform: terraform(source, file.terraform, directory)?,
        gate_timeout: or_minutes(file.gate.timeout, 15),
        kubeconfig_command: file.gate.kubeconfig_command.map(|command| command.0),
        skipped_gates: each(&file.gate.skip, |at| {
            Ok((
                tunnel::provider(source, at)?,
                source.snippet(at.span.clone()),
            ))
        })?,
        max_attempts: attempts.transpose()?.unwrap_or(3),
        allow_recreate: targets(source, &file.up.allow_recreate)?,
        drain_timeout: or_minutes(file.down.drain_timeout, 10),
        sweep: file.down.sweep.unwrap_or_default(),
        may_differ: approval::may_differ(source, &file.approval.may_differ)?,
        ignored_drift: drift::ignored(source, &file.drift.ignore)?,
        manual_managers: drift::manual_managers(source, &file.drift.manual_managers)?,
        catalog: catalog(source, &file.catalog)?,
        ci: ci::read(source, file.ci, &environments, &patterns)?,
        environments,
        patterns,
        stages: stage::stages(source, file.stage)?,
        tunnels: tunnel::tunnels(source, file.tunnel)?,
    })
}

fn terraform(
    source: &Source,
    file: file::Terraform,
    directory: &Path,
) -> Checked<TerraformSettings> {
    let binary = file.binary.map(|at| {
        if at.value.contains(['/', '\\']) {
            path(source, &at)
        } else {
            text(source, &at).map(PathBuf::from)
        }
    });
    environments::check_shared(source, &file.backend_config)?;
    let dir = file.dir.map(|at| path(source, &at));
    Ok(TerraformSettings {
        binary: binary.transpose()?,
        dir: dir.transpose()?.unwrap_or_else(|| directory.to_owned()),
        inputs: inputs(source, &file.var_files, file.vars, &file.backend_config)?,
        state_name: environments::shared_state_name(source, file.state_name.as_ref())?,
        own_state: file.own_state,
        lock_timeout: or_minutes(file.lock_timeout, 5),
        relay: file.relay.unwrap_or(true),
    })
}

pub fn inputs(
    source: &Source,
    files: &Texts,
    vars: file::Vars,
    backend: &Texts,
) -> Checked<Inputs> {
    Ok(Inputs {
        var_files: each(files, |at| path(source, at))?,
        vars: vars::as_arguments(source, vars)?,
        // Terraform tells a pair from a file by the `=` alone.
        backend_config: each(backend, |at| {
            if at.value.contains('=') {
                Ok(at.value.clone())
            } else {
                Ok(path(source, at)?.to_string_lossy().into_owned())
            }
        })?,
    })
}

fn catalog(source: &Source, file: &file::Catalog) -> Checked<CatalogAdditions> {
    Ok(CatalogAdditions {
        clusters: targets(source, &file.clusters)?,
        providers: each(&file.providers, |at| provider_source(source, at))?,
        controllers: targets(source, &file.controllers)?,
        answers_may_differ: targets(source, &file.answers_may_differ)?,
        transient_errors: each(&file.transient_errors, |at| pattern(source, at))?,
    })
}

fn provider_source(source: &Source, at: &At<String>) -> Checked<String> {
    let written = text(source, at)?.to_lowercase();
    match written.split('/').collect::<Vec<_>>()[..] {
        [namespace, name] | [_, namespace, name] if !namespace.is_empty() && !name.is_empty() => {
            Ok(format!("{namespace}/{name}"))
        }
        _ => Err(source
            .error(
                at.span.clone(),
                format!("`{written}` is not a provider's source"),
            )
            .hint("write NAMESPACE/TYPE, as in `required_providers`")),
    }
}

fn pattern(source: &Source, at: &At<String>) -> Checked<regex::Regex> {
    let fail = |message: String| source.error(at.span.clone(), message);
    match regex::Regex::new(&at.value) {
        Ok(pattern) if pattern.is_match("") => Err(fail(
            "this pattern matches empty text, so every error would be retried".to_owned(),
        )),
        Ok(pattern) => Ok(pattern),
        Err(error) => {
            // Only the error's last line is used. The others repeat the pattern, which the snippet
            // shows already.
            let error = error.to_string();
            let cause = error
                .lines()
                .last()
                .unwrap_or_default()
                .trim_start_matches("error: ");
            Err(fail(format!("invalid regular expression: {cause}")))
        }
    }
}
