//! `stagectl relay`, which only stagectl and the providers start. Without arguments it is the relay
//! of an apply. With them it is the exec plugin that asks a relay for a token.

use std::path::PathBuf;

use clap::Args;

use super::exit;
use super::stdout::print;
use crate::model::problem::{Problem, Result};
use crate::terraform::relay::{applies, tokens};

#[derive(Debug, Args)]
pub struct Flags {
    #[arg(requires = "provider")]
    socket: Option<PathBuf>,
    provider: Option<u32>,
}

pub async fn run(flags: &Flags) -> Result<u8> {
    let Some((socket, provider)) = flags.socket.as_ref().zip(flags.provider) else {
        applies::serve().await;
        return Ok(exit::DONE);
    };
    match tokens::plugin::credential(socket, provider).await {
        Ok(credential) => print(credential.as_bytes()),
        Err(error) => Err(Problem::failed(format!("the relay gave no token: {error}"))),
    }
}
