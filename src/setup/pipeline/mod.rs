//! Gathers and checks the workspaces for a CI pipeline, which `ci::pipeline` then generates.

mod member;
mod states;

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use walkdir::{DirEntry, WalkDir};

use super::Invocation;
use super::repository::Repository;
use crate::ci::Vendor;
use crate::ci::pipeline::{self, Generated};
use crate::model::event::{Event, Events};
use crate::model::problem::{Problem, Result};
use crate::model::quoted;

/// The folders in which no pipeline of this repository is kept.
const DOWNLOADS: [&str; 4] = [".git", ".gitlab-ci-local", ".terraform", "node_modules"];

/// A generated pipeline, with the place of the repository that it is for.
pub struct RepositoryPipeline {
    generated: Generated,
    root: PathBuf,
    /// The folder at which the command's relative paths start.
    directory: PathBuf,
    vendor: Vendor,
}

/// Generates the pipeline for the workspaces in `folders`, or else for the current one, and prints
/// its warnings.
pub fn generate(
    vendor: Vendor,
    folders: &[PathBuf],
    invocation: &Invocation,
) -> Result<RepositoryPipeline> {
    let mut invocation = invocation.clone();
    // The folders start at the repository's root. In a job, they must not be taken from `TF_ROOT`.
    if !folders.is_empty() && invocation.flags.directory.is_none() {
        invocation.flags.directory = Some(".".into());
    }
    let workspaces = invocations_in(folders, &invocation);
    let repository = Repository::around(&workspaces[0].directory());
    let mut members = Vec::new();
    for workspace in &workspaces {
        members.push(member::describe(&repository, workspace)?);
    }

    // Only `--env` limits the pipeline to one environment. `STAGECTL_ENV` does not.
    let only = if invocation.inherits_environment_name {
        None
    } else {
        invocation.environment_name()
    };
    let state_warnings = states::check(vendor, &invocation, &members, only)?;
    let generated = pipeline::generate(vendor, &members, only)?;

    let warn = |message| invocation.notices().emit(Event::Warned { message });
    for message in generated.warnings.iter().cloned().chain(state_warnings) {
        warn(message);
    }
    for member in &members {
        if member::has_absolute_path(member) {
            let message =
                "a runner may not have the paths in -C and --config; keep them in the repository";
            warn(message.to_owned());
        }
    }
    for flag in flags_that_jobs_lack(&invocation) {
        warn(format!(
            "the jobs do not get --{flag}; put its value into stages.toml"
        ));
    }
    Ok(RepositoryPipeline {
        generated,
        root: repository.root,
        directory: invocation.directory(),
        vendor,
    })
}

/// One invocation for each folder. They are sorted, so that the order of the arguments does not
/// change the pipeline.
fn invocations_in(folders: &[PathBuf], invocation: &Invocation) -> Vec<Invocation> {
    if folders.is_empty() {
        return vec![invocation.clone()];
    }
    let mut workspaces = Vec::new();
    for folder in folders {
        let mut workspace = invocation.clone();
        workspace.flags.directory = Some(invocation.path(folder));
        workspaces.push(workspace);
    }
    workspaces.sort_by_key(Invocation::directory);
    workspaces.dedup_by_key(|workspace| workspace.directory());
    workspaces
}

/// The flags of this command that the pipeline does not pass on to its jobs.
fn flags_that_jobs_lack(invocation: &Invocation) -> BTreeSet<&str> {
    let given = &invocation.flags;
    let mut flags = BTreeSet::from_iter(given.inputs.iter().map(|(flag, _)| flag.as_str()));
    if given.terraform.is_some() {
        flags.insert("terraform");
    }
    if given.lock_timeout.is_some() {
        flags.insert("lock-timeout");
    }
    flags
}

impl RepositoryPipeline {
    pub fn text(&self) -> &str {
        &self.generated.text
    }

    /// The file whose first line names this pipeline's command. A job that checks its own pipeline
    /// cannot know where the team keeps it. If there is no such file, it is the vendor's usual one.
    fn own_file(&self) -> PathBuf {
        let usual = self.root.join(self.vendor.file());
        let header = self.generated.text.lines().next();
        let is_own = |file: &Path| {
            let is_yaml = file
                .extension()
                .is_some_and(|end| end == "yml" || end == "yaml");
            is_yaml && fs::read_to_string(file).is_ok_and(|text| text.lines().next() == header)
        };
        if is_own(&usual) {
            return usual;
        }
        let is_source = |entry: &DirEntry| !DOWNLOADS.iter().any(|name| entry.file_name() == *name);
        let walk = WalkDir::new(&self.root).sort_by_file_name().into_iter();
        let mut entries = walk.filter_entry(is_source).flatten();
        let found = entries.find(|entry| entry.file_type().is_file() && is_own(entry.path()));
        found.map_or(usual, DirEntry::into_path)
    }

    /// Fails unless `file`, or else the pipeline's own file, holds this pipeline.
    pub fn check_up_to_date(&self, file: Option<&Path>) -> Result<()> {
        let file = match file {
            Some(given) => self.directory.join(given),
            None => self.own_file(),
        };
        let generated = &self.generated;
        let name = file.strip_prefix(&self.root).unwrap_or(&file).display();
        let fail = |title: String| {
            let command = format!("{} > {}", generated.command, quoted(&name));
            Problem::failed(title).hint(format!("in the repository's root, run: {command}"))
        };
        let found = fs::read_to_string(&file)
            .map_err(|error| fail(format!("cannot read {name}: {error}")))?;
        // The texts are compared line by line, since Git may have changed the line endings.
        if found.lines().eq(generated.text.lines()) {
            return Ok(());
        }
        let pairs = found.lines().zip(generated.text.lines());
        let same = pairs.take_while(|(one, other)| one == other).count();
        let note = match generated.text.lines().nth(same) {
            Some(line) => format!("line {} would be: {}", same + 1, line.trim()),
            None => format!("it would end after line {same}"),
        };
        Err(fail(format!("{name} is out of date")).note(note))
    }
}
