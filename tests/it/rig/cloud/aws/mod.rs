//! An AWS for the real provider: moto, behind a proxy that adds what moto lacks of EKS.

mod eks;
mod moto;
pub mod token;

use std::sync::Arc;

use super::world::World;
use crate::rig::{Workspace, http};
use eks::Eks;

pub use moto::Server;

/// Starts moto and the proxy, and points the workspace's AWS provider at them.
pub fn serve(world: Arc<World>, workspace: &mut Workspace) -> Server {
    let server = Server::start(workspace);
    let moto = server.client();
    let eks = Eks::new(world, moto);
    let proxy = http::serve(move |request| match request.path.starts_with("/clusters") {
        true => eks.answer(&request),
        false => moto.send(&request),
    });
    workspace.set_env("AWS_ENDPOINT_URL", format!("http://{proxy}"));
    workspace.set_env("AWS_ACCESS_KEY_ID", "testing");
    workspace.set_env("AWS_SECRET_ACCESS_KEY", "testing");
    server
}
