//! Keeps the tokens of cluster providers from expiring during a call.
//!
//! 1. `configuration` replaces the token in a provider's configuration with an exec plugin. Nothing
//!    of this reaches a plan or the state.
//! 2. The provider runs that `plugin`, which asks the `keeper` for the current token.
//! 3. Well before a token ends, the keeper starts a `renewal`: a refresh-only plan in a `mirror` of
//!    the root module, with a private copy of the state.
//! 4. That plan configures each provider block anew, and `probes` tells which block is which.
//! 5. `rules` decides which new token belongs to which provider. It is used once its server has
//!    accepted it.

pub(super) mod configuration;
pub(super) mod keeper;
mod mirror;
pub mod plugin;
pub(super) mod probes;
mod renewal;
mod rules;

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::{Path, PathBuf};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use self::renewal::Renewal;
use self::rules::{Block, Server};
use crate::model::address::ProviderAddress;
use crate::model::event::Event;
use crate::model::token::Token;
use crate::ports::cluster::ProviderArguments;
use crate::ports::tokens::{TokenBlock, Tokens};
use crate::terraform::Driver;

/// The keeper's part of a call.
#[derive(Serialize, Deserialize)]
pub struct TokenJob {
    blocks: Vec<Block>,
    renewal: Renewal,
    /// The indexes of the blocks that the call is sure to use. Any other provider's token is renewed
    /// only once that provider has asked for it.
    pub sure_to_be_used: BTreeSet<usize>,
    /// When the call's own tokens were read, at the earliest.
    planned_at: Timestamp,
    /// The plugin's socket.
    socket: PathBuf,
    /// The program that has the plugin, which is stagectl.
    plugin: PathBuf,
}

/// What the keeper tells the run.
#[derive(Serialize, Deserialize)]
pub enum Notice {
    /// The server has accepted a new token of the block with this index.
    Renewed {
        block: usize,
        token: String,
    },
    Failed {
        provider: String,
        reason: String,
    },
}

impl Driver<'_> {
    pub(super) fn token_job(
        &self,
        tokens: &Tokens,
        planned_at: Timestamp,
        folder: &Path,
    ) -> io::Result<TokenJob> {
        Ok(TokenJob {
            blocks: tokens.blocks.iter().map(describe).collect(),
            renewal: self.prepare_renewal(tokens, folder)?,
            sure_to_be_used: BTreeSet::new(),
            planned_at,
            socket: folder.join("token"),
            plugin: std::env::current_exe()?,
        })
    }

    pub(super) async fn take_notice(&self, tokens: &Tokens, notice: Notice) {
        match notice {
            Notice::Renewed { block, token } => {
                self.sensitive.secrets.add(token.trim());
                let Some(block) = tokens.blocks.get(block) else {
                    return;
                };
                tracing::debug!(provider = %block.provider, "token renewed");
                if let Some((cluster, _)) = &block.connection {
                    cluster.use_token(&token);
                }
            }
            // Some CI runners signal a renewal's processes too.
            Notice::Failed { .. } if self.stop.reason().is_some() => {}
            Notice::Failed { provider, reason } => {
                self.learn_sensitive_values().await;
                let message = format!(
                    "the token of provider {provider} cannot be renewed, so the last one stays in \
                     use: {reason}"
                );
                self.events.emit(Event::Warned { message });
            }
        }
    }

    /// Has Terraform configure these blocks in a renewal, and returns what it gave each of them.
    pub(in crate::terraform) async fn read_configurations(
        &self,
        tokens: &Tokens,
    ) -> Result<BTreeMap<ProviderAddress, ProviderArguments>, String> {
        let needed = BTreeSet::from_iter(tokens.blocks.iter().map(|block| &*block.provider.source));
        let prepared = self.prepare_relay(&needed).await;
        let prepared = prepared.map_err(|error| error.to_string())?;
        let Some(prepared) = prepared else {
            return Ok(BTreeMap::new());
        };
        let renewal = self.prepare_renewal(tokens, prepared.folder.path());
        let renewal = renewal.map_err(|error| error.to_string())?;
        let wanted = (0..tokens.blocks.len()).collect();
        let outcome = renewal.run(&prepared.offer, &wanted, self.stop).await;
        if let Some(error) = outcome.error
            && outcome.configured.is_empty()
        {
            self.learn_sensitive_values().await;
            return Err(error);
        }
        let configured = outcome.configured.into_iter();
        Ok(configured
            .map(|(index, arguments)| (tokens.blocks[index].provider.clone(), arguments))
            .collect())
    }
}

fn describe(block: &TokenBlock) -> Block {
    let connection = block.connection.as_ref();
    let token = connection.and_then(|(cluster, read_at)| {
        Some(Token {
            value: cluster.token()?,
            read_at: *read_at,
        })
    });
    Block {
        name: block.provider.to_string(),
        r#type: block.provider.r#type().to_owned(),
        can_expire: block.can_expire,
        server: connection.map(|(cluster, _)| Server::of(&**cluster)),
        token,
        stored_token: block.stored_token.clone(),
    }
}
