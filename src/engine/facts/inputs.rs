//! The files that a run reads, and what happens if one changes during the run.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use base64::prelude::{BASE64_STANDARD, Engine};

use crate::engine::approval::outdated;
use crate::model::problem::{Problem, Result};
use crate::model::some_of;
use crate::model::state::Instance;
use crate::project::is_local_file;

/// A kind of input file. The later a variant, the more a change to such a file matters.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Input {
    /// Any other file in a module's folder. The code may read it by a computed path.
    Other,
    /// A template, a local chart or a YAML file that the code names.
    Values,
    Variables,
    /// A Terraform file, or `stages.toml`.
    Code,
}

/// For each file, its kind and a fingerprint that changes when the file does.
pub type Inputs = BTreeMap<PathBuf, (Input, String)>;

fn changed<'i>(before: &'i Inputs, now: &'i Inputs) -> BTreeSet<(&'i PathBuf, Input)> {
    let all = before.iter().chain(now);
    let changed = all.filter(|(path, _)| before.get(*path) != now.get(*path));
    changed.map(|(path, (kind, _))| (path, *kind)).collect()
}

/// Stops a run whose inputs have changed without a hook. `written` are the files of the state's
/// own `local_file` resources.
pub fn check(
    before: &Inputs,
    now: &Inputs,
    written: &BTreeSet<PathBuf>,
    is_approved: bool,
) -> Result<()> {
    let mut changed = changed(before, now);
    // An earlier stage may make a values file that a later one reads.
    changed.retain(|(path, kind)| {
        let is_new_values_file = *kind == Input::Values && !before.contains_key(*path);
        !written.contains(*path) && !is_new_values_file
    });
    if changed.is_empty() {
        return Ok(());
    }
    let names = some_of(changed.iter().map(|(path, _)| path.display()));
    let title = format!("the code or a variable has changed during this run: {names}");
    let problem = if is_approved {
        outdated(title)
    } else {
        Problem::failed(title).hint("if the change is meant, run this command again")
    };
    Err(problem.note("nothing more was applied; within a run, only a hook may change its inputs"))
}

/// Takes the values files as they are now as the baseline, and keeps it for all other inputs.
pub fn accept_values(baseline: &mut Inputs, mut now: Inputs) {
    baseline.retain(|_, (kind, _)| *kind != Input::Values);
    now.retain(|_, (kind, _)| *kind == Input::Values);
    baseline.extend(now);
}

/// The most important kind of input that a hook has changed, if it has changed any.
pub fn changed_by_hook(before: &Inputs, now: &Inputs, is_approved: bool) -> Result<Option<Input>> {
    let changed = changed(before, now);
    let code = Vec::from_iter(changed.iter().filter(|(_, kind)| *kind == Input::Code));
    if is_approved && !code.is_empty() {
        let names = some_of(code.iter().map(|(path, _)| path.display()));
        return Err(outdated(format!(
            "the approved code has changed during this run: {names}"
        ))
        .note("under an approval, a hook may change only variables and values files"));
    }
    Ok(changed.into_iter().map(|(_, kind)| kind).max())
}

/// The content of a local file that is a kubeconfig.
pub fn kubeconfig_in(file: &Instance) -> Option<String> {
    if file.deposed || !is_local_file(&file.address.block()) {
        return None;
    }
    let plain = file.text("content").or(file.text("sensitive_content"));
    let decoded =
        || String::from_utf8(BASE64_STANDARD.decode(file.text("content_base64")?).ok()?).ok();
    let text = plain.map(str::to_owned).or_else(decoded)?;
    let keys = ["clusters", "contexts", "server"];
    keys.iter().all(|key| text.contains(key)).then_some(text)
}
