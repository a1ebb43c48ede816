//! Reads the text of `stages.toml`, whatever encoding and line ends it was saved with.

use std::fs::File;
use std::io::Read;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::ConfigError;
use crate::model::problem::Snippet;

const LARGEST_BYTES: u64 = 1 << 20;

pub struct Source {
    pub file: PathBuf,
    pub text: Arc<str>,
}

impl Source {
    pub fn read(file: &Path) -> Result<Self, ConfigError> {
        let mut bytes = Vec::new();
        let size = File::open(file)
            .and_then(|opened| opened.take(LARGEST_BYTES + 1).read_to_end(&mut bytes))
            .map_err(|error| {
                ConfigError::new(format!("cannot read {}: {error}", file.display()))
            })?;
        if size as u64 > LARGEST_BYTES {
            let message = format!("{} is larger than 1 MiB", file.display());
            return Err(
                ConfigError::new(message).hint("move large values to a file in `var_files`")
            );
        }
        Self::decode(file, &bytes)
    }

    pub fn decode(file: &Path, bytes: &[u8]) -> Result<Self, ConfigError> {
        // A byte order mark overrides the encoding that is named here.
        let (text, _, is_damaged) = encoding_rs::UTF_8.decode(bytes);
        // A zero byte suggests UTF-16 without a byte order mark. Valid TOML never has one.
        let shows_wrong_encoding =
            |c| c == '\0' || (is_damaged && c == char::REPLACEMENT_CHARACTER);
        if let Some((before, _)) = text.split_once(shows_wrong_encoding) {
            let line = before.split('\n').count();
            let message = format!("{}:{line}: the encoding is not UTF-8", file.display());
            return Err(ConfigError::new(message).hint("save the file as UTF-8"));
        }
        let text = text.trim_start_matches('\u{feff}');
        Ok(Self {
            file: file.to_owned(),
            text: text.replace("\r\n", "\n").replace('\r', "\n").into(),
        })
    }

    pub fn folder(&self) -> &Path {
        self.file.parent().unwrap_or(&self.file)
    }

    pub fn snippet(&self, span: Range<usize>) -> Snippet {
        Snippet {
            file: self.file.clone(),
            source: Arc::clone(&self.text),
            span,
        }
    }

    pub fn error(&self, span: Range<usize>, message: impl Into<String>) -> ConfigError {
        ConfigError {
            at: Some(Box::new(self.snippet(span))),
            ..ConfigError::new(message)
        }
    }
}
