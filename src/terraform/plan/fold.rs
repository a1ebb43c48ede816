//! Shortens a Helm release's part of Terraform's diff. Terraform prints each changed document of
//! `values` whole, and the provider repeats all values in `metadata`.

use std::collections::BTreeMap;
use std::io;
use std::path::Path;

use serde_json::{Map, Value};

use super::releases;
use crate::kubernetes;
use crate::model::address::InstanceAddress;
use crate::model::differences::{self, Difference};
use crate::model::planned::UNKNOWN;
use crate::ports::terraform::Section;

/// The lines that stand for the changed `values` of each release.
pub type ChangedValues = BTreeMap<InstanceAddress, Vec<String>>;

/// One side of a change of `values`. `marks` has `true` for the list, or for each sensitive document.
struct Documents<'a> {
    texts: &'a Value,
    marks: &'a Value,
}

impl Documents<'_> {
    fn is_sensitive(&self, index: usize) -> bool {
        self.marks == true || self.marks[index] == true
    }

    fn count(&self) -> usize {
        self.texts.as_array().map_or(0, Vec::len)
    }
}

pub fn changed_values(json: &Path) -> io::Result<ChangedValues> {
    let mut all = ChangedValues::new();
    for (address, change) in releases::changes(json)? {
        let before = change.before.parse()?;
        let after = releases::after(&change)?;
        let old = Documents {
            texts: &before["values"],
            marks: &change.before_sensitive["values"],
        };
        let new = Documents {
            texts: &after["values"],
            marks: &change.after_sensitive["values"],
        };
        if let Some(lines) = changed_keys(&old, &new) {
            all.insert(address, lines);
        }
    }
    Ok(all)
}

/// Returns None if the documents cannot be read, so that Terraform's own text stays.
fn changed_keys(old: &Documents<'_>, new: &Documents<'_>) -> Option<Vec<String>> {
    if *new.texts == UNKNOWN {
        return Some(vec!["# (known after apply)".to_owned()]);
    }
    let mut lines = Vec::new();
    let mut old_values = Value::Object(Map::new());
    let mut new_values = Value::Object(Map::new());
    for index in 0..old.count().max(new.count()) {
        let number = index + 1;
        if new.texts[index] == UNKNOWN {
            lines.push(format!("# (document {number} is known after apply)"));
        } else if old.is_sensitive(index) || new.is_sensitive(index) {
            if old.texts[index] != new.texts[index] {
                lines.push(format!("# (document {number} changes, and is sensitive)"));
            }
        } else {
            merge(&mut old_values, parse(&old.texts[index])?);
            merge(&mut new_values, parse(&new.texts[index])?);
        }
    }
    for difference in differences::between(&old_values, &new_values) {
        describe(&difference, &mut lines);
    }
    if lines.is_empty() {
        lines.push("# (no key changes)".to_owned());
    }
    Some(lines)
}

fn parse(document: &Value) -> Option<Map<String, Value>> {
    let text = document.as_str().unwrap_or_default();
    if text.trim().is_empty() {
        return Some(Map::new());
    }
    match kubernetes::yaml(text)? {
        Value::Object(members) => Some(members),
        Value::Null => Some(Map::new()),
        _ => None,
    }
}

/// Merges as Helm does. A null removes the chart's default, so it is kept as a word that shows.
fn merge(values: &mut Value, document: Map<String, Value>) {
    for (key, value) in document {
        let own = &mut values[&key];
        match value {
            Value::Object(members) => {
                if !own.is_object() {
                    *own = Value::Object(Map::new());
                }
                merge(own, members);
            }
            Value::Null => *own = "(null)".into(),
            other => *own = other,
        }
    }
}

fn describe(difference: &Difference<'_>, lines: &mut Vec<String>) {
    let Difference { path, old, new } = difference;
    if difference.is_named_like_a_secret() {
        lines.push(format!("~ {path}: ({}, not shown)", difference.verb()));
    } else if let (Some(old), Some(new)) = (old.as_str(), new.as_str())
        && old.trim().contains('\n')
    {
        lines.push(format!("~ {path}:"));
        for (sign, text, other) in [('-', old, new), ('+', new, old)] {
            for line in text.lines() {
                let count_in = |text: &str| text.lines().filter(|own| *own == line).count();
                if count_in(text) > count_in(other) {
                    lines.push(format!("    {sign} {line}"));
                }
            }
        }
    } else if old.is_null() {
        lines.push(format!("+ {path}: {new}"));
    } else if new.is_null() {
        lines.push(format!("- {path}: {old}"));
    } else {
        lines.push(format!("~ {path}: {old} -> {new}"));
    }
}

/// `diff` holds whole resources.
pub fn fold(diff: &str, changed: &ChangedValues) -> String {
    let mut folded = String::new();
    let mut release = None;
    let mut lines = diff.lines();
    while let Some(line) = lines.next() {
        match Section::opened_by(line) {
            Some(Section::Resource(address)) if address.is_release() => release = Some(address),
            Some(_) => release = None,
            None => {}
        }
        let attribute = release.as_ref().and(opened_attribute(line));
        let keys = match (&release, attribute) {
            (Some(address), Some(("~", "values"))) => changed.get(address),
            _ => None,
        };
        let is_hidden = matches!(attribute, Some(("~" | "-", "metadata") | ("-", "values")));
        if keys.is_none() && !is_hidden {
            folded.extend([line, "\n"]);
            continue;
        }
        let body = lines.by_ref().take_while(|line| !closes_attribute(line));
        let hidden = body.count();
        if let Some(keys) = keys {
            folded.extend([line, "\n"]);
            for key in keys {
                folded.extend(["          ", key.as_str(), "\n"]);
            }
            folded += "        ]\n";
        } else {
            let opening = line.trim_end_matches(['[', '{']);
            folded += &format!("{opening}({hidden} lines hidden; see --full-diff)\n");
        }
    }
    folded
}

/// The sign and the name in a line such as `      ~ values = [`, at a resource's top level.
fn opened_attribute(line: &str) -> Option<(&str, &str)> {
    let rest = line.strip_prefix("      ")?;
    match Vec::from_iter(rest.split_whitespace())[..] {
        [sign, name, "=", "[" | "{"] if !rest.starts_with(' ') => Some((sign, name)),
        _ => None,
    }
}

fn closes_attribute(line: &str) -> bool {
    let rest = line.strip_prefix("        ");
    rest.is_some_and(|rest| rest.starts_with([']', '}']))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn changed_keys_are_shown_unless_they_are_secret_or_unknown() {
        let old = json!(["a: {b: 1, c: 2}\ntext: |\n  x\n  y\n", "password: old"]);
        for (new, marks, expected) in [
            (
                json!(["a: {b: 3, c: null}\ntext: |\n  x\n  z\n", "password: new"]),
                json!([]),
                "~ a.b: 1 -> 3|~ a.c: 2 -> \"(null)\"|~ password: (changed, not shown)|~ text:|    - y|    + z",
            ),
            (
                json!([old[0], "other: hidden"]),
                json!([false, true]),
                "# (document 2 changes, and is sensitive)",
            ),
            (
                json!([UNKNOWN, old[1]]),
                json!([]),
                "# (document 1 is known after apply)",
            ),
        ] {
            let old = Documents {
                texts: &old,
                marks: &Value::Null,
            };
            let new = Documents {
                texts: &new,
                marks: &marks,
            };
            assert_eq!(changed_keys(&old, &new).unwrap().join("|"), expected);
        }
    }

    #[test]
    fn only_a_release_s_values_and_metadata_are_folded() {
        let body = "      ~ metadata = {\n          ~ a = {\n            }\n        } -> (known after apply)\n\
                    \x20     ~ values   = [\n          - <<-EOT\n\n            EOT,\n        ]\n    }\n";
        let other = format!("  # a.b will be updated in-place\n{body}");
        let heading = "  # helm_release.a will be updated in-place\n";
        let changed = [("helm_release.a".parse().unwrap(), vec!["+ a: 1".to_owned()])];
        let expected = "      ~ metadata = (2 lines hidden; see --full-diff)\n\
                        \x20     ~ values   = [\n          + a: 1\n        ]\n    }\n";
        assert_eq!(
            fold(&format!("{heading}{body}{other}"), &changed.into()),
            format!("{heading}{expected}{other}")
        );
    }
}
