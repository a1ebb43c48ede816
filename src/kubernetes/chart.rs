//! Compares a chart's folder with the copy in Helm's record, which holds no subcharts.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;
use walkdir::WalkDir;

use super::json::Fields;
use super::manifest::yaml;

/// What Helm keeps in another form than as a file, or not at all.
const APART: [&str; 8] = [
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
        !(APART.contains(&name.split('/').next().unwrap_or(name))
            || name.split('/').any(|part| part.starts_with('.')))
    };
    let files = stored
        .items("/templates")
        .iter()
        .chain(stored.items("/files"));
    let mut files = BTreeMap::from_iter(files.map(|it| (it.text("/name"), it.text("/data"))));
    files.retain(|name, _| is_compared(name));
    let mut changed = BTreeSet::new();
    for (name, data) in &files {
        let now = fs::read(folder.join(name)).ok().map(plain);
        if now != BASE64_STANDARD.decode(data).ok().map(plain) {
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
    let found = entries.flatten().filter(|it| it.file_type().is_file());
    let names = found.map(|entry| name_of(entry.path()));
    changed.extend(names.filter(|it| !files.contains_key(&**it) && !may_be_ignored(&ignored, it)));

    let [chart, values] = ["Chart.yaml", "values.yaml"].map(|it| yaml(&text(it)));
    let chart = chart.unwrap_or_default();
    let values = values.unwrap_or_default();
    let differs = |key: &&str| chart[key].is_string() && chart[key] != stored["metadata"][key];
    if ["version", "appVersion"].iter().any(differs) {
        changed.insert("Chart.yaml".to_owned());
    }
    // Helm adds the values of subcharts to those that it stores.
    let has_subcharts = folder.join("charts").is_dir() || !chart.items("/dependencies").is_empty();
    let then = &stored["values"];
    if !is_within(&values, then) || !has_subcharts && !is_within(then, &values) {
        changed.insert("values.yaml".to_owned());
    }
    changed.into_iter().collect()
}

/// Helm drops a byte order mark, and a checkout may change the ends of lines.
fn plain(content: Vec<u8>) -> Vec<u8> {
    let text = content.strip_prefix("\u{feff}".as_bytes());
    Vec::from_iter(
        text.unwrap_or(&content)
            .iter()
            .copied()
            .filter(|byte| *byte != b'\r'),
    )
}

/// Errs towards yes: the warning is not worth a false alarm that nothing can end.
fn may_be_ignored(patterns: &str, name: &str) -> bool {
    let mut patterns = patterns.lines().map(|it| it.trim().trim_matches('/'));
    patterns.any(|pattern| {
        let mut pieces = pattern.split(['*', '?']);
        !pattern.is_empty()
            && !pattern.starts_with('#')
            && (pattern.contains(['[', '!']) || pieces.all(|piece| name.contains(piece)))
    })
}

fn is_within(part: &Value, whole: &Value) -> bool {
    match (part, whole) {
        (Value::Null, _) => true,
        (Value::Object(members), _) => members.iter().all(|(key, it)| is_within(it, &whole[key])),
        (Value::Array(one), Value::Array(other)) => {
            one.len() == other.len() && one.iter().zip(other).all(|(a, b)| is_within(a, b))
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
