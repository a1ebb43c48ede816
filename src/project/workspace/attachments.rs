//! Finds the attachments of a configuration: the code that it keeps in other files, which are
//! templates, YAML files and local charts.
//!
//! Other files are left out. They are often credentials or build products, which differ between the
//! job that saves an approval and the job that uses it.

use std::collections::{BTreeSet, HashSet};
use std::fs;
use std::path::{Path, PathBuf};

use sha2::{Digest, Sha256};
use walkdir::WalkDir;

use super::Workspace;
use super::syntax::{Body, Expression, Step};
use super::tree::Scope;
use crate::model::address::Mode;
use crate::model::hex;

/// What `helm dependency update` writes into a chart.
const DOWNLOADED: [&str; 3] = ["Chart.lock", "requirements.lock", "tmpcharts"];

impl Workspace {
    /// The files attached to the root module in `dir`.
    pub fn attachments(&self, dir: &Path) -> Vec<PathBuf> {
        let paths = BTreeSet::from_iter(self.tree.scopes.iter().flat_map(Finder::search));
        paths
            .iter()
            .flat_map(|path| files_of(&dir.join(path)))
            .collect()
    }

    /// The SHA-256, in hex, of the attachments of the root module in `dir`. It is the same on every
    /// machine.
    pub fn attachments_digest(&self, dir: &Path) -> String {
        let mut digest = Sha256::new();
        let mut seen = HashSet::new();
        let paths = self.tree.scopes.iter().flat_map(Finder::search);
        for path in paths.filter(|path| seen.insert(path.clone())) {
            // The path is not hashed. For an installed module it lies in the data directory, which
            // can differ between machines.
            let path = dir.join(path);
            for file in files_of(&path) {
                let name = file.strip_prefix(&path).unwrap_or(&file);
                digest.update(Sha256::digest(name.as_os_str().as_encoded_bytes()));
                // If a file cannot be read, Terraform will report that.
                let mut content = fs::read(&file).unwrap_or_default();
                content.retain(|byte| *byte != b'\r');
                digest.update(Sha256::digest(content));
            }
            digest.update([0]);
        }
        hex(&digest.finalize())
    }
}

/// The file at `path`, or the sources of the chart there.
fn files_of(path: &Path) -> Vec<PathBuf> {
    if path.is_dir() && !path.join("Chart.yaml").is_file() {
        return Vec::new();
    }
    let is_source = |name: &str| {
        !(name.starts_with('.') || name.ends_with(".tgz") || DOWNLOADED.contains(&name))
    };
    let entries = WalkDir::new(path).follow_links(true).sort_by_file_name();
    entries
        .into_iter()
        .filter_entry(|entry| entry.depth() == 0 || is_source(&entry.file_name().to_string_lossy()))
        .flatten()
        .filter(|entry| entry.file_type().is_file())
        .map(walkdir::DirEntry::into_path)
        .collect()
}

/// Whether a YAML file that `file()` reads is an attachment. In a local or a data source it is not,
/// because it may be a kubeconfig.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Yaml {
    Counts,
    Ignored,
}

/// Collects the literal paths in one module, relative to the root module.
struct Finder<'a> {
    folder: &'a Path,
    paths: Vec<PathBuf>,
}

impl<'a> Finder<'a> {
    fn search(scope: &'a Scope) -> Vec<PathBuf> {
        let mut finder = Self {
            folder: &scope.folder,
            paths: Vec::new(),
        };
        for (name, block) in &scope.module.resources {
            let yaml = match name.mode {
                Mode::Managed => Yaml::Counts,
                Mode::Data | Mode::Ephemeral => Yaml::Ignored,
            };
            finder.body(&block.body, yaml);
        }
        for call in scope.module.calls.values() {
            finder.body(&call.body, Yaml::Counts);
        }
        for local in scope.module.locals.values() {
            finder.expression(&local.value, Yaml::Ignored);
        }
        finder.paths
    }

    fn body(&mut self, body: &Body, yaml: Yaml) {
        self.chart(body.get("repository"), body.get("chart"));
        for attribute in &body.attributes {
            self.expression(&attribute.value, yaml);
        }
        for block in &body.blocks {
            self.body(&block.body, yaml);
        }
    }

    fn expression(&mut self, expression: &Expression, yaml: Yaml) {
        match expression {
            Expression::Call {
                function,
                arguments,
                ..
            } => {
                let counts = |path: &PathBuf| match function.as_str() {
                    "templatefile" => true,
                    "file" => yaml == Yaml::Counts && ends_in(path, &["yaml", "yml"]),
                    _ => false,
                };
                let path = arguments.first().and_then(|first| self.path(first));
                if let Some(path) = path
                    && counts(&path)
                {
                    self.paths.push(path);
                }
            }
            // Modules that install add-ons take each Helm release as an object.
            Expression::Object(members) => {
                let get = |name| {
                    let member = members.iter().find(|(key, _)| key.text() == Some(name));
                    member.map(|(_, value)| value)
                };
                self.chart(get("repository"), get("chart"));
            }
            _ => {}
        }
        for child in expression.children() {
            self.expression(child, yaml);
        }
    }

    fn chart(&mut self, repository: Option<&Expression>, chart: Option<&Expression>) {
        let Some(chart) = chart.and_then(|chart| self.path(chart)) else {
            return;
        };
        let repository = repository.and_then(|repository| self.path(repository));
        let within = repository.map(|repository| repository.join(&chart));
        // A packaged chart is left out, because packaging the same chart twice gives two different
        // archives.
        let places = within.into_iter().chain([chart]);
        self.paths
            .extend(places.filter(|place| !ends_in(place, &["tgz"])));
    }

    /// The relative path that the expression gives, if it is a plain string, alone or after
    /// `path.module` or `path.root`.
    fn path(&self, expression: &Expression) -> Option<PathBuf> {
        match expression {
            Expression::String(text) if !text.starts_with(['/', '~']) => Some(text.into()),
            Expression::Template(parts) => {
                let [Expression::Name(root, steps), Expression::String(rest)] = &parts[..] else {
                    return None;
                };
                let base = match (root.as_str(), &steps[..]) {
                    ("path", [Step::Attribute(name)]) if name == "module" => self.folder,
                    ("path", [Step::Attribute(name)]) if name == "root" => Path::new(""),
                    _ => return None,
                };
                Some(base.join(rest.trim_start_matches('/')))
            }
            _ => None,
        }
    }
}

fn ends_in(path: &Path, endings: &[&str]) -> bool {
    path.extension()
        .is_some_and(|ending| endings.iter().any(|known| ending == *known))
}
