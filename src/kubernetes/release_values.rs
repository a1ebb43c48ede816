//! Compares the values in a Helm record with those that a `helm_release`'s arguments give.
//!
//! The arguments are merged as the provider's `getValues` does it, and `set` is read as Helm's
//! `strvals` package does. Values may be secret, so only keys leave this module.

use std::collections::BTreeSet;
use std::iter::Peekable;
use std::str::Chars;

use serde_json::{Value, json};

use super::json::Fields;
use super::manifest::yaml;

/// Helm refuses a higher index in a `set`.
const MAX_INDEX: usize = 65_536;

/// The keys, such as `values.image.tag`, in which `deployed` differs from the arguments. Returns
/// None if the arguments do not tell which values the provider sends.
pub fn changed_keys(arguments: &Value, deployed: &Value) -> Option<BTreeSet<String>> {
    let wanted = merged(arguments)?;
    let keeps_others = arguments["reuse_values"] == true && arguments["reset_values"] != true;
    let mut keys = BTreeSet::new();
    compare("values", &wanted, deployed, keeps_others, &mut keys);
    Some(keys)
}

fn compare(
    path: &str,
    wanted: &Value,
    found: &Value,
    keeps_others: bool,
    keys: &mut BTreeSet<String>,
) {
    let is_map = |value: &Value| value.is_object() || value.is_null();
    if !is_map(wanted) || !is_map(found) {
        let is_left_open = keeps_others && wanted.is_null();
        if !is_left_open && !is_same(wanted, found) {
            keys.insert(path.to_owned());
        }
        return;
    }
    let maps = [wanted, found].into_iter().filter_map(Value::as_object);
    for name in BTreeSet::from_iter(maps.flat_map(|map| map.keys())) {
        let path = format!("{path}.{name}");
        // A null takes a key out of the chart's defaults, so it differs from no value at all.
        let is_on_one_side = match (wanted.get(name), found.get(name)) {
            (Some(value), None) | (None, Some(value)) => !value.is_object(),
            _ => false,
        };
        if is_on_one_side && !keeps_others {
            keys.insert(path);
        } else {
            compare(&path, &wanted[name], &found[name], keeps_others, keys);
        }
    }
}

/// A `set` is kept as text here, so a text equals the number, boolean or null that it spells.
fn is_same(wanted: &Value, found: &Value) -> bool {
    match (wanted, found) {
        (Value::String(one), Value::String(other)) => one == other,
        (Value::String(text), other) => {
            let spelled = yaml(&text.to_lowercase()).filter(|value| !value.is_string());
            spelled.is_some_and(|spelled| is_same(&spelled, other))
        }
        // Helm turns the numbers of a YAML document into floats.
        (Value::Number(one), Value::Number(other)) => one.as_f64() == other.as_f64(),
        (Value::Array(one), Value::Array(other)) => {
            one.len() == other.len() && one.iter().zip(other).all(|(a, b)| is_same(a, b))
        }
        (Value::Object(one), Value::Object(other)) => {
            let mut names = one.keys().chain(other.keys());
            names.all(|name| is_same(&wanted[name], &found[name]))
        }
        _ => wanted == found,
    }
}

fn merged(arguments: &Value) -> Option<Value> {
    if !arguments["set_wo_revision"].is_null() {
        return None;
    }
    let mut values = json!({});
    for text in arguments.texts("/values") {
        // Helm too reads only the first document of a text.
        let document = yaml(&text)?;
        if document.is_object() {
            merge(&mut values, document);
        }
    }
    // Version 2 of the provider, whose `metadata` is a list, takes the entries in no known order.
    let is_unordered = arguments["metadata"].is_array();
    for argument in ["/set", "/set_list", "/set_sensitive"] {
        let mut names = BTreeSet::new();
        for entry in arguments.items(argument) {
            let name = entry.text("/name");
            let is_repeated = !names.insert(name);
            if entry["type"] == "literal" || (is_repeated && is_unordered) {
                return None;
            }
            let value = if argument == "/set_list" {
                format!("{{{}}}", entry.texts("/value").join(","))
            } else {
                entry.text("/value").to_owned()
            };
            set(&mut values, &format!("{name}={value}"))?;
        }
    }
    Some(values)
}

fn merge(base: &mut Value, more: Value) {
    match (base, more) {
        (Value::Object(base), Value::Object(more)) => {
            for (name, value) in more {
                merge(base.entry(name).or_insert(Value::Null), value);
            }
        }
        (base, more) => *base = more,
    }
}

/// Applies a line such as `a.b[0]=1,c={x,y}`.
fn set(values: &mut Value, line: &str) -> Option<()> {
    let mut rest = line.chars().peekable();
    while rest.peek().is_some() {
        let place = place_of_key(values, &mut rest)?;
        if rest.next_if_eq(&'{').is_none() {
            *place = until(&mut rest, ",").0.into();
            continue;
        }
        let mut items = Vec::new();
        loop {
            let (item, end) = until(&mut rest, ",}");
            items.push(item);
            if end? == '}' {
                break;
            }
        }
        rest.next_if_eq(&',');
        *place = items.into();
    }
    Some(())
}

/// Reads a key and its `=`, and makes the maps and lists that lead to it.
fn place_of_key<'v>(mut place: &'v mut Value, rest: &mut Peekable<Chars>) -> Option<&'v mut Value> {
    loop {
        let (name, mut end) = until(rest, "=[,.");
        if !place.is_object() {
            *place = json!({});
        }
        place = &mut place[name];
        while end == Some('[') {
            let index: usize = until(rest, "]").0.parse().ok()?;
            if index > MAX_INDEX {
                return None;
            }
            if !place.is_array() {
                *place = json!([]);
            }
            let items = place.as_array_mut()?;
            items.resize(items.len().max(index + 1), Value::Null);
            place = &mut items[index];
            end = rest.next();
        }
        match end? {
            '=' => return Some(place),
            '.' => {}
            _ => return None,
        }
    }
}

/// Reads up to the first of `ends` that has no backslash before it, and returns that too.
fn until(rest: &mut Peekable<Chars>, ends: &str) -> (String, Option<char>) {
    let mut text = String::new();
    while let Some(next) = rest.next() {
        match next {
            '\\' => text.extend(rest.next()),
            end if ends.contains(end) => return (text, Some(end)),
            other => text.push(other),
        }
    }
    (text, None)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_keys_are_those_in_which_the_record_differs_from_the_merged_arguments() {
        let set = |name: &str, value: &str| json!({"set": [{"name": name, "value": value}]});
        let file = |text: &str| json!({"values": [text]});
        let layers = json!({
            "values": ["---\na: {b: 1, c: [1]}\nd: 0644", "# nothing", "a: {c: [2]}\ne:"],
            "set": [{"name": "a.b", "value": "2"}],
            "set_list": [{"name": "list", "value": ["x", "1"]}],
            "set_sensitive": [{"name": "a.b", "value": "TRUE"}],
        });
        let merged = json!({"a": {"b": true, "c": [2.0]}, "d": 420, "e": null, "list": ["x", 1]});
        let reusing = json!({"reuse_values": true, "values": ["a: 1\nc: 1"]});
        for (arguments, deployed, expected) in [
            (json!({}), json!(null), Some("")),
            (layers, merged, Some("")),
            (file("a: |\n  text"), json!({"a": "text"}), Some("")),
            (file("a: |\n  text\n"), json!({"a": "text\n"}), Some("")),
            (
                file("# note\n---\na: 1\n---\nb: 1"),
                json!({"a": 1}),
                Some(""),
            ),
            (file("on: 1"), json!({"true": 1}), Some("")),
            (file(""), json!(null), Some("")),
            (json!({}), json!({"a": {"b": 1}}), Some("values.a.b")),
            (json!({}), json!({"a": null}), Some("values.a")),
            (set("a", "on"), json!({"a": "none"}), Some("values.a")),
            (set("a", "1"), json!(null), Some("values.a")),
            (set("a", ""), json!(null), Some("values.a")),
            (set("a", ""), json!({"a": ""}), Some("")),
            (set("a", "null"), json!({"a": null}), Some("")),
            (set("a", "1,b=2"), json!({"a": 1, "b": 2}), Some("")),
            (set(r"a\.b", r"x\,y"), json!({"a.b": "x,y"}), Some("")),
            (
                set("a[1].b", "x"),
                json!({"a": [null, {"b": "x"}]}),
                Some(""),
            ),
            (set("a", "x,y"), json!({}), None),
            (reusing, json!({"a": 1, "b": 1, "c": 2}), Some("values.c")),
            (json!({"set_wo_revision": 1}), json!({"a": 1}), None),
        ] {
            let keys = changed_keys(&arguments, &deployed);
            let keys = keys.map(|keys| Vec::from_iter(keys).join(" "));
            assert_eq!(keys.as_deref(), expected, "{arguments} {deployed}");
        }
    }
}
