//! Replaces a file's content, and keeps its type, owner, mode and links.

use std::fs::{self, File, Metadata, OpenOptions, Permissions};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::Path;

/// Who may read the file afterwards.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Readers {
    /// An existing file keeps its mode. For a new file, the umask decides.
    AsBefore,
    /// An existing file keeps its mode. Only the owner can read a new file.
    AsBeforeOrOwner,
    /// Only the owner can read the file, whatever its mode was.
    Owner,
}

const OWNER_ONLY: u32 = 0o600;

/// An ordinary file is replaced by a rename, so that a reader never sees half of it. Where a rename
/// would change more than the content, the file is written in place. That goes for a link, a device
/// such as `/dev/stdout`, another user's file, and a mount point.
pub fn write(path: &Path, content: &[u8], readers: Readers) -> io::Result<()> {
    let path = std::path::absolute(path)?;
    let new_mode = match readers {
        Readers::AsBefore => 0o666,
        Readers::AsBeforeOrOwner | Readers::Owner => OWNER_ONLY,
    };
    let Ok(old) = path.symlink_metadata() else {
        fs::create_dir_all(folder_of(&path))?;
        let new = draft(&path, content, new_mode)?;
        new.persist(&path)?;
        return Ok(());
    };

    // The file is opened first, because a rename would also replace one that this user may not
    // write.
    let mut options = OpenOptions::new();
    options.write(true).create(true).mode(new_mode);
    let file = options.open(&path)?;
    if old.is_file() && old.nlink() == 1 {
        match replace(&path, &old, content, readers) {
            Err(error) if forbids_replacing(&error) => {}
            replaced => return replaced,
        }
    }
    write_in_place(file, content, readers)
}

fn folder_of(path: &Path) -> &Path {
    path.parent().unwrap_or(path)
}

/// A temporary file with this content, beside `path`.
fn draft(path: &Path, content: &[u8], mode: u32) -> io::Result<tempfile::NamedTempFile> {
    let mut new = tempfile::Builder::new()
        .permissions(Permissions::from_mode(mode))
        .tempfile_in(folder_of(path))?;
    new.write_all(content)?;
    new.as_file().sync_all()?;
    Ok(new)
}

fn replace(path: &Path, old: &Metadata, content: &[u8], readers: Readers) -> io::Result<()> {
    let new = draft(path, content, OWNER_ONLY)?;
    std::os::unix::fs::fchown(new.as_file(), Some(old.uid()), Some(old.gid()))?;
    if readers != Readers::Owner {
        new.as_file().set_permissions(old.permissions())?;
    }
    new.persist(path)?;
    Ok(())
}

/// Whether the error means that the file must be written in place. A full disk does not count,
/// because writing in place could then lose the old content too.
fn forbids_replacing(error: &io::Error) -> bool {
    matches!(
        error.kind(),
        ErrorKind::PermissionDenied
            | ErrorKind::ReadOnlyFilesystem
            // The file is a mount point.
            | ErrorKind::ResourceBusy
            // Its owner is unknown in this user namespace.
            | ErrorKind::InvalidInput
    )
}

fn write_in_place(mut file: File, content: &[u8], readers: Readers) -> io::Result<()> {
    if file.metadata()?.is_file() {
        if readers == Readers::Owner {
            file.set_permissions(Permissions::from_mode(OWNER_ONLY))?;
        }
        file.set_len(0)?;
    }
    file.write_all(content)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn mode_of(path: &Path) -> u32 {
        fs::metadata(path).unwrap().mode() & 0o777
    }

    #[test]
    fn a_file_keeps_its_mode_unless_it_is_for_its_owner_alone() {
        let folder = tempfile::tempdir().unwrap();
        let file = folder.path().join("file");
        let cases = [
            (0o600, Readers::AsBefore, 0o600),
            (0o664, Readers::AsBefore, 0o664),
            (0o640, Readers::AsBeforeOrOwner, 0o640),
            (0o644, Readers::Owner, 0o600),
        ];
        for (before, readers, after) in cases {
            fs::write(&file, "the old content").unwrap();
            fs::set_permissions(&file, Permissions::from_mode(before)).unwrap();
            write(&file, b"new", readers).unwrap();
            assert_eq!(fs::read_to_string(&file).unwrap(), "new");
            assert_eq!(mode_of(&file), after);
        }
    }

    #[test]
    fn a_new_private_file_is_closed_to_others() {
        let folder = tempfile::tempdir().unwrap();
        let file = folder.path().join("new/file");
        write(&file, b"new", Readers::AsBeforeOrOwner).unwrap();
        assert_eq!(mode_of(&file), 0o600);
    }

    #[test]
    fn symbolic_and_hard_links_still_lead_to_the_file() {
        let folder = tempfile::tempdir().unwrap();
        let [file, hard, symbolic] =
            ["file", "hard", "symbolic"].map(|name| folder.path().join(name));
        fs::write(&file, "the old content").unwrap();
        fs::hard_link(&file, &hard).unwrap();
        std::os::unix::fs::symlink(&file, &symbolic).unwrap();

        write(&hard, b"through the hard link", Readers::AsBefore).unwrap();
        assert_eq!(fs::read_to_string(&file).unwrap(), "through the hard link");
        write(&symbolic, b"shorter", Readers::AsBefore).unwrap();
        assert_eq!(fs::read_to_string(&hard).unwrap(), "shorter");
        assert!(symbolic.is_symlink());
    }
}
