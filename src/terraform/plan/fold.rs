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
use crate::model::secrets::is_named_like_a_secret;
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

/// Returns None if the documents cannot be read or paired, so that Terraform's own text stays.
fn changed_keys(old: &Documents<'_>, new: &Documents<'_>) -> Option<Vec<String>> {
    if *new.texts == UNKNOWN {
        return Some(vec!["# (known after apply)".to_owned()]);
    }
    let mut lines = Vec::new();
    let mut old_values = Value::Object(Map::new());
    let mut new_values = Value::Object(Map::new());
    for index in 0..old.count().max(new.count()) {
        let number = index + 1;
        // A document that cannot be shown must not be paired with one that has moved to its place.
        let is_opaque = old.is_sensitive(index) || new.texts[index] == UNKNOWN;
        if old.is_sensitive(index) != new.is_sensitive(index)
            || (is_opaque && old.count() != new.count())
        {
            return None;
        }
        if new.texts[index] == UNKNOWN {
            lines.push(format!("# (document {number} is known after apply)"));
        } else if old.is_sensitive(index) {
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
        lines.extend(changed_lines(old, new));
    } else if old.is_null() {
        lines.push(format!("+ {path}: {}", without_secrets(new)));
    } else if new.is_null() {
        lines.push(format!("- {path}: {}", without_secrets(old)));
    } else {
        lines.push(format!(
            "~ {path}: {} -> {}",
            without_secrets(old),
            without_secrets(new)
        ));
    }
}

/// The lines that only one text has. If others change their order, this gives all from the first
/// difference to the last.
fn changed_lines(old: &str, new: &str) -> Vec<String> {
    let old = Vec::from_iter(old.lines());
    let new = Vec::from_iter(new.lines());
    let mut old = &old[..];
    let mut new = &new[..];
    while !old.is_empty() && old.first() == new.first() {
        old = &old[1..];
        new = &new[1..];
    }
    while !old.is_empty() && old.last() == new.last() {
        old = &old[..old.len() - 1];
        new = &new[..new.len() - 1];
    }
    let mut surplus = BTreeMap::<&str, i64>::new();
    for (side, step) in [(old, -1), (new, 1)] {
        for line in side {
            *surplus.entry(*line).or_default() += step;
        }
    }
    let stays = |line: &&&str| surplus[**line] == 0;
    let keeps_order = old.iter().filter(stays).eq(new.iter().filter(stays));
    let mut lines = Vec::new();
    for (sign, side) in [('-', old), ('+', new)] {
        for line in side {
            if !keeps_order || !stays(&line) {
                lines.push(format!("    {sign} {line}"));
            }
        }
    }
    lines
}

/// Leaves out the members that are named like secrets, at any depth of a list or a map.
fn without_secrets(value: &Value) -> Value {
    match value {
        Value::Array(items) => items.iter().map(without_secrets).collect(),
        Value::Object(members) => {
            let is_secret_pair = value["name"].as_str().is_some_and(is_named_like_a_secret);
            let mut shown = Map::new();
            for (key, member) in members {
                if is_named_like_a_secret(key) || (is_secret_pair && key == "value") {
                    shown.insert(key.clone(), "(not shown)".into());
                } else {
                    shown.insert(key.clone(), without_secrets(member));
                }
            }
            Value::Object(shown)
        }
        other => other.clone(),
    }
}

/// `diff` holds whole resources.
pub fn fold(diff: &str, changed: &ChangedValues) -> String {
    let mut folded = String::new();
    let mut release = None;
    let mut is_deleted = false;
    let mut lines = diff.lines();
    while let Some(line) = lines.next() {
        match Section::opened_by(line) {
            Some(Section::Resource(address)) if address.is_release() => release = Some(address),
            Some(_) => release = None,
            None => {}
        }
        if line.contains(" resource \"") && !line.starts_with("     ") {
            is_deleted = line.starts_with("  - ");
        }
        let attribute = release.as_ref().and(opened_attribute(line));
        let keys = match (&release, attribute) {
            (Some(address), Some(("~" | "-", "values"))) if !is_deleted => changed.get(address),
            _ => None,
        };
        let is_hidden = matches!(attribute, Some(("~" | "-", "metadata")))
            || (is_deleted && attribute == Some(("-", "values")));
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
                json!(["a: {b: 1, c: 2}\ntext: |\n  y\n  x\n", old[1]]),
                json!([]),
                "~ text:|    - x|    - y|    + y|    + x",
            ),
            (
                json!([
                    old[0],
                    old[1],
                    "users: [{env: [{name: PIN, value: d}], name: b, password: c}]"
                ]),
                json!([]),
                r#"+ users[b]: {"env":[{"name":"PIN","value":"(not shown)"}],"name":"b","password":"(not shown)"}"#,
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
    fn a_sensitive_document_is_paired_only_with_another_in_a_list_of_the_same_length() {
        let old = Documents {
            texts: &json!(["a: 1", "b: 1"]),
            marks: &json!([false, true]),
        };
        for (texts, marks, expected) in [
            (
                json!(["a: 1", "b: 2"]),
                json!([false, true]),
                Some("# (document 2 changes, and is sensitive)"),
            ),
            (
                json!(["a: 1", "a: 0", "b: 1"]),
                json!([false, false, true]),
                None,
            ),
            (json!(["b: 1", "a: 0"]), json!([true, false]), None),
            (json!(["a: 1"]), json!([false]), None),
        ] {
            let new = Documents {
                texts: &texts,
                marks: &marks,
            };
            let found = changed_keys(&old, &new).map(|lines| lines.join("|"));
            assert_eq!(found.as_deref(), expected, "{texts}");
        }
    }

    #[test]
    fn removed_values_are_hidden_only_if_the_release_is_deleted() {
        let keys =
            ChangedValues::from([("helm_release.a".parse().unwrap(), vec!["- a: 1".to_owned()])]);
        for (verb, sign, changed, expected) in [
            ("updated in-place", '~', &keys, "- a: 1"),
            ("updated in-place", '~', &ChangedValues::new(), "whole"),
            ("destroyed", '-', &keys, "1 lines hidden"),
        ] {
            let diff = format!(
                "  # helm_release.a will be {verb}\n  {sign} resource \"helm_release\" \"a\" {{\n\
                 \x20     - values = [\n          - \"whole\",\n        ] -> null\n    }}\n"
            );
            let folded = fold(&diff, changed);
            assert!(folded.contains(expected), "{folded}");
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
