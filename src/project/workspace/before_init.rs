//! Reads what a pipeline, or another root module's run, must know about a configuration,
//! without needing `init`.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::module::Module;
use super::syntax::Block;
use super::{Workspace, WorkspaceError, folder, tree};
use crate::model::address::{InstanceAddress, ModulePath, Target};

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
    module.calls.values().filter_map(local_source)
}

fn local_source(call: &Block) -> Option<String> {
    let source = call.body.get("source")?.text()?.replace('\\', "/");
    (source.starts_with("./") || source.starts_with("../")).then_some(source)
}

impl Workspace {
    /// The resources of the root module in `dir` and of its local modules. A module whose code is
    /// not at hand is listed as a whole.
    pub fn declared_in(dir: &Path, opentofu: bool) -> Result<Vec<Target>, WorkspaceError> {
        let root = tree::root_module(dir, opentofu)?;
        let mut declared = Vec::new();
        // Each entry has the folders of the module's callers, and then its own.
        let mut pending = vec![(root, ModulePath::default(), vec![dir.to_owned()])];
        while let Some((module, path, folders)) = pending.pop() {
            for resource in module.resources.keys() {
                declared.push(Target::Resource(InstanceAddress {
                    module: path.unkeyed(),
                    resource: resource.clone(),
                    key: None,
                }));
            }
            for (name, call) in &module.calls {
                if let Some(source) = local_source(call)
                    && let Some(own_folder) = folders.last()
                    && let Ok(next) = own_folder.join(source).canonicalize()
                    && !folders.contains(&next)
                    && let Ok(called) = tree::root_module(&next, opentofu)
                {
                    let folders = [folders.clone(), vec![next]].concat();
                    pending.push((called, path.child(name), folders));
                } else {
                    declared.push(Target::Module(path.child(name).unkeyed()));
                }
            }
        }
        Ok(declared)
    }
}

/// The outputs that the root module in `dir` declares and does not mark as sensitive.
pub fn nonsensitive_outputs(dir: &Path, opentofu: bool) -> Result<Vec<String>, WorkspaceError> {
    let outputs = tree::root_module(dir, opentofu)?.outputs.into_iter();
    let nonsensitive = outputs.filter(|(_, block)| block.body.flag("sensitive") != Some(true));
    Ok(nonsensitive.map(|(name, _)| name).collect())
}
