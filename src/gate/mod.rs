//! Waits until a provider's server works.

pub mod probes;
