//! Deals with changes made outside Terraform, including those inside Helm releases. `drift` finds
//! them, and `--repair` puts them back.

mod act;
mod charts;
mod observe;
mod records;
mod releases;
pub mod rules;

pub use self::act::{check_all_compared, repair};
pub use self::charts::warn_of_charts;
pub use self::observe::find;
pub use self::releases::find_repairs;
