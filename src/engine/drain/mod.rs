//! The drain: before a cluster goes, it removes the in-cluster objects that hold cloud resources
//! outside Terraform's state, such as load balancers. `rules` says what is drained, and when.

mod act;
pub mod before_replace;
mod observe;
pub mod rules;
pub mod undo;

pub use self::act::{confirm, run};
pub use self::observe::{list_outliving_claims, survey};
