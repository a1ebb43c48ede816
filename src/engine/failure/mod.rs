//! Heals a failure by trying again, or explains it.

mod explain;
mod retry;

pub use self::retry::{Attempts, Failure};
