//! Checks an installed provider against the lock file. Terraform skips that check for a provider
//! that the relay starts.

use std::env::consts::{ARCH, OS};
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use walkdir::WalkDir;

use super::cache::Cache;
use crate::model::hex;
use crate::project::workspace::LockedProvider;

/// A checksum is not cached if a file changed within this many seconds, since the file could change
/// again without getting a new timestamp.
const SETTLED_SECONDS: i64 = 2;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Package {
    folder: PathBuf,
    /// The files are in the order in which they are hashed.
    files: Vec<Member>,
}

/// One file of a package. Any write to the file, and any replacement of it, changes one of these
/// fields.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Member {
    name: String,
    size: u64,
    device_and_inode: (u64, u64),
    /// The inode's change time, in seconds and nanoseconds. Only the kernel can set it.
    changed: (i64, i64),
}

impl Package {
    pub fn installed(data_directory: &Path, locked: &LockedProvider) -> io::Result<Self> {
        let system = OS.replace("macos", "darwin");
        let processor = ARCH.replace("x86_64", "amd64").replace("aarch64", "arm64");
        let LockedProvider {
            source, version, ..
        } = locked;
        let below = format!("providers/{source}/{version}/{system}_{processor}");
        Self::list(data_directory.join(below))
    }

    fn list(folder: PathBuf) -> io::Result<Self> {
        let mut files = Vec::new();
        for entry in WalkDir::new(&folder).min_depth(1) {
            let entry = entry?;
            if entry.file_type().is_dir() {
                continue;
            }
            let name = entry.path().strip_prefix(&folder).ok();
            let file = fs::metadata(entry.path())?;
            if !file.is_file() {
                return Err(io::ErrorKind::InvalidData.into());
            }
            let name = name.and_then(Path::to_str);
            files.push(Member {
                name: name.ok_or(io::ErrorKind::InvalidData)?.to_owned(),
                size: file.len(),
                device_and_inode: (file.dev(), file.ino()),
                changed: (file.ctime(), file.ctime_nsec()),
            });
        }
        files.sort_by(|one, other| one.name.cmp(&other.name));
        Ok(Self { folder, files })
    }

    pub fn size(&self) -> u64 {
        self.files.iter().map(|file| file.size).sum()
    }

    /// The file that Terraform would start, provided that the package is still as it was found.
    pub fn program(&self, name: &str) -> io::Result<PathBuf> {
        self.check_unchanged()?;
        let prefix = format!("terraform-provider-{name}");
        let is_program = |file: &&Member| {
            let Some(rest) = file.name.strip_prefix(&prefix) else {
                return false;
            };
            let is_version_or_extension = rest.starts_with(['_', '.']) && !rest.contains('/');
            rest.is_empty() || is_version_or_extension
        };
        let file = self.files.iter().find(is_program);
        Ok(self.folder.join(&file.ok_or(io::ErrorKind::NotFound)?.name))
    }

    /// The package's checksum, in the lock file's `h1:` form. Hashing takes a second for the AWS
    /// provider, so the result is cached for as long as the files stay untouched.
    pub fn checksum(&self, cache: &Cache, now: Timestamp) -> io::Result<String> {
        let key = format!("checksum of {:?}", self.files);
        if let Some(known) = cache.read(&key)? {
            return Ok(String::from_utf8_lossy(&known).into_owned());
        }
        let draft = cache.draft(&key)?;
        let settled = now.as_second() - SETTLED_SECONDS;
        let checksum = self.hash()?;
        self.check_unchanged()?;
        if self.files.iter().all(|file| file.changed.0 < settled) {
            draft.finish(checksum.as_bytes())?;
        }
        Ok(checksum)
    }

    /// Go's `dirhash`: the digest of what `sha256sum` would print for the files.
    fn hash(&self) -> io::Result<String> {
        let mut listing = Sha256::new();
        for Member { name, .. } in &self.files {
            let mut file = BufReader::with_capacity(1 << 18, File::open(self.folder.join(name))?);
            let mut digest = Sha256::new();
            while let part @ [_, ..] = file.fill_buf()? {
                digest.update(part);
                let length = part.len();
                file.consume(length);
            }
            listing.update(format!("{}  {name}\n", hex(&digest.finalize())));
        }
        Ok(format!("h1:{}", BASE64_STANDARD.encode(listing.finalize())))
    }

    fn check_unchanged(&self) -> io::Result<()> {
        if Self::list(self.folder.clone())? != *self {
            return Err(io::Error::other("its files have changed"));
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn package(names: &[&str]) -> (tempfile::TempDir, Package) {
        let folder = tempfile::tempdir().unwrap();
        for name in names {
            let file = folder.path().join(name);
            fs::create_dir_all(file.parent().unwrap()).unwrap();
            fs::write(file, name).unwrap();
        }
        let package = Package::list(folder.path().to_owned()).unwrap();
        (folder, package)
    }

    #[test]
    fn the_program_is_the_first_file_that_is_named_for_the_provider() {
        let (folder, package) = package(&[
            "LICENSE",
            "terraform-provider-aws-beta",
            "terraform-provider-aws.d/inner",
            "terraform-provider-aws_v2",
            "terraform-provider-aws_v3",
        ]);
        let expected = folder.path().join("terraform-provider-aws_v2");
        assert_eq!(package.program("aws").unwrap(), expected);
        assert!(package.program("aw").is_err());
    }

    #[test]
    fn nothing_is_started_from_a_package_that_has_changed_since_its_check() {
        let (folder, package) = package(&["terraform-provider-a"]);
        fs::write(folder.path().join("library"), "").unwrap();
        assert!(package.program("a").is_err());
    }

    #[test]
    fn a_checksum_is_kept_only_for_files_that_have_settled() {
        let (_folder, package) = package(&["terraform-provider-a"]);
        let home = tempfile::tempdir().unwrap();
        let cache = Cache::of(&[("HOME".into(), home.path().display().to_string())].into());
        let cache = cache.unwrap();
        let written = Timestamp::from_second(package.files[0].changed.0).unwrap();
        for (seconds, kept) in [(SETTLED_SECONDS, 0), (SETTLED_SECONDS + 1, 1)] {
            let now = written + jiff::SignedDuration::from_secs(seconds);
            package.checksum(&cache, now).unwrap();
            assert_eq!(fs::read_dir(cache.folder()).unwrap().count(), kept);
        }
    }
}
