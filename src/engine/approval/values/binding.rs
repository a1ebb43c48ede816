//! Turns the values of one planned change into digests, and compares a later change with them.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use sha2::{Digest, Sha256};

use super::exemptions::Exempt;
use super::pairing::can_pair;
use super::part::{Part, is_empty};
use crate::model::edits::Edit;
use crate::model::hex;

/// A new value that would need more digests than this gets a single digest. That keeps the approval
/// file small when a resource holds a large manifest.
const MOST_DIGESTS: usize = 64;

/// What was agreed for one resource or output.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Binding {
    /// The object is created or replaced, so an attribute that is not listed is empty. In an
    /// update, such an attribute stays as it is.
    #[serde(rename = "new")]
    is_new: bool,
    attributes: BTreeMap<String, Node>,
}

/// What was agreed for a part of a value. It has the shape of that value.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(untagged)]
enum Node {
    /// Untouched members are left out.
    Members(BTreeMap<String, Node>),
    Items(Vec<Node>),
    Mark(Mark),
    Digest(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Mark {
    Untouched,
    /// The part is unknown or exempt.
    Any,
}

const UNTOUCHED: Node = Node::Mark(Mark::Untouched);
const ANY: Node = Node::Mark(Mark::Any);

/// Binds and compares the values of one resource or output.
pub struct Binder {
    salt: String,
    exempt: Exempt,
}

/// How the new plan's change relates to the change that was agreed.
#[derive(Clone, Copy)]
struct Comparison {
    /// The agreed values are those of a new object.
    is_new: bool,
    /// The plan updates an object after the agreed change was applied, or updates in place what was
    /// to be replaced. The parts that it leaves alone are then spelled as the provider has stored
    /// them, so they are not compared.
    is_follow_up: bool,
    /// An update was agreed, and the plan creates the object instead, as when the run installs an
    /// unfinished Helm release anew. It then sets all that the update was to leave alone.
    is_made_anew: bool,
    /// Both plans are for the same change, so they spell an empty object in the same way.
    is_same_change: bool,
    /// An item is being looked for among all items of its list. A sensitive item then stands only
    /// for one that was not bound, or it would free all the others.
    is_unordered: bool,
}

impl Node {
    fn has_gap(&self) -> bool {
        match self {
            Self::Members(members) => members.values().any(Self::has_gap),
            Self::Items(items) => items.iter().any(Self::has_gap),
            other => *other == ANY,
        }
    }

    fn count_digests(&self) -> usize {
        match self {
            Self::Members(members) => members.values().map(Self::count_digests).sum(),
            Self::Items(items) => items.iter().map(Self::count_digests).sum(),
            Self::Digest(_) => 1,
            Self::Mark(_) => 0,
        }
    }
}

/// Whether the items may change their order. The items of a set get their order, and can merge,
/// only once all of them are known, and a plan's JSON does not tell a set from a list.
fn is_unordered(items: &[Node]) -> bool {
    items.len() > 1 && items.iter().any(Node::has_gap)
}

impl Binder {
    pub fn new(salt: String, exempt: Exempt) -> Self {
        Self { salt, exempt }
    }

    pub fn bind(&self, edit: &Edit) -> Binding {
        Binding {
            is_new: edit.is_new(),
            attributes: self.bind_members(Part::of(edit), &[]),
        }
    }

    /// Makes the value that this edit gives an attribute the agreed one.
    pub fn rebind(&self, binding: &mut Binding, edit: &Edit, attribute: &str) {
        let node = self.bind_part(Part::of(edit).at(attribute), &[attribute]);
        binding.attributes.insert(attribute.to_owned(), node);
    }

    /// The attributes to which the edit gives other values than were agreed. `was_applied` says
    /// that this run has made the agreed change already.
    pub fn differences(&self, agreed: &Binding, edit: &Edit, was_applied: bool) -> Vec<String> {
        let is_follow_up = !edit.is_new() && (agreed.is_new || was_applied);
        let is_made_anew = edit.is_new() && !agreed.is_new;
        let comparison = Comparison {
            is_new: agreed.is_new,
            is_follow_up,
            is_made_anew,
            is_same_change: !is_follow_up && !is_made_anew,
            is_unordered: false,
        };
        let now = Part::of(edit);
        let mut differences = Vec::new();
        for name in names(&agreed.attributes, now) {
            let node = agreed.attributes.get(name).unwrap_or(&UNTOUCHED);
            // Any update may make a provider compute an attribute anew, such as a revision.
            let is_recomputed = self.exempt.is_computed(name) && now.at(name).is_unknown();
            if !is_recomputed && !self.fits(node, now.at(name), &[name], comparison) {
                differences.push(name.to_owned());
            }
        }
        differences
    }

    /// The known parts that the edit sets and that are not bound, each with the reason.
    pub fn unbound(&self, edit: &Edit) -> BTreeSet<(String, &'static str)> {
        let mut found = BTreeSet::new();
        let whole = Part::of(edit);
        for name in whole.names() {
            self.find_unbound(whole.at(name), &[name], name, &mut found);
        }
        if self.exempt.has_provisioner && edit.is_new() {
            found.insert((
                "provisioner".to_owned(),
                "a plan does not show what it runs",
            ));
        }
        found
    }

    /// `place` is the path with the index of each item, which `path` leaves out.
    fn find_unbound(
        &self,
        part: Part<'_>,
        path: &[&str],
        place: &str,
        found: &mut BTreeSet<(String, &'static str)>,
    ) {
        if part.is_untouched() || part.is_unknown() {
            return;
        }
        if self.is_secret(part) {
            found.insert((place.to_owned(), "sensitive"));
            return;
        }
        if let Some(reason) = self.exempt.reason(path) {
            found.insert((path.join("."), reason));
            return;
        }
        for name in part.names() {
            let place = format!("{place}.{name}");
            self.find_unbound(part.at(name), &[path, &[name]].concat(), &place, found);
        }
        for index in 0..part.after.as_array().map_or(0, Vec::len) {
            self.find_unbound(part.at(index), path, &format!("{place}[{index}]"), found);
        }
    }

    fn is_secret(&self, part: Part<'_>) -> bool {
        self.exempt.sensitive_values && part.is_sensitive()
    }

    fn is_exempt(&self, path: &[&str]) -> bool {
        let follows_exempt_argument =
            matches!(path, [attribute] if self.exempt.follows_an_exempt_argument(attribute));
        self.exempt.reason(path).is_some() || follows_exempt_argument
    }

    /// Whether an empty object differs from null at this path. Inside an argument it does: in a
    /// NetworkPolicy, `namespaceSelector = {}` selects every namespace.
    fn counts_empty_object(&self, path: &[&str]) -> bool {
        path.len() > 1 && self.exempt.is_spelled_by_code(path)
    }

    fn bind_members(&self, part: Part<'_>, path: &[&str]) -> BTreeMap<String, Node> {
        let mut members = BTreeMap::new();
        for name in part.names() {
            let node = self.bind_part(part.at(name), &[path, &[name]].concat());
            if node != UNTOUCHED {
                members.insert(name.to_owned(), node);
            }
        }
        members
    }

    fn bind_part(&self, part: Part<'_>, path: &[&str]) -> Node {
        let switches = self.counts_empty_object(path) && part.switches_empty_object();
        if part.is_untouched() && !switches {
            return UNTOUCHED;
        }
        if part.is_unknown() || self.is_secret(part) || self.is_exempt(path) {
            return ANY;
        }
        if switches {
            return Node::Digest(self.digest(part.after, path));
        }
        let node = match part.after {
            Value::Object(_) => Node::Members(self.bind_members(part, path)),
            Value::Array(items) => Node::Items(self.bind_items(part, items.len(), path)),
            other => return Node::Digest(self.digest(other, path)),
        };
        let is_wholly_bound = is_empty(part.before) && !node.has_gap();
        if is_wholly_bound && node.count_digests() > MOST_DIGESTS {
            return Node::Digest(self.digest(part.after, path));
        }
        node
    }

    fn bind_items(&self, part: Part<'_>, length: usize, path: &[&str]) -> Vec<Node> {
        let bind_all = |part: Part<'_>| -> Vec<Node> {
            let items = (0..length).map(|index| part.at(index));
            items.map(|item| self.bind_part(item, path)).collect()
        };
        let items = bind_all(part);
        if is_unordered(&items) && !is_empty(part.before) {
            // Unordered items cannot be paired with their old values, so each is bound in full.
            let whole_items = bind_all(part.without_old_value());
            if is_unordered(&whole_items) {
                return whole_items;
            }
        }
        items
    }

    fn fits(&self, agreed: &Node, now: Part<'_>, path: &[&str], comparison: Comparison) -> bool {
        if *agreed == ANY || self.is_exempt(path) {
            return true;
        }
        if self.is_secret(now) && !comparison.is_unordered {
            return true;
        }
        let counts_empty_object = comparison.is_same_change && self.counts_empty_object(path);
        if *agreed == UNTOUCHED && counts_empty_object && now.switches_empty_object() {
            return false;
        }
        if now.is_untouched() && (*agreed == UNTOUCHED || comparison.is_follow_up) {
            return true;
        }
        if *agreed == UNTOUCHED && comparison.is_made_anew {
            return true;
        }
        if now.is_unknown() {
            return false;
        }
        match agreed {
            Node::Digest(_) if now.has_unknown() => false,
            Node::Digest(digest) if is_empty(now.after) && !counts_empty_object => {
                let spellings = [Value::Null, Value::Object(Map::new())];
                spellings
                    .iter()
                    .any(|empty| *digest == self.digest(empty, path))
            }
            Node::Digest(digest) => *digest == self.digest(now.after, path),
            Node::Members(_) if counts_empty_object && !now.after.is_object() => false,
            Node::Members(members) => self.members_fit(members, now, path, comparison),
            Node::Items(items) => self.items_fit(items, now, path, comparison),
            Node::Mark(_) if comparison.is_new && is_empty(now.after) && !now.has_unknown() => true,
            // The part was to stay untouched. The plan still fits if it changes only exempt
            // members.
            Node::Mark(_) => match (now.before, now.after) {
                (Value::Array(old), Value::Array(_)) => {
                    self.items_fit(&vec![UNTOUCHED; old.len()], now, path, comparison)
                }
                (old, Value::Object(_)) if old.is_object() || is_empty(old) => {
                    self.members_fit(&BTreeMap::new(), now, path, comparison)
                }
                _ => false,
            },
        }
    }

    fn members_fit(
        &self,
        agreed: &BTreeMap<String, Node>,
        now: Part<'_>,
        path: &[&str],
        comparison: Comparison,
    ) -> bool {
        let member_fits = |name: &str| {
            let node = agreed.get(name).unwrap_or(&UNTOUCHED);
            self.fits(node, now.at(name), &[path, &[name]].concat(), comparison)
        };
        let is_object = now.after.is_object() || is_empty(now.after);
        is_object && names(agreed, now).into_iter().all(member_fits)
    }

    fn items_fit(
        &self,
        agreed: &[Node],
        now: Part<'_>,
        path: &[&str],
        comparison: Comparison,
    ) -> bool {
        let length = match now.after {
            Value::Array(items) => items.len(),
            other => return agreed.is_empty() && is_empty(other),
        };
        let fits_in_place =
            |index: usize| self.fits(&agreed[index], now.at(index), path, comparison);
        if length == agreed.len() && (0..length).all(fits_in_place) {
            return true;
        }
        if !is_unordered(agreed) || length > agreed.len() {
            return false;
        }
        let comparison = Comparison {
            is_new: true,
            is_follow_up: false,
            is_made_anew: false,
            is_unordered: true,
            ..comparison
        };
        let fits = |node: usize, item: usize| {
            self.fits(
                &agreed[node],
                now.without_old_value().at(item),
                path,
                comparison,
            )
        };
        // Items can merge, so several nodes may share an item. But no node stands for two items.
        let is_there = |node: usize| (0..length).any(|item| fits(node, item));
        (0..agreed.len()).all(is_there) && can_pair(agreed.len(), length, &fits)
    }

    fn digest(&self, value: &Value, path: &[&str]) -> String {
        let value = canonical(value, self.exempt.is_spelled_by_code(path));
        let digest = Sha256::new()
            .chain_update(&self.salt)
            .chain_update([0])
            .chain_update(value.to_string());
        hex(&digest.finalize()[..16])
    }
}

fn names<'a>(agreed: &'a BTreeMap<String, Node>, now: Part<'a>) -> BTreeSet<&'a str> {
    let mut names = now.names();
    names.extend(agreed.keys().map(String::as_str));
    names
}

/// The value with null for every empty string and list, and without such members. Empty objects
/// are treated likewise, unless they are to be kept.
fn canonical(value: &Value, keeps_objects: bool) -> Value {
    let is_null = |value: &Value| is_empty(value) && !(keeps_objects && value.is_object());
    match value {
        _ if is_null(value) => Value::Null,
        Value::Array(items) => items
            .iter()
            .map(|item| canonical(item, keeps_objects))
            .collect(),
        Value::Object(members) => members
            .iter()
            .filter(|(_, member)| !is_null(member))
            .map(|(name, member)| (name.clone(), canonical(member, keeps_objects)))
            .collect(),
        other => other.clone(),
    }
}
