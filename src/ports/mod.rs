//! What the engine needs from the outside world.

pub mod cluster;
pub mod host;
pub mod terraform;
