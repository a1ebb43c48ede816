//! What the engine needs from the outside world.

pub mod charts;
pub mod cloud;
pub mod cluster;
pub mod contents;
pub mod drain;
pub mod host;
pub mod server;
pub mod terraform;
pub mod tokens;
