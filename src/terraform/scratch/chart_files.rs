//! Finds a chart's files, and reads them.

use std::fs;
use std::io::Read;
use std::path::{Path, PathBuf};

use flate2::read::GzDecoder;
use serde_json::Value;
use sha2::{Digest, Sha256};
use walkdir::WalkDir;

use super::chart_templates::Texts;
use crate::model::Environment;
use crate::ports::charts::ChartTraits;
use crate::ports::cloud::CloudProvider;

/// Helm itself unpacks no larger chart.
const LARGEST_CHART: u64 = 100 << 20;
const TAR_BLOCK: usize = 512;

/// The chart's folder or archive, if the arguments name one on this machine.
pub fn local(root: &Path, arguments: &Value) -> Option<PathBuf> {
    let repository = arguments["repository"].as_str().unwrap_or_default();
    let path = root.join(repository).join(arguments["chart"].as_str()?);
    path.exists().then_some(path)
}

/// The archive in Helm's cache, into which the provider has downloaded the chart for its plan.
pub fn downloaded(
    root: &Path,
    environment: &Environment,
    provider: &CloudProvider,
    arguments: &Value,
) -> Option<PathBuf> {
    let name = arguments["chart"].as_str()?.rsplit('/').next()?;
    let version = arguments["version"].as_str().unwrap_or_default();
    let version = version.trim_start_matches('v');
    let configured = provider.arguments.get("repository_cache");
    let mut folders = Vec::from_iter(configured.and_then(Value::as_str).map(PathBuf::from));
    for (variable, below) in [
        ("HELM_REPOSITORY_CACHE", ""),
        ("HELM_CACHE_HOME", "repository"),
        ("XDG_CACHE_HOME", "helm/repository"),
        ("HOME", ".cache/helm/repository"),
        ("HOME", "Library/Caches/helm/repository"),
    ] {
        if let Some(folder) = environment.get(variable) {
            folders.push(Path::new(folder).join(below));
        }
    }
    let files = [
        format!("{name}-{version}.tgz"),
        format!("{name}-v{version}.tgz"),
        name.to_owned(),
    ];
    for folder in folders {
        for file in &files {
            let path = root.join(&folder).join(file);
            if path.is_file() {
                return Some(path);
            }
        }
    }
    None
}

/// Reads the chart and its subcharts, and adds their files to `digest`. `values` is a text that
/// holds the release's values.
pub fn read(chart: &Path, values: &str, digest: &mut Sha256) -> Option<ChartTraits> {
    let mut texts = Texts::with_values(values);
    let entries = WalkDir::new(chart).follow_links(true).sort_by_file_name();
    for entry in entries
        .into_iter()
        .filter_entry(|entry| entry.file_name() != ".git")
    {
        let entry = entry.ok()?;
        if entry.file_type().is_file() {
            let name = entry.path().to_string_lossy();
            let content = fs::read(entry.path()).ok()?;
            digest.update(name.as_bytes());
            digest.update(&content);
            collect(&name, &content, &mut texts)?;
        }
    }
    Some(texts.traits())
}

fn collect(name: &str, content: &[u8], texts: &mut Texts) -> Option<()> {
    if name.ends_with(".tgz") {
        return collect_archive(content, texts);
    }
    texts.add(name, &String::from_utf8_lossy(content));
    Some(())
}

/// Each file in a tar archive follows a block that has its name and, in octal, its size.
fn collect_archive(packed: &[u8], texts: &mut Texts) -> Option<()> {
    let mut archive = Vec::new();
    let mut unpacked = GzDecoder::new(packed).take(LARGEST_CHART);
    unpacked.read_to_end(&mut archive).ok()?;
    let mut start = 0;
    while let Some(header) = archive
        .get(start..start + TAR_BLOCK)
        .filter(|block| block[0] != 0)
    {
        let name = String::from_utf8_lossy(&header[..100]);
        let size = String::from_utf8_lossy(&header[124..136]);
        let size = usize::from_str_radix(size.trim_matches(['\0', ' ']), 8).ok()?;
        start += TAR_BLOCK;
        collect(
            name.trim_end_matches('\0'),
            archive.get(start..start + size)?,
            texts,
        )?;
        start += size.next_multiple_of(TAR_BLOCK);
    }
    Some(())
}
