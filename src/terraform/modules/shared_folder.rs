//! Puts an environment's working copies of its downloaded modules into the shared folder.
//!
//! A package is what `init` downloads for one module call. It has a folder of its own, and can hold
//! the modules of further calls. Resources write into `path.module`, so each environment has a
//! working copy of each package, which lasts until `init` downloads that package again. While
//! another's copy is in the shared folder, it is parked.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::io;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use serde_json::Value;

use super::files::{self, COPIED_MARK};
use super::owners::Owners;
use super::path_use::passes_path_on;
use crate::model::address::ModulePath;
use crate::model::edits::ENVIRONMENTS_FOLDER;
use crate::process::whole_file::{self, Readers};
use crate::project::workspace::{Manifest, ModuleRecord};
use crate::terraform::Settings;

/// All that a plan or an apply reads in a data directory, apart from the modules.
const LINKED: [&str; 5] = [
    "terraform.tfstate",
    "environment",
    "providers",
    "plugins",
    "plugin_path",
];

pub struct SharedFolder {
    environment: String,
    workspace: String,
    own_data_directory: PathBuf,
    plain_data_directory: PathBuf,
    /// The environment's manifest, with the folders that plain Terraform would have recorded.
    records: Vec<ModuleRecord>,
    /// For the name of each package's folder, the modules in it.
    packages: BTreeMap<PathBuf, Vec<ModuleRecord>>,
    /// The keys of the modules that do more with `path.module` than read files.
    passing_path_on: BTreeSet<String>,
    owners: Owners,
}

impl SharedFolder {
    /// Returns None unless these are an environment's settings, and it has downloaded a module.
    pub fn of(settings: &Settings) -> Option<Self> {
        let plain = settings.plain_data_directory.as_ref()?;
        let own = settings.data_directory.join("modules");
        // A recorded path can start otherwise than `own`: Terraform resolves the links in some, and
        // the checkout may be a copy of another.
        let environment = settings.data_directory.file_name()?.display();
        let start = format!("{ENVIRONMENTS_FOLDER}{environment}/modules/");
        let mut records = Manifest::read(&settings.data_directory).into_records();
        let mut packages = BTreeMap::<PathBuf, Vec<ModuleRecord>>::new();
        let mut passing_path_on = BTreeSet::new();
        for record in &mut records {
            let recorded = record.dir.display().to_string();
            if let Some((_, below)) = recorded.split_once(&start)
                && let Some(package) = below.split('/').next()
                && own.join(package).exists()
            {
                if passes_path_on(&own.join(below)) {
                    passing_path_on.insert(record.key.clone());
                }
                record.dir = plain.join("modules").join(below);
                let modules = packages.entry(package.into()).or_default();
                modules.push(record.clone());
            }
        }
        if packages.is_empty() {
            return None;
        }
        Some(Self {
            environment: environment.to_string(),
            workspace: settings.workspace_name(),
            passing_path_on,
            owners: Owners::of(&settings.directory.join(plain)),
            own_data_directory: settings.data_directory.clone(),
            plain_data_directory: settings.directory.join(plain),
            records,
            packages,
        })
    }

    pub fn path(&self) -> PathBuf {
        self.plain_data_directory.join("modules")
    }

    pub fn modules_passing_path_on(&self) -> BTreeSet<ModulePath> {
        let path = |key: &String| ModulePath(key.split('.').map(str::to_owned).collect());
        self.passing_path_on.iter().map(path).collect()
    }

    /// The packages that the environment cannot use as they are in the shared folder.
    pub fn differing_packages(&self) -> Vec<&Path> {
        let recorded = Manifest::read(&self.plain_data_directory).into_records();
        let mut differing = Vec::new();
        for (package, modules) in &self.packages {
            let is_recorded = modules.iter().all(|module| recorded.contains(module));
            if !is_recorded || !self.is_usable(package) {
                differing.push(package.as_path());
            }
        }
        differing
    }

    fn is_usable(&self, package: &Path) -> bool {
        let download = self.download(package);
        let shared = self.path().join(package);
        if download.is_symlink() {
            return files::is_same_file(&download, &shared).unwrap_or(false);
        }
        let is_own = self.owner(package).as_ref() == Some(&self.environment);
        if is_own && self.is_up_to_date(package, &shared) {
            return true;
        }
        // Another's copy will do if nobody writes into it.
        !self.may_be_written(package) && files::is_exact_copy(&download, &shared)
    }

    fn may_be_written(&self, package: &Path) -> bool {
        let mut modules = self.packages.get(package).into_iter().flatten();
        modules.any(|module| self.passing_path_on.contains(&module.key))
    }

    /// Whether this working copy of the environment's was made from its present download.
    fn is_up_to_date(&self, package: &Path, copy: &Path) -> bool {
        let download = self.download(package);
        // A run that a hook starts has a second download, below the outer run's data directory.
        let own = self.own_data_directory.to_string_lossy();
        if own.matches(ENVIRONMENTS_FOLDER).count() > 1 {
            return files::has_files_of(&download, copy, files::is_code);
        }
        copy.is_dir() && download.join(COPIED_MARK).exists()
    }

    /// Whether a run would miss files that it has written, or could find another environment's
    /// under a path from its state, if it used its download while the shared folder stays as it is.
    pub fn has_written_files(&self) -> bool {
        let is_written =
            |download: &Path, copy: &Path| copy.is_dir() && !files::is_exact_copy(download, copy);
        self.packages.keys().any(|package| {
            let parked = self.parked(Some(&self.environment), package);
            let other = self
                .owner(package)
                .filter(|owner| *owner != self.environment);
            let has_others = other.is_some_and(|other| {
                let folder = self.plain_data_directory.join("stagectl/env").join(other);
                is_written(
                    &folder.join("modules").join(package),
                    &self.path().join(package),
                )
            });
            let has_own = self.is_up_to_date(package, &parked)
                && is_written(&self.download(package), &parked);
            self.may_be_written(package) && (has_others || has_own)
        })
    }

    /// Whether no file has been written into the environment's copies in the shared folder.
    pub fn is_as_downloaded(&self) -> bool {
        self.packages.keys().all(|package| {
            let download = self.download(package);
            download.is_symlink() || files::is_exact_copy(&download, &self.path().join(package))
        })
    }

    /// Brings in the environment's copies of these packages. Plain Terraform reads the shared
    /// folder too, so its manifest names a package only while the whole of it is there.
    pub fn bring_in(&self, packages: &[&Path]) -> io::Result<()> {
        let plain = &self.plain_data_directory;
        let mut recorded = Manifest::read(plain).into_records();
        let own_keys = BTreeSet::from_iter(self.records.iter().map(|record| &record.key));
        recorded.retain(|record| !own_keys.contains(&record.key));
        write_manifest(plain, &recorded)?;
        for package in packages {
            let shared = self.path().join(package);
            if shared.is_symlink() {
                files::remove(&shared)?;
            } else if shared.exists() {
                let owner = self.owner(package);
                files::move_over(&shared, &self.parked(owner.as_deref(), package))?;
            }
            let download = self.download(package);
            if download.is_symlink() {
                files::copy(&download, &shared)?;
                continue;
            }
            let copy = self.parked(Some(&self.environment), package);
            if !self.is_up_to_date(package, &copy) {
                self.make_working_copy(package, &copy)?;
            }
            // The record comes first, so that a run that is killed leaves no copy without an owner.
            self.owners.record(package, &copy, &self.environment)?;
            files::move_over(&copy, &shared)?;
            self.owners.record(package, &shared, &self.environment)?;
        }
        recorded.extend(self.records.iter().cloned());
        write_manifest(plain, &recorded)
    }

    fn make_working_copy(&self, package: &Path, copy: &Path) -> io::Result<()> {
        let download = self.download(package);
        let mark = download.join(COPIED_MARK);
        files::remove(&mark)?;
        let plain = self.parked(None, package);
        if self.has_plain_state() && files::has_files_of(&download, &plain, |_| true) {
            // What plain Terraform has written there belongs to this environment's resources.
            files::move_over(&plain, copy)?;
        } else {
            files::remove(copy)?;
            files::copy(&download, copy)?;
        }
        fs::write(mark, "")
    }

    /// Whether plain Terraform in this checkout has the environment's backend and workspace.
    fn has_plain_state(&self) -> bool {
        let backend = |data_directory: &Path| {
            let record = fs::read(data_directory.join("terraform.tfstate")).ok()?;
            let record: Value = serde_json::from_slice(&record).ok()?;
            Some(["type", "config"].map(|name| record["backend"][name].clone()))
        };
        let selected = fs::read_to_string(self.plain_data_directory.join("environment"));
        selected.as_deref().unwrap_or("default").trim() == self.workspace
            && backend(&self.plain_data_directory) == backend(&self.own_data_directory)
    }

    /// Brings the records of owners up to date in a checkout that has been copied.
    pub fn confirm_owners(&self) -> io::Result<()> {
        for package in self.packages.keys() {
            if let Some(owner) = self.owner(package) {
                let shared = self.path().join(package);
                self.owners.record(package, &shared, &owner)?;
            }
        }
        Ok(())
    }

    /// Makes a data directory that is the environment's in all but the folders of its modules.
    pub fn make_data_directory(&self) -> io::Result<PathBuf> {
        let folder = self.own_data_directory.join("planning");
        write_manifest(&folder, &self.records)?;
        for name in LINKED {
            let link = folder.join(name);
            if self.own_data_directory.join(name).exists() && !link.is_symlink() {
                // A hook that runs Terraform here may have replaced the link with a file.
                let _ = fs::remove_file(&link);
                symlink(Path::new("..").join(name), link)?;
            }
        }
        Ok(folder)
    }

    fn download(&self, package: &Path) -> PathBuf {
        self.own_data_directory.join("modules").join(package)
    }

    fn owner(&self, package: &Path) -> Option<String> {
        self.owners.find(package, &self.path().join(package))
    }

    /// Without an environment, this is the place for plain Terraform's download.
    fn parked(&self, environment: Option<&str>, package: &Path) -> PathBuf {
        let all = self.plain_data_directory.join("stagectl/parked");
        match environment {
            Some(name) => all.join("environments").join(name).join(package),
            None => all.join("plain").join(package),
        }
    }
}

fn write_manifest(data_directory: &Path, records: &[ModuleRecord]) -> io::Result<()> {
    let file = data_directory.join(Manifest::FILE);
    let text = Manifest::text_of(records)?;
    whole_file::write(&file, text.as_bytes(), Readers::AsBefore)
}
