//! Chooses and reads the configuration files of one folder.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use sha2::{Digest, Sha256};

use super::module::Module;
use super::{WorkspaceError, syntax};

pub const MAX_FILE_MIB: u64 = 16;

/// The override file that a run keeps in a module's folder during one plan. It is not the user's code.
pub const OVERRIDE_FILE: &str = "stagectl_once_override.tf";

/// Reads one module. `folder` is relative to `root`, and so are the paths in locations and errors.
pub fn read(root: &Path, folder: &Path, opentofu: bool) -> Result<Module, WorkspaceError> {
    let path = root.join(folder);
    let names = file_names(&path).map_err(|source| WorkspaceError::Unreadable { path, source })?;
    let mut chosen: Vec<(bool, &String)> = names
        .iter()
        .filter_map(|name| {
            let stem = stem(name, &names, opentofu)?;
            Some((is_override(stem), name))
        })
        .collect();
    chosen.sort();

    let mut module = Module::default();
    let mut digest = Sha256::new();
    for (is_override, name) in chosen {
        let path = folder.join(name);
        let text = text(root, &path)?;
        digest.update(format!("{name}\0{}\0", text.len()));
        digest.update(&text);
        module.add_file(syntax::parse(path, &text)?, is_override)?;
    }
    module.digest = digest.finalize().to_vec();
    Ok(module)
}

/// `stem` is a file's name without its ending.
pub fn is_override(stem: &str) -> bool {
    stem == "override" || stem.ends_with("_override")
}

/// The configuration files that a folder has now.
pub fn files(folder: &Path, opentofu: bool) -> Vec<PathBuf> {
    let names = file_names(folder).unwrap_or_default();
    let chosen = names
        .iter()
        .filter(|name| stem(name, &names, opentofu).is_some());
    chosen.map(|name| folder.join(name)).collect()
}

fn file_names(folder: &Path) -> io::Result<BTreeSet<String>> {
    let mut names = BTreeSet::new();
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        if !entry.file_type()?.is_dir() {
            names.insert(entry.file_name().to_string_lossy().into_owned());
        }
    }
    Ok(names)
}

/// The name without its ending, if the file is part of the configuration.
fn stem<'a>(name: &'a str, names: &BTreeSet<String>, opentofu: bool) -> Option<&'a str> {
    if name.starts_with('.') || name == OVERRIDE_FILE {
        return None;
    }
    let native = name.strip_suffix(".json").unwrap_or(name);
    let json = &name[native.len()..];
    let (stem, ending) = native.rsplit_once('.')?;
    let is_read = match ending {
        "tofu" => opentofu,
        "tf" => {
            let is_replaced = opentofu && names.contains(&format!("{stem}.tofu{json}"));
            !is_replaced
        }
        _ => false,
    };
    is_read.then_some(stem)
}

/// Reads a file, drops its byte order mark and turns CRLF into LF, so that every checkout has the
/// same digest.
pub fn text(root: &Path, path: &Path) -> Result<String, WorkspaceError> {
    let bytes = bytes(root, path)?;
    let (text, encoding, _) = encoding_rs::UTF_8.decode(&bytes);
    if encoding != encoding_rs::UTF_8 {
        let path = path.to_owned();
        return Err(WorkspaceError::Utf16 { path });
    }
    Ok(text.replace("\r\n", "\n"))
}

pub fn bytes(root: &Path, path: &Path) -> Result<Vec<u8>, WorkspaceError> {
    let limit = MAX_FILE_MIB << 20;
    let read = |path: &Path| {
        // Opening a pipe would wait for ever.
        if !fs::metadata(path)?.is_file() {
            return Err(io::Error::other("it is not a regular file"));
        }
        let mut bytes = Vec::new();
        File::open(path)?.take(limit + 1).read_to_end(&mut bytes)?;
        Ok(bytes)
    };
    let path = path.to_owned();
    match read(&root.join(&path)) {
        Err(source) => Err(WorkspaceError::Unreadable { path, source }),
        Ok(bytes) if bytes.len() as u64 > limit => Err(WorkspaceError::TooLarge { path }),
        Ok(bytes) => Ok(bytes),
    }
}
