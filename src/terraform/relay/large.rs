//! Finds the workspace's providers that are worth relaying, each checked and with its schema.

use std::io;
use std::path::{Path, PathBuf};

use bytes::Bytes;
use jiff::Timestamp;
use prost::Message;
use tokio::time::timeout;

use super::cache::Cache;
use super::package::Package;
use super::provider::{Providers, Surroundings, TIME_TO_START};
use super::schema::Schema;
use crate::project::workspace::LockedProvider;

/// No provider with a large schema is smaller, so others are not even asked for theirs.
const LARGE_PACKAGE_BYTES: u64 = 45_000_000;

/// A provider that matches the lock file.
pub struct Large {
    pub source: String,
    package: Package,
    pub schema: Schema,
}

/// As in `aws`.
pub fn short_name(source: &str) -> &str {
    source.rsplit('/').next().unwrap_or(source)
}

fn key(checksum: &str) -> String {
    format!("schema of {checksum}")
}

/// Whether to look closer, which may take a checksum.
pub fn may_be_large(locked: &LockedProvider, package: &Package, cache: &Cache) -> bool {
    let is_small = |checksum: &String| cache.is_empty(&key(checksum));
    package.size() >= LARGE_PACKAGE_BYTES && !locked.hashes.iter().any(is_small)
}

impl Large {
    /// None also for a package that does not match the lock file: Terraform refuses that itself.
    pub async fn examine(
        (locked, package): (LockedProvider, Package),
        cache: &Cache,
        folder: &Path,
        around: &Surroundings,
    ) -> io::Result<Option<Self>> {
        let in_cache = |error: io::Error| {
            io::Error::other(format!("the cache {}: {error}", cache.folder().display()))
        };
        let owned = (package.clone(), cache.clone());
        let checksum =
            tokio::task::spawn_blocking(move || owned.0.checksum(&owned.1, Timestamp::now()));
        let checksum = checksum.await?.map_err(in_cache)?;
        if !locked.hashes.contains(&checksum) {
            return Ok(None);
        }
        let mut large = Self {
            source: locked.source,
            package,
            schema: Schema::default(),
        };
        let content = match cache.read(&key(&checksum)).map_err(in_cache)? {
            Some(content) => content,
            None => {
                let draft = cache.draft(&key(&checksum)).map_err(in_cache)?;
                let content = large.ask(folder, around).await.map_err(|error| {
                    io::Error::other(format!("provider {}: {error}", large.name()))
                })?;
                draft.finish(&content).map_err(in_cache)?;
                content
            }
        };
        large.schema = Schema::decode(content)?;
        Ok((!large.schema.types.is_empty()).then_some(large))
    }

    /// Empty if the provider is not to be relayed.
    async fn ask(&self, folder: &Path, around: &Surroundings) -> io::Result<Bytes> {
        let providers = Providers::new(folder)?;
        let ask = async {
            providers
                .start(&self.program()?, around)
                .await?
                .schema()
                .await
        };
        let answer = timeout(TIME_TO_START, ask).await;
        providers.end().await;
        let schema = match answer? {
            Err(error) if error.kind() == io::ErrorKind::Unsupported => None,
            schema => Some(schema?).filter(Schema::is_worth_relaying),
        };
        Ok(schema.unwrap_or_default().encode_to_vec().into())
    }

    pub fn name(&self) -> &str {
        short_name(&self.source)
    }

    pub fn program(&self) -> io::Result<PathBuf> {
        self.package.program(self.name())
    }
}
