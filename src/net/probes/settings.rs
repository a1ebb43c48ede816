//! Reads a provider's arguments and environment variables by the catalogue's lists of names.

use serde_json::Value;

use crate::net::block::Block;
use crate::net::context::ClientContext;
use crate::ports::cluster::{ProviderArguments, Unresolved};

pub struct Settings<'a> {
    pub arguments: &'a ProviderArguments,
    pub context: &'a ClientContext,
}

impl<'a> Settings<'a> {
    pub fn new(arguments: &'a ProviderArguments, context: &'a ClientContext) -> Self {
        Self { arguments, context }
    }

    /// Returns the value of the first of these arguments or environment variables that is set.
    /// Fails if an earlier one cannot be evaluated.
    pub fn text(&self, names: &[impl AsRef<str>]) -> Result<Option<String>, Unresolved> {
        for name in names.iter().map(AsRef::as_ref) {
            if is_variable(name) {
                if let Some(text) = self.variable(name) {
                    return Ok(Some(text.to_owned()));
                }
                continue;
            }
            let (block, last) = self.block_of(name);
            if block.is_unknown(last) {
                return Err(unknown(name));
            }
            if let Some(text) = block.text(last) {
                return Ok(Some(text));
            }
        }
        Ok(None)
    }

    /// Accepts the same spellings of true as Go's `ParseBool`. It also accepts `https`, because
    /// some providers turn TLS on with a `scheme` argument.
    pub fn flag(&self, names: &[String]) -> Result<Option<bool>, Unresolved> {
        let is_on = |text: String| matches!(&*text.to_lowercase(), "true" | "t" | "1" | "https");
        Ok(self.text(names)?.map(is_on))
    }

    /// Returns the name of the first entry that is in use. `NAME` is in use if it is neither empty
    /// nor false, and `NAME=VALUE` if it has that value. An unknown argument counts as in use.
    pub fn first_in_use<'n>(&self, entries: &'n [String]) -> Option<&'n str> {
        entries.iter().find_map(|entry| {
            let (name, wanted) = entry.split_once('=').unwrap_or((entry, ""));
            let is_in_use = match self.text(&[name]) {
                Err(_) => true,
                Ok(Some(text)) if wanted.is_empty() => text != "false",
                Ok(Some(text)) => text == wanted,
                Ok(None) => {
                    let (block, last) = self.block_of(name);
                    block.value(last).is_some_and(is_filled)
                }
            };
            is_in_use.then_some(name)
        })
    }

    /// Reads an environment variable. One such as `HTTPS_PROXY` may also be set in lower case.
    pub fn variable(&self, name: &str) -> Option<&'a str> {
        let lower = name.ends_with("_PROXY").then(|| name.to_lowercase());
        let written = self.context.variable(name);
        written.or_else(|| self.context.variable(&lower?))
    }

    fn block_of<'n>(&self, name: &'n str) -> (Block<'a>, &'n str) {
        let top = Block::new(self.arguments, self.context);
        match name.split_once('.') {
            Some((outer, inner)) => (top.nested(outer), inner),
            None => (top, name),
        }
    }
}

pub fn unknown(name: &str) -> Unresolved {
    Unresolved::Unknown(format!("`{name}` cannot be evaluated"))
}

fn is_variable(name: &str) -> bool {
    name.starts_with(|c: char| c.is_ascii_uppercase())
}

fn is_filled(value: &Value) -> bool {
    value.as_array().is_some_and(|items| !items.is_empty())
        || value.as_object().is_some_and(|members| !members.is_empty())
}
