//! What the engine needs from the outside world.

pub mod cloud;
pub mod cluster;
pub mod contents;
pub mod drain;
pub mod host;
pub mod server;
pub mod terraform;

/// What every call that changes a state or a cluster asks for. Only `up` and `down` make one, and
/// only a `Writer` passes it on.
pub struct Permit;
