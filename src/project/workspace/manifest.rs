//! `modules.json`, where `init` records the modules that it has installed.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

#[derive(Default)]
pub struct Manifest(HashMap<String, ModuleRecord>);

#[derive(Deserialize, Serialize)]
#[serde(rename_all = "PascalCase")]
struct File {
    modules: Vec<ModuleRecord>,
}

#[derive(Clone, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "PascalCase")]
pub struct ModuleRecord {
    pub key: String,
    source: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    version: Option<String>,
    /// The module's `path.module`.
    pub dir: PathBuf,
}

impl Manifest {
    /// Its path in a data directory.
    pub const FILE: &str = "modules/modules.json";
    /// A missing or broken file gives an empty manifest, so every remote module then needs `init`.
    pub fn read(data_dir: &Path) -> Self {
        let bytes = std::fs::read(data_dir.join(Self::FILE)).unwrap_or_default();
        let records = serde_json::from_slice(&bytes).map_or(Vec::new(), |file: File| file.modules);
        Self(
            records
                .into_iter()
                .map(|record| (record.key.clone(), record))
                .collect(),
        )
    }

    pub fn into_records(self) -> Vec<ModuleRecord> {
        let mut records = Vec::from_iter(self.0.into_values());
        records.sort_by(|one, other| one.key.cmp(&other.key));
        records
    }

    pub fn text_of(records: &[ModuleRecord]) -> serde_json::Result<String> {
        let modules = records.to_vec();
        serde_json::to_string(&File { modules })
    }

    /// The folder in which a call's module is installed, or the reason why it needs `init`. A
    /// source or version that is computed is passed as None, and is not compared.
    pub fn folder(
        &self,
        key: &str,
        source: Option<&str>,
        version: Option<&str>,
    ) -> Result<&Path, &'static str> {
        let record = self.0.get(key).ok_or("is not installed")?;
        if source.is_some_and(|source| !same_source(source, &record.source)) {
            return Err("was installed from another source");
        }
        if let (Some(constraints), Some(installed)) = (version, &record.version)
            && constraints
                .split(',')
                .any(|constraint| satisfies(installed, constraint) == Some(false))
        {
            return Err("is installed in another version");
        }
        Ok(&record.dir)
    }
}

/// `init` normalizes a source before it records it: it adds the registry and the scheme, and sorts
/// the query. So two sources are compared by the words that this does not change.
fn same_source(written: &str, recorded: &str) -> bool {
    fn words(source: &str) -> Vec<String> {
        let source = percent_encoding::percent_decode_str(source).decode_utf8_lossy();
        let source = source.to_lowercase();
        let source = source
            .trim_start_matches("registry.terraform.io/")
            .trim_start_matches("registry.opentofu.org/");
        let (path, query) = source.split_once('?').unwrap_or((source, ""));
        let mut parameters: Vec<&str> = query.split('&').collect();
        parameters.sort_unstable();
        let words = path.split(|c: char| !c.is_alphanumeric());
        words
            .filter(|word| !matches!(*word, "" | "git" | "https" | "ssh" | "file"))
            .chain(parameters)
            .map(str::to_owned)
            .collect()
    }
    // `init` rewrites the short form of a bucket's address so much that it cannot be compared.
    let is_bucket = recorded.starts_with("s3::") || recorded.starts_with("gcs::");
    let is_short_form = !written.contains("::") && written.contains(".com/");
    if is_bucket && is_short_form {
        return true;
    }
    words(written) == words(recorded)
}

/// Whether the version meets the constraint. Returns None if only Terraform can tell, as for a
/// pre-release.
pub fn satisfies(version: &str, constraint: &str) -> Option<bool> {
    fn numbers(text: &str) -> Option<([u64; 3], usize)> {
        let parts: Vec<&str> = text.trim().trim_start_matches('v').split('.').collect();
        let mut numbers = [0; 3];
        for (position, part) in parts.iter().enumerate() {
            *numbers.get_mut(position)? = part.parse().ok()?;
        }
        Some((numbers, parts.len()))
    }
    let (operator, bound) = constraint.split_at(constraint.find(char::is_alphanumeric)?);
    let (version, _) = numbers(version)?;
    let (bound, bound_parts) = numbers(bound)?;
    Some(match operator.trim() {
        "" | "=" => version == bound,
        "!=" => version != bound,
        ">" => version > bound,
        ">=" => version >= bound,
        "<" => version < bound,
        "<=" => version <= bound,
        "~>" => version >= bound && version[..bound_parts - 1] == bound[..bound_parts - 1],
        _ => return None,
    })
}
