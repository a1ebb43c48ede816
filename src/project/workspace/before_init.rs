//! Reads what a pipeline must know about a configuration, without needing `init`.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::module::Module;
use super::{WorkspaceError, folder, tree};

/// The folders of the root module in `dir` and of the local modules that it calls, at any depth.
pub fn local_folders(dir: &Path, opentofu: bool) -> Result<BTreeSet<PathBuf>, WorkspaceError> {
    let mut found = BTreeSet::new();
    let mut pending = vec![dir.to_owned()];
    while let Some(next) = pending.pop() {
        // A missing folder is skipped here. A run will report it.
        let Ok(next) = next.canonicalize() else {
            continue;
        };
        if found.insert(next.clone()) {
            let module = folder::read(&next, Path::new(""), opentofu)?;
            pending.extend(local_sources(&module).map(|source| next.join(source)));
        }
    }
    Ok(found)
}

fn local_sources(module: &Module) -> impl Iterator<Item = String> {
    let calls = module.calls.values();
    let sources =
        calls.filter_map(|call| Some(call.body.get("source")?.text()?.replace('\\', "/")));
    sources.filter(|source| source.starts_with("./") || source.starts_with("../"))
}

/// The outputs that the root module in `dir` declares and does not mark as sensitive.
pub fn nonsensitive_outputs(dir: &Path, opentofu: bool) -> Result<Vec<String>, WorkspaceError> {
    let outputs = tree::root_module(dir, opentofu)?.outputs.into_iter();
    let nonsensitive = outputs.filter(|(_, block)| block.body.flag("sensitive") != Some(true));
    Ok(nonsensitive.map(|(name, _)| name).collect())
}
