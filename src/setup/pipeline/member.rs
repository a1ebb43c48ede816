//! Describes one workspace for a pipeline, with paths as a job sees them: from the repository's
//! root.

use std::path::{Component, Path, PathBuf};

use crate::ci::pipeline::Member;
use crate::model::problem::{Problem, Result};
use crate::model::spelling::did_you_mean;
use crate::project::config::{Config, Written};
use crate::project::workspace;
use crate::setup::Invocation;
use crate::setup::repository::Repository;

pub fn describe(repository: &Repository, invocation: &Invocation) -> Result<Member> {
    let config = invocation.config()?;
    let directory = invocation.directory();
    check_url_output(&config)?;

    let folder = repository
        .relative(&directory)
        .unwrap_or_else(|| directory.clone());
    let folder = one_line(&folder)?;
    let config_file = match &invocation.flags.config {
        Some(given) => Some(one_line(&config_flag(repository, given, &directory))?),
        None => None,
    };
    let root_module = repository
        .relative(&config.terraform.dir)
        .unwrap_or_default();
    let changes = match &config.ci.changes {
        Some(listed) => Some(watched_paths(
            repository,
            &config,
            &invocation.config_file(),
            listed,
        )?),
        None => None,
    };
    let mut include = Vec::new();
    for file in &config.ci.include {
        include.push(one_line(&existing(repository, file)?)?);
    }
    Ok(Member {
        folder,
        config_file,
        lock_file: root_module.join(workspace::LOCK_FILE),
        changes,
        include,
        config,
    })
}

/// The value of `--config` for the jobs. An absolute path exists only on this machine, so it is
/// made relative to the workspace's folder if both are in the repository.
fn config_flag(repository: &Repository, given: &Path, directory: &Path) -> PathBuf {
    if !given.is_absolute() {
        return given.to_owned();
    }
    let (Some(file), Some(folder)) = (repository.relative(given), repository.relative(directory))
    else {
        return given.to_owned();
    };
    if let Ok(below_folder) = file.strip_prefix(&folder) {
        return below_folder.to_owned();
    }
    let up_to_root = folder.components().map(|_| Component::ParentDir);
    up_to_root.chain(file.components()).collect()
}

/// Resolves a path from `stages.toml`, which must exist. A mistyped path would match no change, and
/// the pipeline would silently skip deployments.
fn existing(repository: &Repository, path: &Written<PathBuf>) -> Result<PathBuf> {
    match repository.relative(&path.value) {
        Some(found) if path.value.exists() => Ok(found),
        _ => Err(Problem {
            snippet: Some(Box::new(path.at.clone())),
            ..Problem::usage("the repository has no such file or folder")
                .hint("write a path from this file's folder, without wildcards")
        }),
    }
}

/// The paths whose changes start the workspace's jobs: its modules, its `stages.toml`, its variable
/// and backend files, and those that the user has `listed`. A folder ends with a slash.
fn watched_paths(
    repository: &Repository,
    config: &Config,
    config_file: &Path,
    listed: &[Written<PathBuf>],
) -> Result<Vec<String>> {
    let modules = workspace::local_folders(&config.terraform.dir, reads_tofu_files(config))?;
    let mut own = Vec::from_iter(modules);
    own.push(config_file.to_owned());
    let patterns = Vec::from_iter(config.patterns.values().map(|template| template.named("*")));
    let environments = config.environments.values().chain(&patterns);
    let layers = environments.map(|environment| &environment.inputs);
    for inputs in layers.chain([&config.terraform.inputs]) {
        own.extend(inputs.var_files.iter().cloned());
        let backend_files = inputs
            .backend_config
            .iter()
            .filter(|setting| Path::new(setting).is_absolute());
        own.extend(backend_files.map(PathBuf::from));
    }

    let as_text = |path: &Path| -> Result<String> {
        let mut text = one_line(path)?;
        if repository.root.join(path).is_dir() {
            text.push('/');
        }
        Ok(text)
    };
    let mut watched = Vec::new();
    for path in own.iter().filter_map(|path| repository.relative(path)) {
        watched.push(as_text(&path)?);
    }
    for path in listed {
        watched.push(as_text(&existing(repository, path)?)?);
    }
    Ok(watched)
}

/// Whether a job would get a path that may exist only on this machine.
pub fn has_absolute_path(member: &Member) -> bool {
    let mut paths = member.config_file.iter().chain([&member.folder]);
    paths.any(|path| Path::new(path).is_absolute())
}

/// Whether `.tofu` files count as code. The binary may not be installed here, so they do unless
/// `stages.toml` names Terraform: whoever wrote such a file means it to be read.
pub fn reads_tofu_files(config: &Config) -> bool {
    let binary = config.terraform.binary.as_ref();
    binary.is_none_or(|binary| !binary.ends_with("terraform"))
}

fn check_url_output(config: &Config) -> Result<()> {
    let Some(Written { value: name, at }) = &config.ci.url_output else {
        return Ok(());
    };
    let outputs = workspace::nonsensitive_outputs(&config.terraform.dir, reads_tofu_files(config))?;
    if outputs.contains(name) {
        return Ok(());
    }
    let hint = did_you_mean(
        name,
        outputs.iter().map(String::as_str),
        "declare it in the root module, and not as sensitive".to_owned(),
    );
    Err(Problem {
        snippet: Some(Box::new(at.clone())),
        ..Problem::usage(format!("a job cannot read the output `{name}`")).hint(hint)
    })
}

/// The path as text for the pipeline. A line break cannot be quoted inside a YAML block.
fn one_line(path: &Path) -> Result<String> {
    let breaks = |c: char| c.is_control() || matches!(c, '\u{2028}' | '\u{2029}');
    let text = path.to_str().filter(|text| !text.contains(breaks));
    text.map(str::to_owned).ok_or_else(|| {
        Problem::usage(format!("a pipeline cannot name the path {path:?}"))
            .hint("rename it, in UTF-8 and without control characters")
    })
}
