//! Works out what the relay is to do in one call: which providers it serves, and which tokens it
//! renews. The result is plain data, since an apply's relay gets it through a pipe.

use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};

use futures::future::join_all;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use tempfile::TempDir;

use super::cache::Cache;
use super::caller;
use super::examined::{self, ExaminedProvider, short_name};
use super::package::Package;
use super::provider::ProcessContext;
use crate::ports::tokens::Tokens;
use crate::project::workspace::{LockedProvider, locked_providers};
use crate::terraform::Driver;
use crate::terraform::call::attachment::REATTACH;

/// The providers that the relay can serve, and what Terraform would get without it.
#[derive(Clone, Serialize, Deserialize)]
pub struct Offer {
    /// Their schemas are cut down to the types in use.
    pub providers: Vec<ExaminedProvider>,
    /// The user's own `TF_REATTACH_PROVIDERS`.
    pub user_attachments: Option<String>,
    pub search_path: Option<String>,
    /// The program that the run uses as Terraform.
    pub program: PathBuf,
}

/// An offer, with a private folder for its sockets.
pub struct Prepared {
    pub offer: Offer,
    pub folder: TempDir,
    /// The types that were left out of the schemas.
    pub left_out: BTreeSet<String>,
}

/// The sources of the providers that have a token to renew, without a registry's host.
pub fn with_expiring_tokens(tokens: &Tokens) -> BTreeSet<&str> {
    let blocks = tokens.blocks.iter();
    let renewed = blocks.filter(|block| block.can_expire && block.has_work);
    renewed.map(|block| &*block.provider.source).collect()
}

/// Returns None if the user's own `TF_REATTACH_PROVIDERS` is malformed, which Terraform will
/// report.
pub fn parse_attachments(text: Option<&str>) -> Option<Map<String, Value>> {
    match text {
        Some(text) if !text.is_empty() => serde_json::from_str(text).ok(),
        _ => Some(Map::new()),
    }
}

/// A folder whose name is short, since the path of a socket may have only about 100 bytes.
pub fn socket_folder(parent: &Path) -> io::Result<TempDir> {
    let mut builder = tempfile::Builder::new();
    builder.prefix("relay-").rand_bytes(3).tempdir_in(parent)
}

impl Driver<'_> {
    /// Examines the large providers, and those in `needed` whatever their size. Returns None if
    /// there is none to serve.
    pub(super) async fn prepare_relay(
        &self,
        needed: &BTreeSet<&str>,
    ) -> io::Result<Option<Prepared>> {
        if !self.settings.relay || self.relay.has_failed.get() {
            return Ok(None);
        }
        // Renewals must not depend on a cache, which many containers cannot write.
        let may_use_private_cache = self.relay.may_read_credentials.get();
        if !self.relay.has_private_cache.get() {
            let prepared = match Cache::of(&self.settings.environment) {
                Some(cache) => self.prepare_with(&cache, needed).await,
                None if may_use_private_cache => Err(io::Error::other("no folder is named")),
                None => Ok(None),
            };
            match prepared {
                Err(error) if may_use_private_cache => tracing::debug!(%error, "no cache"),
                prepared => return prepared,
            }
            self.relay.has_private_cache.set(true);
        }
        let cache = Cache::in_folder(self.folder.path());
        self.prepare_with(&cache, needed).await
    }

    async fn prepare_with(
        &self,
        cache: &Cache,
        needed: &BTreeSet<&str>,
    ) -> io::Result<Option<Prepared>> {
        let settings = &self.settings;
        let candidates = self.candidates(cache, needed);
        if candidates.is_empty() {
            return Ok(None);
        }
        if let Some(reason) =
            caller::reason_not_to_relay(&settings.environment, &settings.directory)
        {
            if needed.is_empty() {
                tracing::debug!(reason, "no relay");
            } else {
                self.give_up_relay(reason);
            }
            return Ok(None);
        }

        let folder = socket_folder(self.folder.path())?;
        let context = ProcessContext::new(&settings.directory, &settings.environment);
        let examine = |(locked, package): (LockedProvider, Package)| {
            let is_needed = needed.contains(examined::without_host(&locked.source));
            ExaminedProvider::examine(locked, package, is_needed, cache, folder.path(), &context)
        };
        let examined = join_all(candidates.into_iter().map(examine));
        let examined = self.stop.unless_stopped(examined).await.unwrap_or_default();
        let mut providers = Vec::new();
        let mut left_out = BTreeSet::new();
        for provider in examined {
            let Some(mut provider) = provider? else {
                continue;
            };
            if provider.schema.is_worth_relaying() {
                let (schema, types) = provider.schema.cut_down(&self.relay.types.borrow())?;
                provider.schema = schema;
                left_out.extend(types);
            }
            let bytes = provider.schema.types.len();
            tracing::debug!(provider = provider.name(), bytes, "relayed");
            providers.push(provider);
        }
        if providers.is_empty() {
            return Ok(None);
        }
        let offer = Offer {
            providers,
            user_attachments: settings.environment.get(REATTACH).cloned(),
            search_path: settings.environment.get("PATH").cloned(),
            program: settings.binary.path.clone(),
        };
        Ok(Some(Prepared {
            offer,
            folder,
            left_out,
        }))
    }

    fn candidates(&self, cache: &Cache, needed: &BTreeSet<&str>) -> Vec<(LockedProvider, Package)> {
        let settings = &self.settings;
        let users_own = settings.environment.get(REATTACH).map(String::as_str);
        let Some(user_attachments) = parse_attachments(users_own) else {
            return Vec::new();
        };
        let data_directory = settings.directory.join(&settings.data_directory);
        let mut candidates = Vec::new();
        for locked in locked_providers(&settings.directory) {
            let name = short_name(&locked.source);
            let is_attached = user_attachments
                .keys()
                .any(|source| short_name(source).eq_ignore_ascii_case(name));
            let Ok(package) = Package::installed(&data_directory, &locked) else {
                continue;
            };
            let is_needed = needed.contains(examined::without_host(&locked.source));
            if !is_attached && (is_needed || examined::may_be_large(&locked, &package, cache)) {
                candidates.push((locked, package));
            }
        }
        candidates
    }
}
