//! The files that the relay keeps between runs.
//!
//! A file's name is the digest of its key. The file starts with the digest of its key and content,
//! which reveals damage. It is renamed into place when it is complete, so runs need no lock.

use std::fs::{self, DirBuilder};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use bytes::Bytes;
use sha2::{Digest, Sha256};
use tempfile::NamedTempFile;

use crate::model::{Environment, hex};

/// Files older than this are removed whenever another is written. A file that is still needed is
/// then made again.
const LIFETIME: Duration = Duration::from_hours(30 * 24);

#[derive(Clone)]
pub struct Cache {
    folder: PathBuf,
}

/// A temporary file in the cache's folder, which becomes an entry once its content is known.
pub struct Draft {
    file: NamedTempFile,
    cache: Cache,
    key: String,
}

impl Cache {
    pub fn of(environment: &Environment) -> Option<Self> {
        let below = |name: &str, rest: &str| {
            let folder = environment.get(name).filter(|folder| !folder.is_empty())?;
            Some(Path::new(folder).join(rest))
        };
        let root = below("STAGECTL_CACHE_DIR", "")
            .or_else(|| below("XDG_CACHE_HOME", "stagectl"))
            .or_else(|| below("HOME", ".cache/stagectl"))?;
        Some(Self::in_folder(&root))
    }

    pub fn in_folder(root: &Path) -> Self {
        let folder = root.join("schemas-1");
        Self { folder }
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// A damaged file is an error, and is removed.
    pub fn read(&self, key: &str) -> io::Result<Option<Bytes>> {
        let path = self.path(key);
        let mut content = match fs::read(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            read => Bytes::from(read?),
        };
        let stored = content.split_to(content.len().min(Sha256::output_size()));
        if stored != integrity_digest(key, &content) {
            fs::remove_file(&path)?;
            return Err(io::Error::other("a file was damaged, and will be rebuilt"));
        }
        Ok(Some(content))
    }

    /// Whether the key has an entry with empty content. The size is checked first, so that no large
    /// file is read.
    pub fn is_empty(&self, key: &str) -> bool {
        fs::metadata(self.path(key))
            .is_ok_and(|metadata| metadata.len() == Sha256::output_size() as u64)
            && self.read(key).is_ok()
    }

    /// Starts an entry. If the cache cannot be written, this fails before any time is spent on the
    /// content.
    pub fn draft(&self, key: &str) -> io::Result<Draft> {
        DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(&self.folder)?;
        Ok(Draft {
            file: NamedTempFile::new_in(&self.folder)?,
            cache: self.clone(),
            key: key.to_owned(),
        })
    }

    fn path(&self, key: &str) -> PathBuf {
        self.folder.join(hex(&Sha256::digest(key)))
    }

    fn remove_old_files(&self) {
        for entry in fs::read_dir(&self.folder).into_iter().flatten().flatten() {
            let written = entry.metadata().and_then(|metadata| metadata.modified());
            if written.is_ok_and(|time| time.elapsed().is_ok_and(|age| age > LIFETIME)) {
                let _ = fs::remove_file(entry.path());
            }
        }
    }
}

impl Draft {
    pub fn finish(mut self, content: &[u8]) -> io::Result<()> {
        self.file.write_all(&integrity_digest(&self.key, content))?;
        self.file.write_all(content)?;
        self.file.persist(self.cache.path(&self.key))?;
        self.cache.remove_old_files();
        Ok(())
    }
}

fn integrity_digest(key: &str, content: &[u8]) -> Vec<u8> {
    let digest = Sha256::new_with_prefix(key).chain_update(content);
    digest.finalize().to_vec()
}

#[cfg(test)]
mod tests {
    use std::time::SystemTime;

    use super::*;

    fn filled() -> (tempfile::TempDir, Cache) {
        let home = tempfile::tempdir().unwrap();
        let cache = Cache::of(&[("HOME".into(), home.path().display().to_string())].into());
        let cache = cache.unwrap();
        for key in ["one", "two"] {
            cache.draft(key).unwrap().finish(b"content").unwrap();
        }
        (home, cache)
    }

    #[test]
    fn a_truncated_changed_or_swapped_cache_file_is_refused_once() {
        let (_home, cache) = filled();
        let sound = fs::read(cache.path("one")).unwrap();
        let other = fs::read(cache.path("two")).unwrap();
        let changed = [&sound[..sound.len() - 1], b"x"].concat();
        for damaged in [&[], &sound[..10], &sound[..35], &changed[..], &other[..]] {
            fs::write(cache.path("one"), damaged).unwrap();
            assert!(cache.read("one").is_err());
            assert_eq!(cache.read("one").unwrap(), None);
        }
        assert_eq!(cache.read("two").unwrap().unwrap(), "content");
    }

    #[test]
    fn a_reader_never_sees_a_draft() {
        let (_home, cache) = filled();
        let [first, second] = [(); 2].map(|()| cache.draft("three").unwrap());
        assert_eq!(cache.read("three").unwrap(), None);
        first.finish(b"same").unwrap();
        second.finish(b"same").unwrap();
        assert_eq!(cache.read("three").unwrap().unwrap(), "same");
        assert_eq!(fs::read_dir(cache.folder()).unwrap().count(), 3);
    }

    #[test]
    fn old_cache_files_are_removed_when_another_is_written() {
        let (_home, cache) = filled();
        let old = fs::File::open(cache.path("one")).unwrap();
        old.set_modified(SystemTime::now() - 2 * LIFETIME).unwrap();
        cache.draft("three").unwrap().finish(b"").unwrap();
        assert_eq!(cache.read("one").unwrap(), None);
        assert!(cache.read("two").unwrap().is_some());
    }
}
