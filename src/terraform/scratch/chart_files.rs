//! Finds a chart's files, and reads from its templates where a rendering may differ from an upgrade.

use std::collections::BTreeSet;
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

/// What a chart and its subcharts can render.
struct Texts {
    templates: Vec<String>,
    /// Whether `tpl` may be given a `lookup`, from the values or from a file that is no template.
    has_lookup_for_tpl: bool,
}

/// Reads the chart and its subcharts, and adds their files to `digest`. `values` is a text that
/// holds the release's values.
pub fn read(chart: &Path, values: &str, digest: &mut Sha256) -> Option<ChartTraits> {
    let mut texts = Texts {
        templates: Vec::new(),
        has_lookup_for_tpl: calls_lookup(values),
    };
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
    Some(examine(&texts.templates, texts.has_lookup_for_tpl))
}

fn calls_lookup(text: &str) -> bool {
    static CALL: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"\{\{[^}]*\blookup\s").expect("the pattern is valid"));
    CALL.is_match(text)
}

fn collect(name: &str, content: &[u8], texts: &mut Texts) -> Option<()> {
    if name.ends_with(".tgz") {
        return collect_archive(content, texts);
    }
    let text = String::from_utf8_lossy(content);
    if !name.ends_with("NOTES.txt") && !name.ends_with(".md") && text.contains("{{") {
        texts.has_lookup_for_tpl |= !name.contains("/templates/") && calls_lookup(&text);
        texts.templates.push(text.into_owned());
    }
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

/// What is known so far of a chart's named templates. Each name has its quotes.
#[derive(Clone, Default, PartialEq)]
struct NamedTemplates {
    /// Those that use `lookup` or the release's revision, themselves or through an `include`.
    varying: BTreeSet<String>,
    /// Those that are included under a condition, or with an argument, which an upgrade may decide
    /// otherwise.
    conditional: BTreeSet<String>,
    /// Whether a template with a computed name is included in that way. It may be any of them.
    is_any_conditional: bool,
    /// The fields that `set` changes in that way, such as `.Values.exists`. All templates share them.
    changed_fields: BTreeSet<String>,
}

/// What else than `lookup` and the release's revision may have another result in a real upgrade.
#[derive(Clone, Copy)]
struct Unknowns {
    tpl: bool,
    capabilities: bool,
}

fn examine(templates: &[String], has_lookup_for_tpl: bool) -> ChartTraits {
    let with_cluster = Unknowns {
        tpl: has_lookup_for_tpl,
        capabilities: false,
    };
    let without_cluster = Unknowns {
        capabilities: true,
        ..with_cluster
    };
    ChartTraits {
        conditional_storage: examine_all(templates, without_cluster).conditional_storage,
        ..examine_all(templates, with_cluster)
    }
}

/// Any file may include what any other defines, so all are read until nothing new is learned.
fn examine_all(templates: &[String], unknowns: Unknowns) -> ChartTraits {
    let mut traits = ChartTraits::default();
    let mut named = NamedTemplates::default();
    loop {
        let known = named.clone();
        for text in templates {
            examine_template(text, unknowns, &mut named, &mut traits);
        }
        if named == known {
            return traits;
        }
    }
}

fn examine_template(
    text: &str,
    unknowns: Unknowns,
    named: &mut NamedTemplates,
    traits: &mut ChartTraits,
) {
    static PARTS: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r#"(?sm)\{\{-?\s*(.*?)-?\}\}|(^[ -]+)?\bkind:\s*["']?([A-Z]\w*)"#)
            .expect("the pattern is valid")
    });
    // For each open block, whether its condition may have another result in a real upgrade.
    let mut blocks = Vec::new();
    let mut looked_up: Vec<&str> = Vec::new();
    let mut definition: Option<&str> = None;
    let mut outer_variables = 0;
    let has_storage = text.contains("storage:") || text.contains("storageClass");
    for part in PARTS.captures_iter(text) {
        let Some(action) = part.get(1).map(|action| action.as_str()) else {
            traits.has_claim |= part.get(2).is_none() && &part[3] == "PersistentVolumeClaim";
            // An indented kind mostly refers to another object, but may be an item of a `List`.
            let is_object = part.get(2).is_none() || KINDS_WITH_DATA.contains(&&part[3]);
            if is_object && blocks.contains(&true) {
                let kind = &part[3];
                traits.conditional_kinds.insert(kind.to_owned());
                // Many a CRD has storage in its schema, and is rendered only for a served API.
                if kind != DEFINITION && (has_storage || KINDS_WITH_DATA.contains(&kind)) {
                    traits.conditional_storage.insert(kind.to_owned());
                }
            }
            continue;
        };
        if action.starts_with("/*") {
            continue;
        }
        let words = action.split(|letter: char| letter.is_whitespace() || "()|".contains(letter));
        let words = Vec::from_iter(words.filter(|word| !word.is_empty()));
        let uses_lookup = words.contains(&"lookup") || (unknowns.tpl && words.contains(&"tpl"));
        let reads_revision = ["IsUpgrade", "IsInstall", "Revision"]
            .iter()
            .any(|field| action.contains(&format!(".Release.{field}")));
        traits.uses_lookup |= uses_lookup;
        traits.reads_revision |= reads_revision;
        let reads_capabilities = unknowns.capabilities && action.contains(".Capabilities");
        let mut fields = named.changed_fields.iter();
        let reads_changed_field = fields.any(|field| action.contains(field.as_str()));
        let mut variables = words.iter().filter_map(|word| word.split('.').next());
        let reads_variable = variables.any(|variable| looked_up.contains(&variable));
        let mut varies = uses_lookup || reads_revision || reads_capabilities || reads_changed_field;
        let is_conditional = varies || reads_variable || blocks.contains(&true);
        for pair in words.windows(2) {
            let ["include" | "template", name] = *pair else {
                continue;
            };
            if name.starts_with('"') {
                varies |= named.varying.contains(name);
                if is_conditional {
                    named.conditional.insert(name.to_owned());
                }
            } else if !action.contains(".Template.BasePath") {
                // That path names a whole file, which charts include for its checksum.
                varies |= !named.varying.is_empty();
                named.is_any_conditional |= is_conditional;
            }
        }
        if varies && let Some(name) = definition {
            named.varying.insert(name.to_owned());
        }
        let may_differ = varies || reads_variable;
        match words[..] {
            [_, ":=" | "=", "set", dictionary, key, ..] if may_differ || is_conditional => {
                let is_variable = dictionary != "$" && !dictionary.contains('.');
                if is_variable {
                    looked_up.push(dictionary);
                } else {
                    let path = dictionary.trim_start_matches('$').trim_end_matches('.');
                    let key = key.trim_matches('"');
                    named.changed_fields.insert(format!("{path}.{key}"));
                }
            }
            [variable, ":=" | "=", ..] if may_differ => looked_up.push(variable),
            [variable, "=", ..] if blocks.contains(&true) => looked_up.push(variable),
            ["define", name, ..] => {
                definition = Some(name);
                outer_variables = looked_up.len();
                blocks.push(named.is_any_conditional || named.conditional.contains(name));
            }
            ["if" | "with" | "range" | "block", ..] => blocks.push(may_differ),
            ["else", ..] => {
                if let Some(block) = blocks.last_mut() {
                    *block |= may_differ;
                }
            }
            ["end"] => {
                blocks.pop();
                if blocks.is_empty() && definition.is_some() {
                    definition = None;
                    // A named template's variables are its own.
                    looked_up.truncate(outer_variables);
                }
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
            let traits = examine(
                &[template.replace("CLAIM", "kind: PersistentVolumeClaim")],
                false,
            );
            let found = (
                traits.uses_lookup,
                traits.reads_revision,
                traits.conditional_kinds.contains("PersistentVolumeClaim"),
            );
            assert_eq!(found, expected, "{template}");
            assert!(traits.has_claim, "{template}");
        }
    }

    #[test]
    fn the_kind_of_any_conditional_object_is_noted_but_not_that_of_a_reference() {
        let template = "{{ if not (lookup 1) }}\nkind: Namespace\n---\nkind: 'Cluster'\n\
                        ref:\n  kind: StatefulSet\n{{ end }}\nkind: Service";
        let traits = examine(&[template.to_owned()], false);
        assert_eq!(
            Vec::from_iter(traits.conditional_kinds),
            ["Cluster", "Namespace"]
        );
    }

    #[test]
    fn tpl_counts_as_a_lookup_only_if_the_values_have_one() {
        let template = "{{ if tpl .Values.on . }}kind: Namespace{{ end }}";
        for (values, expected) in [
            ("on: '{{ not (lookup 1) }}'", true),
            ("on: '{{ .Release.Name }}' # lookup table", false),
        ] {
            let kinds = examine(&[template.to_owned()], calls_lookup(values)).conditional_kinds;
            assert_eq!(kinds.contains("Namespace"), expected, "{values}");
        }
    }

    #[test]
    fn capabilities_make_only_storage_conditional() {
        for (object, expected) in [
            ("kind: PersistentVolumeClaim", true),
            ("kind: Cluster\nspec:\n  storage: {size: 1Gi}", true),
            ("kind: Route", false),
            ("kind: CustomResourceDefinition\nstorage: true", false),
            ("{{ end }}kind: PersistentVolumeClaim", false),
        ] {
            let template = ["{{ if .Capabilities.APIVersions.Has 1 }}", object].concat();
            let traits = examine(&[template], false);
            assert_eq!(
                traits.conditional_storage.len(),
                usize::from(expected),
                "{object}"
            );
            assert!(traits.conditional_kinds.is_empty(), "{object}");
        }
    }

    #[test]
    fn a_lookup_is_followed_through_variables_and_named_templates() {
        let helpers = r#"
            {{ define "outer" }}{{ include "exists" . }}{{ end }}
            {{ define "exists" }}{{ if .on }}{{ end }}{{ $old := lookup 1 }}{{ end }}
            {{ define "first" }}{{ .Release.IsInstall }}{{ end }}
            {{ define "plain" }}{{ $old := 1 }}{{ if $old }}kind: Namespace{{ end }}{{ end }}
            {{ define "object" }}kind: Namespace{{ end }}
        "#;
        for (template, expected) in [
            ("{{ $ns := lookup 1 }}{{ if not $ns.metadata }}OBJECT", true),
            ("{{ $ns := lookup 1 }}{{ if $nsName }}OBJECT", false),
            (
                "{{ range (lookup 1).items }}{{ $a = true }}{{ end }}{{ if $a }}OBJECT",
                true,
            ),
            (
                "{{ range .items }}{{ $a = true }}{{ end }}{{ if $a }}OBJECT",
                false,
            ),
            (r#"{{ if not (include "exists" .) }}OBJECT"#, true),
            (r#"{{ if include "outer" . }}OBJECT"#, true),
            ("{{ if include (print .name) . }}OBJECT", true),
            ("{{ if lookup 1 }}{{ include .name . }}", true),
            ("{{ include .name . }}", false),
            (
                r#"{{ if lookup 1 }}{{ include (print $.Template.BasePath "/a") . }}"#,
                false,
            ),
            (r#"{{ include "plain" (lookup 1) }}"#, true),
            (
                r#"{{ $a := lookup 1 }}{{ include "plain" (dict "a" $a) }}"#,
                true,
            ),
            (
                r#"{{ $_ := set $d "a" (lookup 1) }}{{ if $d.a }}OBJECT"#,
                true,
            ),
            (r#"{{ $_ := set $d "a" 1 }}{{ if $d.a }}OBJECT"#, false),
            (
                r#"{{ if .Values.a }}OBJECT{{ end }}{{ $_ := set $.Values "a" (lookup 1) }}"#,
                true,
            ),
            (
                r#"{{ if .Values.b }}OBJECT{{ end }}{{ $_ := set $.Values "a" (lookup 1) }}"#,
                false,
            ),
            (r#"{{ $a := include "first" . }}{{ if $a }}OBJECT"#, true),
            (r#"{{ if lookup 1 }}{{ include "object" . }}"#, true),
            (r#"{{ if .on }}{{ include "object" . }}"#, false),
            (
                r#"{{ if include "plain" . }}OBJECT {{ include "outer" . }}"#,
                false,
            ),
            (
                r#"{{ if include "outer" . }}kind: Secret{{ end }}OBJECT"#,
                false,
            ),
        ] {
            let text = template.replace("OBJECT", "kind: Namespace");
            let kinds = examine(&[text, helpers.to_owned()], false).conditional_kinds;
            assert_eq!(kinds.contains("Namespace"), expected, "{template}");
        }
    }
}
