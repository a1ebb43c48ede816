//! `stagectl ci gitlab` and `stagectl ci github`

pub mod repository;
mod states;

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use clap::Args;

use self::repository::Repository;
use super::{Invocation, exit, print};
use crate::ci::Vendor;
use crate::ci::pipeline::{self, Generated};
use crate::model::event::{Event, Events};
use crate::model::problem::{Problem, Result};
use crate::model::quoted;

#[derive(Debug, Args)]
pub struct Flags {
    /// The workspaces' folders [default: the working directory]
    #[arg(value_name = "DIR")]
    folders: Vec<PathBuf>,
    /// Print nothing, and fail if the pipeline's usual file, or FILE, is out of date
    #[arg(long, value_name = "FILE", require_equals = true)]
    check: Option<Option<PathBuf>>,
}

pub fn run(vendor: Vendor, flags: &Flags, invocation: &Invocation) -> Result<u8> {
    // In a job, TF_ROOT would otherwise go before the folders, which already start at the root.
    let mut start = invocation.clone();
    if !flags.folders.is_empty() {
        start.common.directory.get_or_insert_with(|| ".".into());
    }
    let invocation = &start;
    let within = |folder: &PathBuf| {
        let mut invocation = invocation.clone();
        invocation.common.directory = Some(invocation.path(folder));
        invocation
    };
    let mut workspaces = Vec::from_iter(flags.folders.iter().map(within));
    // The order of the arguments must not show in the file.
    workspaces.sort_by_key(Invocation::directory);
    workspaces.dedup_by_key(|workspace| workspace.directory());
    if workspaces.is_empty() {
        workspaces.push(invocation.clone());
    }
    let repository = Repository::around(&workspaces[0].directory());
    let members = workspaces.iter().map(|it| repository.member(it));
    let members = members.collect::<Result<Vec<_>>>()?;

    let common = &invocation.common;
    let only = common
        .environment
        .as_deref()
        .filter(|_| !common.inherits_environment);
    let doubts = states::check(vendor, invocation, &members, only)?;
    let generated = pipeline::generate(vendor, &members, only)?;
    let outside = members.iter().filter(|it| repository::is_outside(it));
    let outside = outside.map(|_| {
        "a runner may not have the paths in -C and --config; keep them in the repository".to_owned()
    });
    let warnings = generated
        .warnings
        .iter()
        .cloned()
        .chain(doubts)
        .chain(outside);
    for message in warnings.chain(lost_flags(invocation)) {
        invocation.notices().emit(Event::Warned { message });
    }
    match &flags.check {
        None => print(generated.text.as_bytes()),
        Some(None) => check(
            &generated,
            &repository.root.join(vendor.file()),
            &repository,
        ),
        Some(Some(file)) => check(&generated, &invocation.path(file), &repository),
    }
}

fn lost_flags(invocation: &Invocation) -> impl Iterator<Item = String> {
    let common = &invocation.common;
    let settings = [
        ("terraform", common.terraform.is_some()),
        ("lock-timeout", common.lock_timeout.is_some()),
    ];
    let given = settings
        .into_iter()
        .filter_map(|(flag, is_given)| is_given.then_some(flag));
    let repeated = common.repeated.iter().map(|(flag, _)| flag.as_str());
    BTreeSet::from_iter(given.chain(repeated))
        .into_iter()
        .map(|flag| format!("the jobs do not get --{flag}; put its value into stages.toml"))
}

fn check(generated: &Generated, file: &Path, repository: &Repository) -> Result<u8> {
    let name = file
        .strip_prefix(&repository.root)
        .unwrap_or(file)
        .display();
    let fail = |title: String| {
        let command = format!("{} > {}", generated.command, quoted(&name));
        Problem::failed(title).hint(format!("in the repository's root, run: {command}"))
    };
    let found =
        fs::read_to_string(file).map_err(|error| fail(format!("cannot read {name}: {error}")))?;
    // By lines, since Git may have changed their ends.
    if found.lines().eq(generated.text.lines()) {
        return Ok(exit::DONE);
    }
    let pairs = found.lines().zip(generated.text.lines());
    let same = pairs.take_while(|(one, other)| one == other).count();
    let note = match generated.text.lines().nth(same) {
        Some(line) => format!("line {} would be: {}", same + 1, line.trim()),
        None => format!("it would end after line {same}"),
    };
    Err(fail(format!("{name} is out of date")).note(note))
}
