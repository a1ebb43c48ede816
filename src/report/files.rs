//! Writes the report, the Markdown summary and the dotenv file when the run ends, however it ends.

use std::fs::{self, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use super::dotenv::Dotenv;
use super::markdown::Markdown;
use super::text::Cleaner;
use super::{Options, json};
use crate::model::event::Event;
use crate::model::problem::Problem;

pub struct Files {
    options: Options,
    cleaner: Cleaner,
    markdown: Markdown,
    failures: Vec<String>,
}

impl Files {
    pub fn new(options: Options, cleaner: Cleaner) -> Self {
        Self {
            options,
            cleaner,
            markdown: Markdown::default(),
            failures: Vec::new(),
        }
    }

    /// Returns warnings for the log.
    pub fn record(&mut self, event: &Event) -> Vec<String> {
        if self.options.markdown.is_some() {
            self.markdown.record(event);
        }
        let Event::RunFinished { summary } = event else {
            return Vec::new();
        };
        let mut save = |path: &Path, text: &str| {
            if let Err(error) = write(path, text) {
                self.failures
                    .push(format!("cannot write {}: {error}", path.display()));
            }
        };
        if let Some(path) = &self.options.report {
            save(path, &json::report(summary, &self.cleaner));
        }
        if let Some(path) = &self.options.markdown {
            save(path, &self.markdown.render(summary, &self.cleaner));
        }
        let Some(path) = &self.options.dotenv else {
            return Vec::new();
        };
        let dotenv = Dotenv::of(&summary.outputs, &self.cleaner);
        save(path, &dotenv.text);
        dotenv.warnings
    }

    pub fn result(&self) -> Result<(), Problem> {
        match self.failures.split_first() {
            Some((first, others)) => Err(Problem::failed(first).notes(others)),
            None => Ok(()),
        }
    }
}

/// A reader of a regular file sees the old one or the new one, never a part.
pub fn write(path: &Path, text: &str) -> io::Result<()> {
    // A link, a pipe or a device such as /dev/stdout must be written through, not replaced.
    if path.symlink_metadata().is_ok_and(|found| !found.is_file()) {
        return fs::write(path, text);
    }
    let path = std::path::absolute(path)?;
    let folder = path.parent().unwrap_or(&path);
    fs::create_dir_all(folder)?;
    let mut file = tempfile::Builder::new()
        .permissions(Permissions::from_mode(0o666))
        .tempfile_in(folder)?;
    file.write_all(text.as_bytes())?;
    file.persist(&path)?;
    Ok(())
}
