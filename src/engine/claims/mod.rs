//! Guards the volume claims that are deleted along with a namespace or a Helm release, or by an
//! upgrade. They hold data, so each needs consent.
//!
//! A run looks once before any change, and again before each apply: a claim may have been made
//! since, and a step's plan may have a delete that the survey could not see.

mod act;
mod observe;
pub mod rules;
mod upgrades;

pub use self::act::{confirm, confirm_for, show};
pub use self::observe::{Addresses, providers, survey};
