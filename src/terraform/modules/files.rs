//! Compares, copies and moves the folder of a package.

use std::fs;
use std::io::{self, ErrorKind};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use walkdir::{DirEntry, WalkDir};

/// A download has this file once a working copy has been made of it. `init` empties the folder
/// before it downloads again, so the file's absence tells that the copy is out of date.
pub const COPIED_MARK: &str = ".stagectl-copied";

/// A package's files and links. Git's own files differ between two clones of one commit, and are
/// left out.
fn files_in(package: &Path) -> io::Result<Vec<PathBuf>> {
    let is_content =
        |entry: &DirEntry| entry.file_name() != ".git" && entry.file_name() != COPIED_MARK;
    let entries = WalkDir::new(package).sort_by_file_name().into_iter();
    let mut files = Vec::new();
    for entry in entries.filter_entry(is_content) {
        let entry = entry?;
        if !entry.file_type().is_dir()
            && let Ok(file) = entry.path().strip_prefix(package)
        {
            files.push(file.to_owned());
        }
    }
    Ok(files)
}

/// Whether `copy` has each wanted file of `download`, unchanged. It may have more.
pub fn has_files_of(download: &Path, copy: &Path, is_wanted: fn(&Path) -> bool) -> bool {
    let Ok(files) = files_in(download) else {
        return false;
    };
    let mut wanted = files.iter().filter(|file| is_wanted(file));
    let is_same = |file| is_same_file(&download.join(file), &copy.join(file)).unwrap_or(false);
    copy.is_dir() && !copy.is_symlink() && wanted.all(is_same)
}

/// Whether nothing has been added to the copy, changed in it or removed from it.
pub fn is_exact_copy(download: &Path, copy: &Path) -> bool {
    files_in(download).ok() == files_in(copy).ok() && has_files_of(download, copy, |_| true)
}

pub fn is_same_file(one: &Path, other: &Path) -> io::Result<bool> {
    if one.is_symlink() {
        return Ok(fs::read_link(one)? == fs::read_link(other)?);
    }
    Ok(fs::read(one)? == fs::read(other)?)
}

pub fn is_code(file: &Path) -> bool {
    let name = file.to_string_lossy();
    let name = name.trim_end_matches(".json");
    name.ends_with(".tf") || name.ends_with(".tofu")
}

/// Links stay links. A package whose source is an absolute path is itself one.
pub fn copy(from: &Path, to: &Path) -> io::Result<()> {
    if from.is_symlink() {
        return symlink(fs::read_link(from)?, to);
    }
    if !from.is_dir() {
        return fs::copy(from, to).map(drop);
    }
    fs::create_dir_all(to)?;
    for entry in fs::read_dir(from)? {
        let name = entry?.file_name();
        if name != COPIED_MARK {
            copy(&from.join(&name), &to.join(&name))?;
        }
    }
    Ok(())
}

/// Moves a folder, in place of whatever is at `to`.
pub fn move_over(from: &Path, to: &Path) -> io::Result<()> {
    remove(to)?;
    if let Some(parent) = to.parent() {
        fs::create_dir_all(parent)?;
    }
    match fs::rename(from, to) {
        // A container cannot rename a folder that came with its image.
        Err(error) if error.kind() == ErrorKind::CrossesDevices => {
            copy(from, to)?;
            remove(from)
        }
        renamed => renamed,
    }
}

/// Removes a folder, a file or a link, if there is one.
pub fn remove(path: &Path) -> io::Result<()> {
    match path.symlink_metadata() {
        Ok(found) if found.is_dir() => fs::remove_dir_all(path),
        Ok(_) => fs::remove_file(path),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        Err(error) => Err(error),
    }
}
