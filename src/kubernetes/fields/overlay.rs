//! Lays a manifest over its live object. The result has every field that the chart sets, keeps what
//! programs have added, and lacks what a person has added.

use serde_json::{Map, Value};

use super::lists::{Order, PairedList};
use super::owners::Owners;
use crate::model::fields::Managers;

/// The server takes only one member of each of these groups.
const ALTERNATIVES: [&[&str]; 3] = [
    &["value", "valueFrom"],
    &["exec", "grpc", "httpGet", "sleep", "tcpSocket"],
    &["maxUnavailable", "minAvailable"],
];

pub struct Overlay<'m>(pub &'m Managers);

impl Overlay<'_> {
    /// `name` is that of the member that holds these values, or that holds their list.
    pub fn apply(&self, name: &str, live: &Value, chart: &Value, owners: &Owners<'_>) -> Value {
        let is_from_helm = owners.all().iter().any(|manager| self.0.is_helm(manager));
        match (live, chart) {
            _ if live == chart || (owners.is_atomic() && !is_from_helm) => chart.clone(),
            (Value::Object(live), Value::Object(chart)) => self.members(name, live, chart, owners),
            (Value::Array(live), Value::Array(items)) => {
                match PairedList::of(live, items, owners) {
                    Some(list) => self.items(name, &list, owners),
                    None => chart.clone(),
                }
            }
            _ => chart.clone(),
        }
    }

    fn members(
        &self,
        parent: &str,
        live: &Map<String, Value>,
        chart: &Map<String, Value>,
        owners: &Owners<'_>,
    ) -> Value {
        let mut members = chart.clone();
        for (name, found) in live {
            let owners = owners.member(name);
            let member = match chart.get(name) {
                Some(wanted) => Some(self.apply(name, found, wanted, &owners)),
                None if is_displaced(parent, name, live, chart) => None,
                None => self.without_additions(found, &owners),
            };
            if let Some(member) = member {
                members.insert(name.clone(), member);
            }
        }
        members.into()
    }

    fn items(&self, name: &str, list: &PairedList<'_>, owners: &Owners<'_>) -> Value {
        let mut items = Vec::new();
        for pair in list.pairs(Order::Wanted) {
            match pair {
                (Some(live), Some(chart)) => {
                    items.push(self.apply(name, live, chart, &owners.item(live)));
                }
                (Some(live), None) if self.are_people(&owners.item(live).direct()) => {}
                (Some(item), None) | (None, Some(item)) => items.push(item.clone()),
                (None, None) => {}
            }
        }
        items.into()
    }

    /// Takes a field that the chart does not set. An item that a program has added to a list is
    /// that program's, and stays as it is.
    fn without_additions(&self, live: &Value, owners: &Owners<'_>) -> Option<Value> {
        if self.are_people(&owners.all()) {
            return None;
        }
        Some(match live {
            Value::Object(members) => self.members("", members, &Map::new(), owners),
            Value::Array(items) => {
                let is_kept = |item: &&Value| !self.are_people(&owners.item(item).direct());
                items.iter().filter(is_kept).cloned().collect()
            }
            _ => live.clone(),
        })
    }

    fn are_people(&self, managers: &[&str]) -> bool {
        !managers.is_empty() && managers.iter().all(|manager| self.0.is_person(manager))
    }
}

/// Whether a live member has taken the place of one of the chart's. The server refuses both
/// together, so it must go, whoever has written it.
fn is_displaced(
    parent: &str,
    name: &str,
    live: &Map<String, Value>,
    chart: &Map<String, Value>,
) -> bool {
    let mut missing = chart.keys().filter(|other| !live.contains_key(*other));
    match (parent, name) {
        (_, "rollingUpdate") => chart
            .get("type")
            .is_some_and(|wanted| live.get("type") != Some(wanted)),
        // A volume has a name and one source.
        ("volumes", _) => missing.next().is_some(),
        ("data" | "labels" | "annotations", _) => false,
        _ => missing.any(|other| {
            let has_both =
                |group: &&[&str]| group.contains(&name) && group.contains(&other.as_str());
            ALTERNATIVES.iter().any(has_both)
        }),
    }
}
