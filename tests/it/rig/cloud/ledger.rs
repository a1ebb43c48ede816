//! The record of what happened in the cloud.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    Create,
    Read,
    Update,
    Delete,
}

/// A create, update or delete that took effect.
#[derive(Clone, Debug)]
pub struct Entry {
    pub action: Action,
    /// `TYPE.NAME`, where NAME is the resource's `name` argument.
    pub resource: String,
    /// For a delete, what the clusters still held: see `Cluster::objects`.
    pub objects_left: Vec<String>,
}

/// Entries in the order in which they took effect.
#[derive(Clone, Debug, Default)]
pub struct Ledger(pub Vec<Entry>);

impl Ledger {
    /// The resources to which this action was done, in order.
    pub fn resources(&self, action: Action) -> Vec<&str> {
        self.entries(action)
            .map(|entry| entry.resource.as_str())
            .collect()
    }

    pub fn entries(&self, action: Action) -> impl Iterator<Item = &Entry> {
        self.0.iter().filter(move |entry| entry.action == action)
    }
}
