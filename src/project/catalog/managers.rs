//! The field managers that `drift` knows.

use std::sync::LazyLock;

use super::embedded;
use crate::model::fields::Managers;

static MANAGERS: LazyLock<Managers> = LazyLock::new(|| embedded(include_str!("managers.toml")));

pub fn field_managers() -> Managers {
    MANAGERS.clone()
}
