//! Finds a workspace's files as a job sees them: from the repository's root.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Component, Path, PathBuf};

use walkdir::{DirEntry, WalkDir};

use crate::ci::pipeline::Member;
use crate::cli::Invocation;
use crate::model::Environment;
use crate::model::problem::{Problem, Result};
use crate::model::spelling::did_you_mean;
use crate::project::config::{self, Config, Written};
use crate::project::workspace;
use crate::terraform::backend::real_path;

pub struct Repository {
    pub root: PathBuf,
}

impl Repository {
    /// Without Git, the working directory stands for the root.
    pub fn around(directory: &Path) -> Self {
        let root = directory.ancestors().find(|it| it.join(".git").exists());
        let here = || std::env::current_dir().unwrap_or_default();
        Self {
            root: real_path(&root.map_or_else(here, Path::to_owned)),
        }
    }

    /// A job's checkout counts even if it came without Git's files, as from an artifact.
    pub fn of_run(directory: &Path, environment: &Environment) -> Self {
        let has_git = directory
            .ancestors()
            .any(|folder| folder.join(".git").exists());
        let variables = ["CI_PROJECT_DIR", "GITHUB_WORKSPACE"].iter();
        let checkouts = variables.filter_map(|name| environment.get(*name));
        let mut checkouts = checkouts.filter_map(|path| Path::new(path).canonicalize().ok());
        match checkouts.find(|checkout| directory.starts_with(checkout)) {
            Some(root) if !has_git => Self { root },
            _ => Self::around(directory),
        }
    }

    /// A folder's path from the root, for a message.
    pub fn name_of(&self, folder: &Path) -> String {
        match self.inside(folder) {
            Some(path) if path.as_os_str().is_empty() => ".".to_owned(),
            Some(path) => path.display().to_string(),
            None => folder.display().to_string(),
        }
    }

    /// Each root module with an `http` backend, with every `stages.toml` that is meant for it. One
    /// that has none gets `shared_config`, or else the defaults.
    pub fn http_root_modules(
        &self,
        shared_config: Option<&Path>,
        opentofu: bool,
    ) -> Vec<(PathBuf, Config)> {
        let mut configs: BTreeMap<PathBuf, Vec<Config>> = BTreeMap::new();
        let mut modules = Vec::new();
        let entries = WalkDir::new(&self.root).sort_by_file_name().into_iter();
        for entry in entries.filter_entry(is_own_folder).flatten() {
            let folder = entry.into_path();
            if folder.join(config::FILE_NAME).exists()
                && let Ok(config) = config::load(&folder, None)
            {
                let module = real_path(&config.terraform.dir);
                configs.entry(module).or_default().push(config);
            }
            if has_http_backend(&folder, opentofu) {
                modules.push(folder);
            }
        }
        let mut found = Vec::new();
        for module in modules {
            let fallback = || Vec::from_iter(config::load(&module, shared_config).ok());
            for config in configs.remove(&module).unwrap_or_else(fallback) {
                found.push((real_path(&config.terraform.dir), config));
            }
        }
        found
    }

    pub fn member(&self, invocation: &Invocation) -> Result<Member> {
        let config = invocation.config()?;
        let directory = invocation.directory();
        check_url_output(&config)?;
        let file = invocation.config_file();
        let config_file = invocation
            .common
            .config
            .as_ref()
            .map(|given| one_line(&self.config_flag(given, &directory)));
        let lock_file = self.inside(&config.terraform.dir).unwrap_or_default();
        let changes = config
            .ci
            .changes
            .as_ref()
            .map(|more| self.changes(&config, &file, more));
        let include = config
            .ci
            .include
            .iter()
            .map(|file| one_line(&self.existing(file)?));
        Ok(Member {
            folder: one_line(&self.inside(&directory).unwrap_or(directory))?,
            config_file: config_file.transpose()?,
            lock_file: lock_file.join(workspace::LOCK_FILE),
            changes: changes.transpose()?,
            include: include.collect::<Result<_>>()?,
            config,
        })
    }

    /// A path that only this machine has becomes one from the workspace's folder.
    fn config_flag(&self, given: &Path, directory: &Path) -> PathBuf {
        let both = self.inside(given).zip(self.inside(directory));
        let Some((file, folder)) = both.filter(|_| given.is_absolute()) else {
            return given.to_owned();
        };
        let up = folder.components().map(|_| Component::ParentDir);
        let from_root = || up.chain(file.components()).collect();
        file.strip_prefix(&folder)
            .map_or_else(|_| from_root(), Path::to_owned)
    }

    fn inside(&self, path: &Path) -> Option<PathBuf> {
        Some(real_path(path).strip_prefix(&self.root).ok()?.to_owned())
    }

    /// A mistyped path would match no change, and so hold back deployments without a word.
    fn existing(&self, path: &Written<PathBuf>) -> Result<PathBuf> {
        let found = self.inside(&path.value).filter(|_| path.value.exists());
        found.ok_or_else(|| Problem {
            snippet: Some(Box::new(path.at.clone())),
            ..Problem::usage("the repository has no such file or folder")
                .hint("write a path from this file's folder, without wildcards")
        })
    }

    fn changes(
        &self,
        config: &Config,
        file: &Path,
        more: &[Written<PathBuf>],
    ) -> Result<Vec<String>> {
        let modules = workspace::local_folders(&config.terraform.dir, reads_tofu_files(config))?;
        let mut own = Vec::from_iter(modules.into_iter().chain([file.to_owned()]));
        let patterns = Vec::from_iter(config.patterns.values().map(|it| it.named("*")));
        let layers = config
            .environments
            .values()
            .chain(&patterns)
            .map(|it| &it.inputs);
        for inputs in layers.chain([&config.terraform.inputs]) {
            let backend_files = inputs.backend_config.iter().filter(|it| !it.contains('='));
            own.extend(
                inputs
                    .var_files
                    .iter()
                    .cloned()
                    .chain(backend_files.map(PathBuf::from)),
            );
        }
        let own = own.iter().filter_map(|path| self.inside(path)).map(Ok);
        let marked = |path: PathBuf| {
            let mark = if self.root.join(&path).is_dir() {
                "/"
            } else {
                ""
            };
            Ok(one_line(&path)? + mark)
        };
        let all = own.chain(more.iter().map(|path| self.existing(path)));
        all.map(|path| marked(path?)).collect()
    }
}

/// Leaves out what tools have downloaded, and other repositories, which are other projects.
fn is_own_folder(entry: &DirEntry) -> bool {
    let name = entry.file_name().to_string_lossy();
    let is_foreign = name == ".git"
        || name.starts_with(".terra")
        || name == "node_modules"
        || entry.path().join(".git").exists();
    entry.depth() == 0 || entry.file_type().is_dir() && !is_foreign
}

fn has_http_backend(folder: &Path, opentofu: bool) -> bool {
    // A search for the word spares parsing most of a large repository.
    let has_word =
        |file: &PathBuf| fs::read_to_string(file).is_ok_and(|text| text.contains("backend"));
    if !workspace::code_files(folder, opentofu).iter().any(has_word) {
        return false;
    }
    let backend = workspace::backend(folder, opentofu).ok().flatten();
    backend.is_some_and(|backend| backend.kind == "http")
}

/// Whether a job would get a path of this machine.
pub fn is_outside(member: &Member) -> bool {
    let mut paths = member.config_file.iter().chain([&member.folder]);
    paths.any(|path| Path::new(path).is_absolute())
}

/// The program may not be installed here, and a `.tofu` file is there for a reason.
pub fn reads_tofu_files(config: &Config) -> bool {
    let binary = config.terraform.binary.as_ref();
    binary.is_none_or(|binary| !binary.ends_with("terraform"))
}

fn check_url_output(config: &Config) -> Result<()> {
    let Some(Written { value: name, at }) = &config.ci.url_output else {
        return Ok(());
    };
    let outputs = workspace::open_outputs(&config.terraform.dir, reads_tofu_files(config))?;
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

/// Nothing can quote a line break within a YAML block.
fn one_line(path: &Path) -> Result<String> {
    let breaks = |c: char| c.is_control() || matches!(c, '\u{2028}' | '\u{2029}');
    let text = path.to_str().filter(|text| !text.contains(breaks));
    text.map(str::to_owned).ok_or_else(|| {
        Problem::usage(format!("a pipeline cannot name the path {path:?}"))
            .hint("rename it, in UTF-8 and without control characters")
    })
}
