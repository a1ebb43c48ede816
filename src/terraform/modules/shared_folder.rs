//! Compares an environment's downloaded modules with those in the shared folder, and copies them
//! there.
//!
//! A package is what `init` downloads for one module call. It has a folder of its own, and can hold
//! the modules of further calls.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::io::{self, ErrorKind};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use walkdir::{DirEntry, WalkDir};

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
    own_data_directory: PathBuf,
    plain_data_directory: PathBuf,
    /// The environment's manifest, with the folders that plain Terraform would have recorded.
    records: Vec<ModuleRecord>,
    /// For the name of each package's folder, the modules in it.
    packages: BTreeMap<PathBuf, Vec<ModuleRecord>>,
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
        for record in &mut records {
            let recorded = record.dir.display().to_string();
            if let Some((_, below)) = recorded.split_once(&start)
                && let Some(package) = below.split('/').next()
                && own.join(package).exists()
            {
                record.dir = plain.join("modules").join(below);
                let modules = packages.entry(package.into()).or_default();
                modules.push(record.clone());
            }
        }
        if packages.is_empty() {
            return None;
        }
        Some(Self {
            own_data_directory: settings.data_directory.clone(),
            plain_data_directory: settings.directory.join(plain),
            records,
            packages,
        })
    }

    pub fn path(&self) -> PathBuf {
        self.plain_data_directory.join("modules")
    }

    /// The packages that the shared folder lacks, or has in another form.
    pub fn differing_packages(&self) -> Vec<&Path> {
        let recorded = Manifest::read(&self.plain_data_directory).into_records();
        let mut differing = Vec::new();
        for (package, modules) in &self.packages {
            let is_recorded = modules.iter().all(|module| recorded.contains(module));
            if !is_recorded || !self.has_same_files(package).unwrap_or(false) {
                differing.push(package.as_path());
            }
        }
        differing
    }

    /// One source can give different files, as a branch does. The shared copy may have more files
    /// than the download, since resources write into `path.module`. So the list that is kept with a
    /// copy tells whether such files came with another environment's download.
    fn has_same_files(&self, package: &Path) -> io::Result<bool> {
        let own = self.own_package(package);
        let shared = self.path().join(package);
        if own.is_symlink() {
            return is_same_file(&own, &shared);
        }
        let files = files_in(&own)?;
        let copied = fs::read_to_string(self.list_file(package));
        if copied.is_ok_and(|copied| copied != as_list(&files)) {
            return Ok(false);
        }
        for file in files {
            if !is_same_file(&own.join(&file), &shared.join(&file))? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Replaces these packages. Plain Terraform reads the shared folder too, so its manifest names
    /// a package only while the whole of it is there.
    pub fn replace(&self, packages: &[&Path]) -> io::Result<()> {
        let plain = &self.plain_data_directory;
        let mut recorded = Manifest::read(plain).into_records();
        let own_keys = BTreeSet::from_iter(self.records.iter().map(|record| &record.key));
        recorded.retain(|record| !own_keys.contains(&record.key));
        write_manifest(plain, &recorded)?;
        for package in packages {
            let own = self.own_package(package);
            let shared = self.path().join(package);
            match fs::remove_dir_all(&shared) {
                Err(error) if error.kind() == ErrorKind::NotFound => {}
                removed => removed?,
            }
            copy(&own, &shared)?;
            if !own.is_symlink() {
                write(&self.list_file(package), &as_list(&files_in(&own)?))?;
            }
        }
        recorded.extend(self.records.iter().cloned());
        write_manifest(plain, &recorded)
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

    fn own_package(&self, package: &Path) -> PathBuf {
        self.own_data_directory.join("modules").join(package)
    }

    fn list_file(&self, package: &Path) -> PathBuf {
        let folder = self.plain_data_directory.join("stagectl/module-files");
        folder.join(package)
    }
}

fn write_manifest(data_directory: &Path, records: &[ModuleRecord]) -> io::Result<()> {
    let file = data_directory.join(Manifest::FILE);
    write(&file, &Manifest::text_of(records)?)
}

fn write(file: &Path, text: &str) -> io::Result<()> {
    whole_file::write(file, text.as_bytes(), Readers::AsBefore)
}

/// A package's files and links. Git's own files differ between two clones of one commit, and are
/// left out.
fn files_in(package: &Path) -> io::Result<Vec<PathBuf>> {
    let entries = WalkDir::new(package).sort_by_file_name().into_iter();
    let mut files = Vec::new();
    for entry in entries.filter_entry(|entry: &DirEntry| entry.file_name() != ".git") {
        let entry = entry?;
        if !entry.file_type().is_dir()
            && let Ok(file) = entry.path().strip_prefix(package)
        {
            files.push(file.to_owned());
        }
    }
    Ok(files)
}

fn as_list(files: &[PathBuf]) -> String {
    Vec::from_iter(files.iter().map(|file| file.to_string_lossy())).join("\n")
}

fn is_same_file(one: &Path, other: &Path) -> io::Result<bool> {
    if one.is_symlink() {
        return Ok(fs::read_link(one)? == fs::read_link(other)?);
    }
    Ok(fs::read(one)? == fs::read(other)?)
}

/// Links stay links. A package whose source is an absolute path is itself one.
fn copy(from: &Path, to: &Path) -> io::Result<()> {
    if from.is_symlink() {
        return symlink(fs::read_link(from)?, to);
    }
    if !from.is_dir() {
        return fs::copy(from, to).map(drop);
    }
    fs::create_dir(to)?;
    for entry in fs::read_dir(from)? {
        let name = entry?.file_name();
        copy(&from.join(&name), &to.join(&name))?;
    }
    Ok(())
}
