//! The text of the file, whatever encoding and line ends it was saved with.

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
        // UTF-16 without a mark shows in the zero byte of its first character.
        let decoded = match bytes {
            [0xff, 0xfe, 0, 0, ..] | [0, 0, ..] | [_, 0, 0, 0, ..] => Err(1),
            [0xff, 0xfe, ..] | [_, 0, ..] => utf16(bytes, u16::from_le_bytes),
            [0xfe, 0xff, ..] | [0, _, ..] => utf16(bytes, u16::from_be_bytes),
            _ => str::from_utf8(bytes)
                .map(str::to_owned)
                .map_err(|error| bytes[..error.valid_up_to()].split(|b| *b == b'\n').count()),
        };
        let text = decoded.map_err(|line| {
            let message = format!(
                "{}:{line}: the encoding is not UTF-8 or UTF-16",
                file.display()
            );
            ConfigError::new(message).hint("save the file as UTF-8")
        })?;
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

/// Fails with the number of the line that is not valid.
fn utf16(bytes: &[u8], unit: fn([u8; 2]) -> u16) -> Result<String, usize> {
    let (pairs, odd_byte) = bytes.as_chunks();
    let mut text = String::new();
    for character in char::decode_utf16(pairs.iter().copied().map(unit)) {
        text.push(character.map_err(|_| text.split('\n').count())?);
    }
    if odd_byte.is_empty() {
        Ok(text)
    } else {
        Err(text.split('\n').count())
    }
}
