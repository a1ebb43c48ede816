//! Compares a chart's folder with the copy in Helm's record, which holds no subcharts.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;
use walkdir::WalkDir;

use super::json::Fields;
use super::manifest::yaml;

/// Helm's record holds these in a parsed form or not at all, so they are not compared as files.
const NOT_STORED_AS_FILES: [&str; 8] = [
    "Chart.lock",
    "Chart.yaml",
    "charts",
    "requirements.lock",
    "requirements.yaml",
    "tmpcharts",
    "values.schema.json",
    "values.yaml",
];

/// The files that have been changed, added or removed since `stored` was installed.
pub fn changed_files(folder: &Path, stored: &Value) -> Vec<String> {
    let is_compared = |name: &str| {
        let top_level = name.split('/').next().unwrap_or(name);
        let is_hidden = name.split('/').any(|part| part.starts_with('.'));
        !NOT_STORED_AS_FILES.contains(&top_level) && !is_hidden
    };
    let files = stored
        .items("/templates")
        .iter()
        .chain(stored.items("/files"));
    let mut files = BTreeMap::from_iter(files.map(|file| (file.text("/name"), file.text("/data"))));
    files.retain(|name, _| is_compared(name));
    let mut changed = BTreeSet::new();
    for (name, data) in &files {
        let now = fs::read(folder.join(name)).ok().map(normalized);
        if now != BASE64_STANDARD.decode(data).ok().map(normalized) {
            changed.insert((*name).to_owned());
        }
    }

    let text = |name| fs::read_to_string(folder.join(name)).unwrap_or_default();
    let ignored = text(".helmignore");
    let name_of = |path: &Path| {
        path.strip_prefix(folder)
            .unwrap_or(path)
            .display()
            .to_string()
    };
    let entries = WalkDir::new(folder).follow_links(true).into_iter();
    let entries = entries.filter_entry(|entry| is_compared(&name_of(entry.path())));
    let found = entries
        .flatten()
        .filter(|entry| entry.file_type().is_file());
    let names = found.map(|entry| name_of(entry.path()));
    for name in names {
        let is_new = !files.contains_key(name.as_str());
        if is_new && !may_be_ignored(&ignored, &name) {
            changed.insert(name);
        }
    }

    let chart = yaml(&text("Chart.yaml")).unwrap_or_default();
    let values = yaml(&text("values.yaml")).unwrap_or_default();
    let differs = |key: &&str| chart[key].is_string() && chart[key] != stored["metadata"][key];
    if ["version", "appVersion"].iter().any(differs) {
        changed.insert("Chart.yaml".to_owned());
    }
    // Helm adds the values of subcharts to those that it stores.
    let has_subcharts = folder.join("charts").is_dir() || !chart.items("/dependencies").is_empty();
    let stored_values = &stored["values"];
    let has_new_values = !is_subset(&values, stored_values);
    let has_lost_values = !has_subcharts && !is_subset(stored_values, &values);
    if has_new_values || has_lost_values {
        changed.insert("values.yaml".to_owned());
    }
    changed.into_iter().collect()
}

/// Removes a byte order mark, which Helm drops, and carriage returns, which a checkout may add.
fn normalized(content: Vec<u8>) -> Vec<u8> {
    let text = content.strip_prefix("\u{feff}".as_bytes());
    Vec::from_iter(
        text.unwrap_or(&content)
            .iter()
            .copied()
            .filter(|byte| *byte != b'\r'),
    )
}

/// Whether `.helmignore` may exclude this file. When in doubt it returns true, because otherwise
/// the user would get a false warning that no upgrade could clear.
fn may_be_ignored(patterns: &str, name: &str) -> bool {
    let mut patterns = patterns.lines().map(|line| line.trim().trim_matches('/'));
    patterns.any(|pattern| {
        let mut pieces = pattern.split(['*', '?']);
        let is_blank_or_comment = pattern.is_empty() || pattern.starts_with('#');
        let is_too_complex = pattern.contains(['[', '!']);
        !is_blank_or_comment && (is_too_complex || pieces.all(|piece| name.contains(piece)))
    })
}

fn is_subset(part: &Value, whole: &Value) -> bool {
    match (part, whole) {
        (Value::Null, _) => true,
        (Value::Object(members), _) => members
            .iter()
            .all(|(key, member)| is_subset(member, &whole[key])),
        (Value::Array(one), Value::Array(other)) => {
            one.len() == other.len() && one.iter().zip(other).all(|(a, b)| is_subset(a, b))
        }
        (Value::Number(one), Value::Number(other)) => one.as_f64() == other.as_f64(),
        _ => part == whole,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_what_helm_would_load_differently_counts() {
        let file = |name| json!({"name": name, "data": BASE64_STANDARD.encode("a\n")});
        let stored = json!({"metadata": {"version": "1.0.0"}, "values": {"size": 1, "other": 2},
            "templates": [file("templates/a.yaml")], "files": [file("files/b")]});
        for (name, content, expected) in [
            ("templates/a.yaml", "a\r\n", None),
            ("templates/a.yaml", "b\n", Some("templates/a.yaml")),
            ("templates/new.yaml", "", Some("templates/new.yaml")),
            ("templates/a.yaml.bak", "", None),
            ("templates/.a.swp", "", None),
            ("files/b", "", Some("files/b")),
            ("Chart.lock", "", None),
            ("Chart.yaml", "version: 1.0.1", Some("Chart.yaml")),
            ("values.yaml", "# new\nother: 2\nsize: 1.0", None),
            ("values.yaml", "size: 2\nother: 2", Some("values.yaml")),
            ("values.yaml", "size: 1", Some("values.yaml")),
        ] {
            let folder = tempfile::tempdir().unwrap();
            for (name, content) in [
                ("templates/a.yaml", "a\n"),
                ("files/b", "a\n"),
                ("values.yaml", "size: 1\nother: 2"),
                (".helmignore", "# backups\n\n*.bak\n"),
                (name, content),
            ] {
                let path = folder.path().join(name);
                fs::create_dir_all(path.parent().unwrap()).unwrap();
                fs::write(path, content).unwrap();
            }
            let changed = changed_files(folder.path(), &stored);
            assert_eq!(changed, Vec::from_iter(expected), "{name}: {content}");
        }
    }
}
