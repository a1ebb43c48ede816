//! What the engine needs from the outside world.

pub mod cluster;
pub mod host;
#[allow(dead_code)]
pub mod server;
pub mod terraform;
