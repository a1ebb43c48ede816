//! Keeps each run's log in a private file, as it reads without a terminal.

use std::fs::{self, DirBuilder, File};
use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use jiff::Timestamp;

use super::log::{Entry, EntryKind, Log, Settings};
use super::order::Order;
use super::progress::Progress;
use super::text::{Cleaner, Palette, clip};
use crate::model::event::Event;
use crate::process::private_folder::create_private;

const MOST_FILES: usize = 20;
/// Beyond this size, only the outline, the summary and the error are written. Those get `RESERVE`
/// more bytes.
const MOST_BYTES: usize = 4 << 20;
const RESERVE: usize = 1 << 20;

pub struct KeptLog {
    log: Log,
    order: Order,
    file: File,
    written: usize,
    is_full: bool,
}

pub fn folder(data_directory: &Path) -> PathBuf {
    data_directory.join("stagectl/logs")
}

/// Returns the kept logs, the oldest first.
pub fn files(data_directory: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder(data_directory)).into_iter().flatten();
    let mut files = Vec::from_iter(entries.flatten().map(|entry| entry.path()));
    files.retain(|file| file.extension().is_some_and(|ending| ending == "log"));
    files.sort();
    files
}

impl KeptLog {
    pub(super) fn start(data_directory: &Path, cleaner: Cleaner) -> io::Result<Self> {
        let folder = folder(data_directory);
        if let Some(parent) = folder.parent() {
            fs::create_dir_all(parent)?;
        }
        DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(&folder)?;
        for old in files(data_directory).iter().rev().skip(MOST_FILES - 1) {
            let _ = fs::remove_file(old);
        }
        let time = Timestamp::now().strftime("%Y%m%dT%H%M%S%.6fZ");
        Ok(Self {
            file: create_private(&folder.join(format!("{time}.log")))?,
            log: Log::new(Settings {
                cleaner,
                palette: Palette::default(),
                results_palette: Palette::default(),
                verbose: false,
                is_live: false,
            }),
            order: Order::default(),
            written: 0,
            is_full: false,
        })
    }

    pub(super) fn record(&mut self, event: &Event, progress: &Progress, now: Duration) {
        let entries = self.log.entries(event, progress, now);
        for entry in self.order.pass(event, entries) {
            self.write(entry);
        }
    }

    fn write(&mut self, Entry { kind, text, .. }: Entry) {
        let is_vital = matches!(kind, EntryKind::Essential | EntryKind::Summary);
        let text = if is_vital {
            if self.written >= MOST_BYTES + RESERVE {
                return;
            }
            clip(text, MOST_BYTES + RESERVE - self.written)
        } else if self.is_full {
            return;
        } else if self.written + text.len() > MOST_BYTES {
            self.is_full = true;
            "  (this log is full, and keeps only the run's outline from here)\n".to_owned()
        } else {
            text
        };
        self.written += text.len();
        let _ = self.file.write_all(text.as_bytes());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn logs_are_limited_in_number_and_size_and_keep_their_ending() {
        let data = tempfile::tempdir().unwrap();
        let cleaner = Cleaner::new(Default::default(), &Default::default());
        let start = || KeptLog::start(data.path(), cleaner.clone()).unwrap();
        for _ in 0..MOST_FILES + 3 {
            drop(start());
        }
        let mut log = start();
        let large = std::iter::repeat_n((EntryKind::Diff, "x".repeat(1 << 20)), 9);
        for (kind, text) in large.chain([(EntryKind::Essential, "the error".to_owned())]) {
            log.write(Entry { kind, text });
        }
        let files = files(data.path());
        assert_eq!(files.len(), MOST_FILES);
        let last = fs::read_to_string(files.last().unwrap()).unwrap();
        assert!(last.len() < MOST_BYTES + 200 && last.ends_with("from here)\nthe error"));
    }
}
