//! Pairs the items of a live list with those of the wanted list.

use serde_json::Value;

use super::owners::{ItemKeys, Owners};

/// The one key of a built-in list that manifests usually leave to its default.
const PROTOCOL: &str = "protocol";

pub struct PairedList<'v> {
    live: &'v [Value],
    wanted: &'v [Value],
    keys: ItemKeys,
    /// For each wanted item, the index of its live one.
    partners: Vec<Option<usize>>,
}

/// A live item and its wanted one. At most one of them is absent.
pub type Pair<'v> = (Option<&'v Value>, Option<&'v Value>);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Order {
    Live,
    Wanted,
}

impl<'v> PairedList<'v> {
    /// Returns `None` if nothing but their position tells the items apart.
    pub fn of(live: &'v [Value], wanted: &'v [Value], owners: &Owners<'_>) -> Option<Self> {
        let has_name = |item: &Value| item["name"].is_string();
        let keys = owners.item_keys().or_else(|| {
            let are_named = live.iter().chain(wanted).all(has_name);
            are_named.then(|| ItemKeys::Members(vec!["name".to_owned()]))
        })?;
        let mut partners = vec![None; wanted.len()];
        let mut pair_by = |is_same: &dyn Fn(&Value, &Value) -> bool| {
            for (index, item) in wanted.iter().enumerate() {
                if partners[index].is_none() {
                    let mut free = (0..live.len()).filter(|at| !partners.contains(&Some(*at)));
                    let partner = free.find(|at| is_same(&live[*at], item));
                    partners[index] = partner;
                }
            }
        };
        pair_by(&|live, wanted| has_same_keys(&keys, live, wanted));
        // An edit can change an item's key, such as the number of a port.
        pair_by(&|live, wanted| has_name(wanted) && live["name"] == wanted["name"]);
        if live.len() == 1 && wanted.len() == 1 {
            pair_by(&|live, wanted| live.is_object() && !has_name(live) && !has_name(wanted));
        }
        Some(Self {
            live,
            wanted,
            keys,
            partners,
        })
    }

    /// All items. One that is only live keeps its place, and one that is only wanted comes before
    /// the item that follows it in the wanted list.
    pub fn pairs(&self, order: Order) -> Vec<Pair<'v>> {
        let mut groups = Vec::new();
        let mut group = Vec::new();
        for (wanted, partner) in self.wanted.iter().zip(&self.partners) {
            group.push((partner.map(|at| &self.live[at]), Some(wanted)));
            if let Some(at) = partner {
                groups.push((*at, std::mem::take(&mut group)));
            }
        }
        if order == Order::Live {
            groups.sort_by_key(|(at, _)| *at);
        }
        let mut groups = groups.into_iter();
        let mut pairs = Vec::new();
        for (at, live) in self.live.iter().enumerate() {
            if !self.partners.contains(&Some(at)) {
                pairs.push((Some(live), None));
            } else if let Some((_, next)) = groups.next() {
                pairs.extend(next);
            }
        }
        pairs.extend(group);
        pairs
    }

    /// The labels of the items that both lists have.
    pub fn shared_labels(&self, order: Order) -> Vec<String> {
        let mut shared = Vec::from_iter(self.partners.iter().flatten().copied());
        if order == Order::Live {
            shared.sort_unstable();
        }
        shared
            .iter()
            .map(|at| self.label(&self.live[*at]))
            .collect()
    }

    /// What stands for the item in a field's path: its name, or else its keys.
    pub fn label(&self, item: &Value) -> String {
        let plain = |value: &Value| {
            value
                .as_str()
                .map_or_else(|| value.to_string(), str::to_owned)
        };
        match (item["name"].as_str(), &self.keys) {
            (Some(name), _) => name.to_owned(),
            // The value itself may be sensitive, and a path is always shown.
            (None, ItemKeys::WholeValue) => String::new(),
            (None, ItemKeys::Members(names)) => {
                let names = names.iter().filter(|name| *name != PROTOCOL);
                let keys = Vec::from_iter(names.filter_map(|name| item.get(name)).map(plain));
                keys.join(",")
            }
        }
    }
}

fn has_same_keys(keys: &ItemKeys, live: &Value, wanted: &Value) -> bool {
    let ItemKeys::Members(names) = keys else {
        return live == wanted;
    };
    names.iter().all(|name| match wanted.get(name) {
        Some(key) => live[name] == *key,
        None => name != PROTOCOL || live[name] == "TCP",
    })
}
