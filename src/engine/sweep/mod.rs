//! Leftovers: the cloud resources that a cluster has made and that are in no state. `down` names
//! them, and a sweep deletes them.

mod act;
mod cloud;
pub mod leftover_report;
mod observe;
pub mod rules;

pub use self::act::{preview, run};
pub use self::leftover_report::read_volumes;
pub use self::observe::name_holders;
