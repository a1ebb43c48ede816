//! Finds a chart's files, and reads from its templates where a rendering may differ from an upgrade.

use std::fs;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use flate2::read::GzDecoder;
use regex::Regex;
use serde_json::Value;
use sha2::{Digest, Sha256};
use walkdir::WalkDir;

use crate::model::Environment;
use crate::ports::charts::ChartTraits;
use crate::ports::cloud::CloudProvider;
use crate::ports::drain::DEFINITION;

/// Helm itself unpacks no larger chart.
const LARGEST_CHART: u64 = 100 << 20;
const TAR_BLOCK: usize = 512;
const KINDS_WITH_DATA: [&str; 3] = ["PersistentVolumeClaim", "Namespace", DEFINITION];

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

/// Reads the chart and its subcharts, and adds their files to `digest`.
pub fn read(chart: &Path, digest: &mut Sha256) -> Option<ChartTraits> {
    let mut traits = ChartTraits::default();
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
            examine(&name, &content, &mut traits)?;
        }
    }
    Some(traits)
}

fn examine(name: &str, content: &[u8], traits: &mut ChartTraits) -> Option<()> {
    if name.ends_with(".tgz") {
        return examine_archive(content, traits);
    }
    if !name.ends_with("NOTES.txt") && !name.ends_with(".md") {
        examine_template(&String::from_utf8_lossy(content), traits);
    }
    Some(())
}

/// Each file in a tar archive follows a block that has its name and, in octal, its size.
fn examine_archive(packed: &[u8], traits: &mut ChartTraits) -> Option<()> {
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
        examine(
            name.trim_end_matches('\0'),
            archive.get(start..start + size)?,
            traits,
        )?;
        start += size.next_multiple_of(TAR_BLOCK);
    }
    Some(())
}

fn examine_template(text: &str, traits: &mut ChartTraits) {
    static PARTS: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r#"(?sm)\{\{-?\s*(.*?)-?\}\}|(^[ -]+)?\bkind:\s*["']?([A-Z]\w*)"#)
            .expect("the pattern is valid")
    });
    // For each open block, whether its condition may have another result in a real upgrade.
    let mut blocks = Vec::new();
    let mut looked_up = Vec::new();
    for part in PARTS.captures_iter(text) {
        let Some(action) = part.get(1).map(|action| action.as_str()) else {
            // An indented kind mostly refers to another object, but may be an item of a `List`.
            let is_object = part.get(2).is_none() || KINDS_WITH_DATA.contains(&&part[3]);
            if is_object && blocks.contains(&true) {
                traits.conditional_kinds.insert(part[3].to_owned());
            }
            continue;
        };
        if action.starts_with("/*") {
            continue;
        }
        let words = action.split(|letter: char| letter.is_whitespace() || "()".contains(letter));
        let words = Vec::from_iter(words.filter(|word| !word.is_empty()));
        let uses_lookup = words.contains(&"lookup");
        let reads_revision = ["IsUpgrade", "IsInstall", "Revision"]
            .iter()
            .any(|field| action.contains(&format!(".Release.{field}")));
        traits.uses_lookup |= uses_lookup;
        traits.reads_revision |= reads_revision;
        let may_differ =
            uses_lookup || reads_revision || words.iter().any(|word| looked_up.contains(word));
        match words[..] {
            [variable, ":=" | "=", ..] if may_differ => looked_up.push(variable),
            ["if" | "with" | "range" | "define" | "block", ..] => blocks.push(may_differ),
            ["else", ..] => {
                if let Some(block) = blocks.last_mut() {
                    *block |= may_differ;
                }
            }
            ["end"] => {
                blocks.pop();
            }
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_claim_is_conditional_only_inside_a_block_that_an_upgrade_may_decide_otherwise() {
        for (template, expected) in [
            ("{{ if .Values.on }}CLAIM{{ end }}", (false, false, false)),
            ("{{/* lookup */}}# lookup\nCLAIM", (false, false, false)),
            ("{{- if .Release.IsInstall -}}CLAIM", (false, true, true)),
            (
                "{{ if $.Release.IsUpgrade }}{{ end }}CLAIM",
                (false, true, false),
            ),
            ("{{ if not (lookup 1) }}CLAIM", (true, false, true)),
            (
                "{{ $old := lookup 1 }}{{ if not $old }}CLAIM",
                (true, false, true),
            ),
            (
                "{{ $old := lookup 1 }}CLAIM {{ if $old }}",
                (true, false, false),
            ),
        ] {
            let mut traits = ChartTraits::default();
            examine_template(
                &template.replace("CLAIM", "kind: PersistentVolumeClaim"),
                &mut traits,
            );
            let found = (
                traits.uses_lookup,
                traits.reads_revision,
                traits.conditional_kinds.contains("PersistentVolumeClaim"),
            );
            assert_eq!(found, expected, "{template}");
        }
    }

    #[test]
    fn the_kind_of_any_conditional_object_is_noted_but_not_that_of_a_reference() {
        let template = "{{ if not (lookup 1) }}\nkind: Namespace\n---\nkind: 'Cluster'\n\
                        ref:\n  kind: StatefulSet\n{{ end }}\nkind: Service";
        let mut traits = ChartTraits::default();
        examine_template(template, &mut traits);
        assert_eq!(
            Vec::from_iter(traits.conditional_kinds),
            ["Cluster", "Namespace"]
        );
    }
}
