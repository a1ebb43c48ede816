//! The orders that Terraform guarantees, read from the graph with which it applies a plan.

use std::collections::{BTreeMap, BTreeSet};

use regex::Regex;

use super::events::{Change, Event};

/// Pairs of changes, of which the first ends before the second begins.
#[derive(Default)]
pub struct Order(Vec<(Change, Change)>);

impl Order {
    /// Reads the order among these changes from the output of `graph -plan`.
    pub fn among(changes: &[Change], graph: &str) -> Self {
        let edge = Regex::new(r#"(?m)^\s*"\[root\] (.*)" -> "\[root\] (.*)"$"#).unwrap();
        // The old object of a replacement under `create_before_destroy` has a random key.
        let deposed = Regex::new(r"\(destroy deposed \w+\)").unwrap();
        let graph = deposed
            .replace_all(graph, "(destroy)")
            .replace("\\\"", "\"");
        let mut awaited = BTreeMap::<_, Vec<_>>::new();
        for (_, [later, earlier]) in edge.captures_iter(&graph).map(|found| found.extract()) {
            // Forgetting changes nothing, so a forgotten dependency does not order the changes
            // around it.
            if !later.ends_with("(forget)") {
                awaited.entry(later).or_default().push(earlier);
            }
        }

        let mut pairs = Vec::new();
        for later in changes {
            let own = awaited.get(&*node(later));
            let mut open = own
                .unwrap_or_else(|| panic!("{later:?} is not in {graph}"))
                .clone();
            let mut reached = BTreeSet::new();
            while let Some(next) = open.pop() {
                if reached.insert(next) {
                    open.extend(awaited.get(next).into_iter().flatten());
                }
            }
            let earlier = changes
                .iter()
                .filter(|change| reached.contains(&*node(change)));
            pairs.extend(earlier.map(|earlier| (earlier.clone(), later.clone())));
        }
        Self(pairs)
    }

    /// Drops the order between two deletes if `is_accidental` says so of their addresses.
    pub fn without(mut self, is_accidental: impl Fn(&str, &str) -> bool) -> Self {
        self.0.retain(|(earlier, later)| {
            let are_deletes = earlier.action == "delete" && later.action == "delete";
            !(are_deletes && is_accidental(&earlier.address, &later.address))
        });
        self
    }

    pub fn breaches(&self, events: &[Event]) -> Vec<String> {
        let place = |wanted: Event| events.iter().position(|event| *event == wanted);
        let is_breached = |(earlier, later): &&(Change, Change)| {
            let end = place(Event::Finished(earlier.clone()));
            let start = place(Event::Started(later.clone()));
            end.zip(start).is_some_and(|(end, start)| start < end)
        };
        let breached = self.0.iter().filter(is_breached);
        breached
            .map(|(earlier, later)| format!("order: {later:?} began before {earlier:?} had ended"))
            .collect()
    }
}

fn node(change: &Change) -> String {
    match &*change.action {
        "delete" => format!("{} (destroy)", change.address),
        _ => change.address.clone(),
    }
}

#[test]
fn an_order_holds_through_other_nodes_and_nowhere_else() {
    let graph = r#"
        "[root] a[\"k\"] (destroy deposed 1f2e3d4c)" -> "[root] b (expand)"
        "[root] b (expand)" -> "[root] a[\"k\"]"
        "[root] a[\"k\"]" -> "[root] provider"
        "[root] c" -> "[root] provider""#;
    let [create, delete] = ["create", "delete"].map(|action| Change::new("a[\"k\"]", action));
    let other = Change::new("c", "update");
    let order = Order::among(&[create.clone(), delete.clone(), other.clone()], graph);
    let breaches = |changes: [&Change; 3]| {
        let events = changes.map(|change| {
            [
                Event::Started(change.clone()),
                Event::Finished(change.clone()),
            ]
        });
        order.breaches(events.as_flattened()).len()
    };
    assert_eq!(breaches([&create, &delete, &other]), 0);
    assert_eq!(breaches([&other, &create, &delete]), 0);
    assert_eq!(breaches([&delete, &create, &other]), 1);
}
