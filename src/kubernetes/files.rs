//! Holds kubeconfigs that are read in place of the files on disk, which may be stale or missing.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::path::{Component, Path, PathBuf};
use std::rc::Rc;

/// The content for each path. Clones share one map. It has no `Debug`, since it holds credentials.
#[derive(Clone, Default)]
pub struct KubeconfigOverrides(Rc<RefCell<BTreeMap<PathBuf, String>>>);

impl KubeconfigOverrides {
    pub fn replace(&self, files: BTreeMap<PathBuf, String>) {
        self.0.replace(files);
    }

    pub fn get(&self, path: &Path) -> Option<String> {
        let files = self.0.borrow();
        let wanted = resolve(path);
        let found = files.iter().find(|(path, _)| resolve(path) == wanted);
        found.map(|(_, content)| content.clone())
    }
}

/// Resolves symbolic links as far as the path exists, since the file and its folder may not have
/// been written yet.
fn resolve(path: &Path) -> PathBuf {
    let mut resolved = PathBuf::new();
    for component in path.components() {
        if component == Component::ParentDir {
            resolved.pop();
        } else {
            resolved.push(component);
            resolved = resolved.canonicalize().unwrap_or(resolved);
        }
    }
    resolved
}
