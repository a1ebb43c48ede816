//! Reads the dependency lock file.

use std::path::Path;

use super::folder;
use super::syntax::{self, Block, Expression};

pub const LOCK_FILE: &str = ".terraform.lock.hcl";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LockedProvider {
    /// The source includes the registry's host, as in `registry.terraform.io/hashicorp/aws`.
    pub source: String,
    pub version: String,
    pub hashes: Vec<String>,
}

/// The providers in the lock file. The list is empty if the file is missing or invalid. Terraform
/// reports an invalid one itself.
pub fn locked_providers(dir: &Path) -> Vec<LockedProvider> {
    let body = folder::text(dir, LOCK_FILE.as_ref())
        .and_then(|text| syntax::parse(LOCK_FILE.into(), &text));
    let blocks = body.iter().flat_map(|body| body.blocks("provider"));
    blocks.filter_map(provider).collect()
}

fn provider(block: &Block) -> Option<LockedProvider> {
    let hashes = match block.body.get("hashes") {
        Some(Expression::Tuple(items)) => &items[..],
        _ => &[],
    };
    let hashes = hashes.iter().filter_map(Expression::text);
    Some(LockedProvider {
        source: block.labels.first()?.clone(),
        version: block.body.get("version")?.text()?.to_owned(),
        hashes: hashes.map(str::to_owned).collect(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_provider_or_hash_in_a_comment_of_the_lock_file_is_ignored() {
        let folder = tempfile::tempdir().unwrap();
        let text = "\u{feff}/*\r\nprovider \"r/a/old\" {\r\n  version = \"1\"\r\n}\r\n*/\r\n\
                    provider \"r/a/b\" {\r\n  version = \"2.0.0\"\r\n  hashes = [\r\n    \
                    # \"h1:old\",\r\n    \"h1:new\",\r\n  ]\r\n}\r\n";
        std::fs::write(folder.path().join(LOCK_FILE), text).unwrap();
        let expected = LockedProvider {
            source: "r/a/b".into(),
            version: "2.0.0".into(),
            hashes: vec!["h1:new".into()],
        };
        assert_eq!(locked_providers(folder.path()), [expected]);
    }
}
