//! Where a `moved` block takes an object.

use std::iter::zip;

use super::Moved;
use crate::model::address::{InstanceAddress, Key, ModuleInstance, Target};

impl Moved {
    /// None if it is not about this address.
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
        // A block within a module stands for one in each instance of that module.
        for ((from, to), own) in zip(zip(&mut from, &mut to), own) {
            if from != to || from.1.is_some() {
                break;
            }
            (from.1, to.1) = (own.1.clone(), own.1.clone());
        }
        let mut next = address.clone();
        match (&self.from, &self.to) {
            (Target::Resource(old), Target::Resource(new)) => {
                // Where neither end has a key, each instance keeps its own.
                let keeps_key = old.key.is_none() && new.key.is_none();
                if *own != from
                    || old.resource != address.resource
                    || !keeps_key && old.key != address.key
                {
                    return None;
                }
                (next.module, next.resource) = (ModuleInstance(to), new.resource.clone());
                next.key = if keeps_key { next.key } else { new.key.clone() };
            }
            _ => {
                let key = own.get(from.len().checked_sub(1)?)?.1.clone();
                if let (Some((_, old @ None)), Some((_, new @ None))) =
                    (from.last_mut(), to.last_mut())
                {
                    (*old, *new) = (key.clone(), key);
                }
                let rest = own.strip_prefix(&from[..])?;
                if to.len() > from.len() && own.starts_with(&to) {
                    return None;
                }
                next.module = ModuleInstance([&to, rest].concat());
            }
        }
        Some(next)
    }
}
