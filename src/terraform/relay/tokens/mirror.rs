//! A private mirror of the root module, in which a renewal runs.
//!
//! It is made of links, so it costs little. The folders above the root module are mirrored too, so
//! that a path such as `../modules/eks` leads to the same file. It has two things of its own: a file
//! with the probes, and a data directory whose backend is a local file. Each of its own files is
//! created anew, so none can be written through a link.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::probes;
use crate::ports::tokens::BlockPlace;
use crate::terraform::state::local;

const PROBES_FILE: &str = "stagectl-probes.tf";
const MANIFEST: &str = "modules/modules.json";

#[derive(Serialize, Deserialize)]
pub struct Mirror {
    /// The private folder that holds the mirror.
    pub folder: PathBuf,
    /// The real root module, by a path without links.
    pub root: PathBuf,
    /// The real data directory, by a path without `..`.
    pub data_directory: PathBuf,
    pub workspace: String,
}

impl Mirror {
    pub fn mirrored_root(&self) -> PathBuf {
        self.mirrored(&self.root)
    }

    /// The mirror's `TF_DATA_DIR`. It is relative if it can be, since a Terraform that a data source
    /// starts in another folder inherits it.
    pub fn data_directory_variable(&self) -> PathBuf {
        match self.data_directory.strip_prefix(&self.root) {
            Ok(inside) => Path::new(".").join(inside),
            Err(_) => self.mirrored(&self.data_directory),
        }
    }

    fn mirrored(&self, path: &Path) -> PathBuf {
        let below = path.strip_prefix("/").unwrap_or(path);
        self.folder.join("files").join(below)
    }

    /// Where the mirror's backend keeps the state. The file is not there until the caller puts it
    /// there.
    pub fn state_file(&self) -> PathBuf {
        local::default_path(&self.mirrored_root(), &self.workspace)
    }

    /// Builds the mirror anew, with a probe for each of these blocks.
    pub fn build(&self, places: &BTreeMap<usize, &BlockPlace>) -> io::Result<()> {
        let _ = fs::remove_dir_all(&self.folder);
        let mut probes_by_folder = BTreeMap::from([(self.root.clone(), String::new())]);
        let mut moved_modules = BTreeMap::new();
        for (index, place) in places {
            let folder = self.root.join(&place.folder).canonicalize()?;
            moved_modules.insert(place.module.join("."), self.mirrored(&folder));
            *probes_by_folder.entry(folder).or_default() += &probes::code(*index, place);
        }
        let modules = self.data_directory.join("modules");
        self.link_files(probes_by_folder.keys().chain([&modules]))?;
        for (folder, code) in &probes_by_folder {
            File::create_new(self.mirrored(folder).join(PROBES_FILE))?
                .write_all(code.as_bytes())?;
        }
        if let Some(folder) = self.state_file().parent() {
            fs::create_dir_all(folder)?;
        }
        self.make_data_directory(&moved_modules)
    }

    /// Makes these folders, and all above them, as real ones, and links whatever else they hold.
    fn link_files<'f>(&self, folders: impl Iterator<Item = &'f PathBuf>) -> io::Result<()> {
        let real = BTreeSet::from_iter(folders.flat_map(|folder| folder.ancestors()));
        for folder in &real {
            fs::create_dir_all(self.mirrored(folder))?;
            // A folder that may be entered but not listed, such as `/home`, stays empty.
            for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
                let path = entry.path();
                let name = entry.file_name().to_string_lossy().into_owned();
                // A data directory's record of its backend is named like a state.
                let is_state = (*folder == self.root || *folder == self.data_directory)
                    && name
                        .trim_start_matches('.')
                        .starts_with("terraform.tfstate");
                let is_manifest = path == self.data_directory.join(MANIFEST);
                if !is_state && !is_manifest && !real.contains(&*path) {
                    symlink(&path, self.mirrored(&path))?;
                }
            }
        }
        Ok(())
    }

    /// `moved_modules` has the mirrored folder of each module that holds a probe, by its key.
    fn make_data_directory(&self, moved_modules: &BTreeMap<String, PathBuf>) -> io::Result<()> {
        let copy = self.mirrored(&self.data_directory);
        local::copy_record_as_local(&self.data_directory, &copy, &self.mirrored_root())?;

        // A workspace that calls no module has no manifest.
        let Ok(manifest) = fs::read(self.data_directory.join(MANIFEST)) else {
            return Ok(());
        };
        let mut manifest: Value = serde_json::from_slice(&manifest)?;
        let modules = manifest.get_mut("Modules").and_then(Value::as_array_mut);
        for module in modules.into_iter().flatten() {
            let key = module["Key"].as_str().filter(|key| !key.is_empty());
            if let Some(folder) = key.and_then(|key| moved_modules.get(key)) {
                module["Dir"] = folder.to_string_lossy().into();
            }
        }
        Ok(serde_json::to_writer(
            File::create_new(copy.join(MANIFEST))?,
            &manifest,
        )?)
    }
}
