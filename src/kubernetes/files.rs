//! Kubeconfigs whose content the run knows better than the disk does.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::path::{Component, Path, PathBuf};
use std::rc::Rc;

/// Clones share one set. No `Debug`, since it holds credentials.
#[derive(Clone, Default)]
pub struct Files(Rc<RefCell<BTreeMap<PathBuf, String>>>);

impl Files {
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

/// Follows links as far as the path exists: the file and its folder may not be written yet.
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
