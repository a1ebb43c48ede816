//! Edits the text of a state, and leaves everything else in it exactly as it was.
//!
//! Values are never parsed. A state holds numbers of any precision, and Terraform plans to replace
//! a resource whose trigger has lost a digit.

use std::collections::{BTreeMap, BTreeSet};

use serde::de::DeserializeOwned;
use serde_json::Value;
use serde_json::value::{RawValue, to_raw_value};

use super::file::StoredResource;
use crate::model::address::{InstanceAddress, Key};
use crate::model::edits::TextEdit;
use crate::model::problem::{Problem, Result};

/// A JSON object whose members stay text.
type Members = BTreeMap<String, Box<RawValue>>;

pub struct StateText {
    members: Members,
    resources: Vec<Resource>,
}

struct Resource {
    members: Members,
    instances: Vec<Instance>,
}

#[derive(Clone)]
struct Instance {
    address: InstanceAddress,
    /// The key of an old object that `create_before_destroy` has yet to delete.
    deposed: Option<String>,
    members: Members,
}

impl StateText {
    pub fn parse(text: &str) -> Result<Self> {
        let members: Members = serde_json::from_str(text).map_err(|_| unknown_form())?;
        if member::<u64>(&members, "version")? != 4 {
            return Err(unknown_form());
        }
        let heads: Vec<StoredResource> = member(&members, "resources")?;
        let bodies: Vec<Members> = member(&members, "resources")?;
        let mut resources = Vec::new();
        for (head, body) in heads.iter().zip(bodies) {
            resources.push(Resource::parse(head, body)?);
        }
        Ok(Self { members, resources })
    }

    /// Returns the text of the edited state, with its serial raised by one.
    pub fn into_next(mut self) -> Result<String> {
        let mut resources = Vec::new();
        for mut resource in self.resources {
            let instances = resource.instances.iter().map(|instance| &instance.members);
            let instances = Vec::from_iter(instances);
            if !instances.is_empty() {
                set_member(&mut resource.members, "instances", &instances)?;
                resources.push(resource.members);
            }
        }
        let serial: u64 = member(&self.members, "serial")?;
        set_member(&mut self.members, "serial", &(serial + 1))?;
        set_member(&mut self.members, "resources", &resources)?;
        serde_json::to_string(&self.members).map_err(|_| unknown_form())
    }

    pub fn contains(&self, address: &InstanceAddress) -> bool {
        self.instances().any(|held| held.address == *address)
    }

    /// Removes these instances, with their deposed objects. Each must be in the state.
    pub fn forget(&mut self, addresses: &[InstanceAddress]) -> Result<()> {
        let stored = BTreeSet::from_iter(self.instances().map(|instance| &instance.address));
        if let Some(missing) = addresses.iter().find(|address| !stored.contains(address)) {
            return Err(Problem::failed(format!("{missing} is not in the state")));
        }
        let forgotten = BTreeSet::from_iter(addresses);
        for resource in &mut self.resources {
            let instances = &mut resource.instances;
            instances.retain(|instance| !forgotten.contains(&instance.address));
        }
        Ok(())
    }

    /// Gives instances, with their deposed objects, new addresses. Each old one must be in the state,
    /// and each new one must be free once the others have moved.
    pub fn move_objects(&mut self, moves: &[(InstanceAddress, InstanceAddress)]) -> Result<()> {
        let mut moved = Vec::new();
        for (old, new) in moves {
            if !self.contains(old) || old.resource.r#type != new.resource.r#type {
                return Err(Problem::failed(format!("{old} cannot be moved to {new}")));
            }
            for resource in &mut self.resources {
                let is_meant = |instance: &mut Instance| instance.address == *old;
                let instances = Vec::from_iter(resource.instances.extract_if(.., is_meant));
                if !instances.is_empty() {
                    let members = resource.members.clone();
                    moved.push((Resource { members, instances }.at(new)?, new));
                }
            }
        }
        for (source, new) in moved {
            if self.contains(new) {
                return Err(Problem::failed(format!("{new} is in the state already")));
            }
            let mut resources = self.resources.iter_mut();
            match resources.find(|held| !held.instances.is_empty() && held.is_same_as(&source)) {
                Some(resource) => resource.instances.extend(source.instances),
                None => self.resources.push(source),
            }
        }
        Ok(())
    }

    /// Removes an instance's identity, which must hold only nulls.
    pub fn clear_identity(&mut self, address: &InstanceAddress) -> Result<()> {
        let mut is_cleared = false;
        for resource in &mut self.resources {
            for instance in &mut resource.instances {
                if instance.address == *address && instance.has_empty_identity() {
                    instance.members.remove("identity");
                    is_cleared = true;
                }
            }
        }
        if is_cleared {
            return Ok(());
        }
        let title = format!("the state has no empty identity for {address}");
        Err(Problem::failed(title)
            .hint("upgrade the provider, which refuses to refresh that object"))
    }

    /// Changes texts in the attributes of current objects. Each old text must be there.
    pub fn edit_texts(&mut self, edits: &BTreeMap<InstanceAddress, Vec<TextEdit>>) -> Result<()> {
        for (address, edits) in edits {
            let missing = || {
                Problem::failed(format!(
                    "the state does not hold the old value of {address}"
                ))
                .note("its provider may read that value from the real object")
                .hint("if it may be replaced, name it with --replace")
            };
            let resources = self.resources.iter_mut();
            let instance = resources
                .flat_map(|resource| &mut resource.instances)
                .find(|instance| instance.address == *address && instance.deposed.is_none());
            let attributes = instance.and_then(|instance| instance.members.get_mut("attributes"));
            let attributes = attributes.ok_or_else(missing)?;
            for edit in edits {
                *attributes = with_text(attributes, &edit.place, edit).ok_or_else(missing)?;
            }
        }
        Ok(())
    }

    /// Copies an instance's current and deposed objects from an earlier state, except those that
    /// this state still has.
    pub fn put_back(&mut self, earlier: &Self, address: &InstanceAddress) -> Result<()> {
        let is_wanted = |instance: &&Instance| instance.address == *address;
        let has_instance = |resource: &&Resource| {
            resource
                .instances
                .iter()
                .any(|instance| instance.address == *address)
        };
        let Some(source) = earlier.resources.iter().find(has_instance) else {
            let title = format!("{address} is not in the state from before the apply");
            return Err(Problem::failed(title));
        };
        let mut lost = Vec::from_iter(source.instances.iter().filter(is_wanted).cloned());
        for held in self.instances().filter(is_wanted) {
            lost.retain(|old| old.deposed != held.deposed);
        }
        let mut resources = self.resources.iter_mut();
        match resources.find(|resource| resource.is_same_as(source)) {
            Some(resource) => resource.instances.extend(lost),
            None => self.resources.push(Resource {
                members: source.members.clone(),
                instances: lost,
            }),
        }
        Ok(())
    }

    fn instances(&self) -> impl Iterator<Item = &Instance> {
        let resources = self.resources.iter();
        resources.flat_map(|resource| &resource.instances)
    }
}

impl Resource {
    fn parse(head: &StoredResource, members: Members) -> Result<Self> {
        let mut instances = Vec::new();
        for members in member::<Vec<Members>>(&members, "instances")? {
            let key = member(&members, "index_key").unwrap_or_default();
            instances.push(Instance {
                address: head.address(&key).map_err(|_| unknown_form())?,
                deposed: member(&members, "deposed").ok(),
                members,
            });
        }
        Ok(Self { members, instances })
    }

    /// The same objects, which are those of one instance, at another address.
    fn at(mut self, address: &InstanceAddress) -> Result<Self> {
        set_member(&mut self.members, "name", &address.resource.name)?;
        self.members.remove("module");
        if !address.module.0.is_empty() {
            set_member(&mut self.members, "module", &address.module.to_string())?;
        }
        for instance in &mut self.instances {
            instance.address = address.clone();
            let members = &mut instance.members;
            match &address.key {
                Some(Key::Index(index)) => set_member(members, "index_key", index)?,
                Some(Key::Name(name)) => set_member(members, "index_key", name)?,
                None => drop(members.remove("index_key")),
            }
        }
        Ok(self)
    }

    fn is_same_as(&self, other: &Self) -> bool {
        ["module", "mode", "type", "name"].iter().all(|name| {
            member::<String>(&self.members, name).ok() == member(&other.members, name).ok()
        })
    }
}

impl Instance {
    fn has_empty_identity(&self) -> bool {
        let identity = member::<BTreeMap<String, Value>>(&self.members, "identity");
        identity.is_ok_and(|identity| identity.values().all(Value::is_null))
    }
}

/// The value with its text at `place` edited, or None if the old text is not there.
fn with_text(value: &RawValue, place: &[Value], edit: &TextEdit) -> Option<Box<RawValue>> {
    if let Ok(mut members) = serde_json::from_str::<Members>(value.get()) {
        // A value of any type, such as `triggers_replace`, is stored together with its type.
        let is_typed = members.keys().eq(["type", "value"]);
        if is_typed && let Some(edited) = with_text(members.get("value")?, place, edit) {
            members.insert("value".to_owned(), edited);
        } else {
            let (name, rest) = place.split_first()?;
            let member = members.get_mut(name.as_str()?)?;
            *member = with_text(member, rest, edit)?;
        }
        return to_raw_value(&members).ok();
    }
    if let Ok(mut items) = serde_json::from_str::<Vec<Box<RawValue>>>(value.get()) {
        let (index, rest) = place.split_first()?;
        let item = items.get_mut(index.as_u64()? as usize)?;
        *item = with_text(item, rest, edit)?;
        return to_raw_value(&items).ok();
    }
    let text: String = serde_json::from_str(value.get()).ok()?;
    if !place.is_empty() || text != edit.old {
        return None;
    }
    to_raw_value(&edit.new).ok()
}

fn member<T: DeserializeOwned>(members: &Members, name: &str) -> Result<T> {
    let text = members.get(name).ok_or_else(unknown_form)?;
    serde_json::from_str(text.get()).map_err(|_| unknown_form())
}

fn set_member(members: &mut Members, name: &str, value: &impl serde::Serialize) -> Result<()> {
    let text = to_raw_value(value).map_err(|_| unknown_form())?;
    members.insert(name.to_owned(), text);
    Ok(())
}

/// Serde's own message can quote a value, and any value can be a secret.
fn unknown_form() -> Problem {
    Problem::failed("the state is not in a known form")
}

#[cfg(test)]
mod tests {
    use super::*;

    const NUMBERS: &str = "[0.33333333333333333333333333,123456789012345678901234567890,1e400]";

    /// A state whose outputs and instances all hold numbers that `f64` cannot. Each instance is
    /// given by its other members.
    fn state(serial: u64, resources: &[(&str, &[&str])]) -> String {
        let mut texts = Vec::new();
        for (name, instances) in resources {
            let instance = |rest| format!(r#"{{"attributes":{{"n":{NUMBERS}}},{rest}}}"#);
            let instances = Vec::from_iter(instances.iter().map(instance)).join(",");
            texts.push(format!(
                r#"{{"instances":[{instances}],"mode":"managed","name":"{name}","type":"t"}}"#
            ));
        }
        let resources = texts.join(",");
        format!(
            r#"{{"outputs":{{"o":{{"value":{NUMBERS}}}}},"resources":[{resources}],"serial":{serial},"unheard_of":1.10,"version":4}}"#
        )
    }

    const FIRST: &str = r#""index_key":0"#;
    const SECOND: &str = r#""index_key":1"#;
    const OLD_SECOND: &str = r#""deposed":"00000001","index_key":1"#;

    fn edited(text: &str, edit: impl FnOnce(&mut StateText) -> Result<()>) -> Option<String> {
        let mut state = StateText::parse(text).ok()?;
        edit(&mut state).ok()?;
        state.into_next().ok()
    }

    fn address(text: &str) -> InstanceAddress {
        text.parse().unwrap()
    }

    #[test]
    fn forget_removes_deposed_objects_and_emptied_resources_and_nothing_else() {
        let before = state(1, &[("a", &[FIRST, SECOND, OLD_SECOND]), ("b", &[FIRST])]);
        let forget = |all: [&str; 2]| edited(&before, |state| state.forget(&all.map(address)));
        let expected = state(2, &[("a", &[FIRST])]);
        assert_eq!(forget(["t.a[1]", "t.b[0]"]), Some(expected));
        assert_eq!(forget(["t.a[1]", "t.b"]), None);
    }

    #[test]
    fn only_a_named_and_empty_identity_is_cleared() {
        let empty = r#""identity":{"a":null},"index_key":0"#;
        let also_empty = r#""identity":{"a":null},"index_key":1"#;
        let filled = r#""identity":{"a":"b","c":null},"index_key":2"#;
        let before = state(1, &[("a", &[empty, also_empty, filled])]);
        let clear = |text| edited(&before, |state| state.clear_identity(&address(text)));
        let expected = state(2, &[("a", &[FIRST, also_empty, filled])]);
        assert_eq!(clear("t.a[0]"), Some(expected));
        assert_eq!([clear("t.a[2]"), clear("t.b")], [None, None]);
    }

    #[test]
    fn only_the_missing_objects_of_the_named_instance_are_put_back() {
        let earlier = state(1, &[("a", &[SECOND, OLD_SECOND]), ("b", &[FIRST, SECOND])]);
        let earlier = StateText::parse(&earlier).unwrap();
        let current = state(5, &[("a", &[OLD_SECOND])]);
        let put_back = |text| edited(&current, |state| state.put_back(&earlier, &address(text)));
        let expected = state(6, &[("a", &[OLD_SECOND, SECOND])]);
        assert_eq!(put_back("t.a[1]"), Some(expected));
        let expected = state(6, &[("a", &[OLD_SECOND]), ("b", &[FIRST])]);
        assert_eq!(put_back("t.b[0]"), Some(expected));
        assert_eq!(put_back("t.c"), None);
    }

    #[test]
    fn an_encrypted_empty_or_newer_state_is_not_edited() {
        let newer = state(1, &[]).replace(r#""version":4"#, r#""version":5"#);
        for text in [r#"{"serial":1,"encrypted_data":"AAAA"}"#, "", &newer] {
            assert!(StateText::parse(text).is_err(), "{text}");
        }
    }
}
