//! What the engine asks of a cloud, through the workspace's own provider.

use serde_json::{Map, Value};

use crate::model::address::{InstanceAddress, Key, Mode, ModuleInstance, ResourceName};

/// One provider configuration, with every argument known. No `Debug`, since it holds credentials.
#[derive(Clone)]
pub struct CloudProvider {
    /// `namespace/type`
    pub source: String,
    /// A nested block is a list of objects.
    pub arguments: Map<String, Value>,
}

/// One read of a data source.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Question {
    /// Such as `aws_key_pair`.
    pub data_source: String,
    /// An object of plain values. A nested block is an object, or a list of them.
    pub arguments: Value,
}

/// The data source's attributes, or the provider's error in one line.
pub type Answer = Result<Value, String>;

/// Why no question has an answer.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Unanswered {
    #[error("{0}")]
    CannotAsk(String),
    #[error("no answer came within {0} seconds")]
    TimedOut(u64),
    #[error("the run was stopped")]
    Stopped,
}

/// A resource that a sweep is to delete.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Doomed {
    pub r#type: &'static str,
    pub id: String,
    /// Arguments that are true for it.
    pub switches: &'static [String],
}

impl Doomed {
    /// What plans and events call it. Its key is its ID, so a list of changes shows what goes.
    pub fn address(&self) -> InstanceAddress {
        InstanceAddress {
            module: ModuleInstance::default(),
            resource: ResourceName {
                mode: Mode::Managed,
                r#type: self.r#type.to_owned(),
                name: "leftover".to_owned(),
            },
            key: Some(Key::Name(self.id.clone())),
        }
    }
}
