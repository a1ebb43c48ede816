//! Works out the new address that a `moved` block gives to an object.

use std::iter::zip;

use super::Moved;
use crate::model::address::{InstanceAddress, Key, ModuleInstance, Target};

impl Moved {
    /// The address that this block moves `address` to. Returns None if the block does not apply.
    pub fn destination(&self, address: &InstanceAddress) -> Option<InstanceAddress> {
        fn calls(target: &Target) -> &[(String, Option<Key>)] {
            match target {
                Target::Module(module) => &module.0,
                Target::Resource(resource) => &resource.module.0,
            }
        }
        let mut from = calls(&self.from).to_vec();
        let mut to = calls(&self.to).to_vec();
        let own = &address.module.0;
        // A `moved` block inside a module applies to each instance of that module. So the calls
        // that both ends share take their keys from the address.
        for ((from, to), own) in zip(zip(&mut from, &mut to), own) {
            if from != to || from.1.is_some() {
                break;
            }
            from.1 = own.1.clone();
            to.1 = own.1.clone();
        }
        let mut next = address.clone();
        match (&self.from, &self.to) {
            (Target::Resource(old), Target::Resource(new)) => {
                // Where neither end has a key, each instance keeps its own.
                let keeps_key = old.key.is_none() && new.key.is_none();
                let is_same_block = *own == from && old.resource == address.resource;
                let is_same_instance = keeps_key || old.key == address.key;
                if !is_same_block || !is_same_instance {
                    return None;
                }
                next.module = ModuleInstance(to);
                next.resource = new.resource.clone();
                if !keeps_key {
                    next.key = new.key.clone();
                }
            }
            _ => {
                let key = own.get(from.len().checked_sub(1)?)?.1.clone();
                if let Some((_, old_key @ None)) = from.last_mut()
                    && let Some((_, new_key @ None)) = to.last_mut()
                {
                    *old_key = key.clone();
                    *new_key = key;
                }
                let rest = own.strip_prefix(&from[..])?;
                // A module may be moved into a child of itself. What is there already stays.
                let is_moved_already = to.len() > from.len() && own.starts_with(&to);
                if is_moved_already {
                    return None;
                }
                next.module = ModuleInstance([&to, rest].concat());
            }
        }
        Some(next)
    }
}
