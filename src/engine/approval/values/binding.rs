//! Turns the values of one planned change into digests, and compares a later change with them.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use serde_json::Value;
use sha2::{Digest, Sha256};

use super::exemptions::Exempt;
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
        let comparison = Comparison {
            is_new: agreed.is_new,
            is_follow_up: !edit.is_new() && (agreed.is_new || was_applied),
            is_made_anew: edit.is_new() && !agreed.is_new,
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
        self.find_unbound(Part::of(edit), &[], &mut found);
        found
    }

    fn find_unbound(
        &self,
        part: Part<'_>,
        path: &[&str],
        found: &mut BTreeSet<(String, &'static str)>,
    ) {
        if part.is_untouched() || part.is_unknown() {
            return;
        }
        if let Some(reason) = self.reason_to_exempt(part, path) {
            found.insert((path.join("."), reason));
            return;
        }
        for name in part.names() {
            self.find_unbound(part.at(name), &[path, &[name]].concat(), found);
        }
        for index in 0..part.after.as_array().map_or(0, Vec::len) {
            self.find_unbound(part.at(index), path, found);
        }
    }

    fn reason_to_exempt(&self, part: Part<'_>, path: &[&str]) -> Option<&'static str> {
        if self.exempt.sensitive_values && part.is_sensitive() {
            return Some("sensitive");
        }
        self.exempt.reason(path)
    }

    fn is_exempt(&self, part: Part<'_>, path: &[&str]) -> bool {
        let follows_exempt_argument =
            matches!(path, [attribute] if self.exempt.follows_an_exempt_argument(attribute));
        self.reason_to_exempt(part, path).is_some() || follows_exempt_argument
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
        if part.is_untouched() {
            return UNTOUCHED;
        }
        if part.is_unknown() || self.is_exempt(part, path) {
            return ANY;
        }
        let node = match part.after {
            Value::Object(_) => Node::Members(self.bind_members(part, path)),
            Value::Array(items) => Node::Items(self.bind_items(part, items.len(), path)),
            other => return Node::Digest(self.digest(other)),
        };
        let is_wholly_bound = is_empty(part.before) && !node.has_gap();
        if is_wholly_bound && node.count_digests() > MOST_DIGESTS {
            return Node::Digest(self.digest(part.after));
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
        if *agreed == ANY || self.is_exempt(now, path) {
            return true;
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
            Node::Digest(digest) => !now.has_unknown() && *digest == self.digest(now.after),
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
        };
        let fits = |node: &Node, index: usize| {
            self.fits(node, now.without_old_value().at(index), path, comparison)
        };
        let is_there = |node: &Node| (0..length).any(|index| fits(node, index));
        let is_agreed = |index: usize| agreed.iter().any(|node| fits(node, index));
        agreed.iter().all(is_there) && (0..length).all(is_agreed)
    }

    fn digest(&self, value: &Value) -> String {
        let digest = Sha256::new()
            .chain_update(&self.salt)
            .chain_update([0])
            .chain_update(canonical(value).to_string());
        hex(&digest.finalize()[..16])
    }
}

fn names<'a>(agreed: &'a BTreeMap<String, Node>, now: Part<'a>) -> BTreeSet<&'a str> {
    let mut names = now.names();
    names.extend(agreed.keys().map(String::as_str));
    names
}

/// The value with null for every empty string, list and object, and without empty members.
fn canonical(value: &Value) -> Value {
    match value {
        _ if is_empty(value) => Value::Null,
        Value::Array(items) => items.iter().map(canonical).collect(),
        Value::Object(members) => members
            .iter()
            .filter(|(_, member)| !is_empty(member))
            .map(|(name, member)| (name.clone(), canonical(member)))
            .collect(),
        other => other.clone(),
    }
}
