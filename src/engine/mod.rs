//! Runs `up`, `down` and `plan`. It acts through the traits in [`ports`], emits events and never prints.

pub mod ports;
