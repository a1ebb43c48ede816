//! Reads `may_differ` under `[approval]`: the values that may differ from the reviewed plan.

use super::Source;
use super::checks::{Checked, each, text};
use super::values::Texts;
use crate::model::address::{InstanceAddress, Target};
use crate::model::edits::{Edited, OUTPUT_VALUE};

/// One entry, such as `module.app.helm_release.this.version` or `output.build`.
#[derive(Clone, Debug, PartialEq)]
pub struct MayDiffer {
    holder: Edited,
    /// The path to the attribute, such as `["tags", "Build"]`.
    pub path: Vec<String>,
}

pub fn may_differ(source: &Source, entries: &Texts) -> Checked<Vec<MayDiffer>> {
    each(entries, |entry| {
        let written = text(source, entry)?;
        MayDiffer::parse(&written).ok_or_else(|| {
            let message = format!("`{written}` is not an address followed by an attribute");
            source
                .error(entry.span.clone(), message)
                .hint("write it as in `aws_instance.web.ami`, `aws_instance.web.tags.Build` or `output.build`")
        })
    })
}

impl MayDiffer {
    fn parse(text: &str) -> Option<Self> {
        if let Some(rest) = text.strip_prefix("output.") {
            let mut path = names(rest)?;
            let holder = Edited::Output(path.remove(0));
            if path.first().is_none_or(|first| first != OUTPUT_VALUE) {
                path.insert(0, OUTPUT_VALUE.to_owned());
            }
            return Some(Self { holder, path });
        }
        text.match_indices('.').find_map(|(dot, _)| {
            let Ok(Target::Resource(address)) = text[..dot].parse() else {
                return None;
            };
            if !address.is_managed() {
                return None;
            }
            let path = names(&text[dot + 1..])?;
            let holder = Edited::Resource(address);
            Some(Self { holder, path })
        })
    }

    /// Whether this entry names that resource or output. If the entry leaves out the instance key
    /// of a resource or a module, it covers every instance.
    pub fn is_about(&self, edited: &Edited) -> bool {
        match (&self.holder, edited) {
            (Edited::Resource(entry), Edited::Resource(address)) => covers(entry, address),
            (entry, edited) => entry == edited,
        }
    }
}

fn covers(entry: &InstanceAddress, address: &InstanceAddress) -> bool {
    let calls = entry.module.0.iter().zip(&address.module.0);
    let mut keys = calls
        .map(|((_, wanted), (_, key))| (wanted, key))
        .chain([(&entry.key, &address.key)]);
    entry.block() == address.block() && keys.all(|(wanted, key)| wanted.is_none() || wanted == key)
}

/// Splits an attribute's path. It has no indexes or wildcards, so a list can only be named whole.
fn names(text: &str) -> Option<Vec<String>> {
    let is_name = |name: &str| !name.is_empty() && !name.contains(['[', ']', '"', '*', ' ', ',']);
    let names = text.split('.');
    names
        .map(|name| is_name(name).then(|| name.to_owned()))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_entry_is_split_after_the_address() {
        for (text, expected) in [
            ("a.b.c", Some("a.b c")),
            ("a.b.tags.Build", Some("a.b tags Build")),
            (
                r#"module.m["x.y"].a.b[0].c"#,
                Some(r#"module.m["x.y"].a.b[0] c"#),
            ),
            ("output.build", Some("output.build value")),
            ("output.build.value.id", Some("output.build value id")),
            ("a.b", None),
            ("module.m.a.b", None),
            ("a.b.*", None),
            ("a.b.c[0]", None),
            ("output.", None),
        ] {
            let entry = MayDiffer::parse(text);
            let found = entry.map(|entry| format!("{} {}", entry.holder, entry.path.join(" ")));
            assert_eq!(found.as_deref(), expected, "{text}");
        }
    }

    #[test]
    fn a_key_that_is_left_out_stands_for_every_key() {
        for (entry, address, expected) in [
            ("module.m.a.b.c", "module.m[1].a.b[2]", true),
            ("module.m[1].a.b[2].c", "module.m[1].a.b[2]", true),
            ("module.m[0].a.b.c", "module.m[1].a.b[2]", false),
            ("a.b[0].c", "a.b[1]", false),
            ("a.b.c", "module.m.a.b", false),
        ] {
            let edited = Edited::Resource(address.parse().unwrap());
            let found = MayDiffer::parse(entry).unwrap().is_about(&edited);
            assert_eq!(found, expected, "{entry} {address}");
        }
    }
}
