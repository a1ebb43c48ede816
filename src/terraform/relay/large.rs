//! Finds the providers that are worth relaying, checks each against the lock file, and loads its
//! schema.

use std::io;
use std::path::{Path, PathBuf};

use bytes::Bytes;
use jiff::Timestamp;
use prost::Message;
use tokio::time::timeout;

use super::cache::Cache;
use super::package::Package;
use super::provider::{ProcessContext, Providers, TIME_TO_START};
use super::schema::Schema;
use crate::project::workspace::LockedProvider;

/// Every provider with a large schema has a package of at least this size, so smaller ones are not
/// even asked for their schema.
const LARGE_PACKAGE_BYTES: u64 = 45_000_000;

/// A provider that matches the lock file.
pub struct LargeProvider {
    pub source: String,
    package: Package,
    pub schema: Schema,
}

/// The last part of a provider's source, such as `aws`.
pub fn short_name(source: &str) -> &str {
    source.rsplit('/').next().unwrap_or(source)
}

fn schema_key(checksum: &str) -> String {
    format!("schema of {checksum}")
}

/// A cheap first test, before `examine` computes a checksum. An empty cache entry means that an
/// earlier run found the provider not worth relaying.
pub fn may_be_large(locked: &LockedProvider, package: &Package, cache: &Cache) -> bool {
    let is_small = |checksum: &String| cache.is_empty(&schema_key(checksum));
    package.size() >= LARGE_PACKAGE_BYTES && !locked.hashes.iter().any(is_small)
}

impl LargeProvider {
    /// Returns None if the provider is not worth relaying. It does so too if the package does not
    /// match the lock file, since Terraform then refuses the package itself.
    pub async fn examine(
        locked: LockedProvider,
        package: Package,
        cache: &Cache,
        folder: &Path,
        context: &ProcessContext,
    ) -> io::Result<Option<Self>> {
        let in_cache = |error: io::Error| {
            io::Error::other(format!("the cache {}: {error}", cache.folder().display()))
        };
        let hashing = {
            let package = package.clone();
            let cache = cache.clone();
            tokio::task::spawn_blocking(move || package.checksum(&cache, Timestamp::now()))
        };
        let checksum = hashing.await?.map_err(in_cache)?;
        if !locked.hashes.contains(&checksum) {
            return Ok(None);
        }
        let mut large = Self {
            source: locked.source,
            package,
            schema: Schema::default(),
        };
        let content = match cache.read(&schema_key(&checksum)).map_err(in_cache)? {
            Some(content) => content,
            None => {
                let draft = cache.draft(&schema_key(&checksum)).map_err(in_cache)?;
                let content = large.fetch_schema(folder, context).await.map_err(|error| {
                    io::Error::other(format!("provider {}: {error}", large.name()))
                })?;
                draft.finish(&content).map_err(in_cache)?;
                content
            }
        };
        large.schema = Schema::decode(content)?;
        Ok((!large.schema.types.is_empty()).then_some(large))
    }

    /// Starts the provider and returns its encoded schema, which is empty if the provider is not to
    /// be relayed.
    async fn fetch_schema(&self, folder: &Path, context: &ProcessContext) -> io::Result<Bytes> {
        let providers = Providers::new(folder)?;
        let fetch = async {
            let provider = providers.start(&self.program()?, context).await?;
            provider.schema().await
        };
        let fetched = timeout(TIME_TO_START, fetch).await;
        providers.end().await;
        let schema = match fetched? {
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
