//! What the engine tells the relay about the cluster providers whose tokens can expire.

use std::path::PathBuf;
use std::rc::Rc;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::cluster::Cluster;
use crate::model::address::{ProviderAddress, Target};

/// The provider blocks that set a token. Those that have no work are included, since the relay
/// must not take one block for another.
#[derive(Clone, Default)]
pub struct Tokens {
    pub blocks: Vec<TokenBlock>,
    /// Both ends of each pending `moved` block, without which a targeted plan fails.
    pub moves: Vec<Target>,
    /// No cluster is built yet, and a plan could send its credentials to the server of the
    /// environment's kubeconfig. So this plan does not get that kubeconfig.
    pub may_go_astray: bool,
}

#[derive(Clone)]
pub struct TokenBlock {
    pub provider: ProviderAddress,
    /// This is None if no resource could name the provider, and then it gets no new token.
    pub place: Option<BlockPlace>,
    /// Whether the token is read from a resource, as opposed to a literal or a variable.
    pub can_expire: bool,
    /// Whether the call may use this provider.
    pub has_work: bool,
    /// The run's own connection, and when its token was read. It gets each renewed token too.
    pub connection: Option<(Rc<dyn Cluster>, Timestamp)>,
    /// The old token in the state, if the relay is to put a new one in its place.
    pub stored_token: Option<String>,
}

/// Where a resource that uses a provider can be written, and how it names the provider.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct BlockPlace {
    /// The names of the module calls that lead to the block.
    pub module: Vec<String>,
    /// That module's folder, which is absolute or relative to the root module.
    pub folder: PathBuf,
    /// For example, `kubernetes.blue`.
    pub reference: String,
}

impl Tokens {
    /// Whether a plan without a refresh would meet an old token if the relay did not replace it.
    pub fn replace_stored_ones(&self) -> bool {
        let mut blocks = self.blocks.iter();
        blocks.any(|block| block.has_work && block.stored_token.is_some())
    }
}
