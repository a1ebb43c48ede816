//! Resolves the cilium provider, which can only be configured with a kubeconfig. If its block names
//! none, it looks for one where kubectl does.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use super::kubeconfig::{Kubeconfig, Selection};
use super::providers::{expand, not_evaluated, service_account};
use super::{Settings, invalid};
use crate::kubernetes::Connector;
use crate::net::block::Block;
use crate::ports::cluster::Unresolved;

pub fn resolve(block: &Block, connector: &Connector) -> Result<Settings, Unresolved> {
    if let Some(argument) = block.first_unknown(&["config_content", "config_path", "context"]) {
        return Err(Unresolved::Unknown(not_evaluated(&argument)));
    }
    let selection = Selection {
        context: block.text("context"),
        ..Selection::default()
    };
    let mut merged = Kubeconfig::default();
    if let Some(encoded) = block.text("config_content") {
        connector.secrets().add(&encoded);
        let decoded = BASE64_STANDARD.decode(encoded.replace(['\r', '\n'], ""));
        let decoded = decoded
            .map_err(|_| invalid("`config_content` is not base64; it needs base64encode()"))?;
        let text = String::from_utf8_lossy(&decoded);
        merged = Kubeconfig::parse(&text, "`config_content`", connector.context.directory())?;
    } else if let Some(path) = block.text("config_path") {
        merged = Kubeconfig::load(&connector.context.directory().join(path), &connector.files)?;
    } else {
        let paths = connector
            .variable("KUBECONFIG")
            .filter(|paths| !paths.is_empty());
        for path in paths.unwrap_or("~/.kube/config").split(':') {
            let path = expand(path, connector)?;
            if path.is_file() || connector.files.get(&path).is_some() {
                merged.append(Kubeconfig::load(&path, &connector.files)?);
            }
        }
    }
    let settings = merged.select(&selection, connector.secrets())?;
    Ok(match settings.host {
        Some(_) => settings,
        None => service_account(connector).unwrap_or(settings),
    })
}
