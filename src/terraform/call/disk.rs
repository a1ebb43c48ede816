//! Notices that the temporary folder's disk is full, which Terraform does not say.

use std::io::{self, ErrorKind, Write};
use std::{env, fs};

use crate::model::problem::Problem;
use crate::process::private_folder::{PrivateFolder, create_private};

/// The trial write has this size, since a disk that has just refused a write may still have a few
/// blocks free.
const TRIAL_BYTES: usize = 64 << 10;

pub const ADVICE: &str = "make room there, or set TMPDIR to a folder on another disk";

pub fn file_problem(error: io::Error) -> Problem {
    if lacks_room(&error) {
        return full();
    }
    Problem::failed(format!("cannot use the temporary folder: {error}"))
        .hint("set TMPDIR to a folder that you can write to")
}

pub fn full() -> Problem {
    let folder = env::temp_dir();
    Problem::failed(format!("the disk that holds {} is full", folder.display())).hint(ADVICE)
}

/// Tries a write, since the count of free blocks does not take quotas into account.
pub fn is_full(folder: &PrivateFolder) -> bool {
    let path = folder.fresh("trial");
    let written = create_private(&path).and_then(|mut file| file.write_all(&vec![0; TRIAL_BYTES]));
    let _ = fs::remove_file(path);
    written.is_err_and(|error| lacks_room(&error))
}

fn lacks_room(error: &io::Error) -> bool {
    matches!(
        error.kind(),
        ErrorKind::StorageFull | ErrorKind::QuotaExceeded
    )
}
