//! What has changed outside Terraform, inside Helm releases too: `drift` finds it, and `--repair`
//! puts it back.

mod act;
mod observe;
mod releases;
pub mod rules;

pub use self::act::{find_repairs, repair, warn_of_charts};
pub use self::observe::find;
