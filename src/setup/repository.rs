//! Finds the repository around a workspace, and the other root modules in it.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use walkdir::{DirEntry, WalkDir};

use crate::model::Environment;
use crate::project::config::{self, Config};
use crate::project::workspace;
use crate::terraform::backend::real_path;

pub struct Repository {
    pub root: PathBuf,
}

impl Repository {
    /// The Git repository that holds `directory`. If there is none, the working directory is the
    /// root.
    pub fn around(directory: &Path) -> Self {
        let root = directory
            .ancestors()
            .find(|folder| folder.join(".git").exists());
        let here = || std::env::current_dir().unwrap_or_default();
        Self {
            root: real_path(&root.map_or_else(here, Path::to_owned)),
        }
    }

    /// Like `around`, but a CI job's checkout counts even without a `.git`, as when it was restored
    /// from an artifact. The working directory counts only if `directory` is in it.
    pub fn of_run(directory: &Path, environment: &Environment) -> Self {
        let has_git = directory
            .ancestors()
            .any(|folder| folder.join(".git").exists());
        let variables = ["CI_PROJECT_DIR", "GITHUB_WORKSPACE"].iter();
        let checkouts = variables.filter_map(|name| environment.get(*name));
        let mut checkouts = checkouts.filter_map(|path| Path::new(path).canonicalize().ok());
        let root = match checkouts.find(|checkout| directory.starts_with(checkout)) {
            Some(root) if !has_git => root,
            _ => Self::around(directory).root,
        };
        if directory.starts_with(&root) {
            return Self { root };
        }
        Self {
            root: directory.to_owned(),
        }
    }

    /// A folder's path from the root, for a message.
    pub fn name_of(&self, folder: &Path) -> String {
        match self.relative(folder) {
            Some(path) if path.as_os_str().is_empty() => ".".to_owned(),
            Some(path) => path.display().to_string(),
            None => folder.display().to_string(),
        }
    }

    /// Lists each root module that has an `http` backend, once for every `stages.toml` that points
    /// to it. A root module without one gets `shared_config`, or else the defaults. It is also
    /// listed without a `Config` if a file that may be meant for it cannot be read.
    pub fn http_root_modules(
        &self,
        shared_config: Option<&Path>,
        opentofu: bool,
    ) -> Vec<(PathBuf, Option<Config>)> {
        let mut configs: BTreeMap<PathBuf, Vec<Config>> = BTreeMap::new();
        let mut has_unreadable_config = false;
        let mut modules = Vec::new();
        let entries = WalkDir::new(&self.root).sort_by_file_name().into_iter();
        for entry in entries.filter_entry(is_own_folder).flatten() {
            let folder = entry.into_path();
            if folder.join(config::FILE_NAME).exists() {
                match config::load(&folder, None) {
                    Ok(config) => {
                        let module = real_path(&config.terraform.dir);
                        configs.entry(module).or_default().push(config);
                    }
                    Err(_) => has_unreadable_config = true,
                }
            }
            if may_have_http_backend(&folder, opentofu) {
                modules.push(folder);
            }
        }
        let mut found = Vec::new();
        for module in modules {
            let mut own = configs.remove(&module).unwrap_or_default();
            if own.is_empty() {
                own.extend(config::load(&module, shared_config).ok());
                if own.is_empty() || has_unreadable_config {
                    found.push((module, None));
                }
            }
            for config in own {
                found.push((real_path(&config.terraform.dir), Some(config)));
            }
        }
        found
    }

    /// The path from the root, or `None` for a path outside the repository.
    pub fn relative(&self, path: &Path) -> Option<PathBuf> {
        Some(real_path(path).strip_prefix(&self.root).ok()?.to_owned())
    }
}

/// Whether to search a folder. Downloads of tools are skipped, and so are nested repositories,
/// which are other GitLab projects.
fn is_own_folder(entry: &DirEntry) -> bool {
    let name = entry.file_name().to_string_lossy();
    let is_foreign = name == ".git"
        || name.starts_with(".terra")
        || name == "node_modules"
        || entry.path().join(".git").exists();
    entry.depth() == 0 || (entry.file_type().is_dir() && !is_foreign)
}

fn may_have_http_backend(folder: &Path, opentofu: bool) -> bool {
    // Searching for the words first avoids parsing most of a large repository.
    let has_words = |file: &PathBuf| {
        fs::read_to_string(file).is_ok_and(|text| text.contains("backend") && text.contains("http"))
    };
    let files = workspace::code_files(folder, opentofu);
    if !files.iter().any(has_words) {
        return false;
    }
    match workspace::backend(folder, opentofu) {
        Ok(backend) => backend.is_some_and(|backend| backend.kind == "http"),
        // Code with a mistake in it cannot run, but its state still exists.
        Err(_) => files.iter().any(|file| {
            fs::read_to_string(file).is_ok_and(|text| text.contains("backend \"http\""))
        }),
    }
}
