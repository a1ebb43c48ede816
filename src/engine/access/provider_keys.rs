//! Finds the instances of the provider blocks that have OpenTofu's `for_each`.

use std::collections::BTreeMap;

use super::Access;
use crate::model::address::Key;
use crate::project::workspace::{Evaluated, Wanted};

impl Access<'_> {
    /// A provider's `for_each` reads only variables and locals, so it is evaluated once for each
    /// project. Without such a block, this costs no call.
    pub(super) async fn learn_provider_keys(&self) {
        if self.project.knows_provider_keys() {
            return;
        }
        let blocks = self.project.repeated_providers();
        let wanted = Vec::from_iter(blocks.iter().copied().cloned().map(Wanted::ProviderKeys));
        let evaluated = self.evaluate(&wanted, &self.state).await;
        let mut keys = BTreeMap::new();
        for (block, answer) in blocks.iter().copied().zip(evaluated.unwrap_or_default()) {
            if let Some(found) = keys_in(&answer) {
                keys.insert(block, found);
            }
        }
        for block in blocks.iter().filter(|block| !keys.contains_key(*block)) {
            self.warn(format!(
        "the `for_each` of {block} cannot be evaluated, so only the instances that the state \
                 names have a verified gate"
    ));
        }
        self.project.learn_provider_keys(&keys, &self.state);
    }
}

fn keys_in(answer: &Evaluated) -> Option<Vec<Key>> {
    let names = answer.values.get("value")?.as_array()?.iter();
    names
        .map(|name| Some(Key::Name(name.as_str()?.to_owned())))
        .collect()
}
