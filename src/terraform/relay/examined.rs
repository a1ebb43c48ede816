//! Checks a provider against the lock file, and loads its schema if it is to be relayed.

use std::io;
use std::path::Path;

use bytes::Bytes;
use jiff::Timestamp;
use prost::Message;
use serde::{Deserialize, Serialize};
use tokio::time::timeout;

use super::cache::Cache;
use super::package::Package;
use super::provider::{ProcessContext, Provider, Providers, TIME_TO_START};
use super::schema::Schema;
use crate::project::catalog::takes_token_plugin;
use crate::project::workspace::LockedProvider;

/// Every provider with a large schema has a package of at least this size, so smaller ones are not
/// even asked for their schema.
const LARGE_PACKAGE_BYTES: u64 = 45_000_000;

/// A provider that matches the lock file.
#[derive(Clone, Serialize, Deserialize)]
pub struct ExaminedProvider {
    pub source: String,
    pub version: String,
    package: Package,
    pub schema: Schema,
}

/// The last part of a provider's source, such as `aws`.
pub fn short_name(source: &str) -> &str {
    source.rsplit('/').next().unwrap_or(source)
}

/// A source from the lock file without its registry, such as `hashicorp/aws`.
pub fn without_host(source: &str) -> &str {
    source.split_once('/').map_or(source, |(_, rest)| rest)
}

/// The entry is empty if the provider is not worth relaying for its schema.
fn schema_key(checksum: &str) -> String {
    format!("schema of {checksum}")
}

/// The entry of a provider that is relayed only for its token.
fn small_schema_key(checksum: &str) -> String {
    format!("small schema of {checksum}")
}

/// A cheap first test, before `examine` computes a checksum.
pub fn may_be_large(locked: &LockedProvider, package: &Package, cache: &Cache) -> bool {
    let is_small = |checksum: &String| cache.is_empty(&schema_key(checksum));
    package.size() >= LARGE_PACKAGE_BYTES && !locked.hashes.iter().any(is_small)
}

impl ExaminedProvider {
    /// Returns None if the provider is neither needed nor worth relaying. It does so too if the
    /// package does not match the lock file, since Terraform then refuses the package itself.
    pub async fn examine(
        locked: LockedProvider,
        package: Package,
        is_needed: bool,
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
        let mut examined = Self {
            source: locked.source,
            version: locked.version,
            package,
            schema: Schema::default(),
        };
        let mut content = cache.read(&schema_key(&checksum)).map_err(in_cache)?;
        if is_needed && content.as_ref().is_some_and(Bytes::is_empty) {
            content = cache.read(&small_schema_key(&checksum)).map_err(in_cache)?;
        }
        if let Some(content) = content {
            examined.schema = Schema::decode(content)?;
            return Ok((!examined.schema.types.is_empty()).then_some(examined));
        }

        let draft = cache.draft(&schema_key(&checksum)).map_err(in_cache)?;
        let fetched = examined.fetch_schema(folder, context).await;
        examined.schema = fetched
            .map_err(|error| io::Error::other(format!("provider {}: {error}", examined.name())))?;
        let content = examined.schema.encode_to_vec();
        if examined.schema.is_worth_relaying() {
            draft.finish(&content).map_err(in_cache)?;
            return Ok(Some(examined));
        }
        draft.finish(&[]).map_err(in_cache)?;
        if !is_needed {
            return Ok(None);
        }
        let draft = cache.draft(&small_schema_key(&checksum));
        draft
            .and_then(|draft| draft.finish(&content))
            .map_err(in_cache)?;
        Ok((!content.is_empty()).then_some(examined))
    }

    /// Starts the provider and returns its schema, which is empty if it cannot be relayed.
    async fn fetch_schema(&self, folder: &Path, context: &ProcessContext) -> io::Result<Schema> {
        let providers = Providers::new(folder)?;
        let fetch = async { self.start(&providers, context).await?.schema().await };
        let fetched = timeout(TIME_TO_START, fetch).await;
        providers.end().await;
        match fetched? {
            Err(error) if error.kind() == io::ErrorKind::Unsupported => Ok(Schema::default()),
            schema => Ok(Some(schema?).filter(Schema::is_sound).unwrap_or_default()),
        }
    }

    pub fn name(&self) -> &str {
        short_name(&self.source)
    }

    pub async fn start(
        &self,
        providers: &Providers,
        context: &ProcessContext,
    ) -> io::Result<Provider> {
        let mut context = context.clone();
        // A provider built with go-plugin before 1.5, such as gavinbunney/kubectl 1.14, puts its
        // socket into `TMPDIR`. Its token must be renewed all the same.
        if takes_token_plugin(self.name()) {
            let folder = providers.folder().into();
            context.variables.push(("TMPDIR".into(), folder));
        }
        let program = self.package.program(self.name())?;
        providers.start(&program, &context).await
    }
}
