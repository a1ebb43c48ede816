//! A token never expires under a run.

mod for_each;
mod refused;
mod renewal;
