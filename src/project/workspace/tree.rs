//! The tree of module calls. A folder is parsed once, however often it is called.

use std::collections::{BTreeMap, HashMap};
use std::path::{Component, Path, PathBuf};
use std::sync::{Arc, OnceLock};

use sha2::{Digest, Sha256};

use super::manifest::Manifest;
use super::module::Module;
use super::syntax::{Block, Expression};
use super::{FreshValue, LoadOptions, WorkspaceError, folder};
use crate::model::address::{ModulePath, ResourceAddress, ResourceName};
use crate::model::hex;

const MAX_MODULE_DEPTH: usize = 64;
/// If each module calls the next one twice, the tree grows exponentially without being deep.
const MAX_CALLS: usize = 50_000;
const MAX_DECLARATIONS: usize = 2_000_000;

/// A position in [`Tree::scopes`].
pub type ScopeId = usize;
pub const ROOT: ScopeId = 0;

#[derive(Debug, Default)]
pub struct Tree {
    /// A parent comes before its children.
    pub scopes: Vec<Scope>,
    /// They are traced through the whole tree, so that is done once.
    pub fresh_values: OnceLock<Vec<FreshValue>>,
}

/// One call of a module, or the root module.
#[derive(Debug)]
pub struct Scope {
    pub path: ModulePath,
    /// The folder is relative to the root module, unless `init` recorded an absolute path.
    pub folder: PathBuf,
    /// The folder as an absolute path without links, which tells whether two calls share it.
    pub real_folder: PathBuf,
    pub module: Arc<Module>,
    pub parent: Option<ScopeId>,
    pub children: BTreeMap<String, ScopeId>,
}

impl Scope {
    pub fn address(&self, resource: &ResourceName) -> ResourceAddress {
        ResourceAddress {
            module: self.path.clone(),
            resource: resource.clone(),
        }
    }
}

pub fn root_module(dir: &Path, opentofu: bool) -> Result<Module, WorkspaceError> {
    let module = folder::read(dir, Path::new(""), opentofu)?;
    if module.file_count == 0 {
        let folder = std::path::absolute(dir).unwrap_or_else(|_| dir.to_owned());
        return Err(WorkspaceError::Empty { folder });
    }
    Ok(module)
}

impl Tree {
    pub fn load(dir: &Path, options: &LoadOptions) -> Result<Self, WorkspaceError> {
        let real = |path: PathBuf| path.canonicalize().unwrap_or(path);
        let mut scopes = vec![Scope {
            path: ModulePath::default(),
            folder: PathBuf::new(),
            real_folder: real(dir.to_owned()),
            module: Arc::new(root_module(dir, options.opentofu)?),
            parent: None,
            children: BTreeMap::new(),
        }];
        let mut loader = Loader {
            root: real(dir.to_owned()),
            manifest: Manifest::read(&dir.join(&options.data_dir)),
            opentofu: options.opentofu,
            parsed: HashMap::new(),
        };
        let mut declarations = 0;
        let mut open = vec![ROOT];
        while let Some(parent) = open.pop() {
            for (name, call) in &Arc::clone(&scopes[parent].module).calls {
                let path = scopes[parent].path.child(name);
                let folder = loader.locate(&scopes[parent].folder, &path, call)?;
                let module = loader.module(&folder)?;
                declarations += module.size();
                let child = scopes.len();
                check_limits(call, path.0.len(), child, declarations)?;
                scopes[parent].children.insert(name.clone(), child);
                open.push(child);
                scopes.push(Scope {
                    path,
                    real_folder: real(loader.root.join(&folder)),
                    folder,
                    module,
                    parent: Some(parent),
                    children: BTreeMap::new(),
                });
            }
        }
        Ok(Self {
            scopes,
            ..Self::default()
        })
    }

    /// The scope that calls this one, and its `module` block.
    pub fn call(&self, scope: ScopeId) -> Option<(ScopeId, &Block)> {
        let Scope { parent, path, .. } = &self.scopes[scope];
        let parent = (*parent)?;
        let calls = &self.scopes[parent].module.calls;
        Some((parent, calls.get(path.0.last()?)?))
    }

    pub fn is_keyed(&self, scope: ScopeId) -> bool {
        self.call(scope)
            .is_some_and(|(_, call)| call.body.repetition().is_some())
    }

    pub fn descend(&self, from: ScopeId, path: &ModulePath) -> Option<ScopeId> {
        path.0.iter().try_fold(from, |scope, name| {
            self.scopes.get(scope)?.children.get(name).copied()
        })
    }

    pub fn digest(&self) -> String {
        let mut digest = Sha256::new();
        for scope in &self.scopes {
            digest.update(format!("{}\0", scope.path));
            digest.update(&scope.module.digest);
        }
        hex(&digest.finalize())
    }
}

fn check_limits(
    call: &Block,
    depth: usize,
    calls: usize,
    declarations: usize,
) -> Result<(), WorkspaceError> {
    let limits = [
        (depth, MAX_MODULE_DEPTH, "levels of modules"),
        (calls, MAX_CALLS, "module calls"),
        (declarations, MAX_DECLARATIONS, "declarations"),
    ];
    match limits.iter().find(|(count, limit, _)| count > limit) {
        Some((_, limit, what)) => Err(call.place.invalid(
            format!("the configuration goes beyond the limit of {limit} {what}"),
            "check that no module calls itself, directly or through others",
        )),
        None => Ok(()),
    }
}

struct Loader {
    root: PathBuf,
    manifest: Manifest,
    opentofu: bool,
    parsed: HashMap<PathBuf, Arc<Module>>,
}

impl Loader {
    fn locate(
        &self,
        caller: &Path,
        path: &ModulePath,
        call: &Block,
    ) -> Result<PathBuf, WorkspaceError> {
        let Some(source) = call.body.get("source").map(Expression::text) else {
            let message = format!("{path} has no `source`");
            return Err(call.place.invalid(message, "say where the module is"));
        };
        let prefixes = ["./", "../", ".\\", "..\\"];
        if let Some(source) = source
            && prefixes.iter().any(|prefix| source.starts_with(prefix))
        {
            let folder = self.root.join(caller).join(source.replace('\\', "/"));
            return match folder.canonicalize() {
                Ok(folder) => Ok(relative_path(&self.root, &folder)),
                Err(error) => Err(call.place.invalid(
                    format!("cannot read `{source}`, the source of {path}: {error}"),
                    "a local source is relative to the folder of the module that calls it",
                )),
            };
        }
        let version = call.body.get("version").and_then(Expression::text);
        let reason = match self.manifest.folder(&path.0.join("."), source, version) {
            Ok(folder) if self.root.join(folder).is_dir() => return Ok(folder.to_owned()),
            Ok(_) => "is no longer where it was installed",
            Err(reason) => reason,
        };
        Err(WorkspaceError::NotInstalled {
            module: path.clone(),
            reason,
            snippet: call.place.snippet(),
        })
    }

    fn module(&mut self, folder: &Path) -> Result<Arc<Module>, WorkspaceError> {
        if let Some(module) = self.parsed.get(folder) {
            return Ok(Arc::clone(module));
        }
        let module = Arc::new(folder::read(&self.root, folder, self.opentofu)?);
        self.parsed.insert(folder.to_owned(), Arc::clone(&module));
        Ok(module)
    }
}

/// The relative path from one canonical path to another.
pub fn relative_path(from: &Path, to: &Path) -> PathBuf {
    let pairs = from.components().zip(to.components());
    let shared = pairs.take_while(|(one, other)| one == other).count();
    let up = from.components().skip(shared).map(|_| Component::ParentDir);
    up.chain(to.components().skip(shared)).collect()
}
