//! Reads `managedFields`, which tells who has written each field of an object.
//!
//! Each manager has a set, with `f:NAME` for a member, `k:KEYS` or `v:VALUE` for a list item, `.`
//! for a map or an item itself, and `{}` for a field that it owns whole.

use serde_json::{Map, Value};

use crate::kubernetes::json::Fields;

/// The managers that own one field or something in it, each with that part of its set.
#[derive(Clone, Default)]
pub struct Owners<'a>(Vec<(&'a str, &'a Map<String, Value>)>);

/// What tells the items of a list apart.
pub enum ItemKeys {
    Members(Vec<String>),
    WholeValue,
}

impl<'a> Owners<'a> {
    pub fn of(live: &'a Value) -> Self {
        let entries = live.items("/metadata/managedFields").iter();
        let sets = entries
            .filter_map(|entry| Some((entry.text("/manager"), entry["fieldsV1"].as_object()?)));
        Self(sets.collect())
    }

    pub fn member(&self, name: &str) -> Self {
        self.below(|key| key.strip_prefix("f:") == Some(name))
    }

    pub fn item(&self, item: &Value) -> Self {
        self.below(|key| match key.split_at_checked(2) {
            Some(("k:", keys)) => parse_keys(keys)
                .is_some_and(|keys| keys.iter().all(|(name, value)| item[name] == *value)),
            Some(("v:", value)) => {
                serde_json::from_str::<Value>(value).is_ok_and(|value| value == *item)
            }
            _ => false,
        })
    }

    fn below(&self, is_step: impl Fn(&str) -> bool) -> Self {
        if self.is_atomic() {
            return self.clone();
        }
        let sets = self.0.iter().filter_map(|&(manager, set)| {
            let (_, inner) = set.iter().find(|(key, _)| is_step(key))?;
            Some((manager, inner.as_object()?))
        });
        Self(sets.collect())
    }

    /// Whether the server takes this field for one value, as it does a Service's selector.
    pub fn is_atomic(&self) -> bool {
        !self.0.is_empty() && self.0.iter().all(|(_, set)| set.is_empty())
    }

    /// The managers of the field itself, without those that only own something in it.
    pub fn direct(&self) -> Vec<&'a str> {
        let sets = self.0.iter();
        let direct = sets.filter(|(_, set)| set.is_empty() || set.contains_key("."));
        direct.map(|(manager, _)| *manager).collect()
    }

    pub fn all(&self) -> Vec<&'a str> {
        self.0.iter().map(|(manager, _)| *manager).collect()
    }

    /// Returns `None` unless this field is a list whose items the server tracks one by one.
    pub fn item_keys(&self) -> Option<ItemKeys> {
        let mut steps = self.0.iter().flat_map(|(_, set)| set.keys());
        steps.find_map(|step| match step.split_at_checked(2)? {
            ("k:", keys) => Some(ItemKeys::Members(
                parse_keys(keys)?.keys().cloned().collect(),
            )),
            ("v:", _) => Some(ItemKeys::WholeValue),
            _ => None,
        })
    }
}

fn parse_keys(text: &str) -> Option<Map<String, Value>> {
    serde_json::from_str(text).ok()
}
