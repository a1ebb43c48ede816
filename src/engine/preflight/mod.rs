//! Checks before a build whether the cloud can create what is planned, such as an instance type in
//! a zone. The checks themselves are catalogue data, in `checks.toml`.

mod observe;
mod rules;

pub use self::observe::check;
